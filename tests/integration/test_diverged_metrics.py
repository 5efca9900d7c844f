"""A metric that stops being finite has no latest value, whichever attempt that happens in."""


def test_a_metric_that_diverges_in_a_later_attempt_does_not_keep_its_earlier_value(lab):
    lab.code("""
        @step(retries=1)
        def train(ctx: Context) -> None:
            if ctx.restore():
                return ctx.log_metrics(loss=float("nan"))
            ctx.log_metrics(loss=0.1, epoch=1)
            (ctx.scratch / "state").write_text("1")
            ctx.checkpoint(ctx.scratch)
            raise RuntimeError("once")

        @flow
        def main() -> None:
            train()
    """)
    lab.run()
    assert lab.arno("table").json["rows"][0]["metrics"] == {"epoch": 1}

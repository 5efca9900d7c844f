"""Equal calls within one run are separate calls, until they prove to give the same."""

DRAWS = """
    import random
    @step
    def simulate(p): return random.random()
    @flow
    def main(count: int): return [future.result().value for future in [simulate.submit(0.5) for _ in range(count)]]
"""


def test_each_equal_call_draws_for_itself_and_is_reused_in_its_place(lab):
    lab.code(DRAWS)
    first = lab.run("--count", 6).result
    assert len(set(first)) == 6
    more = lab.run("--count", 8)
    assert more.result[:6] == first
    assert more.states == ["reused"] * 6 + ["done"] * 2


def test_two_tosses_of_a_coin_that_agree_do_not_decide_the_rest(lab):
    lab.code("""
        import random
        @step
        def toss(): return random.random() < 2
        @flow
        def main(): return [toss().value for _ in range(4)]
    """)
    assert lab.run().states == ["done"] * 4


def test_a_step_that_always_gives_the_same_runs_twice_however_often_it_is_called(lab):
    lab.code("""
        @step
        def prepare(ctx, word): (ctx.out / "a").write_text(word)
        @flow
        def main(): [prepare.submit("a") for _ in range(5)], [prepare("b") for _ in range(4)]
    """)
    assert lab.run().states == ["done"] * 2 + ["reused"] * 3 + ["done"] * 2 + ["reused"] * 2
    assert lab.run().states == ["reused"] * 9
    assert [step["state"] for step in lab.arno("plan", "flow.py").steps] == ["reused"] * 9
    assert lab.arno("verify", "last").status == 0
    assert {step["verdict"] for step in lab.arno("rerun", "last").steps} == {"identical"}


def test_a_built_in_step_never_runs_twice(lab, tiny_model):
    lab.write("texts/a.txt", "The river rose in November.")
    lab.code("""
        from arno import tasks
        @flow
        def main(model: str): [tasks.ingest(source("texts"), source(model)) for _ in range(2)]
    """)
    assert lab.run("--model", tiny_model).states == ["done", "reused"]

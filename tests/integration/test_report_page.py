"""The page of a release and of a run."""

import os
import stat
from pathlib import Path

import pytest

import arno
from arno.catalog.report import timing
from support import browser

HOSTILE = '</td><script>document.title = "run"</script><img src="x.png"> & \x07\x00\u202e'

SHOWN = HOSTILE[:-3] + "\ufffd" * 3

SITE = """
    [targets.desk]
    kind = "process"
    clearance = "restricted"
    cpus = 8
    memory = "8GB"
    gpus = 2
    gpu_memory = "8GB"
    nominal_gpus = true
"""

FLOW = f"""
    HOSTILE = {HOSTILE!r}
    def offer(ctx, title, *row):
        section = dict(title=title, text=HOSTILE, columns=[HOSTILE] * len(row), rows=[row])
        (ctx.out / "report.json").write_text(json.dumps(dict(format=1, sections=[section])))
    @step(needs=Needs(gpus=2), retries=1)
    def train(ctx, texts, mark):
        again = Path(mark).exists()
        for n in range(4, 11) if again else range(1, 7): ctx.log_metrics({{"step": n, "loss": 1 / n, HOSTILE: n}})
        again or Path(mark).touch()
        assert again
        offer(ctx, "Findings", HOSTILE, 0.25, None, dict(mean=0.5, low=0.4, high=0.6))
        (ctx.out / "model.txt").write_text("weights")
    @step
    def aside(ctx, notes):
        ctx.log_metrics(secret_metric=1)
        (ctx.out / "report.json").write_text('{{"format": 1, "sections": [{{"title": "secret", "rows": [[1]]}}]}}')
    @step
    def huge(ctx, texts): (ctx.out / "report.json").write_text(" " * 2_000_000)
    @flow
    def main(label: str = "a parameter", fail: bool = False):
        texts = source("texts", "public")
        others = [aside.submit(source("secret-notes.txt", "restricted")), huge.submit(texts)]
        model = train(texts, os.path.abspath("mark"))
        others = [other.result() for other in others]
        if fail: raise ValueError(HOSTILE)
        return publish("r", dict(model=model / "model.txt", huge=others[1]), {{HOSTILE: 0.5}})
"""


@pytest.mark.slow
def test_the_page_of_a_release_and_of_a_run(lab):
    lab.overlay(SITE)
    lab.code(FLOW)
    lab.write("texts/<b>.txt", "river")
    lab.write("secret-notes.txt", "well")
    run = lab.run().json["id"]

    # The stored page of a public release holds nothing secret.
    [stored] = lab.home.rglob("releases/r/1.html")
    assert "public" in stored.parts
    assert [word for word in ("secret", "a parameter") if word in stored.read_text()] == []

    # The page of a run is readable only by its owner, even where it replaces a file.
    failed = lab.run("--fail", "true", expect=1).json["id"]
    lab.write(f"{failed}.html", "readable by all")
    written = lab.arno("show", "last", "--html").json
    assert written["state"] == "failed"
    assert written["html"] == os.path.abspath(f"{failed}.html")
    assert stat.S_IMODE(os.stat(written["html"]).st_mode) == 0o600

    with browser.page(viewport={"width": 380, "height": 700}) as page:
        requests = []
        complaints = []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)

        def read(file):
            page.goto(file.as_uri())
            assert page.locator("script, img").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 380
            return page.inner_text("body")

        # The release's page shows its findings, charts, attempts and lineage.
        text = read(stored)
        assert page.title() == "r@1"
        cells = page.locator("td").all_inner_texts()
        assert cells[:6] == [SHOWN, "0.500", SHOWN, "0.250", "", "0.500\n0.400 to 0.600"]
        assert f"arno rerun {run}" in text
        assert "report.json of huge is not shown, because it is 2 MB" in text
        assert "The metrics and inputs of 1 step above public" in text
        loss = page.locator("figure", has_text="train: loss")
        assert len(loss.locator("polyline").get_attribute("points").split()) == 10
        assert loss.locator(".resumed").count() == 1
        attempts = page.locator(".row", has_text="train").all_inner_texts()
        assert [("error" in row, "nominal" in row) for row in attempts] == [(True, True), (False, True)]
        assert {"train", "aside", "source", "r@1"} < set(page.locator(".graph text").all_text_contents())

        # The failed run's page withholds the error's text, and shows the metrics and parameters.
        text = read(Path(written["html"]))
        withheld = f"ValueError in a flow that uses restricted data. See: arno logs {failed}"
        for words in (withheld, f"reused from run {run}", "secret_metric", "a parameter", "Findings"):
            assert words in text
        assert "report.json of aside is not shown, because it is malformed" in text

        # Neither page fetched anything, or logged a complaint.
        assert requests == [stored.as_uri(), Path(written["html"]).as_uri()]
        assert complaints == []

    # Nominal GPUs are counted apart from real ones.
    workspace = lab.workspace
    entry = workspace.index.run(run)
    steps = timing.steps(workspace, entry)
    seconds = sum(a.ended - a.started for step in steps if step.label == "train" for a in step.attempts)
    spent = timing.timeline(workspace, entry, steps).spent
    assert spent.gpu_hours is None
    assert spent.nominal_hours == pytest.approx(2 * seconds / 3600)

    # Python shows the run and its decisions, as text and as HTML.
    shown = arno.Catalog().show(failed)
    assert {(step.state, step.target) for step in shown.steps} == {("reused", "desk")}
    assert "<script>" not in shown._repr_html_()
    for each in (shown, shown.decisions, shown.decisions[0]):
        assert "it is the only target" in repr(each)
        assert "it is the only target" in each._repr_html_()

    # The command writes the release's page, with nothing secret.
    assert lab.text("show", "r", "--html").out == f"Wrote {os.path.abspath('r-1.html')}\n"
    assert "secret" not in Path("r-1.html").read_text()

    # A withdrawal writes the stored page again, or removes it along with the release.
    stored.write_text("as it was")
    lab.text("withdraw", "secret-notes.txt", "--yes")  # the release was not made from it, though its run read it
    assert "Findings" in stored.read_text()
    lab.text("withdraw", "texts", "--yes")
    assert not stored.exists()
    lab.text("show", "r@1", "--html", "after.html")
    after = Path("after.html").read_text()
    assert "withdrawn" in after
    assert "Findings" not in after
    assert "loss" not in after


def test_the_time_queued_includes_the_wait_for_free_cores(lab):
    lab.overlay('[targets.desk]\nkind = "process"\ncpus = 1\nmemory = "8GB"')
    lab.code("@step\ndef nap(n): time.sleep(0.5)\n@flow\ndef main(): nap.map(n=[1, 2])")
    lab.run()
    archive = lab.workspace
    run = archive.index.run("last")
    timeline = timing.timeline(archive, run, timing.steps(archive, run))
    [[first]], [[second]] = (row.lanes for row in timeline.targets["desk"])
    assert second.attempt.submitted >= first.attempt.ended
    assert second.cost.queued >= first.cost.ran


def test_a_releases_report_opens_with_its_scores_and_shows_only_the_sound_pictures_of_its_parts(lab):
    lab.code("""
        @step
        def draw(ctx, word):
            for name in ("a", "b"):
                (ctx.out / f"{word}-{name}.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
            (ctx.out / "huge.png").write_bytes(bytes(2_000_001))
        @flow
        def main():
            draw("unpublished")
            publish("fits", {"it": draw("kept")}, {"base": {"auc": 0.5}, "tuned": {"auc": 0.75}})
    """)
    lab.run()
    altered = arno.release("fits")["it"].path() / "kept-b.svg"
    altered.chmod(0o644)
    altered.write_text("altered")
    lab.text("show", "last", "--html", "run.html")
    stored = (lab.home / "namespace/internal/default/releases/fits/1.html").read_text()
    assert '<p class="finding">Among the 2 scored, tuned has the highest auc, 0.75.</p>' in stored
    assert stored.count('src="data:image/svg+xml;base64,') == 2
    assert "<li>1 more picture.</li>" in stored
    assert Path("run.html").read_text().count('src="data:image/svg+xml;base64,') == 3

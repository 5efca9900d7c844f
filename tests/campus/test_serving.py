"""`arno serve`: schedules, and the real Prefect UI in a browser."""

import os
import re
from itertools import pairwise

import httpx
import pytest
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter

import arno
from support.corpora import write_beir
from support.counting import COUNTER
from support.lab import until
from support.pages import Page
from support.prefect_ui import press, signed_in
from support.serving import deployment, notices, runs_of, serving


def shot(page, name, settled=False):
    """For whoever wants to look at the pages."""
    if folder := os.environ.get("ARNO_TEST_SCREENSHOTS"):
        page.wait_for_timeout(8000 * settled)  # the graph is drawn last
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


@pytest.mark.long
def test_a_schedule_follows_a_bucket_and_a_failure_notifies(site_lab, tiny_model):
    project = os.environ["ARNO_PROJECT"]
    storage = site_lab.workspace.storage
    site_lab.write(
        "collections.toml",
        f"""
        [collections.c]
        source = "s3://data/{project}"
        model = "{tiny_model}"
        cron = "* * * * * */6"
        timezone = "Europe/Rome"
        notify = "custom-webhook/{project}"
        [collections.lost-c]
        source = "elsewhere"
        cron = "0 0 29 2 *"
        timezone = "UTC"
        [collections."lost.c"]
        source = "nowhere"
        cron = "0 0 29 2 *"
        timezone = "UTC"
        notify = "custom-webhook/{project}"
        """,
    )

    def version(number):
        until(lambda: len(site_lab.workspace.index.releases()) == number, 300)
        return {hit.id for hit in arno.search("c", "bapa")}

    storage.write(f"s3://data/{project}/a.txt", b"bapa ceqe")
    with notices(project) as heard, serving(site_lab, "collections.toml"), get_client(sync_client=True) as client:
        assert deployment("index", " (lost-c)").parameters["name"] == "lost-c"
        client.create_flow_run_from_deployment(deployment("index", " (lost.c)").id, parameters={"include": None})
        assert version(1) == {"a.txt"}
        storage.write(f"s3://data/{project}/b.txt", b"diri foso")
        assert version(2) == {"a.txt", "b.txt"}
        storage.write(f"s3://data/{project}/c.pdf", b"not a PDF")
        storage.remove(f"s3://data/{project}/a.txt")

        def summaries():
            made = client.read_artifacts(artifact_filter=ArtifactFilter(key={"any_": ["summary"]}), sort="CREATED_DESC")
            return "\n".join(each.data for each in made)

        for words in ("Set aside as damaged: c.pdf", "no longer has it: a.txt", " is up to date."):
            until(lambda: words in summaries(), 200)  # noqa: B023
        for words in ("nowhere does not exist", "no longer has it: a.txt"):
            until(lambda: words in str(heard))  # noqa: B023
    runs = [run for run in site_lab.workspace.index.runs()[::-1] if run.state == "done"]
    assert all(earlier.ended < later.started for earlier, later in pairwise(runs))
    assert any("concurrency" in (run.state.message or "") for run in runs_of(deployment("index", " (c)")))


def test_a_researcher_starts_reruns_and_cancels_from_the_ui(site_lab, campus, tiny_model):
    write_beir(site_lab.folder / "data")
    site_lab.code(COUNTER.replace("Needs(", "Needs(interconnect=True, "))
    site_lab.code("@step\ndef one(): return 1\n@flow\ndef small(): one()", "one.py")
    base = os.environ["PREFECT_API_URL"].removesuffix("/api") + "/v2"

    def submit(flow, title=None, **fields):
        page.goto(f"{base}/deployments/deployment/{deployment(flow).id}/run")
        page.get_by_text("Run Name").wait_for()
        if title:
            page.locator("input[name=name]").fill(title)
        for name, value in fields.items():
            page.get_by_role("textbox", name=re.compile(rf"^{name}\b")).fill(value)
        assert not page.get_by_role("tab", name="None").count()
        if flow == "research":
            page.get_by_role("button", name="Add item").last.click()
            page.get_by_role("textbox").last.fill("evaluate.memory=3GB")
        shot(page, f"form-{flow}")
        press(page, "Submit", "create_flow_run")
        page.goto("about:blank")  # its animation would take a core
        return f"{base}/runs/flow-run/{newest(flow).id}"

    def newest(flow):
        return max(runs_of(deployment(flow)), key=lambda run: run.created)

    def ended(flow):
        until(lambda: newest(flow).state.is_final(), 300)
        return newest(flow).state_name

    def summary(flow, words):
        """As the page shows it when it opens."""
        logs = Page(newest(flow).id).logs(words)
        assert not any("Crash" in entry for entry in logs)
        page.goto(f"{base}/runs/flow-run/{newest(flow).id}")
        page.get_by_text(words).first.wait_for()
        shot(page, flow, settled=True)
        return logs[-1]

    def table(address, key, known):
        page.goto(f"{address}?tab=Artifacts")
        page.get_by_role("heading", name=key).click()
        page.get_by_role("cell", name=known, exact=True).first.wait_for()
        return page.get_by_role("row").evaluate_all("rows => rows.map(row => [...row.cells].map(c => c.textContent))")

    with serving(site_lab, "--flow", "flow.py:main"), signed_in() as page:
        # A detached run is cancelled from its page, and keeps its checkpoints.
        site_lab.run("--detach", "--needs", "count.sbatch=--constraint=hopper")
        until(lambda: any(attempt.started for attempt in site_lab.live()))
        [job] = site_lab.live()
        assert campus.run("squeue", "-hn", job.job, "-o", "%f").strip() == "hopper"
        page.goto(f"{base}/runs/flow-run/{runs_of(deployment('main'))[0].id}")
        page.get_by_text("counting from").wait_for()
        page.locator("main").get_by_role("button", name="Open menu").first.click()
        page.get_by_role("menuitem", name="Cancel").click()
        press(page, "Cancel Flow Run", "set_state")
        assert ended("main") == "Cancelled"
        until(lambda: not campus.run("squeue", "-hn", job.job).strip())
        until(lambda: site_lab.workspace.index.run("last").state == "cancelled")
        cancelled = site_lab.workspace.index.run("last").id
        assert f"arno resume {cancelled}" in summary("main", "checkpoints are kept")
        assert [state.name for state in Page(newest("main").id).tasks(1).values()] == ["Cancelled"]
        assert site_lab.arno("show", f"main-{cancelled}").step("count")["attempts"][-1]["checkpoints"]

        # A wrong name in the form fails the run, with the reason.
        submit("index", source="data", name="my papers")
        assert ended("index") == "Failed"
        assert summary("index", "with no spaces") == newest("index").state.message

        # The research flow runs from the form, and its summary links to the report.
        address = submit("research", source=" data\n", name="papers\n", model=str(tiny_model), id_column=" ")
        assert ended("research") == "Completed"
        run = site_lab.workspace.index.run("last")
        assert run.state == "done"
        assert run.user == "unauthenticated"
        assert site_lab.arno("show", run.id).step("evaluate")["attempts"][0]["needs"]["memory"] == 3 * 10**9
        assert "Tuning " in summary("research", "Release papers@1 holds the")
        with page.expect_popup() as opened:
            page.get_by_role("link", name="/reports/papers/1").first.click()
        opened.value.get_by_role("heading", name="papers@1").first.wait_for()
        assert httpx.get(opened.value.url, trust_env=False).status_code == 401
        opened.value.close()

        # Its page names the steps, and has the tables of placement and scores.
        assert {"embed (base model)", "embed (tuned model)"} <= Page(run.prefect_id).tasks(6).keys()
        # A step that ends between two reports has no bar, and none may be left short.
        assert {each.data for each in Page(run.prefect_id).artifacts if each.type == "progress"} <= {100}
        assert "checkpoints are kept" in newest("main").state.message
        assert Page(newest("main").id).logs("checkpoints are kept")  # now that the runner is done with it too
        page.get_by_text(f"research-{run.id}").first.wait_for()
        page.get_by_text("Completed", exact=True).first.wait_for()
        rows = [[cell.strip() for cell in row] for row in table(address, "placement", "not xe7745")]
        assert rows[1][:2] == ["ingest", "gb10"], rows
        assert rows[2][1] == "not xe7745", rows
        assert all(row[2] for row in rows)
        assert {row[0].strip() for row in table(address, "scores", "bm25")} == {"System", "base", "tuned", "bm25"}

        # A rerun from the form gives its verdicts.
        address = submit("rerun", "Second look", run=f"small-{site_lab.arno('run', 'one.py').json['id']} ")
        assert ended("rerun") == "Completed"
        assert "one: identical" in summary("rerun", "The result holds.")
        page.get_by_text("Second look").first.wait_for()
        assert site_lab.arno("show", "Second look").json["rerun_of"]
        assert [cell.strip() for cell in table(address, "verdicts", "identical")[1][:2]] == ["one", "identical"]

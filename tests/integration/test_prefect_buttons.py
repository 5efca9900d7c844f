"""Pause, Resume and Retry on a run's page in Prefect, and what the page of a deployment's run says."""

import os
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from prefect import get_client
from prefect.states import State

from support import serving
from support.counting import COUNTER, checkpointed, counting
from support.lab import until
from support.pages import Page
from support.prefect_ui import press, signed_in


def press_pause(page):
    """Send what the Pause button of Prefect's UI sends."""
    details = {"pause_timeout": datetime.now(UTC) + timedelta(seconds=300), "pause_reschedule": True}
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(page.id, State(type="PAUSED", name="Suspended", state_details=details), force=True)


@pytest.mark.long
def test_pause_stops_the_work_until_resume_and_retry_renames_the_page(lab, monkeypatch):
    monkeypatch.setenv("ARNO_PROJECT", f"p{uuid.uuid4().hex[:8]}")
    lab.overlay("policy.checkpoint_minutes = 0.01")
    last_line = "def main(): return double(count(os.getcwd())).value"
    publishing = """def main():
        counted = count(os.getcwd())
        assert os.path.exists("mended"), "not yet"
        publish("counted", {"it": double(counted)})
        return counted.value"""
    lab.code(COUNTER.replace(last_line, publishing))
    index = lab.workspace.index
    ui = os.environ["PREFECT_API_URL"].removesuffix("/api")
    with serving.serving(lab, "--flow", "flow.py:main"), signed_in() as tab:

        def choose(item, button, route):
            tab.goto(f"{ui}/runs/flow-run/{page.id}")
            tab.locator("main").get_by_role("button", name="Open menu").first.click()
            tab.get_by_role("menuitem", name=item).click()
            press(tab, button, route)

        # The form marks every field as optional but the one that must be given, and names no flag.
        tab.goto(f"{ui}/deployments/deployment/{serving.deployment('index').id}/run")
        tab.get_by_text("source (Optional)", exact=True).wait_for()
        assert tab.get_by_text("name (Optional)", exact=True).count() == 0
        assert "--" not in str(serving.deployment("tune").parameter_openapi_schema["properties"]["test_prompts"])
        with get_client(sync_client=True) as client:
            page = Page(client.create_flow_run_from_deployment(serving.deployment("main").id).id)
        checkpointed(lab)

        # Pause stops the job, and has no deadline after which the run would be marked as failed.
        choose("Pause", "Pause Flow Run", "set_state")
        until(lambda: "choose Resume" in (page.run.state.message or ""))
        assert page.run.state.is_paused()
        assert page.run.state.state_details.pause_timeout is None
        assert lab.live() == []
        paused = index.run("last")
        assert paused.state == "cancelled"
        page.logs(f"Run {paused.id} is paused.")

        # Resume continues from the checkpoint. The flow then fails for a reason of its own.
        lab.write("gate", "")
        choose("Resume", "Resume", "resume")
        until(lambda: page.run.state.is_final())
        assert "not yet" in page.run.state.message

        # After Retry, the page's name and id mean the run that succeeded.
        lab.write("mended", "")
        choose("Retry", "Retry", "set_state")
        until(lambda: page.run.state.is_completed())
    done = index.run("last")
    assert page.run.name == f"main-{done.id}"
    assert page.logs("It published counted@1")[0].startswith(f"Run {done.id} is done.")
    for name in (page.run.name, page.id, f"{ui}/runs/flow-run/{page.id}"):
        assert lab.arno("show", name).json["id"] == done.id
    assert lab.arno("show", page.id).result > 0


def test_a_run_that_could_not_be_resumed_says_that_it_cannot_pause_and_ends_in_its_true_state(lab):
    driver = counting(lab)
    page = Page.of_last_run(lab)
    press_pause(page)
    until(lambda: "Pause is only for a run of a deployment" in driver.err)
    assert page.run.state.is_running()
    press_pause(page)
    lab.write("gate", "")
    run = driver.wait().json["id"]
    assert page.run.state.is_completed()
    assert lab.arno("show", page.id.upper()).json["id"] == run
    assert "has no run" in lab.text("logs", uuid.uuid4(), expect=2).err


def test_a_name_that_a_page_has_kept_through_retry_means_its_newest_run(lab):
    lab.code("@flow(flow_run_name='pilot')\ndef main(): pass")
    first = lab.run().json["id"]
    second = lab.run().json["id"]
    index = lab.workspace.index
    earlier_page = index.run(second).prefect_id
    changes = {"prefect_id": index.run(first).prefect_id, "earlier_prefect_ids": (earlier_page,)}
    index.save(index.run(second).model_copy(update=changes))
    assert {index.run(name).id for name in ("pilot", earlier_page, changes["prefect_id"])} == {second}

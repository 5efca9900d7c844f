"""`arno serve` as a service: stopped and started under its runs, beside another user's."""

import os
import signal
import time
from datetime import UTC, datetime

from prefect import get_client

from infra.testbed.users import ADA, BEN
from support.counting import COUNTER
from support.group import bare_group as bare_group
from support.group import group as group
from support.lab import until
from support.serving import deployment, notices, runs_of, serving


def test_a_restart_leaves_a_colleagues_run_going_and_it_bears_their_name(group, campus):
    gate = group.store / f"public/{group.project}"
    flow = COUNTER.replace("count(os.getcwd())", f"count({str(gate)!r})")
    words = ("--flow", "flow.py:main", "--leave-jobs")
    with group.acting(ADA) as ada:
        ada.code(flow)
        with serving(ada, *words) as first:
            with group.acting(BEN) as ben:
                ben.code(flow)
                ben.run("--detach", "--on", "count=xe9640")
                with serving(
                    ben, "--project", group.administer("site", "project", "b", "--group", BEN).json["project"]
                ):
                    until(lambda: any(attempt.started for attempt in ben.live()))
            [job] = ada.live()
            run = ada.workspace.index.run("last")

        # Stopping the server leaves the job running.
        assert first.process.returncode == 0
        assert "1 run will go on" in first.err
        assert [each.state_name for each in runs_of(deployment("main"))] == ["AwaitingServe"]
        assert campus.run("squeue", "-hn", job.job, "-o", "%T").strip() == "RUNNING"

        # Each later server takes the run up again, even after a kill.
        with serving(ada, *words) as second:
            assert f"Run {run.id} is taken up again" in second.err
            until(lambda: len(ada.arno("audit", "--what", "resume").json["events"]) == 1)
            second.kill()  # with its driver, as in a reboot
        with serving(ada, *words) as third:
            assert f"Run {run.id} is taken up again" in third.err
            until(lambda: ada.workspace.index.is_alive(run.id))
            (gate / "gate").touch()
            until(lambda: runs_of(deployment("main"))[0].state.is_final())

        # The run finishes in one attempt, and is still Ben's.
        assert [each.state_name for each in runs_of(deployment("main"))] == ["Completed"]
        shown = ada.arno("show", "last")
        assert shown.json["id"] == run.id
        assert shown.json["user"] == BEN
        assert shown.endings("count") == ["done"]
        events = [(each["action"], each["user"], each["signed_by"]) for each in ada.arno("audit").json["events"]]
        assert events == [("start", BEN, BEN), ("run", BEN, ADA), *[("resume", ADA, ADA)] * 2]


def test_a_run_that_is_cancelled_while_serve_is_stopped_is_not_taken_up(site_lab):
    site_lab.code(COUNTER)
    with serving(site_lab, "--flow", "flow.py:main", "--leave-jobs"):
        site_lab.run("--detach")
        until(lambda: any(attempt.started for attempt in site_lab.live()))
    assert site_lab.arno("cancel", "last").json["state"] == "cancelled"
    with serving(site_lab, "--flow", "flow.py:main"):
        assert [each.state_name for each in runs_of(deployment("main"))] == ["Cancelled"]


def test_a_run_whose_parameters_were_edited_in_prefect_does_not_bear_the_askers_name(site_lab):
    site_lab.code("@flow\ndef main(n: int): return n")
    with serving(site_lab, "--flow", "flow.py:main", "--leave-jobs"):
        pass
    for n in (1, 2):
        site_lab.run("--detach", "--n", n)
    with get_client(sync_client=True) as client:
        _, edited = sorted(runs_of(deployment("main")), key=lambda each: each.created)
        assert edited.parameters["n"] != 2  # Prefect is not told the value that was asked for.
        client.update_flow_run(edited.id, parameters={"n": 3})
    with serving(site_lab, "--flow", "flow.py:main"):
        until(lambda: all(each.state.is_final() for each in runs_of(deployment("main"))))
    shown = (site_lab.arno("show", run.id) for run in site_lab.workspace.index.runs())
    assert {each.result: each.json["user"] for each in shown} == {1: ADA, 3: "unauthenticated"}


def test_missed_firings_make_one_late_run_and_an_overdue_collection_is_notified(site_lab, tiny_model):
    site_lab.write("docs/a.txt", "bapa ceqe")

    def schedule(cron):
        site_lab.write(
            "collections.toml",
            f"""
            [collections.c]
            source = "docs"
            model = "{tiny_model}"
            cron = "{cron}"
            timezone = "UTC"
            notify = "custom-webhook/{os.environ["ARNO_PROJECT"]}"
            overdue_hours = {11 / 3600}
            """,
        )

    with notices(os.environ["ARNO_PROJECT"]) as heard:
        schedule("0 0 29 2 *")
        with serving(site_lab, "collections.toml", "--leave-jobs") as driver:
            assert "missed" not in driver.err
            driver.process.send_signal(signal.SIGKILL)
        due = datetime.fromtimestamp(time.time() // 60 * 60 + min(57, time.time() % 60 // 1), UTC)
        schedule(f"{due.minute} {due.hour} * * * {due.second}-{due.second + 2}")  # three firings, a second apart
        until(lambda: time.time() > due.timestamp() + 3)
        with serving(site_lab, "collections.toml", "--leave-jobs") as driver:
            assert "missed its time, and runs now" in driver.err
            until(lambda: any(each.state.is_completed() for each in runs_of(deployment("index", " (c)"))))
        with serving(site_lab, "collections.toml", "--leave-jobs") as driver:
            assert "missed" not in driver.err
        assert len(site_lab.workspace.index.runs()) == 1
        until(lambda: "has not been brought up to date" in str(heard), 100)

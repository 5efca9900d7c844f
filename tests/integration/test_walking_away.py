"""A run is started, left, and found again."""

import os
import signal

import pytest
import sqlalchemy as sa

import arno
from arno.catalog import schema
from arno.engine.runs import background
from arno.engine.runs.launch_options import Launch
from arno.errors import Refused
from support import webhooks
from support.lab import holders, until

GATED = """
@step
def wait(gate: str, word: str):
    print("before the gate", flush=True)
    while not os.path.exists(gate):
        time.sleep(0.05)
    print("after the gate")
    return word

@flow
def main(gate: Path, word: str = "hello", times: int = 1):
    print("the flow says", word)
    return wait(str(gate), word).value * times
"""


@pytest.fixture
def webhook(lab):
    with webhooks.listening() as server:
        yield server


def driver_process(lab, run_id):
    """Return the process id of a run's driver."""
    query = sa.select(schema.runs.c.driver).where(schema.runs.c.id == run_id)
    driver = lab.workspace.index.read(lambda connection: connection.scalar(query))
    return int(driver.partition("/")[2].partition(":")[0])


def ended(lab, run_id):
    """Wait until a run's driver has left it, and return the run as `arno show` gives it."""
    until(lambda: not lab.workspace.index.is_alive(run_id))
    return lab.arno("show", run_id).json


def test_python_starts_a_flow_in_a_driver_of_its_own(lab):
    lab.code(GATED)
    run_id = background.start("flow.py:main", {"gate": lab.folder / "gate", "times": 2}, Launch(note="from Python"))
    assert lab.arno("show", run_id).json["state"] == "running"
    (lab.folder / "gate").touch()
    run = ended(lab, run_id)
    assert run["result"] == "hellohello"
    assert run["note"] == "from Python"
    with pytest.raises(Refused, match="not an installed flow"):
        background.start("nonesuch", {})


def test_a_detached_command_that_is_refused_says_why_and_makes_no_run(lab):
    refusal = lab.text("exec", "--json", "--detach", "--input", "data=missing.csv", "--", "cat", "{data}", expect=2)
    assert refusal.json == {"error": "The input missing.csv is no file, folder or release."}
    assert lab.arno("runs").json["runs"] == []


def test_a_detached_run_is_followed_left_and_followed_again(lab):
    lab.code(GATED)
    run_id = lab.run("--detach", "--gate", lab.folder / "gate").json["id"]
    assert os.getsid(driver_process(lab, run_id)) != os.getsid(0)  # A terminal that closes does not signal it.

    follower = lab.start("logs", run_id, "--follow")
    until(lambda: "wait │ before the gate" in follower.err and "the flow says hello" in follower.err)
    follower.signal(signal.SIGINT)
    assert "which goes on" in follower.wait(expect=1).err

    watcher = lab.start("show", run_id, "--follow")
    until(lambda: "wait: running on local" in watcher.err)
    (lab.folder / "gate").touch()
    assert watcher.wait().result == "hello"
    followed = lab.text("logs", run_id, "--follow").out
    assert followed.count("before the gate") == 1
    assert followed.count("after the gate") == 1
    assert "the flow says hello" in lab.arno("logs", run_id).json["driver"]
    assert lab.arno("verify", run_id).json["ok"]


def test_a_runs_logs_leave_out_how_the_same_call_failed_in_other_runs(lab):
    lab.code("@step\ndef broken(): raise ValueError('no good')\n@flow\ndef main(): broken()")
    runs = [lab.run(expect=1).json["id"] for _ in range(3)]
    for number, run_id in enumerate(runs, 1):
        assert [log["attempt"] for log in lab.arno("logs", run_id).json["logs"]] == [number]
    followed = lab.text("logs", runs[1], "--follow", expect=1).out
    assert {line.partition(" │")[0] for line in followed.splitlines() if " │" in line} == {"broken, attempt 2"}


def test_show_asks_the_target_about_the_jobs_of_a_driver_that_died(lab):
    def left():
        return lab.arno("show", run_id).step("wait")["attempts"][-1]

    lab.code(GATED)
    run_id = background.start("flow.py:main", {"gate": lab.folder / "gate"})
    until(lambda: any(attempt.started for attempt in lab.live()))
    os.kill(driver_process(lab, run_id), signal.SIGKILL)
    assert "its job is still running" in lab.text("show", run_id, "--follow", expect=1).out
    assert left()["state"] == "live"

    (lab.folder / "gate").touch()
    until(lambda: left()["state"] == "finished")
    assert lab.arno("resume", run_id, "--detach").json["id"] == run_id
    run = ended(lab, run_id)
    assert run["result"] == "hello"
    assert [attempt["state"] for attempt in run["steps"][0]["attempts"]] == ["done"]


def test_what_a_restricted_run_notes_and_prints_stays_in_its_zone(lab):
    lab.write("patients.txt", "PLANTED")
    lab.code("""
        @step
        def first(): return 1
        @flow
        def main():
            first()
            print(source("patients.txt", "restricted").path().read_text())
    """)
    run_id = lab.run("--detach", "--note", "about PLANTED").json["id"]
    assert "PLANTED" in lab.text("logs", run_id, "--follow").out
    assert lab.arno("show", run_id).json["note"] == "about PLANTED"
    assert "PLANTED" not in lab.text("runs").out
    assert lab.arno("runs", "PLANTED").json["runs"] == []
    found = holders(lab.home)
    assert {"note.json", "driver.log"} <= {file.name for file in found}
    assert [file for file in found if "restricted" not in file.parts] == []
    assert "its logs" in [event["detail"] for event in lab.arno("audit").json["events"]]


@pytest.mark.slow
def test_a_withdrawal_erases_the_note_and_the_drivers_log(lab):
    lab.write("letter.txt", "PLANTED")
    lab.code("@flow\ndef main(): print(source('letter.txt').path().read_text())")
    ended(lab, lab.run("--detach", "--note", "it says PLANTED").json["id"])
    assert {"note.json", "driver.log"} <= {file.name for file in holders(lab.home)}
    lab.text("withdraw", "letter.txt", "--yes")
    assert holders(lab.home) == []


def test_runs_are_listed_with_their_script_and_note_and_can_be_filtered(lab):
    def listed(*words):
        return [(run["subject"], run["note"], run["calls"]) for run in lab.arno("runs", *words).json["runs"]]

    lab.write("good.py", "")
    lab.write("bad.py", "raise SystemExit(3)")
    lab.text("exec", "--note", "A  wider\nnet", "--grid", "n=1,2", "--", "python", "good.py", "{n}")
    lab.text("exec", "--", "python", "bad.py", expect=1)
    assert listed() == [("bad.py", None, 1), ("good.py", "A wider net", 2)]
    assert listed("WIDER", "good") == [("good.py", "A wider net", 2)]
    assert listed("--flow", "index") == []
    assert listed("--user", "nobody") == []
    lab.text("show", "last", "--note", "why?")
    assert listed("--state", "failed") == [("bad.py", "why?", 1)]
    lab.text("show", "last", "--note", "")
    assert listed("-n", 1) == [("bad.py", None, 1)]
    assert "limit is 500" in lab.text("show", "last", "--note", "word " * 200, expect=2).err
    assert arno.Catalog().runs(text="net")["subject"].to_pylist() == ["good.py"]


def test_a_notice_tells_of_the_end_and_has_no_text_of_the_run(lab, webhook):
    lab.code("@flow\ndef main(word: str): raise ValueError(word)")
    answer = lab.run("--word", "PLANTED", "--note", "PLANTED", "--notify", webhook.block, expect=1)
    (notice,) = webhook.notices
    assert f"Run {answer.json['id']} of main, in project default, has failed" in notice
    assert "PLANTED" not in notice
    assert "TOKEN" not in answer.err

    webhook.status = 500
    lab.code("@flow\ndef main(): return 1")
    answer = lab.run("--notify", webhook.block)
    assert "The notice could not be sent" in answer.err
    assert "TOKEN" not in answer.err

    assert "no such block" in lab.run("--notify", "slack-webhook/nonesuch", expect=2).err
    assert "no such block" in lab.run("--notify", "nonesuch/nonesuch", expect=2).err
    assert len(lab.arno("runs").json["runs"]) == 2

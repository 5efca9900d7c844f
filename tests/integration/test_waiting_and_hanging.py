"""Steps that wait for room, hang, or leave processes behind, and a person who will not wait."""

import signal
from itertools import pairwise
from pathlib import Path

import pytest

from support.lab import until

DESK = 'targets.local = {kind = "process", cpus = 2, memory = "4GB"}'


def test_small_steps_pass_one_that_waits_for_room_and_do_not_starve_it(lab):
    lab.overlay(DESK)
    lab.code("""
        @step
        def hold(folder):
            Path(folder, "holding").touch()
            while not os.path.exists(f"{folder}/gate"): time.sleep(0.02)
        @step(needs=Needs(cpus=2))
        def large(): pass
        @step(calls_per_job=1)
        def small(n, folder):
            if n == 2: Path(folder, "gate").touch()
            time.sleep(0.1)
        @flow
        def main():
            held = hold.submit(os.getcwd())
            while not os.path.exists("holding"): time.sleep(0.02)
            waiting = large.submit()
            small.map(range(20), os.getcwd()).result()
    """)
    order = [step["name"] for step in sorted(lab.run().steps, key=lambda step: step["attempts"][0]["submitted"])]
    assert order[:4] == ["hold", "small", "small", "small"]
    assert order[-1] == "small"


def test_a_step_past_its_timeout_is_stopped_and_retried_later(lab):
    lab.code("""
        @step(timeout_minutes=0.005, retries=2)
        def hang(): time.sleep(600)
        @flow
        def main(): hang()
    """)
    answer = lab.run(expect=1)
    assert answer.endings("hang") == ["overdue"] * 3
    assert "ran past its timeout_minutes" in answer.err
    pauses = [later["submitted"] - earlier["ended"] for earlier, later in pairwise(answer.step("hang")["attempts"])]
    assert pauses[0] >= 1
    assert pauses[1] >= 2


@pytest.mark.slow
def test_a_step_that_far_outlasts_its_minutes_is_noticed_once(lab):
    lab.code("""
        @step(needs=Needs(minutes=0.001))
        def slow(ctx, gate):
            while not os.path.exists(gate): time.sleep(0.1); ctx.progress(time.time())
        @flow
        def main(): slow(os.path.abspath("gate"))
    """)
    driver = lab.start()
    until(lambda: "give it timeout_minutes" in driver.err)
    lab.write("gate", "")
    assert driver.wait().err.count("slow has run for over twice the 0.001 min that") == 1


def test_a_child_in_a_session_of_its_own_ends_before_the_artifact_is_hashed(lab):
    lab.code("""
        @step
        def leave(ctx):
            if not os.fork():
                os.setsid()
                if not os.fork():
                    (ctx.scratch / "new").write_text(str(os.getpid()))
                    (ctx.scratch / "new").rename(ctx.scratch / "pid")
                    for _ in range(6000):
                        with open(ctx.out / "data", "a") as file: file.write("more")
                        time.sleep(0.005)
                os._exit(0)
            while not (ctx.out / "data").exists(): time.sleep(0.01)
            return int((ctx.scratch / "pid").read_text())
        @flow
        def main(): return leave().value
    """)
    assert not Path("/proc", str(lab.run().result)).exists()
    assert lab.arno("verify", "last").json["ok"]


def test_a_second_ctrl_c_ends_the_wait_and_leaves_the_run_cancelled(lab):
    lab.overlay("policy.stop_seconds = 300")
    lab.code("""
        @step
        def stubborn(gate):
            signal.signal(signal.SIGTERM, lambda *_: Path(gate).with_name("told").touch())
            print("working")
            while not os.path.exists(gate): time.sleep(0.05)
        @flow
        def main(): stubborn(os.path.abspath("gate"))
    """)
    driver = lab.start()
    until(lambda: "working" in driver.err)
    driver.signal(signal.SIGINT)
    until((lab.folder / "told").exists)
    driver.signal(signal.SIGINT)
    driver.signal(signal.SIGINT)
    until(lambda: driver.process.poll() is not None, 60)
    assert "Traceback" not in driver.wait(expect=1).err
    assert lab.arno("show", "last").json["state"] == "cancelled"
    assert lab.arno("show", "last").states == ["cancelled"]

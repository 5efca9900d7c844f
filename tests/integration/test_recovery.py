"""Runs and steps that are killed, resumed and cancelled on one machine."""

import os
import signal
import time
from pathlib import Path

import pytest

from support.counting import checkpointed, counting
from support.lab import until


def worker(lab):
    return int(lab.live()[0].handle.partition("/")[2].partition(":")[0])


def test_the_same_command_collects_a_job_that_ended_meanwhile(lab):
    counting(lab).kill()
    pid = worker(lab)
    lab.write("gate", "")
    until(lambda: not os.path.exists(f"/proc/{pid}/fd/0"))
    assert lab.run().endings("count") == ["done"]


@pytest.mark.parametrize("broken", ["a", "b", "c"])
def test_resume_works_from_each_step_and_repeats_none(lab, broken):
    lab.code("""
        @step(reuse=False)
        def work(name, folder, before):
            with open(f"{folder}/ran", "a") as file: file.write(name)
            assert not os.path.exists(f"{folder}/break-{name}")
        @flow
        def main(): work("c", os.getcwd(), work.map(["b"], os.getcwd(), work("a", os.getcwd(), None)).result())
    """)
    flag = lab.write(f"break-{broken}", "")
    lab.run(expect=1)
    flag.unlink()
    resumed_at = time.time()
    resumed = lab.arno("resume", "last")
    assert resumed.json["state"] == "done"
    assert min(step["started"] for step in resumed.steps) > resumed_at
    assert (lab.folder / "ran").read_text() == "abc".replace(broken, broken * 2)


def test_a_worker_that_dies_without_a_signal_continues_from_a_periodic_checkpoint(lab):
    lab.overlay("policy.checkpoint_minutes = 0.003")
    driver = counting(lab)
    until(lambda: any(note.number > 4 for attempt in lab.live() for note in attempt.checkpoints))
    os.kill(worker(lab), signal.SIGKILL)
    until(lambda: driver.err.count("counting from") == 2)
    lab.write("gate", "")
    answer = driver.wait()
    assert answer.endings("count") == ["lost", "done"]
    assert answer.result > 0
    first = answer.step("count")["attempts"][0]
    assert len(first["checkpoints"]) in (3, 4)
    assert len(os.listdir(Path(first["checkpoints"][-1]["uri"]).parent)) <= 4
    assert "checkpoint" in lab.text("show", "last").out


def test_restore_falls_back_to_the_last_whole_checkpoint_of_its_own_generation(lab):
    lab.code("""
        @step
        def save(ctx):
            if saved := ctx.restore(): return (saved / "n").read_text()
            for n in "123":
                (ctx.scratch / "n").write_text(n)
                ctx.checkpoint(ctx.scratch)
            raise ValueError
        @flow
        def main(): return save().value
    """)
    _, second, third = (Path(note["uri"]) for note in lab.run(expect=1).step("save")["attempts"][0]["checkpoints"])
    (third / "manifest.json").unlink()
    (second / "out/n").write_text("9")
    answer = lab.run()
    assert answer.result == "1"
    Path(answer.step("save")["output"]["uri"], "stray").touch()
    assert lab.run(expect=1).step("save")["generation"] == 2


def test_the_checkpoint_folder_of_an_unmodified_script_is_watched(lab):
    lab.write(
        "train.py",
        """
        import os, time
        if not os.path.exists("ckpt/epoch"):
            with open("ckpt/epoch", "w") as file: file.write("7")
            time.sleep(300)
        print("resumed at", open("ckpt/epoch").read())
        """,
    )
    lab.code(
        "@step(files='train.py')\ndef go(ctx): ctx.run(['python', 'train.py'], checkpoints='ckpt')\n@flow\ndef main(): go()"
    )
    driver = lab.start()
    until(lambda: "go → local" in driver.err)
    checkpointed(lab)
    os.kill(worker(lab), signal.SIGKILL)
    assert "resumed at 7" in driver.wait().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "message"),
    [("os.kill(os.getpid(), 9)", "lost again and again"), ("raise MemoryError", "no target has more")],
)
def test_retries_are_bounded(lab, body, message):
    lab.overlay('policy.max_interruptions = 2\ntargets.desk = {kind = "process", cpus = 1, memory = "4GB"}')
    lab.code(f"@step\ndef doomed(): {body}\n@flow\ndef main(): doomed()")
    answer = lab.run(expect=1)
    assert message in answer.err
    assert len(answer.endings("doomed")) == 3


@pytest.mark.slow
@pytest.mark.parametrize("cancelled", [None, 0, 1])
def test_two_runs_compute_a_step_once_and_cancelling_one_leaves_the_job(lab, cancelled):
    drivers = [counting(lab), lab.start()]
    until(lambda: "attaches" in drivers[1].err)
    if cancelled is not None:
        (leaving := drivers.pop(cancelled)).signal(signal.SIGINT)
        assert leaving.wait(expect=1).json["state"] == "cancelled"
    lab.write("gate", "")
    answers = [driver.wait() for driver in drivers]
    assert all(answer.endings("count") == answer.endings("double") == ["done"] for answer in answers)
    assert sum(answer.states.count("done") for answer in answers) == 2


@pytest.mark.parametrize("work", ["call_the_system_under_a_storm", "wait_for_a_thread"])
def test_term_reaches_a_step_that_will_save_and_breaks_nothing(lab, work):
    lab.code(f"""
        import subprocess
        from concurrent.futures import ThreadPoolExecutor
        def wait_until_due(ctx):
            while not ctx.checkpoint_due: time.sleep(0.01)
        def call_the_system_under_a_storm(ctx):
            storm = subprocess.Popen(["sh", "-c", f"while kill {{os.getpid()}}; do sleep 0.001; done"])
            wait_until_due(ctx)
            for _ in range(20_000): os.stat(ctx.scratch)
            storm.kill()
        def wait_for_a_thread(ctx):
            def stop_and_wait():
                os.kill(os.getppid(), signal.SIGTERM)
                wait_until_due(ctx)
            ThreadPoolExecutor().submit(stop_and_wait).result()
        @step
        def save(ctx):
            if saved := ctx.restore(): return (saved / "state").read_text()
            ctx.checkpoint_due
            {work}(ctx)
            (ctx.scratch / "state").write_text("saved")
            ctx.checkpoint(ctx.scratch)
        @flow
        def main(): return save().value
    """)
    answer = lab.run()
    assert answer.result == "saved"
    assert answer.endings("save") == ["interrupted", "done"]


@pytest.mark.parametrize(
    "listening",
    ["ctx.checkpoint_due; due = lambda: ctx.checkpoint_due", "signal.signal(15, lambda *_: heard.append(1))"],
)
def test_a_step_that_hears_term_and_returns_early_is_run_again(lab, listening):
    lab.code(f"""
        @step
        def count(ctx, marker):
            if os.path.exists(marker): return "whole"
            heard = []
            due = lambda: heard
            {listening}
            Path(marker).touch()
            os.kill(os.getppid(), signal.SIGTERM)
            while not due(): time.sleep(0.05)
            return "half"
        @flow
        def main(): return count(os.path.abspath("marker")).value
    """)
    answer = lab.run()
    assert answer.result == "whole"
    assert answer.endings("count") == ["interrupted", "done"]

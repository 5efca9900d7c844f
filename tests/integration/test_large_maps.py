"""Maps whose calls share jobs. Each call stays its own."""

import os
import signal
from pathlib import Path

import pytest
from prefect import get_client

from arno.engine.futures import listed
from support.lab import holders, until

SQUARES = """
    @step(calls_per_job=10)
    def square(ctx, n):
        print("squaring", n)
        return n * n
    @flow
    def main(count: int = 40): return [ref.value for ref in square.map(range(count)).result()]
"""


def jobs_of(answer):
    return {attempt["job"] for step in answer.steps for attempt in step["attempts"]}


def test_calls_that_share_a_job_keep_their_own_key_log_and_provenance(lab):
    lab.code(SQUARES)
    first = lab.run()
    assert first.result == [n * n for n in range(40)]
    assert len(jobs_of(first)) == 4
    assert len({step["key"] for step in first.steps}) == 40
    assert [Path(step["attempts"][0]["log"]).read_text() for step in first.steps] == [
        f"squaring {n}\n" for n in range(40)
    ]
    assert lab.arno("verify", "last").json["ok"]

    # The lineage shows three calls and counts the others.
    tree = lab.text("lineage", "last").out
    assert tree.count("code flow.square") == 3
    assert "and 37 more of square" in tree

    # A longer map computes only its new items.
    assert lab.run("--count", 45).states == ["reused"] * 40 + ["done"] * 5
    assert "square[n=40] " in lab.text("diff", first.json["id"], "last").out

    # A rebuilt catalog describes the calls as the lost one did.
    (lab.home / "catalog.db").rename(lab.home / "lost.db")
    lab.overlay(f'catalog = "sqlite:///{lab.home}/new.db"')
    lab.text("catalog", "rebuild")
    assert lab.arno("show", first.json["id"]).steps == first.steps


def test_arno_learns_that_calls_are_short_and_stores_three_files_for_each(lab):
    lab.code("@step\ndef one(n): return n\n@flow\ndef main(): one.map(range(200)).result()")
    answer = lab.run()
    assert set(answer.states) == {"done"}
    assert len(jobs_of(answer)) < 100
    files = [file for file in (lab.home / "namespace").rglob("*") if file.is_file()]
    assert {file.name for file in files if "steps" in file.parts} - {"status.json"} == {
        "spec.json",
        "manifest.json",
        "record.json",
    }
    assert len(files) <= 4 * 200


def test_no_call_sees_what_another_did_to_its_process(lab):
    lab.code("""
        import random
        SEEN = []
        @step(calls_per_job=6)
        def draw(ctx, n):
            found = len(SEEN), os.environ.get("LEFT"), os.listdir(ctx.scratch), os.path.exists("left")
            SEEN.append(n)
            os.environ["LEFT"] = "yes"
            (ctx.scratch / "left").touch()
            Path("left").touch()
            return found, random.random()
        @flow
        def main(): return [ref.value for ref in draw.map(range(6)).result()]
    """)
    answer = lab.run()
    assert len(jobs_of(answer)) == 1
    assert [found for found, _ in answer.result] == [[0, None, [], False]] * 6
    assert len({number for _, number in answer.result}) == 6


def test_a_call_that_fails_hangs_or_is_killed_costs_only_itself(lab):
    lab.overlay("policy = {max_interruptions = 0, stop_seconds = 0.5}")
    lab.code("""
        @step(calls_per_job=15, timeout_minutes=0.04)
        def work(n, folder):
            with open(f"{folder}/begun", "a") as file: print(n, file=file)
            if n == 3: raise ValueError("three is wrong")
            if n == 7: os.kill(os.getpid(), signal.SIGKILL)
            if n == 17: os.kill(os.getppid(), signal.SIGKILL); time.sleep(60)
            if n == 11: signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)
        @flow
        def main(): work.map(range(30), os.getcwd()).result()
    """)
    answer = lab.run(expect=1)
    endings = {step["item"]: step["attempts"][-1]["state"] for step in answer.steps if step["state"] != "done"}
    assert endings == {3: "error", 7: "lost", 11: "overdue", 17: "lost"}
    assert sorted(map(int, (lab.folder / "begun").read_text().split())) == list(range(30))

    # The run's summary counts the failures and stays short.
    assert "26 done, 4 failed" in answer.err
    shown = lab.text("show", "last").out
    assert "26 done, 4 failed" in shown
    assert "item 3: work[n=3] failed on local: ValueError: three is wrong" in shown
    assert len(shown.splitlines()) < 40
    assert "work[n=3] failed on local: ValueError: three is wrong" in answer.err

    # Each failed call has a log of its own.
    assert [log["item"] for log in lab.arno("logs", "last", "--failed").json["logs"]] == [3, 7, 11, 17]
    hung = lab.text("logs", "last", "--item", 11).out
    assert "past timeout_minutes=0.04" in hung
    assert " in work\n" in hung
    assert "three" not in hung
    assert "has an item 30" in lab.text("logs", "last", "--item", 30, expect=2).err

    # Prefect shows the map as one task, with a table of the failures.
    with get_client(sync_client=True) as client:

        def in_prefect(kind):
            return client.request(
                "POST", f"/{kind}/filter", json={"flow_runs": {"id": {"any_": [answer.json["prefect_id"]]}}}
            ).json()

        until(
            lambda: (
                {task["name"]: task["state_type"] for task in in_prefect("task_runs")}
                == {"work": "FAILED", "place work": "COMPLETED"}
            ),
            60,
        )
        [failures] = (each["data"] for each in in_prefect("artifacts") if each["key"] == "failures")
    assert failures.count('"Item"') == 4
    assert "three is wrong" in failures


def test_the_calls_behind_one_that_hangs_move_on(lab):
    lab.code("""
        @step(calls_per_job=4)
        def work(n, folder):
            Path(folder, f"ran{n}").touch(exist_ok=False)
            while n == 1 and not os.path.exists(f"{folder}/ran3"): time.sleep(0.05)
        @flow
        def main(): work.map(range(4), os.getcwd()).result()
    """)
    lab.overlay('targets.local = {kind = "process", cpus = 2, memory = "4GB"}')
    endings = [[attempt["state"] for attempt in step["attempts"]] for step in lab.run().steps]
    assert endings == [["done"], ["done"], ["unstarted", "done"], ["unstarted", "done"]]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["killed", "cancelled"])
def test_a_map_that_loses_its_driver_repeats_no_finished_call(lab, how):
    lab.code("""
        @step(calls_per_job=10)
        def work(n, folder):
            while n % 10 == 5 and not os.path.exists(f"{folder}/gate"): print("waiting"); time.sleep(0.1)
            with open(f"{folder}/ended", "a") as file: print(n, file=file)
            return n
        @flow
        def main(): return sum(ref.value for ref in work.map(range(40), os.getcwd()).result())
    """)
    driver = lab.start()
    until(lambda: any(attempt.started and attempt.slot == 5 for attempt in lab.live()))
    driver.signal(how)
    driver.wait(expect=None)
    lab.write("gate", "")
    assert lab.arno("resume", "last").result == 780
    ended = list(map(int, (lab.folder / "ended").read_text().split()))
    assert set(ended) == set(range(40))
    assert ended.count(0) == 1
    assert ended.count(4) == 1
    assert lab.arno("verify", "last").json["ok"]


@pytest.mark.slow
def test_gc_and_withdrawal_take_single_calls_out_of_a_shared_job(lab):
    for number in range(25):
        lab.write(f"notes/{number}.txt", f"PLANTED{os.urandom(4).hex()}" if number == 7 else f"note {number}")
    lab.code("""
        @step(calls_per_job=25)
        def copy(ctx, note):
            print(text := ctx.path(note).read_text())
            (ctx.out / "copy").write_text(text)
            return text
        @flow
        def main():
            copies = copy.map([source(f"notes/{n}.txt") for n in range(25)]).result()
            publish("kept", {"one": copies[8]})
    """)
    answer = lab.run()
    assert len(jobs_of(answer)) == 1
    lab.text("withdraw", "notes/7.txt", "--yes")
    assert holders(lab.home) == []

    def left():
        return [step["item"] for step in answer.steps if Path(step["output"]["uri"], "copy").exists()]

    assert left() == [n for n in range(25) if n != 7]
    lab.text("gc", "--delete", "--keep-days", 0, "--grace-hours", 0, "--give-up-old")
    assert left() == [8]
    assert lab.arno("verify", "kept").json["counts"].keys() == {"ok", "collected"}  # The copy of its source has gone.


@pytest.mark.parametrize("option", ["calls_per_job=0", "calls_per_job=1.5", "timeout_minutes=0", "timeout_minutes='5'"])
def test_a_wrong_option_is_refused_by_name(lab, option):
    lab.code(f"@step({option})\ndef one(): pass\n@flow\ndef main(): one()")
    assert f"{option.partition('=')[0]} of step one is" in lab.text("run", "flow.py:main", expect=2).err


def test_a_failed_items_line_keeps_the_reason_that_follows_its_heading():
    failures = {0: "work cannot run on x:\n  its limit is 2 minutes\n  more", 1: "work failed\nits log"}
    assert listed(failures) == ["  item 0: work cannot run on x: its limit is 2 minutes", "  item 1: work failed"]


def test_a_map_that_fits_nowhere_does_not_give_each_call_the_first_ones_label(lab):
    lab.code("""
        @step(needs=Needs(gpus=99))
        def fit(rate): pass
        @flow
        def main():
            return [str(error) for error in fit.map([1, 2]).result(raise_on_failure=False)]
    """)
    first, second = lab.run().result
    assert "cannot run anywhere" in first
    assert "rate=1" not in second

"""The life of a step on this machine."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter, LogFilter

from arno.namespace import layout
from arno.namespace.history import Start
from support.lab import until

WRITER = """
    @step
    def write(ctx):
        (ctx.out / "a.txt").write_text("whole")
    @flow
    def main():
        return write()
"""


@pytest.mark.parametrize(
    "damage",
    [
        lambda out: shutil.rmtree(out.parent),
        lambda out: (out / "a.txt").unlink(),
        lambda out: (out / "a.txt").write_text("cut"),
        lambda out: (out / "a.txt").write_text("WHOLE"),
        lambda out: (out / "extra").touch(),
        lambda out: (out.parents[1] / "record.json").write_text("{"),
    ],
    ids=["folder", "file", "shorter", "same-size", "extra", "record"],
)
def test_a_hit_whose_files_are_not_whole_is_recomputed(lab, damage):
    lab.code(WRITER)
    first = lab.run().result
    damage(Path(first["uri"]))
    again = lab.run()
    assert again.states == ["done"]
    assert again.result["digest"] == first["digest"]
    assert Path(again.result["uri"], "a.txt").read_text() == "whole"
    assert lab.run().states == ["reused"]


def test_files_that_a_value_refers_to_count_too(lab):
    lab.code("""
        @step
        def write(ctx): (ctx.out / "a").write_text("whole")
        @step
        def collect(ref): return {"shards": [ref]}
        @flow
        def main(): return (collect(write()).value["shards"][0] / "a").path().read_text()
    """)
    shutil.rmtree(lab.run().step("write")["output"]["uri"])
    assert lab.run().result == "whole"


def test_a_catalog_that_is_behind_the_storage_writes_over_nothing(lab):
    lab.code(WRITER)
    first = lab.run().result
    with closing(sqlite3.connect(lab.home / "catalog.db")) as catalog:
        catalog.executescript("DELETE FROM calls; DELETE FROM attempts; DELETE FROM generations")
    assert lab.run().result["uri"] != first["uri"]
    assert Path(first["uri"], "a.txt").read_text() == "whole"


def test_a_failing_step_shows_its_own_traceback_and_keeps_what_finished(lab):
    lab.code("""
        @step
        def good(): return 1
        @step
        def bad(ref):
            print("so far so good")
            return 1 / 0
        @flow
        def main(): bad(good())
    """)
    failed = lab.start().wait(expect=1)
    assert failed.json["state"] == "failed"
    assert failed.states == ["done", "failed"]
    assert failed.endings("bad") == ["error"]

    # The error shows the step's own traceback and output, and names its log.
    assert 'File "flow.py", line 10, in bad\n    return 1 / 0' in failed.err
    assert failed.err.count("Traceback") == 1
    assert "prefect" not in failed.err
    assert "bad │ so far so good" in failed.err
    assert "ZeroDivisionError" in Path(failed.err.rpartition("Its log: ")[2].strip()).read_text()
    assert "so far so good" in lab.text("logs", "last", "bad").out

    # Once the step is mended, the step before it is reused.
    lab.edit("flow.py", "1 / 0", "1")
    assert lab.run().states == ["reused", "done"]


def test_an_error_is_retried_only_as_often_as_the_step_asks(lab):
    lab.code("@step(retries=2)\ndef bad(): raise ValueError\n@flow\ndef main(): bad()")
    assert lab.run(expect=1).endings("bad") == ["error"] * 3


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "Segmentation fault"),
        ("sys.exit(0)", "SystemExit"),
        ("os._exit(0)", "exited with status 0"),
        ("import no_such_library", "has no module no_such_library"),
        ("open('settings.json')", "No such file or directory: 'settings.json'"),
        ("ctx.run(['false'])", "false exited with status 1"),
    ],
)
def test_each_way_of_failing_is_named(lab, body, message):
    lab.code(f"@step\ndef bad(ctx): {body}\n@flow\ndef main(): bad()")
    assert message in (answer := lab.run(expect=1)).err
    assert len(answer.endings("bad")) == 1


def test_a_step_that_was_given_a_gpu_and_sees_none_fails(lab, monkeypatch):
    monkeypatch.setenv("PATH", str(lab.folder))
    lab.overlay('targets.desk = {kind="process", cpus=1, memory="2GB", gpus=1, gpu_memory="8GB"}')
    lab.code("@step(needs=Needs(gpus=1))\ndef train(): pass\n@flow\ndef main(): train()")
    assert "nvidia-smi shows none" in lab.run(expect=1).err


def test_map_finishes_and_keeps_the_other_items_and_is_placed_once(lab):
    lab.code("""
        from prefect import unmapped
        @step
        def invert(x, scale, extra): return scale / x + len(extra)
        @flow
        def main(items: list[int]): return [ref.value for ref in invert.map(items, 6, unmapped([0])).result()]
    """)
    failed = lab.run("--items", "[1, 0, 2]", expect=1)
    assert sorted(failed.states) == ["done", "done", "failed"]
    assert "1 of 3 items failed" in failed.err
    assert "item 1: invert[x=0] failed on local: ZeroDivisionError" in failed.err
    assert failed.err.count("invert → local") == 1

    # The items that finished are reused.
    again = lab.run("--items", "[1, 2]")
    assert again.result == [7, 4]
    assert again.states == ["reused"] * 2


def test_futures_are_arguments_and_an_ignored_failure_fails_the_run(lab):
    lab.code("""
        @step
        def number(n): return 1 // n
        @step
        def total(refs): return sum(ref.value for ref in refs["all"])
        @flow
        def main(last: int):
            number.submit(last)
            return total.submit({"all": number.map([1, -1, 1])}).result().value
    """)
    assert lab.run("--last", 1).result == 1
    assert "ZeroDivisionError" in lab.run("--last", 0, expect=1).err


def test_a_step_that_is_not_reused_runs_at_each_call(lab):
    lab.code(
        "@step(reuse=False)\ndef now(): return time.time_ns()\n@flow\ndef main(): return [now().value, now().value]"
    )
    assert len({*lab.run().result, *lab.run().result}) == 4


def test_ctx_map_spreads_items_over_processes_and_gathers_their_files(lab):
    lab.overlay('targets.desk = {kind="process", cpus=2, memory="2GB"}')
    lab.code("""
        def shard(n):
            (Context.current().out / f"{n}.txt").write_text(str(n * n))
            time.sleep(0.2)
            return [n, os.getpid()]
        @step(needs=Needs(cpus=2))
        def spread(ctx):
            done = ctx.map(shard, range(4))
            return [n for n, _ in done], len({pid for _, pid in done} - {os.getpid()}), sorted(os.listdir(ctx.out))
        @flow
        def main(): return spread().value
    """)
    assert lab.run().result == [[0, 1, 2, 3], 2, ["0.txt", "1.txt", "2.txt", "3.txt"]]


def test_a_program_gets_the_same_context(lab):
    lab.write(
        "tool.py", "from arno import Context\nc = Context.current()\nc.log_metrics(loss=0.5)\n(c.out / 'x').touch()"
    )
    lab.code("@step(files='tool.py')\ndef go(ctx): ctx.run(['python', 'tool.py'])\n@flow\ndef main(): return go()")
    out = Path(lab.run().result["uri"])
    assert os.listdir(out) == ["x"]
    assert json.loads(out.with_name("metrics.jsonl").read_text()) == {"loss": 0.5}


SOURCE_READER = """
    @step
    def read(ctx, data, gate):
        print("waiting")
        while not os.path.exists(gate): time.sleep(0.05)
        return ctx.path(data / "a.txt").read_text()
    @flow
    def main(before: bool = False):
        data = source("data")
        if before: Path("data/a.txt").write_text("edited")
        return read(data, os.path.abspath("gate")).value
"""


def test_a_source_edited_before_its_step_starts_is_not_committed_under_the_old_digest(lab):
    lab.code(SOURCE_READER)
    lab.write("gate", "")
    lab.write("data/a.txt", "pinned")
    assert "(a.txt) changed after it was pinned" in lab.run("--before", expect=1).err
    lab.write("data/a.txt", "pinned")
    answer = lab.run()
    assert answer.states == ["done"]
    assert answer.result == "pinned"


def test_a_source_edited_while_its_step_runs_is_not_committed(lab):
    lab.code(SOURCE_READER)
    lab.write("data/a.txt", "pinned")
    driver = lab.start()
    until(lambda: "waiting" in driver.err)
    lab.write("data/a.txt", "edited")
    lab.write("gate", "")
    assert "changed after it was pinned" in driver.wait(expect=1).err
    lab.write("data/a.txt", "pinned")
    assert lab.run().result == "pinned"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("one(Path('.'))", "Pass source(path)"),
        ("one(source('nowhere'))", "nowhere does not exist"),
        ("one(source('.', 'secret'))", "is not a sensitivity"),
        ("one(source('https://a:b@localhost/x'))", "cannot hold a password"),
        ("one(1, 2)", "too many positional arguments"),
        ("one.with_options(needs=Needs(memory='900TB'))(1)", "cannot run anywhere"),
    ],
)
def test_bad_calls_are_refused_by_name(lab, call, message):
    lab.code(f"@step\ndef one(x): pass\n@flow\ndef main(): {call}")
    assert message in lab.run(expect=2).err


def test_sensitivity_follows_the_data(lab):
    lab.write("data/a", "x")
    lab.code("""
        @step
        def mix(*refs): return 1
        @flow
        def main():
            public, secret = source("data", "public"), source("data", "restricted")
            first, second, third = mix(public), mix(public, secret), mix()
            second.value
            return [first, second, third, mix(public)]
    """)
    found = lab.run().result
    assert [ref["sensitivity"] for ref in found] == ["public", "restricted", "internal", "restricted"]
    assert all(f"/namespace/{ref['sensitivity']}/default/" in ref["uri"] for ref in found)


def test_the_site_sets_a_floor_for_a_path_and_for_what_holds_it(lab):
    lab.write("data/clinical/a", "x")
    lab.write("other/a", "y")
    (lab.folder / "linked").mkdir()
    (lab.folder / "linked/notes").symlink_to(lab.folder / "data/clinical")
    lab.overlay(f'sensitivity."{lab.folder}/data/clinical" = "restricted"')
    lab.code(
        "@flow\ndef main(): return [source(p, 'public').sensitivity for p in "
        "('data/clinical/a', 'data', 'linked', 'other')]"
    )
    assert lab.run().result == ["restricted", "restricted", "restricted", "public"]


def test_projects_share_nothing(lab):
    lab.code(WRITER)
    assert [lab.run("--project", name).states for name in ("a", "b", "a")] == [["done"], ["done"], ["reused"]]
    assert len(lab.arno("runs", "--project", "b").json["runs"]) == 1


def test_a_run_stores_what_a_rerun_needs(lab):
    lab.write("helper.py", "")
    lab.code("import helper\n@flow\ndef main(seed: int = 3, where: Path = Path('x')): pass")
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@localhost"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "x"]):
        subprocess.run([*git, *words], check=True)
    workspace = lab.workspace
    start = workspace.keyring.load(
        workspace.storage, layout.run_start(workspace.root("internal"), lab.run().json["id"]), Start
    )
    assert start.parameters == {"seed": 3, "where": "x"}
    assert start.git.commit == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert {"arno", "python", "prefect"} <= start.libraries.keys()
    shutil.unpack_archive(workspace.storage.uri(start.code.address), lab.folder / "unpacked")
    assert sorted(os.listdir(lab.folder / "unpacked")) == ["flow.py", "helper.py"]
    assert workspace.keyring.private_file.stat().st_mode & 0o077 == 0


def test_logs_and_progress_reach_prefect_while_the_step_runs(lab):
    lab.code("""
        @step
        def slow(ctx, gate):
            print("half way")
            while not os.path.exists(gate):
                ctx.progress(1, 2, str(time.time()))
                time.sleep(0.2)
        @flow
        def main(): slow(os.path.abspath("gate"))
    """)
    driver = lab.start()
    until(lambda: "half way" in driver.err)
    run = {"flow_run_id": {"any_": [lab.workspace.index.run("last").prefect_id]}}
    with get_client(sync_client=True) as client:
        until(lambda: "slow │ half way" in [log.message for log in client.read_logs(LogFilter(**run))], 60)
        bars = ArtifactFilter(**run, type={"any_": ["progress"]})
        until(lambda: [a.data for a in client.read_artifacts(artifact_filter=bars)] == [50], 60)
        lab.write("gate", "")
        assert driver.wait().states == ["done"]
        assert [a.data for a in client.read_artifacts(artifact_filter=bars)] == [100]


def test_prefect_shows_each_step_its_placement_and_its_inputs(lab):
    lab.code("@step\ndef a(): pass\n@step\ndef b(x): pass\n@flow\ndef main(): b(a())")
    flow_run = FlowRunFilter(id={"any_": [lab.run().json["prefect_id"]]})
    with get_client(sync_client=True) as client:

        def tasks():
            return {
                task.name: task
                for task in client.read_task_runs(flow_run_filter=flow_run)
                if task.state_type == "COMPLETED"
            }

        until(lambda: tasks().keys() == {"a", "b", "place a", "place b"})
        assert [each.id for each in tasks()["b"].task_inputs["after"]] == [tasks()["a"].id]


def test_a_task_runner_bounds_the_calls_in_flight(lab):
    lab.code("""
        from prefect.task_runners import ThreadPoolTaskRunner
        @step
        def one(n): return n
        @flow(task_runner=ThreadPoolTaskRunner(max_workers=5))
        def main(): return sum(ref.value for ref in one.map(range(40)).result())
    """)
    answer = lab.run()
    assert answer.result == 780
    assert max(sum(s["started"] <= step["started"] < s["ended"] for s in answer.steps) for step in answer.steps) == 5

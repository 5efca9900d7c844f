"""Large maps on Slurm and Ray, and reading many parts from S3."""

import os
import shutil
import subprocess
from collections import Counter

import pytest

from support.lab import until


@pytest.fixture
def commands(site_lab, monkeypatch):
    """Each use of Slurm's commands, as its words."""
    site_lab.overlay("targets.xe9640.ssh = []")
    for name in ("sbatch", "squeue"):
        script = f'#!/bin/bash\necho {name} "$@" >>{site_lab.folder}/used\nexec {shutil.which(name)} "$@"\n'
        site_lab.write(f"bin/{name}", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{site_lab.folder}/bin:{os.environ['PATH']}")
    return lambda name: [line for line in (site_lab.folder / "used").read_text().splitlines() if line.startswith(name)]


def attempts_of(answer):
    return [attempt for step in answer.steps for attempt in step["attempts"]]


@pytest.mark.parametrize("target", ["xe9640", "xe7745"])
def test_short_calls_share_a_few_jobs_and_a_failure_costs_only_itself(site_lab, commands, target):
    site_lab.code("@step\ndef one(n): return 1 / (n - 30)\n@flow\ndef main(): one.map(range(60)).result()")
    answer = site_lab.run("--on", f"one={target}", expect=1)
    assert [step["item"] for step in answer.steps if step["state"] != "done"] == [30]
    assert len({attempt["job"] for attempt in attempts_of(answer)}) <= 20
    if target == "xe9640":
        assert len(commands("sbatch")) <= 4
    assert site_lab.arno("verify", "last").json["ok"]


def test_long_calls_go_as_arrays_within_the_clusters_limit(site_lab, commands, campus):
    site_lab.code("""
        @step(needs=Needs(minutes=30))
        def one(n): return os.environ["SLURM_ARRAY_TASK_ID"]
        @flow
        def main(): return [ref.value for ref in one.map(range(10)).result()]
    """)
    real = shutil.which("scontrol")
    script = f'#!/bin/bash\n{real} "$@" | sed "s/^MaxArraySize.*/MaxArraySize = 4/"\n'
    site_lab.write("bin/scontrol", script).chmod(0o755)
    answer = site_lab.run("--on", "one=xe9640")
    assert answer.result == list("0123012301")
    assert len(commands("sbatch")) == 3
    assert len({attempt["handle"] for attempt in attempts_of(answer)}) == 10


def test_an_array_that_is_over_the_limit_on_submitted_jobs_goes_in_parts(site_lab, commands):
    site_lab.code("@step(needs=Needs(minutes=30))\ndef one(n): pass\n@flow\ndef main(): one.map(range(6)).result()")
    refusal = (
        '[[ "$*" != *--array=?,?,?* ]] || { echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1; }\nexec'
    )
    site_lab.edit("bin/sbatch", "exec", refusal)
    answer = site_lab.run("--on", "one=xe9640")
    assert [attempt["state"] for attempt in attempts_of(answer)] == ["done"] * 6


def test_a_task_of_an_array_that_is_cancelled_is_the_only_one_run_again(site_lab, campus):
    site_lab.code("""
        @step(needs=Needs(minutes=30, cpus=96))
        def one(n, gate):
            print("working")
            while not os.path.exists(gate): time.sleep(0.1)
        @flow
        def main(): one.map(range(7), os.path.abspath("gate")).result()
    """)
    driver = site_lab.start("run", "flow.py:main", "--on", "one=xe9640")
    until(lambda: driver.err.count("working") == 4)
    handles = sorted(attempt.handle for attempt in site_lab.live())
    campus.run("scancel", handles[1], handles[5])  # one that runs, and one that waits
    until(lambda: driver.err.count("trying again") == 2)
    site_lab.write("gate", "")
    assert [len(step["attempts"]) for step in driver.wait().steps] == [1, 2, 1, 1, 1, 2, 1]


def test_a_map_spills_over_when_the_desk_is_full_unless_it_is_restricted(site_lab):
    site_lab.code("""
        @step(needs=Needs(cpus=4, minutes=1))
        def one(n, data): time.sleep(2)
        @flow
        def main(level: str): one.map(range(4), source("flow.py", level)).result()
    """)
    targets = Counter(step["target"] for step in site_lab.run("--level", "internal").steps)
    assert targets["gb10"] >= 1 <= targets["xe7745"], targets
    assert {step["target"] for step in site_lab.run("--level", "restricted").steps} == {"gb10"}


@pytest.mark.parametrize("target", ["xe7745", "xe9640"])
def test_a_hung_step_ends_at_its_timeout(site_lab, target):
    site_lab.code("@step(timeout_minutes=0.01)\ndef hang(): time.sleep(600)\n@flow\ndef main(): hang()")
    assert site_lab.run("--on", f"hang={target}", expect=1).endings("hang") == ["overdue"]


def test_parts_are_read_one_by_one_with_few_descriptors(site_lab):
    site_lab.code("""
        import resource
        @step
        def parts(ctx):
            for n in range(300): (ctx.out / f"{n}").write_text(str(n))
        @flow
        def main():
            ref = parts()
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
            return sum(int((ref / f"{n}").path().read_text()) for n in range(300))
    """)
    assert site_lab.start().wait().result == sum(range(300))


def test_the_metrics_of_a_step_are_not_uploaded_at_every_report(site_lab):
    site_lab.code("""
        @step
        def train(ctx):
            storage, sizes = ctx._artifacts.storage, set()
            for n in range(40):
                ctx.log_metrics({"loss": n})
                time.sleep(0.1)
                if stat := storage.stat(ctx._job.attempt.metrics): sizes.add(stat.size)
            return len(sizes)
        @flow
        def main(): return train().value
    """)
    answer = site_lab.run()
    assert answer.result <= 2
    log = answer.step("train")["attempts"][0]["log"]
    assert site_lab.workspace.storage.read(log.rpartition("/")[0] + "/metrics.jsonl").count(b"\n") == 40


def test_a_full_home_is_named_and_the_run_works_once_there_is_room(lab, campus):
    lab.home.mkdir()
    campus.run("mount", "-t", "tmpfs", "-o", f"size=20m,mode=755,uid={os.getuid()}", "tmpfs", lab.home)
    try:
        lab.code("@step\ndef one(n): return n\n@flow\ndef main(n: int): return one(n).value")
        for number in (1, 2):  # before there is a catalog, and after
            subprocess.run(["dd", "if=/dev/zero", f"of={lab.home}/filler", "bs=4k"], capture_output=True)
            answer = lab.start("run", "flow.py:main", "--n", number).wait(expect=1)
            assert "ARNO_HOME" in answer.err, answer.err
            assert "Traceback" not in answer.err, answer.err
            (lab.home / "filler").unlink()
            assert lab.start("run", "flow.py:main", "--n", number).wait().result == number
    finally:
        campus.run("umount", "--lazy", lab.home)

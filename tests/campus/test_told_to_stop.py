"""Work that was told to stop is never committed as finished, however it then exits."""

import os
import signal
from pathlib import Path

import pytest

from arno.system import host
from infra.chaos import faults
from support.lab import until

# Saves and exits with 0 on TERM, as solvers do. It notes each TERM that it gets.
SOLVER = """
    import os, signal, sys, time
    from pathlib import Path
    folder, out = map(Path, sys.argv[1:])
    state = Path(os.environ.get("ARNO_JOB")).with_name("ckpt") / "state"
    if not list(folder.glob("term-*")):
        signal.signal(signal.SIGTERM, lambda *_: print("TERM", file=open(folder / f"term-{os.getpid()}", "a")))
        (folder / f"up-{os.getpid()}-{os.getppid()}").touch()
        while not (folder / f"term-{os.getpid()}").exists(): time.sleep(0.05)
        time.sleep(1)
        state.write_text("saved")
        (out / "result").write_text("half")
    else:
        (out / "result").write_text("whole" + (f" after it {state.read_text()}" if state.exists() else ""))
"""
FLOW = """
    @step(files="solver.py", needs=Needs({}, resumable=True))
    def solve(ctx, folder):
        argv, saved = ["python", "solver.py", folder, ctx.out], ctx.scratch.parent / "ckpt"
        saved.mkdir()
        {}
    @flow
    def main(): return (solve(os.getcwd()) / "result").path().read_text()
"""


def solving(lab, needs, start, *words, ranks=2):
    lab.write("solver.py", SOLVER)
    lab.code(FLOW.format(needs, start))
    driver = lab.start("run", "flow.py:main", *words)
    until(lambda: len(list(lab.folder.glob("up-*"))) == ranks and lab.live()[0].handle)
    return driver


@pytest.fixture
def grace(campus):
    campus.run("scontrol", "update", "PartitionName=xe9640", "GraceTime=120")
    yield
    campus.run("scontrol", "update", "PartitionName=xe9640", "GraceTime=0")


@pytest.mark.parametrize(
    ("start", "result"),
    [
        ("ctx.run(argv, launcher='mpi', checkpoints=saved)", "whole after it saved"),
        ("ctx.run(argv, launcher='torchrun')", "whole"),
        ("ctx.run(['srun', *argv], checkpoints=saved)", "whole after it saved"),
        ("subprocess.run(['srun', *argv], check=True)", "whole"),
    ],
)
def test_a_preemption_with_grace_time_is_an_interruption(site_lab, campus, grace, start, result):
    driver = solving(site_lab, "nodes=2, interconnect=True", start)
    faults.preempt(campus, campus.run("squeue", "-hj", site_lab.live()[0].handle, "-o", "%B").strip())
    answer = driver.wait()
    assert answer.result == result
    assert answer.endings("solve") == ["interrupted", "done"]
    if "torchrun" not in start:  # which passes on a TERM that Slurm has already given its ranks
        assert [file.read_text() for file in site_lab.folder.glob("term-*")] == ["TERM\n"] * 2


@pytest.mark.parametrize("how", ["preempted", "every process"])
def test_a_program_on_one_node_gets_one_term_whichever_processes_slurm_signals(site_lab, campus, how):
    driver = solving(site_lab, "interconnect=True", "ctx.run(argv, checkpoints=saved)", ranks=1)
    if how == "preempted":
        faults.preempt(campus, campus.run("squeue", "-hj", site_lab.live()[0].handle, "-o", "%B").strip())
    else:  # as proctrack/linuxproc does
        step = next(site_lab.folder.glob("up-*")).name.split("-")[2]
        worker = int(Path(f"/proc/{step}/stat").read_text().rpartition(")")[2].split()[1])
        for pid in (worker, *host.descendants(worker)):
            os.kill(pid, signal.SIGTERM)
    answer = driver.wait()
    assert answer.result == "whole after it saved"
    assert answer.endings("solve") == ["interrupted", "done"]
    assert [file.read_text() for file in site_lab.folder.glob("term-*")] == ["TERM\n"]


@pytest.mark.parametrize("launcher", ["mpi", "torchrun"])
def test_a_term_to_the_ranks_parents_alone_reaches_each_rank_once_and_is_an_interruption(site_lab, launcher):
    driver = solving(site_lab, "ranks=2", f"ctx.run(argv, launcher={launcher!r})", "--on", "solve=gb10")
    for parent in {int(file.name.split("-")[2]) for file in site_lab.folder.glob("up-*")}:
        os.kill(parent, signal.SIGTERM)
    answer = driver.wait()
    assert answer.result == "whole"
    assert answer.endings("solve") == ["interrupted", "done"]
    assert [file.read_text() for file in site_lab.folder.glob("term-*")] == ["TERM\n"] * 2


@pytest.mark.parametrize("launcher", ["mpi", "torchrun"])
def test_a_program_that_fails_under_a_launcher_is_still_the_steps_own_error(site_lab, launcher):
    site_lab.write("bad.py", "raise SystemExit(7)")
    site_lab.code(
        f"@step(files='bad.py')\ndef go(ctx): ctx.run(['python', 'bad.py'], {launcher!r})\n@flow\ndef main(): go()"
    )
    assert site_lab.run(expect=1).endings("go") == ["error"]

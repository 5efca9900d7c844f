"""What is said to Slurm, and how its answers are read."""

import re

import pytest

from arno import Needs
from arno.backends import slurm
from arno.backends.protocol import JobId, Submission
from arno.placement.load import share
from arno.site import Environment, Target


def test_a_job_that_nobody_asks_about_again_leaves_the_query(monkeypatch):
    backend, asked = slurm.SlurmBackend("s", Target(kind="slurm", nodes=1, cpus=1, memory="1GB")), []
    states = {"a": "RUNNING", "b": "RUNNING", "c": "RUNNING"}

    def squeue(command):
        asked.append(names := re.search(r"--name=(\S+)", command)[1])
        return "\n".join(f"{name}|1|{states[name]}|n|None|0" for name in names.split(","))

    monkeypatch.setattr(backend, "_ask", squeue)
    backend.poll([JobId("a", "1")])
    states["a"] = "COMPLETED"
    assert [state.phase for state in backend.poll([JobId(name, "1") for name in "bc"])] == ["running", "running"]
    assert [state.phase for state in backend.poll([JobId(name, "1") for name in "ca"])] == ["running", "ended"]
    assert asked == ["a", "b,c", "c,a"]


def test_the_options_of_a_job():
    keys = {"partition": "p", "account": "a b", "qos": "q", "reservation": "r", "gres": "gpu:h100", "max_minutes": 60}
    target = Target(
        kind="slurm", nodes=4, cpus=96, memory="1TB", gpus=4, gpu_memory="80GB", mounts={"s3://b": "/vast"}, **keys
    )
    needs = Needs(gpus=8, cpus=8, memory="1GiB")
    job = Submission("n", ("x",), Environment(image="harbor#a/b:1"), share(needs, target), minutes=600, resumable=True)
    assert {
        *("--partition=p", "--account=a b", "--qos=q", "--reservation=r", "--gres=gpu:h100:4", "--nodes=2"),
        *("--mem=1024M", "--time=60", "--signal=B:USR1@85", "--no-requeue", "--cpus-per-task=8"),
        *("--container-image=harbor#a/b:1", "--container-mounts=/vast:/vast"),
    } <= set(slurm.options(job, target))
    apptainer = target.model_copy(update={"container": "apptainer"})
    assert "exec apptainer exec --nv --bind=/vast 'harbor#a/b:1' bash -c" in slurm.script(job, apptainer)


@pytest.mark.parametrize(
    ("state", "code", "expected"),
    [
        ("CANCELLED by 1000", "0:15", ("ended", "interrupted", None)),
        ("OUT_OF_MEMORY", "0:125", ("ended", "memory", None)),
        ("FAILED", "3:0", ("ended", None, 3)),
        ("FAILED", "9", ("ended", None, None)),
        ("COMPLETING", "0", ("running", None, None)),
        ("EXPEDITING", "0", ("running", None, None)),
    ],
)
def test_states(state, code, expected):
    found = slurm.job_state("1", state, "xe[1-2]", "", code)
    assert (found.phase, found.ending, found.status) == expected

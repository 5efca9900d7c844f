"""Measure what Arno adds to a bare job on the testbed's Slurm and Ray, from the call of a step to its Ref."""

import secrets
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import httpx

from arno import Site
from arno.backends.shell import Shell
from benchmarks.timing import HERE, arno, in_turn, seconds_of, testbed

REPEATS = 3
STEPS = 6
_JOB = f"{sys.executable} -c pass"


def _until(ended: Callable[[], bool]) -> None:
    while not ended():
        time.sleep(0.1)


def _with_arno(target: str) -> float:
    """Run a chain of trivial steps on `target`, and return the mean seconds of a step."""
    words = ("--n", STEPS, "--salt", secrets.randbits(30), "--on", f"link={target}")
    _, run = arno("run", f"{HERE}/peers/with_arno.py:chain", *words)
    return statistics.mean(step["ended"] - step["started"] for step in run["steps"])


def _in_a_row(job: Callable[[], None]) -> float:
    """Call `job` as often as the chain has steps, and return the mean seconds of a call."""
    return statistics.mean(seconds_of(job) for _ in range(STEPS))


def run(folder: Path, repeats: int) -> None:
    with testbed(folder) as campus:
        site = Site.load()
        login = Shell("login", site.target("xe9640").ssh)
        ray = httpx.Client(base_url=str(site.target("xe7745").address), trust_env=False, timeout=60)
        ray.headers["Authorization"] = f"Bearer {campus.secret}"

        def sbatch() -> None:
            """Submit an empty job to Slurm over SSH, and wait until it has completed."""
            job = int(login.run(f"sbatch --parsable -p xe9640 -o /dev/null --wrap '{_JOB}'").stdout)
            _until(lambda: "COMPLETED" in login.run(f"squeue -h -t all -j {job} -o %T").stdout)

        def ray_job() -> None:
            """Submit an empty job to Ray, and wait until it has succeeded."""
            job = ray.post("/api/jobs/", json={"entrypoint": _JOB, "entrypoint_num_cpus": 1}).json()["submission_id"]
            _until(lambda: ray.get(f"/api/jobs/{job}").json()["status"] == "SUCCEEDED")

        for target, bare in (("xe9640", sbatch), ("xe7745", ray_job)):
            contenders = {
                f"Arno on {site.target(target).kind}": lambda _, target=target: _with_arno(target),
                "A bare job": lambda _, bare=bare: _in_a_row(bare),
            }
            own, plain = in_turn(contenders, repeats).values()
            print(f"Arno adds {own - plain:.2f} s")

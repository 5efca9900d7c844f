"""The faults. Each says whether it found anything to hit, and touches only the testbed's own processes."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from arno import host
from arno.namespace.history import Attempt
from infra.testbed.campus import Campus


def kill_worker(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    """The supervisor or any process under it."""
    if not (running := [attempt for attempt in live if attempt.handle and attempt.started]):
        return False
    attempt, pids = generator.choice(running), []
    with suppress(OSError, subprocess.SubprocessError):
        if attempt.target == "gb10":
            token = str(attempt.handle).partition("/")[2]
            pids = [pid := int(token.partition(":")[0]), *host.descendants(pid)] if host.is_alive(token) else []
        elif attempt.target == "xe7745":
            nodes = filter(None, map(campus.daemons.pid, ("ray-head", "ray-worker")))
            pids = [pid for node in nodes for pid in host.descendants(node) if _is_part_of(pid, attempt)]
        else:
            campus.run("scancel", "--full", "--signal=KILL", attempt.handle)
            return True
        if pids:
            os.kill(generator.choice(pids), signal.SIGKILL)
            return True
    return False


def _is_part_of(pid: int, attempt: Attempt) -> bool:
    words = Path(f"/proc/{pid}/cmdline").read_bytes()
    return attempt.job.encode() in words or words.startswith(b"ray::Hand")


def kill_ray_node(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    if not any(attempt.target == "xe7745" for attempt in live):
        return False
    for name in generator.choice([["ray-worker"], ["ray-worker"], ["ray-head", "ray-worker"]]):
        campus.daemons.stop(name, signal.SIGKILL)
    campus.start_ray()
    return True


def _busy_nodes(campus: Campus) -> list[str]:
    return sorted(set(campus.run("squeue", "-h", "-t", "running", "-o", "%B").split()))


def lose_node(campus: Campus, node: str) -> None:
    """Kill a node's slurmd, which leaves its job's processes running, and spare the controller its timeout."""
    campus.daemons.send(node, signal.SIGKILL, family=False)
    campus.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=lost")


def kill_slurm_node(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    if not (nodes := _busy_nodes(campus)):
        return False
    lose_node(campus, generator.choice(nodes))
    time.sleep(generator.uniform(0, 3))
    campus.start_slurm()
    return True


def preempt(campus: Campus, node: str) -> None:
    urgent = ["--partition=urgent", f"--nodelist={node}", "--exclusive", "--output=/dev/null", "--job-name=urgent"]
    campus.run("sbatch", *urgent, "--wrap=sleep 1")


def preempt_job(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    if nodes := _busy_nodes(campus):
        preempt(campus, generator.choice(nodes))
    return bool(nodes)


def _pause(campus: Campus, name: str, seconds: float) -> bool:
    campus.daemons.send(name, signal.SIGSTOP)
    try:
        time.sleep(seconds)
    finally:
        campus.daemons.send(name, signal.SIGCONT)
    return True


def pause_minio(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    return _pause(campus, "minio", generator.uniform(1, 6))


def pause_postgres(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    return _pause(campus, "postgres", generator.uniform(1, 6))


FAULTS = (kill_worker, kill_ray_node, kill_slurm_node, preempt_job, pause_minio, pause_postgres)

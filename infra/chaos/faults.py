"""The faults. Each says whether it found anything to hit, and touches only the testbed's own processes."""

import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

from arno.namespace.history import Attempt
from arno.system import host
from infra.testbed import kubernetes
from infra.testbed.campus import Campus
from infra.testbed.users import as_root


@as_root()
def kill_worker(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    """The supervisor or any process under it."""
    if not (running := [attempt for attempt in live if attempt.handle and attempt.started]):
        return False
    attempt, pids = generator.choice(running), []
    if attempt.target == "gb10":
        token = str(attempt.handle).partition("/")[2]
        pids = [int(token.partition(":")[0])] if host.is_alive(token) else []
    else:  # the job's name is unique, and is on its worker's command line
        pids = [
            int(entry.name)
            for entry in Path("/proc").glob("[0-9]*")
            if f"arno.worker\0{attempt.job}\0" in _command(entry)
        ]
    if family := sorted({each for pid in pids for each in (pid, *host.descendants(pid))}):
        with suppress(ProcessLookupError):
            os.kill(generator.choice(family), signal.SIGKILL)
            return True
    return False


def _command(process: Path) -> str:
    with suppress(OSError):
        return (process / "cmdline").read_text(errors="replace")
    return ""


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
    # Requeued after its own node is lost, it would wait two minutes, and look like a job that Arno left.
    campus.run("sbatch", *urgent, "--no-requeue", "--wrap=sleep 1")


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


def evict_pod(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    """With its grace period, or with next to none."""
    if not (pods := [pod for pod in kubernetes.listed(campus, "pods") if pod["status"]["phase"] == "Running"]):
        return False
    grace = f"--grace-period={generator.choice([-1, 1])}"
    kubernetes.kubectl(
        campus, "delete", "pod", generator.choice(pods)["metadata"]["name"], grace, "--wait=false", "--ignore-not-found"
    )
    return True


def kill_kubelet(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    if is_used := any(attempt.target == "pods" for attempt in live):
        kubernetes.kill_kubelet(campus)
    return is_used


def restart_prefect(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    campus.daemons.stop("prefect", signal.SIGKILL)
    campus.start_prefect(wait=False)
    return True


@as_root()
def drop_ssh(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    """The login node's end of every connection."""
    sessions = host.descendants(server) if (server := campus.daemons.pid("sshd")) else []
    for pid in sessions:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return bool(sessions)


RUNS_ON = {"gb10": "the desk", "xe7745": "Ray", "xe9640": "Slurm", "dgx": "Slurm", "pods": "Kubernetes"}
# With the kind of target that each is aimed at, if any.
FAULTS = {
    kill_worker: None,
    kill_ray_node: "Ray",
    kill_slurm_node: "Slurm",
    preempt_job: "Slurm",
    drop_ssh: "Slurm",
    evict_pod: "Kubernetes",
    kill_kubelet: "Kubernetes",
    pause_minio: None,
    pause_postgres: None,
    restart_prefect: None,
}

"""Each fault here returns whether it found anything to hit, and touches only the testbed's own processes."""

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
    """Kill the supervisor of one running attempt, or any process under that supervisor."""
    running = [attempt for attempt in live if attempt.handle and attempt.started]
    if not running:
        return False
    attempt = generator.choice(running)
    if attempt.target == "gb10":
        token = str(attempt.handle).partition("/")[2]
        family = _with_descendants([int(token.partition(":")[0])]) if host.is_alive(token) else []
    else:
        family = processes_of_job(attempt.job)
    return kill_one(generator, family)


@as_root()
def kill_builder(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    """Kill a job's process that builds the job's environment, or that waits while another job builds it."""
    # The job's name follows the plan, which ends in a brace, only until the environment's own Python takes over.
    builders = _processes_with(*{f"}}\0arno.worker\0{attempt.job}\0" for attempt in live})
    return kill_one(generator, sorted(builders))


def processes_of_job(job: str) -> list[int]:
    """Return the ids of a job's worker and of all under it. The job's name is unique, and is on its command line."""
    return _with_descendants(_processes_with(f"arno.worker\0{job}\0"))


def _processes_with(*phrases: str) -> list[int]:
    """Return the ids of the processes whose command lines have any of `phrases`, whose words are joined by NUL."""
    commands = {int(entry.name): _command(entry) for entry in Path("/proc").glob("[0-9]*")}
    return [pid for pid, command in commands.items() if any(phrase in command for phrase in phrases)]


def _with_descendants(pids: list[int]) -> list[int]:
    return sorted({*pids, *(child for pid in pids for child in host.descendants(pid))})


def kill_one(generator: random.Random, pids: list[int]) -> bool:
    """Kill one of these processes, and return whether there was one to kill."""
    if pids:
        with suppress(ProcessLookupError):
            os.kill(generator.choice(pids), signal.SIGKILL)
            return True
    return False


def _command(process: Path) -> str:
    """Return the command line of a process, given its folder in /proc, or an empty text if that cannot be read."""
    with suppress(OSError):
        return (process / "cmdline").read_text(errors="replace")
    return ""


def kill_ray_node(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    """If an attempt is on Ray, kill Ray's worker node and sometimes its head too, and then start them again."""
    if not any(attempt.target == "xe7745" for attempt in live):
        return False
    for name in generator.choice([["ray-worker"], ["ray-worker"], ["ray-head", "ray-worker"]]):
        campus.daemons.stop(name, signal.SIGKILL)
    campus.start_ray()
    return True


def _busy_nodes(campus: Campus) -> list[str]:
    """Return the names of the Slurm nodes on which a job's batch script is running."""
    return sorted(set(campus.run("squeue", "-h", "-t", "running", "-o", "%B").split()))


def lose_node(campus: Campus, node: str) -> None:
    """Kill a node's slurmd, which leaves its job's processes running, and mark the node down before it times out."""
    campus.daemons.send(node, signal.SIGKILL, family=False)
    campus.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=lost")


def kill_slurm_node(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    """Lose one busy Slurm node, and start it again within three seconds."""
    if not (nodes := _busy_nodes(campus)):
        return False
    lose_node(campus, generator.choice(nodes))
    time.sleep(generator.uniform(0, 3))
    campus.start_slurm()
    return True


def preempt(campus: Campus, node: str) -> None:
    """Preempt the jobs on a Slurm node, by submitting an urgent job that takes the whole node for a second."""
    urgent = ["--partition=urgent", f"--nodelist={node}", "--exclusive", "--output=/dev/null", "--job-name=urgent"]
    # If the urgent job were requeued after losing its node, it would wait two minutes and look like one that Arno left.
    campus.run("sbatch", *urgent, "--no-requeue", "--wrap=sleep 1")


def preempt_job(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    """Preempt the jobs on one busy Slurm node."""
    if nodes := _busy_nodes(campus):
        preempt(campus, generator.choice(nodes))
    return bool(nodes)


def _pause(campus: Campus, name: str, seconds: float) -> bool:
    """Suspend the server `name` for some seconds, and return True, since this fault always lands."""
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
    """Delete one running pod, either with its usual grace period or with a grace period of one second."""
    pods = [pod for pod in kubernetes.listed(campus, "pods") if pod["status"]["phase"] == "Running"]
    if not pods:
        return False
    grace = f"--grace-period={generator.choice([-1, 1])}"
    name = generator.choice(pods)["metadata"]["name"]
    kubernetes.kubectl(campus, "delete", "pod", name, grace, "--wait=false", "--ignore-not-found")
    return True


def kill_kubelet(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    """If an attempt is on Kubernetes, kill the kubelet, which the testbed then starts again."""
    is_used = any(attempt.target == "pods" for attempt in live)
    if is_used:
        kubernetes.kill_kubelet(campus)
    return is_used


def restart_prefect(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    campus.daemons.stop("prefect", signal.SIGKILL)
    campus.start_prefect(wait=False)
    return True


@as_root()
def drop_ssh(campus: Campus, generator: random.Random, live: list[Attempt]) -> bool:
    """Kill the login node's end of every SSH connection."""
    server = campus.daemons.pid("sshd")
    sessions = host.descendants(server) if server else []
    for pid in sessions:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return bool(sessions)


RUNS_ON = {"gb10": "the desk", "xe7745": "Ray", "xe9640": "Slurm", "dgx": "Slurm", "pods": "Kubernetes"}
# This maps each fault to the kind of target that it is aimed at, or to None if it suits them all.
FAULTS = {
    kill_worker: None,
    kill_builder: None,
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

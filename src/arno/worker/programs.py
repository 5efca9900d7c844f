"""Starting a program across a step's allocation."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from arno.errors import Refused
from arno.namespace.jobs import Allocation
from arno.namespace.storage import Stat
from arno.worker.checkpoints import Checkpoints
from arno.worker.errors import ProgramFailed, Stopping, Unfit
from arno.worker.job import Job, die_with_parent

# srun tells each node its number and where the first one is, and torchrun reads its options from PET_* variables.
_ON_EACH_NODE = 'PET_NODE_RANK=$SLURM_NODEID PET_MASTER_ADDR=$SLURM_LAUNCH_NODE_IPADDR exec "$@"'
_RANK = Path(__file__).with_name("rank.sh")
_STILL_SECONDS = 2.0
_WITNESS_SECONDS = 0.5


def command(
    argv: list[str], launcher: str | None, allocation: Allocation, port: int, told_to_stop: Path
) -> tuple[list[str], int]:
    """The command that starts `argv`, and the threads that each of its processes may use."""
    if launcher is None:
        return argv, allocation.cpus
    if launcher not in ("torchrun", "mpi"):
        raise Refused(f"ctx.run knows the launchers 'torchrun' and 'mpi', not {launcher!r}.")
    if allocation.nodes > 1 and not allocation.traits.has_srun:
        raise Unfit(
            f"{launcher} across {allocation.nodes} nodes needs Slurm, and {allocation.target} is not a Slurm target. "
            "Give the step Needs(interconnect=True)."
        )
    per_node = -(-allocation.ranks // allocation.nodes) if allocation.ranks else allocation.gpus_per_node or 1
    ranks, threads = allocation.ranks or per_node * allocation.nodes, max(1, allocation.cpus // per_node)
    if launcher == "mpi":
        template = allocation.mpi if allocation.traits.has_srun else ("mpiexec", "-n", "{ranks}")
        words = [word.replace("{ranks}", str(ranks)).replace("{threads}", str(threads)) for word in template]
        return [*words, "bash", str(_RANK), str(told_to_stop), *argv], threads
    if ranks % allocation.nodes:
        raise Refused(f"torchrun cannot share {ranks} ranks evenly among {allocation.nodes} nodes.")
    if re.fullmatch(r"python[\d.]*", os.path.basename(argv[0])):
        argv = argv[2:] if argv[1:2] == ["-u"] else argv[1:]
    elif not argv[0].endswith(".py") and argv[0] != "-m":
        argv = ["--no-python", *argv]
    torchrun = [sys.executable, "-m", "arno.worker.torchrun", str(told_to_stop), f"--nnodes={allocation.nodes}"]
    torchrun += [f"--nproc-per-node={per_node}", f"--master-port={port}", *argv]
    if allocation.nodes == 1:
        return torchrun, threads
    srun = ["srun", f"--ntasks={allocation.nodes}", "--ntasks-per-node=1", f"--cpus-per-task={allocation.cpus}"]
    return [*srun, "--kill-on-bad-exit", "sh", "-c", _ON_EACH_NODE, "sh", *torchrun], threads


def run(argv: list[str], launcher: str | None, job: Job, watch: "FolderWatch | None") -> None:
    allocation = job.spec.allocation
    if "/" not in argv[0] and os.access(argv[0], os.X_OK) and not shutil.which(argv[0]):
        argv = [os.path.abspath(argv[0]), *argv[1:]]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        words, threads = command(argv, launcher, allocation, probe.getsockname()[1], job.told_to_stop)
    sys.stdout.flush()
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
    # The program must get one TERM. Some schedulers signal every process of a job, and others only the first.
    # The witness, which is a child like the program and does nothing, shows which it was.
    witness = subprocess.Popen(["sleep", "infinity"], preexec_fn=die_with_parent)
    try:
        process = subprocess.Popen(words, env=environment, preexec_fn=lambda: die_with_parent(signal.SIGTERM))
    except OSError as error:
        witness.kill()
        raise Unfit(
            f"{words[0]} cannot be started on {allocation.target}: {error.strerror}. "
            "Declare your own programs with files=, and make them executable."
        ) from None
    stopped, forwarded = threading.Event(), threading.Event()

    def forward() -> None:
        stopped.set()
        # Once only: at a second TERM, torchrun no longer waits for its ranks to save.
        if forwarded.is_set():
            return
        forwarded.set()
        with suppress(subprocess.TimeoutExpired):
            witness.wait(_WITNESS_SECONDS)
        if witness.returncode == -signal.SIGTERM:
            return
        if os.path.basename(words[0]) == "srun":  # srun would answer TERM by killing its tasks outright
            subprocess.run(["scancel", "--signal=TERM", os.environ["SLURM_JOB_ID"]], check=False, timeout=30)
        else:
            process.terminate()

    with on_stop(forward):
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5 if watch else None)
            if watch:
                watch.look()
        witness.kill()
        witness.wait()
        if job.told_to_stop.exists() or (not launcher and is_preempted(allocation)):
            stopped.set()
        # A program that was told to stop may exit with 0 though its work is not done.
        if watch and (process.returncode or stopped.is_set()):
            watch.last_look(clean=process.returncode in (0, 128 + signal.SIGTERM))
    if stopped.is_set():
        with suppress(OSError):
            job.told_to_stop.touch()
        raise Stopping
    if process.returncode:
        raise ProgramFailed(os.path.basename(argv[0]), process.returncode)


def is_preempted(allocation: Allocation) -> bool:
    """With `GraceTime`, Slurm first tells only the tasks of srun, which a program may have started by itself."""
    if not allocation.traits.has_srun or not shutil.which("squeue"):
        return False
    query = ["squeue", "--noheader", "--jobs", os.environ["SLURM_JOB_ID"], "--Format=PreemptTime:40"]
    with suppress(subprocess.TimeoutExpired):
        return subprocess.run(query, capture_output=True, text=True, timeout=30).stdout[:1].isdigit()
    return False


@contextmanager
def on_stop(action: Callable[[], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


class FolderWatch:
    """Checkpoints the folder of a program that knows nothing of Arno, each time that it has changed and gone still."""

    def __init__(self, checkpoints: Checkpoints, folder: Path) -> None:
        self.checkpoints, self.folder = checkpoints, folder
        folder.mkdir(parents=True, exist_ok=True)
        if restored := checkpoints.restore():
            shutil.copytree(restored, folder, dirs_exist_ok=True)
            shutil.rmtree(restored)
        self.saved = self.seen = self._state()
        self.since = time.monotonic()

    def _state(self) -> dict[str, Stat]:
        return self.checkpoints.storage.walk(str(self.folder))

    def look(self) -> None:
        if (now := self._state()) != self.seen:
            self.seen, self.since = now, time.monotonic()
        elif time.monotonic() - self.since >= _STILL_SECONDS:
            self._save()

    def last_look(self, clean: bool) -> None:
        """A program that was killed may have left half a file, so only one that ended by itself is believed."""
        if clean:
            self.seen = self._state()
            self._save()

    def _save(self) -> None:
        if self.seen and self.seen != self.saved and self.checkpoints.save_if_still(self.folder, self.seen):
            self.saved = self.seen

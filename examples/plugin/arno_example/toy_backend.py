"""A toy backend. It starts each job at once as a process of this machine, and keeps its state in a spool folder."""

import os
import shlex
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from arno.backends import container_scripts, shell
from arno.backends.protocol import JobId, JobState, Submission
from arno.errors import ArnoError
from arno.placement.load import Load, Room
from arno.site.kinds import Kind
from arno.site.site_file import Target

KIND = Kind(
    backend=f"{__name__}:ToyBackend",
    settings=f"{__name__}:ToyTarget",
    tier="pool",
    job_seconds=(0, 10),
    spans_nodes=False,
    reached_by="spool",
)


class ToyTarget(Target):
    spool: Path = Field(description="a folder in which each job gets a folder of its own")


class ToyBackend:
    def __init__(self, name: str, target: ToyTarget) -> None:
        self.name = name
        self.target = target

    def submit(self, jobs: Sequence[Submission]) -> list[str | ArnoError]:
        return [self._start(job) for job in jobs]

    def _start(self, job: Submission) -> str:
        """Start a job unless it was started before, and return its handle, which here is its name."""
        folder = self.target.spool / job.name
        if folder.exists():
            return job.name
        folder.mkdir(parents=True, mode=0o700)
        worker = container_scripts.worker_lines(job, self.target, shlex.join(job.arguments))
        (folder / "worker.sh").write_text("\n".join(worker))
        # The outer shell outlives a TERM, so that it can write the worker's exit status.
        script = "trap : TERM; bash worker.sh >log 2>&1; echo $? >status.new; mv status.new status"
        process = subprocess.Popen(
            ["bash", "-c", script],
            cwd=folder,
            env=shell.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        (folder / "pid").write_text(str(process.pid))
        return job.name

    def poll(self, jobs: Sequence[JobId]) -> list[JobState]:
        return [self._state(job.name) for job in jobs]

    def _state(self, name: str) -> JobState:
        folder = self.target.spool / name
        if self._group(name):
            return JobState("running", name)
        if (folder / "status").exists():
            status = int((folder / "status").read_text())
            return JobState("ended", name, status, detail=(folder / "log").read_text(errors="replace")[-2000:])
        return JobState("absent")

    def _group(self, name: str) -> int | None:
        """Return the process group of a job that still runs. A process that was given the same id later is not it."""
        folder = self.target.spool / name
        try:
            pid = int((folder / "pid").read_text())
            return pid if folder.samefile(f"/proc/{pid}/cwd") else None
        except OSError:
            return None

    def cancel(self, jobs: Sequence[JobId]) -> None:
        for job in jobs:
            if group := self._group(job.name):
                with suppress(ProcessLookupError):
                    os.killpg(group, signal.SIGTERM)

    def forget(self, jobs: Sequence[JobId]) -> None:
        """The toy keeps each job's folder, so that you can look into it."""

    def load(self) -> Load:
        return Load(free=(Room(self.target.cpus, self.target.memory, self.target.gpus),))

    def most_jobs(self) -> int:
        return self.target.cpus

    def most_alike(self) -> int:
        return 1

    def poll_pause(self, jobs: int, quiet_seconds: float) -> float:
        return 0.1

    def processes(self, jobs: Sequence[JobId]) -> list[str]:
        return []

"""The user's own jobs in Slurm's queue, asked for no more often than the site allows."""

import math
import re
import shlex
import time

from arno.backends.protocol import JobState
from arno.backends.slurm import reasons
from arno.backends.slurm.slurm_commands import Commands, rows
from arno.backends.slurm.states import job_state
from arno.system.waiting import Away

_FIELDS = "JobArrayID:40|,State:30|,NodeList:4000|,exit_code:20|,Reason:200|,STDOUT:1000|,Name:200"
_QUERY = ["squeue", "--me", "--all", "--noheader", "--array", "--states=all", f"--Format={_FIELDS}"]
_POLLS_ALONE = 30  # a reason may be out of date until Slurm's next full pass, which by default comes each minute


def name_of(handle: str, output: str, job_name: str) -> str:
    """Return Arno's name for a job. It is read from the output file's name, since a user may set Slurm's job name."""
    stem = output.rpartition("/")[2].removesuffix(".out").replace("%x", job_name)
    index = handle.partition("_")[2]
    return re.sub(r"_(%a|\d+)$", f"_{index}", stem) if index else stem


class Queue:
    def __init__(self, commands: Commands, poll_seconds: float) -> None:
        self.commands = commands
        self.poll_seconds = poll_seconds
        self.jobs: dict[str, JobState] = {}  # by the name that Arno gave each
        self.queued = 0  # all the user's unfinished jobs, whether Arno's or not, and whether running or not
        self.asked = self.last_running = -math.inf
        self.failure: Away | None = None

    @property
    def seconds_to_next(self) -> float:
        """The seconds that must pass before Slurm may be asked for the queue again."""
        return max(0, self.asked + self.poll_seconds - time.monotonic())

    def refresh(self, now: bool = False) -> bool:
        """Ask Slurm for the queue if that is due or `now` is set, and tell whether Slurm was asked.

        After a failed request, every call raises `Away` until Slurm answers again.
        """
        is_due = now or not self.seconds_to_next
        if is_due:
            try:
                # squeue pads its columns with spaces, of which a full queue would send megabytes.
                self._take(self.commands.ask(f"set -o pipefail; {shlex.join(_QUERY)} | tr -s ' '"))
                self.failure = None
            except Away as error:
                self.failure = error
            self.asked = time.monotonic()
        if self.failure:
            raise self.failure.with_traceback(None)
        return is_due

    def add(self, name: str, handle: str) -> None:
        """Remember a job that was just submitted as queued, without asking Slurm."""
        self.jobs[name] = JobState("queued", handle)
        self.queued += 1

    def _take(self, text: str) -> None:
        """Take in the output of squeue. If nothing has run for long, bar the jobs that exceed the user's share."""
        listed = [
            (name_of(handle, output, name), job_state(handle, state, nodes, reason, code))
            for handle, state, nodes, code, reason, output, name in rows(text, 7)
        ]
        self.jobs = dict(listed)
        self.queued = sum(state.phase != "ended" or state.ending == "barred" for _, state in listed)
        if self.asked < 0 or not self.queued or any(state.phase == "running" for _, state in listed):
            self.last_running = time.monotonic()
        if time.monotonic() - self.last_running > _POLLS_ALONE * self.poll_seconds:
            for name, state in listed:
                if why := reasons.exceeds_users_share(state.detail):
                    self.jobs[name] = JobState("ended", state.handle, ending="barred", detail=why)

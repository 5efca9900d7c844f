"""What every backend meets. `tests/test_backends.py` holds the contract."""

from dataclasses import dataclass
from typing import Literal, Protocol

from arno.errors import ArnoError
from arno.namespace.jobs import Ending
from arno.placement.load import Load, Share
from arno.site import Environment


@dataclass(frozen=True)
class Submission:
    name: str  # unique, and the same each time that this attempt is submitted
    arguments: tuple[str, ...]  # for `python -m arno.worker`
    environment: Environment | None  # None: the target's default
    share: Share
    ranks: int | None = None
    minutes: float | None = None
    resumable: bool = False
    stop_seconds: float = 25
    imports: tuple[str, ...] = ()


@dataclass(frozen=True)
class JobState:
    """`absent` is the target's word that it has no such job; `unknown` is no word at all."""

    phase: Literal["queued", "running", "ended", "absent", "unknown"]
    handle: str | None = None
    status: int | None = None  # the worker's exit status
    ending: Ending | None = None  # when the scheduler itself ended the job
    detail: str = ""
    nodes: tuple[str, ...] = ()
    span: str | None = None


class Busy(ArnoError):
    """The target keeps no queue, and has no room now."""


class Backend(Protocol):
    def submit(self, job: Submission) -> str:
        """Start a job and give its handle. Raises `Busy`, `Refused`, or `Away` if it may or may not have started."""

    def poll(self, name: str, handle: str | None) -> JobState:
        """The state of a job, found by its name when the handle was never learnt."""

    def cancel(self, name: str, handle: str | None) -> None:
        """Ask a job to stop, if it still runs."""

    def load(self) -> Load: ...

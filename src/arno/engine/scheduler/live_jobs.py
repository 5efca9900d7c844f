"""The jobs that a run has under way, its own or those that it has attached to."""

import time
from collections import deque
from dataclasses import dataclass, field

from arno.backends.protocol import JobId
from arno.engine.scheduler import job_states
from arno.engine.scheduler.board import ScheduledCall
from arno.engine.scheduler.call_states import State
from arno.engine.scheduler.job_states import HeldFailure, JobEvent, JobStanding, Phase
from arno.engine.scheduler.live_curve import LiveCurve
from arno.namespace.history import Attempt
from arno.namespace.jobs import Outcome, Status
from arno.namespace.layout import JobFolder
from arno.placement.load import Share


@dataclass(eq=False)
class Followed:
    """One attempt, and the calls of this run that wait for it."""

    attempt: Attempt
    works: list[ScheduledCall]
    status: Status | None = None
    relayed: int = 0  # How many bytes of its log have been shown.
    outcome: Outcome | None = None  # Its failure, while the scheduler may still give the cause.
    reported: float = 0  # When that failure was seen.
    curve: LiveCurve = field(default_factory=LiveCurve)

    @property
    def waiting(self) -> list[ScheduledCall]:
        """The calls that still wait for the attempt to end."""
        return [work for work in self.works if work.call.state is State.SUBMITTED]


@dataclass(eq=False)
class LiveJob:
    """A job and its attempts. The submitter makes it, only the poller changes it, and placing only reads it."""

    name: str
    target: str
    folder: JobFolder
    submitter: str | None = None  # Another run that judges the job for as long as that run lives.
    handle: str | None = None
    share: Share | None = None  # What it takes of its target, if this driver submitted it.
    since: float = field(default_factory=time.monotonic)
    standing: JobStanding = field(default_factory=lambda: JobStanding(heard=time.monotonic()))
    pending: deque[Followed] = field(default_factory=deque)  # In the order of their turns; the first may be running.
    failed: Followed | None = None  # An attempt whose failure is not yet recorded.
    delivered: list[ScheduledCall] = field(default_factory=list)
    next_look: float = 0  # When to look for results.
    next_status: float = 0  # When to read the worker's status.

    def advance(self, event: JobEvent) -> None:
        """Update the job's standing with an event that has just happened."""
        self.standing = job_states.advance(self.standing, event, time.monotonic())

    @property
    def id(self) -> JobId:
        return JobId(self.name, self.handle)

    @property
    def phase(self) -> Phase:
        return self.standing.phase

    @property
    def is_over(self) -> bool:
        """Whether the job has ended, or is gone from the target."""
        return self.standing.is_over

    @property
    def is_finishing(self) -> bool:
        """Whether the job has delivered everything, and will give its room up in a moment."""
        return not self.pending and not self.is_over

    @property
    def held_failure(self) -> HeldFailure | None:
        """How and when the worker reported a failure that is not yet recorded, or None if there is no such failure."""
        if self.failed and self.failed.outcome:
            return HeldFailure(self.failed.outcome.ending, self.failed.reported)
        return None

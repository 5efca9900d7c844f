"""The jobs that a run has under way, its own or those that it has attached to."""

import time
from collections import deque
from dataclasses import dataclass, field

from arno.backends.protocol import JobId, JobState
from arno.engine.scheduler.board import Work
from arno.engine.scheduler.call_states import State
from arno.engine.scheduler.live_curve import LiveCurve
from arno.namespace.history import Attempt
from arno.namespace.jobs import Outcome, Status
from arno.namespace.layout import JobFolder
from arno.placement.load import Share


@dataclass(eq=False)
class Followed:
    """One attempt, and the calls of this run that wait for it."""

    attempt: Attempt
    works: list[Work]
    status: Status | None = None
    relayed: int = 0  # bytes of its log
    outcome: Outcome | None = None  # a failure, while the scheduler may still give its cause
    reported: float = 0  # when that was seen
    curve: LiveCurve = field(default_factory=LiveCurve)

    @property
    def waiting(self) -> list[Work]:
        return [work for work in self.works if work.call.state is State.SUBMITTED]


@dataclass(eq=False)
class Job:
    name: str
    target: str
    folder: JobFolder
    submitter: str | None  # the run that judges it while that lives; None if this driver submitted it
    handle: str | None = None
    share: Share | None = None
    pending: deque[Followed] = field(default_factory=deque)  # in their turns; the first may be running
    failed: list[Followed] = field(default_factory=list)
    delivered: list[Work] = field(default_factory=list)
    state: JobState | None = None
    since: float = field(default_factory=time.monotonic)
    turn_since: float | None = None  # when the first pending attempt was first seen running
    heard: float = field(default_factory=time.monotonic)  # the last sign that it is there
    ended: float | None = None  # when that was seen, or when it had delivered its last
    next_look: float = 0  # for results
    next_status: float = 0
    stopped: bool = False  # its folder has a marker that its worker may yet need
    drained: bool = False

    @property
    def id(self) -> JobId:
        return JobId(self.name, self.handle)

    @property
    def phase(self) -> str:
        return self.state.phase if self.state else "queued"

    @property
    def is_over(self) -> bool:
        return self.phase in ("ended", "absent")

    @property
    def is_finishing(self) -> bool:
        """It has delivered all, and will give its room up in a moment."""
        return not self.pending and not self.is_over

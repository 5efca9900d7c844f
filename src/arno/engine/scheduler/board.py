"""The calls of one run, sorted by what is to be done with each next."""

import heapq
import itertools
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from arno.catalog.call_facts import Facts
from arno.catalog.claims import Mode
from arno.encoding import Json
from arno.engine.futures import StepFuture
from arno.engine.keys.definitions import Definition
from arno.engine.keys.replicates import Replicate
from arno.engine.runs.page import Task
from arno.engine.scheduler.call_states import FINAL, CallStatus, Event, Failed, State, advance
from arno.engine.scheduler.retry import Limits
from arno.engine.step import Step
from arno.namespace import history
from arno.namespace.history import Attempt, Decision
from arno.namespace.jobs import Outcome
from arno.namespace.manifests import Manifest
from arno.namespace.packages import Lock
from arno.placement.policy import PlacementRequest
from arno.ref import Ref
from arno.values import Level, within

LARGE = 20  # a map of more calls is shown as one task


@dataclass(eq=False)
class Group:
    """The calls of one `map`, or a single call."""

    step: Step
    definition: Definition
    floor: Level  # the level of the most sensitive data that the flow had read when it made these calls
    mode: Mode
    limits: Limits
    size: int
    is_map: bool
    task: Task | None = None  # the one task that shows a large map
    lock: Lock | None = None  # of the packages that the step declares
    decision: Decision | None = None  # the placement of a map, which is decided once
    durations: deque[float] = field(default_factory=lambda: deque(maxlen=50))  # of its latest calls, in seconds
    ended: defaultdict[State, int] = field(default_factory=lambda: defaultdict(int))
    failures: dict[int, BaseException] = field(default_factory=dict)
    started: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Delivered:
    """What a worker wrote of a result."""

    outcome: Outcome
    manifest: Manifest
    sha256: str  # of the manifest's file
    deadline: float  # until when the files may take to become visible


@dataclass(eq=False, slots=True)
class ScheduledCall:
    """A call, with all that the scheduler knows of it beside its state."""

    group: Group
    item: int
    position: int  # in the order that the flow made its calls
    given: Any  # the call's arguments and what it waits for, with futures in them
    task: Task
    future: StepFuture
    call: CallStatus = CallStatus()  # noqa: RUF009 - it is frozen
    after: Sequence[Task] = ()
    arguments: dict[str, Json] = field(default_factory=dict)
    # The environment variables that the call's code or arguments name.
    variables: dict[str, str] = field(default_factory=dict)
    replicate: Replicate | None = None  # the call's place among equal calls, unless they share one result
    inputs: tuple[Ref, ...] = ()
    sensitivity: Level = "internal"
    entry: history.Call | None = None  # the call's row in the catalog, once the call has a key
    rejected: frozenset[int] = frozenset()  # the generations that the call cannot use
    why_rejected: str = ""  # why it cannot use the first of them
    followed_until: float = 0  # until when a record that another run writes for the call may take to become visible
    delivered: Delivered | None = None
    request: PlacementRequest | None = None
    shape: str = ""
    ready: float | None = None  # when the call began to wait for room for its next attempt
    number: int = 0  # among the run's calls of its step
    facts: Facts | None = None  # set once the call has a result
    is_given_up: bool = False  # the flow has cancelled this call, and the run goes on

    @property
    def name(self) -> str:
        """The name of the call's step."""
        return self.group.step.name

    @property
    def label(self) -> str:
        """The name that people see for the call: the title in the call's row, or else the step's title."""
        return (self.entry and self.entry.title) or self.group.step.title

    def warn(self, text: str) -> None:
        """Warn about this call, with text to follow its name, unless the same was said of the whole step."""
        if not self.task.has_warned(f"{self.group.step.title} {text}"):
            self.task.warn(f"{self.task.name} {text}")

    @property
    def input_bytes(self) -> int:
        return sum(ref.size for ref in self.inputs)

    @property
    def row(self) -> history.Call:
        """The call's row in the run's history. Only a call that has been keyed has one."""
        assert self.entry
        return self.entry

    @property
    def attempt(self) -> Attempt:
        """The call's latest attempt, which must exist."""
        assert self.call.attempt
        return self.call.attempt

    def raise_to(self, level: Level) -> None:
        """Raise the call's sensitivity to `level`, and have its request worked out anew.

        Do nothing if the call is that sensitive already.
        """
        if not within(level, self.sensitivity):
            self.sensitivity = level
            self.amend_row(sensitivity=level)
            self.request = None
            if self.call.request:
                self.call = replace(self.call, request=replace(self.call.request, sensitivity=level))

    def forget_request(self) -> None:
        """Have what the call asks of a target worked out anew, since more is now known of the targets."""
        self.request = None

    def amend_row(self, **changes: Any) -> history.Call:
        """Replace the call's row, in memory only, with a copy that has these changes, and return the copy."""
        self.entry = self.row.model_copy(update=changes)
        return self.entry


class Board:
    """The unfinished calls of a run, by state. Each stage takes the calls that have come into its state.

    Only the scheduler's thread touches the board.
    """

    def __init__(self) -> None:
        self.unfinished: set[ScheduledCall] = set()
        self._arrived: defaultdict[State, list[ScheduledCall]] = defaultdict(list)
        self._paused: list[tuple[float, int, ScheduledCall, CallStatus]] = []
        self._order = itertools.count()

    def move(self, work: ScheduledCall, event: Event) -> None:
        """Advance a call's state by an event, and file the call under the new state, with any pause that is due."""
        work.call = advance(work.call, event, work.group.limits)
        if work.future.attempt is not work.call.attempt:
            work.future.running_since = None
            work.future.attempt = work.call.attempt
        if work.call.state in FINAL:
            self.unfinished.discard(work)
        self.put_back(work, work.call.pause)

    def put_back(self, work: ScheduledCall, pause: float) -> None:
        """Have the stage of a call's state take the call again, after `pause` seconds."""
        if pause:
            heapq.heappush(self._paused, (time.monotonic() + pause, next(self._order), work, work.call))
        else:
            self._arrived[work.call.state].append(work)

    def take(self, *states: State) -> list[ScheduledCall]:
        """Remove and return the calls that have come into these states, and whose pause is over."""
        while self._paused and self._paused[0][0] <= time.monotonic():
            _, _, work, call = heapq.heappop(self._paused)
            if work.call is call:
                self._arrived[call.state].append(work)
        return [work for state in states for work in self._arrived.pop(state, ()) if work.call.state is state]

    @property
    def next_due(self) -> float:
        """When a stage will next have something to take."""
        if any(self._arrived.values()):
            return 0
        return self._paused[0][0] if self._paused else float("inf")

    @contextmanager
    def failing(self, *works: ScheduledCall) -> Iterator[None]:
        """Catch any exception in the block, and fail with it each of these calls that has not ended yet."""
        try:
            yield
        except Exception as error:
            for work in works:
                if work.call.state not in FINAL:
                    self.move(work, Failed(error))

"""A timeline shows where a run's time went: each attempt by target, with its wait, its work and its GPUs."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from arno.catalog.archive import Archive
from arno.catalog.calls import attempts_by_call, labelled_calls
from arno.errors import ArnoError
from arno.namespace.history import Attempt, Call, Decision, Run, numbered
from arno.namespace.jobs import Spec, Status
from arno.namespace.layout import AttemptFolder
from arno.values import Level, counted, within

T = TypeVar("T")
R = TypeVar("R")
MAX_ROWS = 40
LANES = 8


@dataclass(frozen=True)
class ReportedCall:
    label: str
    call: Call
    attempts: tuple[Attempt, ...]

    @property
    def decision(self) -> Decision | None:
        """Return the placement decision of the call's last attempt, or None if the call has no attempt."""
        return self.attempts[-1].decision if self.attempts else None


@dataclass(frozen=True)
class Cost:
    queued: float = 0
    ran: float = 0
    gpu_hours: float | None = None
    nominal_hours: float | None = None
    unknown: bool = False  # This is true if GPUs were asked for, and the spec that says what was given cannot be read.

    @classmethod
    def of(cls, costs: Sequence["Cost"]) -> "Cost":
        """Return the sum of some costs. A figure of GPU hours stays None if none of the costs has that figure."""
        real = [cost.gpu_hours for cost in costs if cost.gpu_hours is not None]
        nominal = [cost.nominal_hours for cost in costs if cost.nominal_hours is not None]
        return cls(
            queued=sum(cost.queued for cost in costs),
            ran=sum(cost.ran for cost in costs),
            gpu_hours=sum(real) if real else None,
            nominal_hours=sum(nominal) if nominal else None,
            unknown=any(cost.unknown for cost in costs),
        )


@dataclass(frozen=True)
class Bar:
    """A bar is one attempt on the timeline, in seconds from the run's start. Another run's attempt has no length."""

    step: ReportedCall
    attempt: Attempt
    own: bool
    at: float
    cost: Cost

    @property
    def end(self) -> float:
        """Return when the bar ends, in seconds from the run's start."""
        length = self.cost.queued + self.cost.ran if self.own else 0.0
        return self.at + length


@dataclass(frozen=True)
class TimelineRow:
    label: str
    note: str
    own: bool
    lanes: tuple[tuple[Bar, ...], ...]
    cost: Cost


@dataclass(frozen=True)
class Timeline:
    seconds: float
    targets: dict[str, tuple[TimelineRow, ...]]
    costs: dict[str, Cost]  # These are the costs of this run's own attempts, by target.
    spent: Cost
    inherited: Cost | None


def each(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return a function's result for each item. Several calls run at once, as each may wait for an object store."""
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(function, items))


def steps(archive: Archive, run: Run, level: Level = "restricted") -> list[ReportedCall]:
    """Return a run's calls in order, each with its label and its attempts.

    A label holds arguments, so a call that is more sensitive than `level` is labelled by its name and number alone.
    """
    pairs = labelled_calls(archive, run.id)
    calls = [call for call, _ in pairs]
    uses = Counter(call.name for call in calls)
    attempts_of_calls = attempts_by_call(archive, run.id, calls)
    found = []
    for (name, use), (call, label), attempts in zip(numbered(calls), pairs, attempts_of_calls, strict=True):
        plain = f"{name}[#{use - 1}]" if uses[name] > 1 else name
        found.append(ReportedCall(label if within(call.sensitivity, level) else plain, call, tuple(attempts)))
    return found


def _cost(archive: Archive, attempt: Attempt) -> Cost:
    """Return how long an attempt was queued and ran, and how many GPU hours it used."""
    folder = AttemptFolder(attempt.address)
    started = attempt.started
    ended = attempt.ended
    if ended is None:
        ended = time.time() if archive.index.is_alive(attempt.run) else started or attempt.submitted
        with suppress(ArnoError, OSError):
            status = Status.load(archive.storage, folder.status)
            started = status.started
            ended = status.beat
    # The two ends are read from the clocks of two hosts, so a difference may be negative.
    queued = max(0, (started or ended) - (attempt.ready or attempt.submitted))
    ran = max(0, ended - (started or ended))
    if not attempt.needs.gpus:
        return Cost(queued, ran)
    try:
        given = Spec.load(archive.storage, folder.spec).allocation
    except (ArnoError, OSError):
        return Cost(queued, ran, unknown=True)
    hours = given.gpus * ran / 3600 if given.gpus else None
    return Cost(queued, ran, nominal_hours=hours) if given.nominal_gpus else Cost(queued, ran, gpu_hours=hours)


def timeline(archive: Archive, run: Run, steps: Sequence[ReportedCall]) -> Timeline:
    """Return a run's timeline, with a bar and a cost for each distinct attempt of the run's calls."""
    made = {attempt.address: (step, attempt) for step in reversed(steps) for attempt in step.attempts}

    def bar(pair: tuple[ReportedCall, Attempt]) -> Bar:
        step, attempt = pair
        own = attempt.run == run.id
        at = (attempt.ready or attempt.submitted) if own else step.call.started
        return Bar(step=step, attempt=attempt, own=own, at=max(0, at - run.started), cost=_cost(archive, attempt))

    return arrange(each(bar, made.values()))


def arrange(bars: Sequence[Bar]) -> Timeline:
    """Return the timeline of some bars, with a row for each attempt.

    If that makes too many rows, each of the steps that ran longest gets one row, and the other steps share one.
    """
    groups: defaultdict[tuple[str, bool, str, str], list[Bar]] = defaultdict(list)
    bars = sorted(bars, key=lambda bar: (bar.at, bar.attempt.number))
    seconds_by_step: defaultdict[str, float] = defaultdict(float)
    for bar in bars:
        seconds_by_step[bar.attempt.step] += bar.cost.ran
    named = set(sorted(seconds_by_step, key=lambda name: -seconds_by_step[name])[: MAX_ROWS // 2])
    for bar in bars:
        name = bar.step.call.name if bar.attempt.step in named else "other steps"
        key = (bar.step.label, bar.attempt.address) if len(bars) <= MAX_ROWS else (name, "")
        groups[bar.attempt.target, bar.own, *key].append(bar)
    targets: defaultdict[str, tuple[TimelineRow, ...]] = defaultdict(tuple)
    for (target, own, label, _), group in groups.items():
        cost = Cost.of([bar.cost for bar in group])
        targets[target] += (TimelineRow(label=label, note=_note(group), own=own, lanes=_lanes(group), cost=cost),)
    inherited = [bar.cost for bar in bars if not bar.own]
    return Timeline(
        seconds=max((bar.end for bar in bars), default=0),
        targets=dict(targets),
        costs={name: Cost.of([row.cost for row in rows if row.own]) for name, rows in targets.items()},
        spent=Cost.of([bar.cost for bar in bars if bar.own]),
        inherited=Cost.of(inherited) if inherited else None,
    )


def _note(group: list[Bar]) -> str:
    """Return the words beside a row's label: how many attempts it has, how they ended, and whether they were reused."""
    step = group[0].step
    attempt = group[0].attempt
    own = group[0].own
    if len(group) > 1:
        endings = Counter(bar.attempt.state for bar in group if bar.attempt.state != "done")
        notes = [counted(len(group), "attempt"), *(f"{number} {state}" for state, number in endings.items())]
        return ", ".join(notes if own else ["reused", *notes])
    notes = []
    if not own:
        relation = "reused from" if step.call.state == "reused" else "in"
        notes.append(f"{relation} run {attempt.run}")
    if len(step.attempts) > 1:
        notes.append(f"attempt {attempt.number}")
    if attempt.state != "done":
        notes.append(attempt.state)
    return ", ".join(notes)


def _lanes(group: list[Bar]) -> tuple[tuple[Bar, ...], ...]:
    """Spread a row's bars over at most `LANES` lanes, so that they overlap as little as possible."""
    lanes: list[list[Bar]] = []
    for bar in group:
        lane = min(lanes, key=lambda lane: lane[-1].end, default=None)
        if lane is None or (lane[-1].end > bar.at and len(lanes) < LANES):
            lane = []
            lanes.append(lane)
        lane.append(bar)
    return tuple(map(tuple, lanes))

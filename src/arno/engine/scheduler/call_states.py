"""A call's states, and the one pure function that takes it from each to the next.

    WAITING → KEYED → CLAIMED → PLACED → SUBMITTED → DELIVERED → DONE
                ↓        ↑_______________________↓___________↓
              REUSED            another attempt

A call goes from KEYED straight to SUBMITTED if a job for its key is already under way. It goes back to KEYED whenever
another call has decided the matter, to look up what that decided. It can fail or be cancelled in any state.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

from arno.engine.scheduler import retry
from arno.engine.scheduler.retry import Limits, Tries
from arno.namespace.history import Attempt
from arno.placement.policy import PlacementRequest
from arno.ref import Ref


class State(Enum):
    WAITING = auto()  # The call waits for the calls that give it its arguments.
    KEYED = auto()  # The call has a key, and is to be looked up.
    CLAIMED = auto()  # The call holds a lease on a generation, and needs a target.
    PLACED = auto()  # The attempt is recorded, and no backend has taken the job yet.
    SUBMITTED = auto()
    DELIVERED = auto()  # The worker has written a manifest, which is to be checked.
    DONE = auto()
    REUSED = auto()
    FAILED = auto()
    CANCELLED = auto()


FINAL = frozenset({State.DONE, State.REUSED, State.FAILED, State.CANCELLED})


@dataclass(frozen=True, slots=True)
class CallStatus:
    state: State = State.WAITING
    attempt: Attempt | None = None  # the newest attempt of the call's generation
    request: PlacementRequest | None = None  # set once an attempt has shown that the call needs more than it declares
    tries: Tries = Tries()  # noqa: RUF009 - it is frozen
    pause: float = 0  # in seconds, before anything is done about this state
    output: Ref | None = None
    error: BaseException | None = None  # None if the call failed because its last attempt did


@dataclass(frozen=True)
class Keyed: ...


@dataclass(frozen=True)
class Found:
    output: Ref


@dataclass(frozen=True)
class Claimed:
    newest: Attempt | None


@dataclass(frozen=True)
class Placed:
    attempt: Attempt


@dataclass(frozen=True)
class Submitted:
    attempt: Attempt


@dataclass(frozen=True)
class Ended:
    attempt: Attempt
    larger: PlacementRequest | None = None  # a request for more resources, or for another target, if that can help


@dataclass(frozen=True)
class Checked:
    output: Ref


@dataclass(frozen=True)
class Overtaken:
    """Another call began, committed or is committing the attempt."""


@dataclass(frozen=True)
class Failed:
    error: BaseException


@dataclass(frozen=True)
class RunCancelled:
    error: BaseException


Event = Keyed | Found | Claimed | Placed | Submitted | Ended | Checked | Overtaken | Failed | RunCancelled


def _is_well(attempt: Attempt) -> bool:
    """Tell whether an attempt is still live or has succeeded."""
    return attempt.state in ("live", "done")


def advance(call: CallStatus, event: Event, limits: Limits) -> CallStatus:
    """Return a call's status after an event. Raise ValueError if the event cannot happen in the call's state."""

    def to(state: State, pause: float = 0, **changes: object) -> CallStatus:
        return replace(call, state=state, pause=pause, **changes)  # type: ignore[arg-type]

    match call.state, event:
        case State.WAITING, Keyed():
            return to(State.KEYED)
        case State.KEYED, Found(output):
            return to(State.REUSED, output=output)
        case State.KEYED, Claimed(newest):
            states = {"live": State.SUBMITTED, "done": State.KEYED}
            return to(states.get(newest.state, State.CLAIMED) if newest else State.CLAIMED, attempt=newest)
        case State.CLAIMED, Placed(attempt):
            return to(State.PLACED, attempt=attempt)
        case State.PLACED, Submitted(attempt):
            return to(State.SUBMITTED, attempt=attempt)
        case State.SUBMITTED, Ended(attempt) if attempt.state == "done":
            return to(State.DELIVERED, attempt=attempt)
        case State.PLACED | State.SUBMITTED | State.DELIVERED, Ended(attempt, larger) if not _is_well(attempt):
            if not (again := retry.after(attempt, call.tries, limits, can_grow=bool(larger))):
                return to(State.FAILED, attempt=attempt)
            return to(State.CLAIMED, again.pause, attempt=attempt, tries=again.tries, request=larger or call.request)
        case State.DELIVERED, Checked(output):
            return to(State.DONE, output=output)
        case State.CLAIMED | State.SUBMITTED | State.DELIVERED, Overtaken():
            return to(State.KEYED)
        case state, Failed(error) if state not in FINAL:
            return to(State.FAILED, error=error)
        case state, RunCancelled(error) if state not in FINAL:
            return to(State.CANCELLED, error=error)
    raise ValueError(f"A call that is {call.state.name} cannot be {type(event).__name__}.")

"""Whether an attempt that gave no result is followed by another, and after how long."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from arno.namespace.history import Attempt

MAX_ATTEMPTS = 200  # of one call, even if each makes progress
OUTGROWN = ("memory", "gpu_memory", "timeout")


@dataclass(frozen=True, slots=True)
class Limits:
    retries: int  # after an error of the step's own
    interruptions: int  # in a row, with no new checkpoint


@dataclass(frozen=True, slots=True)
class Tries:
    attempts: int = 0
    errors: int = 0
    interruptions: int = 0
    lacks: int = 0  # the attempts that only lacked something, which the next one was given

    @property
    def has_failed(self) -> bool:
        """Whether any attempt has gone wrong, and did not just lack something."""
        return self.attempts > self.lacks


class Again(NamedTuple):
    tries: Tries
    pause: float


def continues(attempt: Attempt) -> bool:
    """Return whether an attempt that met the time limit can go on: from a checkpoint, or in a job of its own."""
    return attempt.state == "timeout" and bool((attempt.needs.resumable and attempt.checkpoints) or attempt.slot)


def after(attempt: Attempt, tries: Tries, limits: Limits, can_grow: bool) -> Again | None:
    """Return the new counts and the pause before the next attempt, or None if the call has failed for good.

    `can_grow` says that the next attempt could have more resources, or another target.
    """
    if attempt.state == "unstarted":
        return Again(tries, 0)
    if attempt.state == "barred":  # Each such attempt rules out one more target, so this ends.
        return Again(tries, 0) if can_grow else None
    tries = replace(tries, attempts=tries.attempts + 1)
    if tries.attempts >= MAX_ATTEMPTS:
        return None
    if attempt.state == "lacking":  # The next attempt gets what this one lacked.
        return Again(replace(tries, lacks=tries.lacks + 1), 0)
    if attempt.state in ("error", "overdue"):
        tries = replace(tries, errors=tries.errors + 1)
        return Again(tries, _doubling(1, tries.errors, most=300)) if tries.errors <= limits.retries else None
    if attempt.state in ("interrupted", "lost", "cancelled") or continues(attempt):
        tries = replace(tries, interruptions=0 if attempt.checkpoints else tries.interruptions + 1)
        pause = _doubling(0.25, tries.interruptions - 1, most=10) if tries.interruptions > 1 else 0
        return Again(tries, pause) if tries.interruptions <= limits.interruptions else None
    if attempt.state in OUTGROWN and can_grow:
        tries = replace(tries, interruptions=tries.interruptions + 1)
        return Again(tries, 0) if tries.interruptions <= limits.interruptions else None
    return None


def _doubling(first: float, number: int, most: float) -> float:
    """Return the pause for try `number`: `first` for try 1, doubled for each later try, and at most `most`."""
    return min(most, first * 2 ** (number - 1))

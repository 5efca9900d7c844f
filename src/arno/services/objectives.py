"""Judging how a model has done against its service's objective."""

import math
from collections.abc import Iterable

from arno.namespace.services import PROMPT_SHARE, CallerReport, Objective, Tally

_LEAST_REQUESTS = 5
# The counts are looked at again and again, so a miss must be this unlikely to be bad luck.
_CHANCE = 0.001


def total(reports: Iterable[CallerReport], model_id: str) -> Tally:
    """Return the sum of the callers' counts for one model, over all the hours that their reports cover."""
    return sum((tally for report in reports for tally in report.tallies.get(model_id, {}).values()), Tally())


def miss(tally: Tally, objective: Objective) -> str | None:
    """Return in words how a model has clearly missed the objective, or None if it has not."""
    if _is_clearly_above(tally.failed, tally.requests, 1 - objective.availability):
        return f"{tally.failed:,} of its {tally.requests:,} requests failed"
    if _is_clearly_above(tally.slow, tally.streamed, 1 - PROMPT_SHARE):
        late = f"{tally.slow:,} of its {tally.streamed:,} answers"
        return f"{late} took more than {objective.first_token_seconds:g} s to begin"
    return None


def _is_clearly_above(events: int, trials: int, allowed: float) -> bool:
    """Tell whether so many events among so many trials show a rate above `allowed`, by Chernoff's bound."""
    if trials < _LEAST_REQUESTS or events / trials <= allowed:
        return False
    seen = events / trials
    divergence = seen * math.log(seen / allowed)
    if seen < 1:
        divergence += (1 - seen) * math.log((1 - seen) / (1 - allowed))
    return math.exp(-trials * divergence) < _CHANCE

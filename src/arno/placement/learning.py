"""Correcting a step's needs by what earlier attempts took."""

from collections.abc import Sequence
from dataclasses import replace

from arno.namespace.history import Attempt
from arno.placement.policy import Request, place
from arno.site import Site

_MARGIN = 1.2
_NOTABLE = 10**9  # below this a step fits anywhere, and its peak says little about the next run's


def _minutes(attempt: Attempt) -> float:
    return (attempt.ended - attempt.started) / 60 if attempt.started and attempt.ended else 0


def _raised(request: Request, site: Site, field: str, amount: float) -> Request | None:
    raised = replace(request, needs=request.needs.but(**{field: amount if field == "minutes" else int(amount)}))
    return raised if place(raised, site).target else None


def refine(request: Request, site: Site, history: Sequence[Attempt]) -> Request:
    """Raise declared needs to what earlier attempts of the step used or had to ask for, where a target has that."""
    done = [attempt for attempt in history if attempt.state == "done"]
    amounts: dict[str, list[float]] = {
        "memory": [a.needs.memory for a in history],
        "gpu_memory": [a.needs.gpu_memory for a in history],
        "minutes": [_minutes(a) for a in done if request.needs.minutes or _minutes(a) > site.policy.long_minutes],
    }
    amounts["memory"] += [a.peak_memory * _MARGIN for a in done if a.peak_memory > _NOTABLE]
    amounts["gpu_memory"] += [a.peak_gpu_memory * _MARGIN for a in done if a.peak_gpu_memory > _NOTABLE]
    for field, seen in amounts.items():
        if max(seen, default=0) > (getattr(request.needs, field) or 0):
            request = _raised(request, site, field, max(seen)) or request
    return request


def escalate(request: Request, site: Site, attempt: Attempt) -> Request | None:
    """More of whatever an attempt ran out of, or None if no target has more."""
    needs, target = attempt.needs, site.targets.get(attempt.target)
    field, had = {
        "memory": ("memory", max(needs.memory, attempt.peak_memory, _NOTABLE)),
        # A GPU is given whole, so only a larger one helps.
        "gpu_memory": ("gpu_memory", max(needs.gpu_memory, target.gpu_memory if target else 0, _NOTABLE)),
        "timeout": ("minutes", max(needs.minutes or 0, _minutes(attempt), 1)),
    }[attempt.state]
    factors = (1.01,) if field == "gpu_memory" and target and not target.unified_memory else (2, 1.5, 1.15)
    options = (_raised(replace(request, needs=needs), site, field, had * factor) for factor in factors)
    return next(filter(None, options), None)

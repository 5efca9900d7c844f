"""Correcting a step's needs by what earlier attempts took."""

from collections.abc import Sequence
from dataclasses import replace

from arno.namespace.history import Attempt
from arno.placement.load import share
from arno.placement.policy import PlacementRequest, place
from arno.site.site_file import Site, Target

_MARGIN = 1.2
_NOTABLE = 10**9  # below this a step fits anywhere, and its peak says little about the next run's
_RECENT = 3
_SMALL_INPUT = 10**6  # inputs below this are all alike
_MOST_SHARED = 0.75  # the largest part of a machine's unified memory that one step is given
_FIELDS = ("memory", "gpu_memory", "minutes")


def _minutes(attempt: Attempt) -> float:
    """Return how many minutes an attempt ran, or 0 unless the attempt has both started and ended."""
    return (attempt.ended - attempt.started) / 60 if attempt.started and attempt.ended else 0


def _raised(request: PlacementRequest, site: Site, field: str, amount: float) -> PlacementRequest | None:
    """Return the request with the need `field` set to `amount`, or None if no target could then serve it."""
    raised = replace(request, needs=request.needs.but(**{field: amount if field == "minutes" else int(amount)}))
    return raised if place(raised, site).target else None


def _took(attempt: Attempt, field: str, history: Sequence[Attempt]) -> float:
    """Return how many minutes, or how much memory or GPU memory, an attempt is taken to have needed.

    For memory this is the peak with a margin. If no peak was seen, or the call ever ran out, it is at least what the
    attempt asked for.
    """
    if field == "minutes":
        return _minutes(attempt)
    peak = getattr(attempt, f"peak_{field}")
    asked = getattr(attempt.needs, field)
    ran_out = any(each.state == field and each.key == attempt.key for each in history)
    return max(peak * _MARGIN if peak > _NOTABLE else 0, asked if ran_out or not peak else 0)


def _expected(history: Sequence[Attempt], field: str, input_bytes: int | None) -> float:
    """Estimate one need from the latest attempts with an input of like size, or else from the nearest sizes."""

    def ratio(attempt: Attempt) -> float:
        if input_bytes is None or attempt.input_bytes is None:
            return 1
        return max(input_bytes, _SMALL_INPUT) / max(attempt.input_bytes, _SMALL_INPUT)

    seen = [(ratio(each), _took(each, field, history)) for each in history if each.state in ("done", field)]
    if alike := [took for times, took in seen if 0.5 <= times <= 2]:
        return max(alike[:_RECENT])
    smaller = min((pair for pair in seen if pair[0] > 1), key=lambda pair: pair[0], default=(0, 0))
    larger = max((pair for pair in seen if pair[0] < 1), key=lambda pair: pair[0], default=(0, 0))
    scaled = larger[0] * larger[1]
    return max(smaller[1], scaled if field == "minutes" or scaled > _NOTABLE else 0)


def refine(
    request: PlacementRequest, site: Site, history: Sequence[Attempt], input_bytes: int | None = None
) -> PlacementRequest:
    """Raise the declared needs to what the step is now expected to take, provided that some target has that much.

    `history` lists earlier attempts, the newest first.
    """
    for field in _FIELDS:
        declared = getattr(request.needs, field)
        expected = _expected(history, field, input_bytes)
        if expected > (declared or (site.policy.long_minutes if field == "minutes" else 0)):
            request = _raised(request, site, field, expected) or request
    return request


def after(request: PlacementRequest, site: Site, attempt: Attempt) -> PlacementRequest | None:
    """Return what to ask for after an attempt that its target could not hold, or None if no target can do better."""
    if attempt.state != "barred":
        return escalate(request, site, attempt)
    elsewhere = replace(request, barred=(*request.barred, attempt.target))
    return elsewhere if place(elsewhere, site).target else None


def escalate(request: PlacementRequest, site: Site, attempt: Attempt) -> PlacementRequest | None:
    """Return a request for more of whatever an attempt ran out of, or None if no target has more."""
    needs = attempt.needs
    target = site.targets.get(attempt.target)
    request = replace(request, needs=needs)
    if attempt.state == "gpu_memory" and target and target.unified_memory:
        return _more_of_shared(request, site, attempt, target)
    given = share(needs, target).each.memory if target else needs.memory
    field, had = {
        "memory": ("memory", max(given, attempt.peak_memory, _NOTABLE)),
        # A GPU is given whole, so only a larger one helps.
        "gpu_memory": ("gpu_memory", max(needs.gpu_memory, target.gpu_memory if target else 0, _NOTABLE)),
        "timeout": ("minutes", max(needs.minutes or 0, _minutes(attempt), 1)),
    }[attempt.state]
    factors = (1.01,) if field == "gpu_memory" and target else (2, 1.5, 1.15)
    return next(filter(None, (_raised(request, site, field, had * factor) for factor in factors)), None)


def _more_of_shared(request: PlacementRequest, site: Site, attempt: Attempt, target: Target) -> PlacementRequest | None:
    """Return a request for more GPU memory, after an attempt ran out of it on a machine with unified memory.

    An attempt that met its cap gets far more at once. One that had all that the machine can give needs a larger
    machine.
    """
    most = int(target.memory * _MOST_SHARED) - attempt.needs.memory
    had = max(attempt.needs.gpu_memory or most, attempt.peak_gpu_memory)
    return _raised(request, site, "gpu_memory", min(8 * had, most) if had < most else target.memory * 1.01)

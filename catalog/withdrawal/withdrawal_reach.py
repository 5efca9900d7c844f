"""What was made from some data: through inputs, or by a flow after it had read any of it."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from arno.address import Address
from arno.catalog.withdrawal.survey import Survey
from arno.encoding import refs_in
from arno.namespace.history import Attempt, Release, Run, presumed_reads


@dataclass(frozen=True)
class WithdrawalReach:
    addresses: set[str]  # of pins, attempts and snapshots
    runs: list[Run]
    releases: dict[str, Release]


def reach(
    survey: Survey, seeds: set[str], known_runs: Collection[str], withdrawals: Collection[str]
) -> WithdrawalReach:
    """Return the addresses, runs and releases that follow from the `seeds` and the `known_runs`.

    A run that took the data of all the `withdrawals` out of a collection is free of that data, and is not followed.
    """
    runs = {
        run.id: run for run in survey.runs.values() if not (withdrawals and set(withdrawals) <= set(run.withdrawals))
    }
    free = {
        address
        for address, attempt in survey.attempts.items()
        if attempt.run in survey.runs and attempt.run not in runs
    }
    users = defaultdict(list)
    for address, inputs in survey.inputs.items():
        for origin in inputs:
            users[origin].append(address)
    for address, snapshot in survey.code.items():
        users[snapshot].append(address)
    reads = {run.id: _reads(survey, run) for run in runs.values()}
    callers = _callers(survey)

    found: set[str] = set()
    touched = set(known_runs) & runs.keys()
    read_at: dict[str, float] = {}  # when each run first read any of the data
    fresh = list(seeds)
    growing = True
    while growing:
        runs_before = len(touched)
        while fresh:
            address = fresh.pop()
            if address not in found and address not in free:
                found.add(address)
                fresh += users[address]
        for run in runs:
            times = [when for address, when in reads[run].items() if address in found or _run_at(address) in touched]
            if times:
                read_at[run] = min(times)
            if times or _names_any(survey, run, found):
                touched.add(run)
        remaining = survey.attempts.keys() - found - free
        fresh = [
            address for address in remaining if _was_called_after_reading(survey.attempts[address], callers, read_at)
        ]
        touched |= {survey.attempts[address].run for address in found & survey.attempts.keys()} & runs.keys()
        growing = bool(fresh) or len(touched) > runs_before
    releases = {
        address: release
        for address, release in survey.releases.items()
        if release.created >= read_at.get(release.run or "", math.inf)
        or any(ref.address in found for ref in release.parts.values())
    }
    return WithdrawalReach(found, sorted((runs[run] for run in touched), key=lambda run: -run.started), releases)


def _reads(survey: Survey, run: Run) -> dict[str, float]:
    """Return when a run first read each address. The reads of a run that did not end properly are presumed."""
    has_recorded_all = run.ended and survey.results[run.id]
    return run.reads if has_recorded_all else presumed_reads(run, survey.calls[run.id].values())


def _run_at(address: str) -> str | None:
    """Return the id of the run in whose folder an address lies, or None.

    A flow that reads another run's result is recorded as reading that run's folder.
    """
    section, name, *_ = Address.parse(address).path
    return name if section == "runs" else None


def _names_any(survey: Survey, run: str, addresses: set[str]) -> bool:
    """Tell whether any of the addresses is an input or an output of a run's calls, or is in the run's result."""
    refs = [ref for call in survey.calls[run].values() for ref in (*call.inputs, call.output) if ref]
    refs += [ref for result in survey.results[run].values() for ref in refs_in(result.value)]
    return any(ref.address in addresses for ref in refs)


def _callers(survey: Survey) -> dict[tuple[str, int | None], dict[str, float]]:
    """Return, for each generation, when each run first called it."""
    found: defaultdict[tuple[str, int | None], dict[str, float]] = defaultdict(dict)
    for run, calls in survey.calls.items():
        for call in calls.values():
            started = found[call.key, call.generation]
            started[run] = min(call.started, started.get(run, math.inf))
    return found


def _was_called_after_reading(
    attempt: Attempt, callers: dict[tuple[str, int | None], dict[str, float]], read_at: dict[str, float]
) -> bool:
    """Tell whether an attempt's arguments may hold the data, since each run that made the call had read some.

    The arguments are free of the data if any run gave the same ones before it had read any.
    """
    called = {attempt.run: attempt.submitted} | callers.get((attempt.key, attempt.generation), {})
    return all(when >= read_at.get(run, math.inf) for run, when in called.items())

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
class Reach:
    addresses: set[str]  # of pins, attempts and snapshots
    runs: list[Run]
    releases: dict[str, Release]


def reach(survey: Survey, seeds: set[str], known_runs: Collection[str], withdrawals: Collection[str]) -> Reach:
    """The runs that took the data of all the `withdrawals` out of a collection are free of it."""
    runs = {
        run.id: run for run in survey.runs.values() if not (withdrawals and set(withdrawals) <= set(run.withdrawals))
    }
    free = {at for at, attempt in survey.attempts.items() if attempt.run in survey.runs and attempt.run not in runs}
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
    read_at: dict[str, float] = {}
    fresh, growing = list(seeds), True
    while growing:
        runs_before = len(touched)
        while fresh:
            if (address := fresh.pop()) not in found and address not in free:
                found.add(address)
                fresh += users[address]
        for run in runs:
            times = [when for address, when in reads[run].items() if address in found or _run_at(address) in touched]
            if times:
                read_at[run] = min(times)
            if times or _names_any(survey, run, found):
                touched.add(run)
        fresh = [at for at in survey.attempts.keys() - found - free if _after(survey.attempts[at], callers, read_at)]
        touched |= {survey.attempts[at].run for at in found & survey.attempts.keys()} & runs.keys()
        growing = bool(fresh) or len(touched) > runs_before
    releases = {
        address: release
        for address, release in survey.releases.items()
        if release.created >= read_at.get(release.run or "", math.inf)
        or any(ref.address in found for ref in release.parts.values())
    }
    return Reach(found, sorted((runs[run] for run in touched), key=lambda run: -run.started), releases)


def _reads(survey: Survey, run: Run) -> dict[str, float]:
    said_all = run.ended and survey.results[run.id]
    return run.reads if said_all else presumed_reads(run, survey.calls[run.id].values())


def _run_at(address: str) -> str | None:
    """A flow that reads another run's result is recorded as reading that run's folder."""
    section, name, *_ = Address.parse(address).path
    return name if section == "runs" else None


def _names_any(survey: Survey, run: str, addresses: set[str]) -> bool:
    refs = [ref for call in survey.calls[run].values() for ref in (*call.inputs, call.output) if ref]
    refs += [ref for result in survey.results[run].values() for ref in refs_in(result.value)]
    return any(ref.address in addresses for ref in refs)


def _callers(survey: Survey) -> dict[tuple[str, int | None], dict[str, float]]:
    """For each generation, when each run first called it."""
    found: defaultdict[tuple[str, int | None], dict[str, float]] = defaultdict(dict)
    for run, calls in survey.calls.items():
        for call in calls.values():
            started = found[call.key, call.generation]
            started[run] = min(call.started, started.get(run, math.inf))
    return found


def _after(
    attempt: Attempt, callers: dict[tuple[str, int | None], dict[str, float]], read_at: dict[str, float]
) -> bool:
    """Whether its arguments may hold the data. They do not if any run gave the same ones before it had read any."""
    called = {attempt.run: attempt.submitted} | callers.get((attempt.key, attempt.generation), {})
    return all(when >= read_at.get(run, math.inf) for run, when in called.items())

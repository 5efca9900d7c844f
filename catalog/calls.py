"""The calls of a project's runs, each with its label, arguments, value and last metrics."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from arno import labels
from arno.catalog import call_facts, schema
from arno.catalog.archive import Archive
from arno.catalog.database import BATCH, batches
from arno.catalog.index import attempts_of_run, parsed, select
from arno.errors import ArnoError
from arno.namespace import layout, withheld
from arno.namespace.history import Attempt, Call
from arno.text import titled

Row = dict[str, Any]
_CALLS = schema.calls.c
_FILL = schema.calls.update().where(
    *(_CALLS[name] == sa.bindparam(f"its_{name}") for name in ("run", "key", "occurrence", "state"))
)


def rows(archive: Archive, runs: Sequence[str] = (), keep: Callable[[list[Row]], list[Row]] = list) -> list[Row]:
    """Return a row for each call of some runs, or of all runs, in no order.

    What the catalog lacks is read from the namespace, and stored. `keep` chooses among the rows a batch at a time,
    since holding them all at once would take half as long again.
    """
    project_runs = sa.select(schema.runs.c.id).where(schema.runs.c.project == archive.site.project)
    # For a whole project, one pass over the table is quicker than its index, which an expression does not use.
    is_wanted = _CALLS.run.in_(runs) if runs else _CALLS.run.concat("").in_(project_runs)
    query = sa.select(_CALLS.run, _CALLS.facts).where(is_wanted)
    incomplete: set[str] = set()
    held = withheld.now(archive.storage)

    def choose(found: list[Row]) -> list[Row]:
        if held.holds:
            found = [_without_data(row) if held.covers_run(row["run"]) else row for row in found]
        return keep(found)

    def scan(connection: sa.Connection) -> list[Row]:
        found = []
        for batch in connection.execute(query).partitions(BATCH):
            incomplete.update(run for run, text in batch if text is None)
            found += choose(parsed([text for _, text in batch if text]))
        return [row for row in found if row["run"] not in incomplete]

    stored = archive.index.read(scan)
    finished = cache(partial(_finished_withdrawals, archive))
    return stored + choose([row for run in incomplete for row in _completed(archive, run, finished).values()])


def _without_data(row: Row) -> Row:
    """Return the row of a call whose run is being withdrawn, without the cells that may quote the data."""
    return row | {"label": row["step"], "arguments": None, "value": None, "metrics": {}}


def labelled_calls(archive: Archive, run: str, wanted: str | None = None) -> list[tuple[Call, str]]:
    """Return a run's calls in order, each with its label. `wanted` selects among them, by a step's name or a label.

    Refuse a run that is being withdrawn, and a `wanted` that matches no call.
    """
    withheld.now(archive.storage).refuse_run(run)
    calls = archive.index.calls(run)
    missing = {} if all(call.title for call in calls) else labels_of(archive, run)
    pairs = [(call, call.title or missing.get((call.key, call.occurrence), call.name)) for call in calls]
    if wanted is None:
        return pairs
    numbers = labels.select(wanted, [(call.name, label) for call, label in pairs], f"Run {run}")
    return [pairs[number] for number in numbers]


def labels_of(archive: Archive, run: str) -> dict[tuple[str, int], str]:
    """Return the labels of a run's calls by key and occurrence, working out any that the calls do not hold."""
    found = _completed(archive, run, partial(_finished_withdrawals, archive))
    return {place: row["label"] for place, row in found.items()}


def attempts_by_call(archive: Archive, run: str, calls: Sequence[Call]) -> list[list[Attempt]]:
    """Return the attempts of each call, without those by which a later run continued what this run left unfinished."""
    found = defaultdict(list)
    attempts = archive.index.read(lambda c: select(c, Attempt, *attempts_of_run(run), order=[schema.attempts.c.number]))
    for attempt in attempts:
        found[attempt.key, attempt.generation].append(attempt)
    return [
        [
            attempt
            for attempt in found[call.key, call.generation or 0]
            if attempt.run == run or call.output or attempt.submitted <= (call.ended or call.started)
        ]
        for call in calls
    ]


def attempts_with_logs(archive: Archive, run: str, calls: Sequence[Call]) -> list[list[Attempt]]:
    """Return the attempts of each call whose logs belong to a run, which leaves out the errors of earlier runs."""

    def is_earlier_error(attempt: Attempt, call: Call) -> bool:
        has_ended_before = attempt.ended is not None and attempt.ended < call.started
        return attempt.state in ("error", "refused") and attempt.run != run and has_ended_before

    return [
        [attempt for attempt in attempts if not is_earlier_error(attempt, call)]
        for call, attempts in zip(calls, attempts_by_call(archive, run, calls), strict=True)
    ]


def forget(archive: Archive, run: str) -> None:
    """Delete the catalog's copy of the arguments, values and metrics of a run's calls."""
    archive.index.write(run, lambda c: c.execute(schema.calls.update().where(_CALLS.run == run), {"facts": None}))


def _completed(archive: Archive, run: str, finished: Callable[[], list[str] | None]) -> dict[tuple[str, int], Row]:
    """Return the rows of a run's calls by key and occurrence, filling the catalog's gaps from the namespace.

    What was read is stored in the catalog, unless a withdrawal is unfinished or this user may not write there. A
    running call whose driver is gone is given as `interrupted`. `finished` gives what `_finished_withdrawals` does.
    """
    index = archive.index
    query = sa.select(_CALLS.key, _CALLS.occurrence, _CALLS.facts).where(_CALLS.run == run, _CALLS.facts.is_not(None))
    stored = index.read(lambda c: c.execute(query).all())
    found = dict(zip((tuple(row[:2]) for row in stored), parsed([row.facts for row in stored]), strict=True))
    lacking = index.read(lambda c: select(c, Call, _CALLS.run == run, _CALLS.facts.is_(None)))
    lacking = [call for call in lacking if (call.key, call.occurrence) not in found]
    if not lacking:
        return found
    withdrawals = finished()
    pairs = list(zip(lacking, attempts_by_call(archive, run, lacking), strict=True))
    read = archive.storage.each(lambda pair: call_facts.read(archive, *pair), pairs)
    for call, known in zip(lacking, read, strict=True):
        found[call.key, call.occurrence] = call_facts.row(call, call.title, known)
    if not all(call.title for call in lacking):
        _label(index.calls(run), found)
    texts = [
        call_facts.stored(call, known, found[call.key, call.occurrence]["label"])
        for call, known in zip(lacking, read, strict=True)
    ]
    # A call whose arguments could not be read is not stored: another user may read them, or a mount show them later.
    whole = [
        (call, text)
        for call, known, text in zip(lacking, read, texts, strict=True)
        if text and known.arguments is not None
    ]
    if whole and withdrawals is not None:
        with suppress(ArnoError):  # This user may be allowed only to read the catalog.
            _keep(archive, whole)
            if _withdrawal_ids(archive) != withdrawals:
                forget(archive, run)
    if any(call.state == "running" for call in lacking) and not index.is_alive(run):
        for row in found.values():
            if row["state"] == "running":
                row["state"] = "interrupted"
    return found


def _label(calls: Sequence[Call], found: dict[tuple[str, int], Row]) -> None:
    """Give a label to each row in `found` that has none. The arguments of a restricted call stay out of the labels."""
    steps = defaultdict(list)
    for call in calls:
        if row := found.get((call.key, call.occurrence)):
            steps[titled(call.name, call.label)].append(row)
    for name, step_rows in steps.items():
        shown = {
            number: None if row["sensitivity"] == "restricted" else row["arguments"]
            for number, row in enumerate(step_rows)
        }
        for number, label in labels.Labels(name).add(shown).items():
            step_rows[number]["label"] = step_rows[number]["label"] or label


def _withdrawal_ids(archive: Archive) -> list[str]:
    return archive.storage.names(layout.withdrawals(archive.root("internal")))


def _finished_withdrawals(archive: Archive) -> list[str] | None:
    """Return the ids of the project's withdrawals, or None while one is unfinished.

    An unfinished withdrawal may have erased the catalog's rows, and not yet the files that would fill them again.
    """
    ids = _withdrawal_ids(archive)
    ends = (layout.withdrawal(archive.root("internal"), each, "done") for each in ids)
    return ids if all(archive.storage.each(archive.storage.stat, list(ends))) else None


def _keep(archive: Archive, texts: Sequence[tuple[Call, str]]) -> None:
    """Store the facts of calls in the catalog, except for a call whose state has changed since it was read."""
    for batch in batches(texts):
        changes = [
            {
                "its_run": call.run,
                "its_key": call.key,
                "its_occurrence": call.occurrence,
                "its_state": call.state,
                "facts": text,
            }
            for call, text in batch
        ]
        archive.index.write((call.key for call, _ in batch), lambda c: c.execute(_FILL, changes))  # noqa: B023

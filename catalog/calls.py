"""The calls of a project's runs, each with its label, arguments, value and last metrics."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from arno import labels
from arno.catalog import facts, schema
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
    """Of some runs, or of all, in no order. What the catalog lacks is read from the namespace, and stored.

    `keep` chooses among them, a batch at a time: holding them all at once would take half as long again.
    """
    own = sa.select(schema.runs.c.id).where(schema.runs.c.project == archive.site.project)
    # For a whole project, one pass over the table is quicker than its index, which an expression does not use.
    query = sa.select(_CALLS.run, _CALLS.facts).where(_CALLS.run.in_(runs) if runs else _CALLS.run.concat("").in_(own))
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
    return stored + choose([row for run in incomplete for row in _completed(archive, run).values()])


def _without_data(row: Row) -> Row:
    """Return the row of a call whose run is being withdrawn, without the cells that may quote the data."""
    return row | {"label": row["step"], "arguments": None, "value": None, "metrics": {}}


def labelled_calls(archive: Archive, run: str, wanted: str | None = None) -> list[tuple[Call, str]]:
    """A run's calls in order, each with its label. `wanted` is a step's name or a label, and selects among them."""
    withheld.now(archive.storage).refuse_run(run)
    calls = archive.index.calls(run)
    missing = {} if all(call.title for call in calls) else labels_of(archive, run)
    pairs = [(call, call.title or missing.get((call.key, call.occurrence), call.name)) for call in calls]
    if wanted is None:
        return pairs
    return [pairs[n] for n in labels.select(wanted, [(call.name, label) for call, label in pairs], f"Run {run}")]


def labels_of(archive: Archive, run: str) -> dict[tuple[str, int], str]:
    """By key and occurrence, for a run whose calls do not hold theirs."""
    return {place: row["label"] for place, row in _completed(archive, run).items()}


def attempts_by_call(archive: Archive, run: str, calls: Sequence[Call]) -> list[list[Attempt]]:
    """Without those of a later run that went on with what this one left unfinished."""
    found = defaultdict(list)
    for attempt in archive.index.read(
        lambda c: select(c, Attempt, *attempts_of_run(run), order=[schema.attempts.c.number])
    ):
        found[attempt.key, attempt.generation].append(attempt)
    return [
        [
            attempt
            for attempt in found[call.key, call.generation or 0]
            if attempt.run == run or call.output or attempt.submitted <= (call.ended or call.started)
        ]
        for call in calls
    ]


def forget(archive: Archive, run: str) -> None:
    archive.index.write(run, lambda c: c.execute(schema.calls.update().where(_CALLS.run == run), {"facts": None}))


def _completed(archive: Archive, run: str) -> dict[tuple[str, int], Row]:
    index = archive.index
    query = sa.select(_CALLS.key, _CALLS.occurrence, _CALLS.facts).where(_CALLS.run == run, _CALLS.facts.is_not(None))
    stored = index.read(lambda c: c.execute(query).all())
    found = dict(zip((tuple(row[:2]) for row in stored), parsed([row.facts for row in stored]), strict=True))
    lacking = index.read(lambda c: select(c, Call, _CALLS.run == run, _CALLS.facts.is_(None)))
    if not (lacking := [call for call in lacking if (call.key, call.occurrence) not in found]):
        return found
    withdrawals = _withdrawals(archive)
    pairs = list(zip(lacking, attempts_by_call(archive, run, lacking), strict=True))
    read = archive.storage.each(lambda pair: facts.read(archive, *pair), pairs)
    for call, known in zip(lacking, read, strict=True):
        found[call.key, call.occurrence] = facts.row(call, call.title, known)
    if not all(call.title for call in lacking):
        _label(index.calls(run), found)
    texts = [
        facts.stored(c, known, found[c.key, c.occurrence]["label"]) for c, known in zip(lacking, read, strict=True)
    ]
    # What could not be read may be readable to another user, or once a mount shows it.
    whole = [
        (c, text) for c, known, text in zip(lacking, read, texts, strict=True) if text and known.arguments is not None
    ]
    if whole and withdrawals is not None:
        with suppress(ArnoError):  # this user may only read the catalog
            _keep(archive, whole)
            if _withdrawals(archive) != withdrawals:
                forget(archive, run)
    if any(call.state == "running" for call in lacking) and not index.is_alive(run):
        for row in found.values():
            row["state"] = "interrupted" if row["state"] == "running" else row["state"]
    return found


def _label(calls: Sequence[Call], found: dict[tuple[str, int], Row]) -> None:
    steps = defaultdict(list)
    for call in calls:
        if row := found.get((call.key, call.occurrence)):
            steps[titled(call.name, call.label)].append(row)
    for name, own in steps.items():
        shown = {n: None if row["sensitivity"] == "restricted" else row["arguments"] for n, row in enumerate(own)}
        for number, label in labels.Labels(name).add(shown).items():
            own[number]["label"] = own[number]["label"] or label


def _withdrawals(archive: Archive) -> set[str] | None:
    """None while one is under way, since it may have passed the catalog and not yet the files."""
    names = set(archive.storage.walk(layout.withdrawals(archive.root("internal"))))
    begun, ended = ({name.split("/")[0] for name in names if f"/{stage}" in name} for stage in ("order", "done"))
    return None if begun - ended else names


def _keep(archive: Archive, texts: Sequence[tuple[Call, str]]) -> None:
    for some in batches(texts):
        changes = [
            {"its_run": c.run, "its_key": c.key, "its_occurrence": c.occurrence, "its_state": c.state, "facts": text}
            for c, text in some
        ]
        archive.index.write((call.key for call, _ in some), lambda c: c.execute(_FILL, changes))  # noqa: B023

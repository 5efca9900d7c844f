"""A list of runs as people want to read it: what each ran on, its note, how many calls it made and how long it took.

A list shows nothing from the restricted zone, so reading one needs no entry in the audit trail.
"""

import os
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from arno.catalog import run_texts, schema
from arno.catalog.archive import Archive
from arno.catalog.database import batches
from arno.code.command_files import module_run_by
from arno.code.program_names import program_of
from arno.errors import Damaged, Refused, choices
from arno.namespace import withheld
from arno.namespace.history import Run, Start

STATES = ("running", "interrupted", "done", "failed", "cancelled")
_SUBJECT_PARAMETERS = ("name", "collection", "source")  # An installed flow's subject is the first that it was given.
_RUNS_AT_ONCE = 100


@dataclass(frozen=True)
class ListedRun:
    """One row of a list of runs."""

    run: Run
    state: str  # This is `interrupted` if the run's driver is gone.
    subject: str | None  # The script, the flow's file or the collection. None for a restricted run.
    note: str | None  # None for a restricted run too.
    calls: int
    seconds: float | None  # How long the run took, or has taken so far. None if it was interrupted.

    @property
    def title(self) -> str:
        """The flow with its subject, as in `exec train.py` or `index papers`."""
        return f"{self.run.flow} {self.subject}" if self.subject else self.run.flow

    def mentions(self, text: str) -> bool:
        """Tell whether each word of a text occurs in the run's id, title, name or note, in either case."""
        known = " ".join(filter(None, [self.run.id, self.title, self.run.name, self.note])).casefold()
        return all(word in known for word in text.casefold().split())


@dataclass(frozen=True)
class RunFilter:
    """Which runs to list. A run must meet every field that is given."""

    text: str | None = None  # Words of the id, the title, the name or the note.
    state: str | None = None
    flow: str | None = None
    user: str | None = None
    since: float | None = None  # The earliest start, as a Unix time.

    def conditions(self) -> list[Any]:
        """Return the part of the filter that the catalog can apply, as SQL conditions. Refuse an unknown state."""
        runs = schema.runs.c
        found = []
        if self.state:
            if self.state not in STATES:
                raise Refused(f"A run cannot be {self.state}. {choices(self.state, STATES)}")
            found.append(runs.state == ("running" if self.state == "interrupted" else self.state))
        if self.flow:
            found.append(runs.document["flow"].as_string().in_([self.flow, self.flow.partition(" ")[0]]))
        if self.user:
            found.append(runs.document["user"].as_string() == self.user)
        if self.since:
            found.append(runs.started >= self.since)
        return found

    def keeps(self, row: ListedRun) -> bool:
        """Tell whether a run meets the part of the filter that the catalog cannot apply."""
        is_of_flow = not self.flow or self.flow in (row.run.flow, row.title)
        is_in_state = not self.state or row.state == self.state
        return is_in_state and is_of_flow and row.mentions(self.text or "")


def listed(archive: Archive, limit: int | None = None, wanted: RunFilter = RunFilter()) -> list[ListedRun]:
    """Return up to `limit` of the project's runs that a filter keeps, the newest first."""
    may_drop_some = bool(wanted.text) or " " in (wanted.flow or "") or wanted.state in ("running", "interrupted")
    runs = archive.index.runs(None if may_drop_some else limit, *wanted.conditions())
    found: list[ListedRun] = []
    for first in range(0, len(runs), _RUNS_AT_ONCE):
        found += filter(wanted.keeps, described(archive, runs[first : first + _RUNS_AT_ONCE]))
        if limit is not None and len(found) >= limit:
            break
    return found[:limit]


def described(archive: Archive, runs: Sequence[Run]) -> list[ListedRun]:
    """Return the row of each of some runs. A run that is restricted, or is being withdrawn, has no subject or note."""
    held = withheld.now(archive.storage)
    counts = _call_counts(archive, [run.id for run in runs])

    def texts_of(run: Run) -> tuple[str | None, str | None]:
        subject = None
        note = None
        if run.sensitivity != "restricted" and not held.covers_run(run.id):
            with suppress(Damaged):  # One damaged run must not hide the others. `arno verify` reports it.
                note = run_texts.note_of(archive, run)
                subject = subject_of(archive.start(run.id))
        return subject, note

    rows = []
    for run, (subject, note) in zip(runs, archive.storage.each(texts_of, runs), strict=True):
        state = archive.index.state(run)
        end = time.time() if state == "running" else run.ended
        seconds = None if end is None else end - run.started
        rows.append(ListedRun(run, state, subject, note, calls=counts.get(run.id, 0), seconds=seconds))
    return rows


def subject_of(start: Start) -> str | None:
    """Return what a run worked on: a command's script, the file of the user's own flow, or else its collection."""
    parameters = start.parameters
    if start.flow == "exec" and "command_line" in parameters:
        words = shlex.split(parameters["command_line"])
        program = program_of(words)
        return module_run_by(words) or os.path.basename(words[0] if program.startswith("-") else program)
    if start.code and start.code.main:
        return os.path.basename(start.code.main)
    given = (parameters.get(name) for name in _SUBJECT_PARAMETERS)
    return next((os.path.basename(text.rstrip("/")) for text in given if text and isinstance(text, str)), None)


def _call_counts(archive: Archive, run_ids: Sequence[str]) -> dict[str, int]:
    """Return how many calls each of some runs has made. A run that has made none is left out."""
    calls = schema.calls.c
    counts: dict[str, int] = {}
    for batch in batches(run_ids):
        query = sa.select(calls.run, sa.func.count()).where(calls.run.in_(batch)).group_by(calls.run)
        counts |= {run: count for run, count in archive.index.read(lambda c: c.execute(query).all())}  # noqa: B023
    return counts

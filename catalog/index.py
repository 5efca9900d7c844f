"""Reading and writing the rows of one project."""

import json
import os
import re
import socket
import time
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

import sqlalchemy as sa
from pydantic_core import from_json

from arno.catalog import roles, schema, stored_runs
from arno.catalog.database import Database, NotAMember, batches, put
from arno.errors import Refused, some
from arno.namespace.documents import Document
from arno.namespace.history import Attempt, Call, Release, Run
from arno.site.site_file import Site
from arno.system import host

D = TypeVar("D", bound=Document)
SILENT_SECONDS = 120
_TABLES: dict[type[Document], sa.Table] = {
    Run: schema.runs,
    Call: schema.calls,
    Attempt: schema.attempts,
    Release: schema.releases,
}


def store(connection: sa.Connection, *documents: Document, facts: Sequence[str | None] = (), **more: Any) -> None:
    """Of one kind. `facts` go with calls."""
    rows = []
    for document, known in zip_longest(documents, facts):
        data = document.to_json()
        if isinstance(document, Release) and document.sensitivity == "restricted":
            data |= {"scores": None, "parts": {name: part | {"subpath": ""} for name, part in data["parts"].items()}}
        rows.append(data | {"document": data, "facts": known} | more)
    if documents:
        put(connection, _TABLES[type(documents[0])], *rows)


def select(
    connection: sa.Connection, kind: type[D], *where: Any, order: Iterable[Any] = (), limit: int | None = None
) -> list[D]:
    query = sa.select(_TABLES[kind].c.document).where(*where).order_by(*order).limit(limit)
    return [kind.parse(data, "The catalog") for data in connection.scalars(query)]


def parsed(texts: Sequence[str]) -> list[dict[str, Any]]:
    """Many JSON objects at once."""
    try:
        return from_json(f"[{','.join(texts)}]")
    except ValueError:  # a text that is not valid Unicode
        return list(map(json.loads, texts))


def attempts_of_run(run_id: str) -> tuple[Any, ...]:
    """A condition that holds for the attempts of the generations that a run has called."""
    calls, attempts = schema.calls.c, schema.attempts.c
    called = sa.select(calls.key, calls.generation).where(calls.run == run_id)
    return (sa.tuple_(attempts.key, attempts.generation).in_(called),)


def this_driver() -> str:
    return f"{socket.gethostname()}/{host.process_token(os.getpid())}"


def alive(connection: sa.Connection, run_id: str) -> bool:
    """Whether a run's driver is there: by its process on this machine, and by its heartbeat on another."""
    row = connection.execute(sa.select(schema.runs).where(schema.runs.c.id == run_id)).first()
    if not row or row.state != "running" or not row.driver:
        return False
    machine, _, token = row.driver.partition("/")
    if machine == socket.gethostname() and not host.is_hidden(token):
        return host.is_alive(token)
    return time.time() - row.heartbeat < SILENT_SECONDS


class Index:
    def __init__(self, site: Site, patient: bool = True, is_being_rebuilt: bool = False) -> None:
        self.project = site.project
        self.database = Database(site.catalog, site.policy.outage_minutes * 60 if patient else 0)
        self.read, self.write = self.database.read, self.database.write
        if not self.database.embedded and self.read(lambda c: roles.is_outside(c, self.project)):
            raise NotAMember(
                f"You are not a member of a project named {self.project}. Name yours with --project, or have the "
                "administrator add you with: arno site project"
            )
        if not is_being_rebuilt and not self._has_runs():
            stored = stored_runs.one_that_belongs_in_catalog(site)
            if stored and not self._has_runs():  # The first run may have begun meanwhile.
                raise stored_runs.lacking(site, stored)

    def _has_runs(self) -> bool:
        any_run = sa.select(schema.runs.c.id).where(schema.runs.c.project == self.project).limit(1)
        return self.read(lambda c: c.scalar(any_run)) is not None

    def start(self, run: Run) -> None:
        def start(connection: sa.Connection) -> None:
            driver = connection.scalar(sa.select(schema.runs.c.driver).where(schema.runs.c.id == run.id))
            if driver != this_driver() and alive(connection, run.id):
                raise Refused(f"Run {run.id} is still running. See: arno cancel {run.id}")
            store(connection, run, driver=this_driver(), heartbeat=time.time(), cancel=False)

        self.write(run.id, start)

    def save(self, document: Run | Call | Attempt) -> None:
        self.write(document.id if isinstance(document, Run) else document.key, lambda c: store(c, document))

    def save_calls(self, calls: Sequence[Call], facts: Sequence[str | None] = ()) -> None:
        for some_calls, known in zip_longest(batches(calls), batches(facts), fillvalue=()):
            self.write((call.key for call in some_calls), lambda c: store(c, *some_calls, facts=known))  # noqa: B023

    def documents(self, kind: type[Document], *where: Any) -> list[dict[str, Any]]:
        """As plain JSON, which is several times quicker for those who describe thousands."""
        query = sa.select(sa.cast(_TABLES[kind].c.document, sa.Text)).where(*where)
        return parsed(self.read(lambda c: c.scalars(query).all()))

    def touch(self, run_id: str, **values: Any) -> None:
        self.write(run_id, lambda c: c.execute(schema.runs.update().where(schema.runs.c.id == run_id), values))

    def cancel_asked(self, run_id: str) -> bool:
        return bool(self.read(lambda c: c.scalar(sa.select(schema.runs.c.cancel).where(schema.runs.c.id == run_id))))

    def is_alive(self, run_id: str) -> bool:
        return self.read(lambda c: alive(c, run_id))

    def state(self, run: Run) -> str:
        return "interrupted" if run.state == "running" and not self.is_alive(run.id) else run.state

    def runs(self, limit: int | None = None, *where: Any) -> list[Run]:
        """The newest first."""
        own, order = schema.runs.c.project == self.project, [schema.runs.c.started.desc()]
        return self.read(lambda c: select(c, Run, own, *where, order=order, limit=limit))

    def runs_named(self, name: str) -> list[Run]:
        """Some that answer to an id, a prefix of one, `last`, or a name that Prefect's UI shows."""
        if (name := name.strip()) in ("last", ""):
            return self.runs(1) if name else []
        runs, shown = schema.runs.c, re.fullmatch(r"(?:.+-)?([0-9a-f]{12})", name)
        if shown and (found := self.runs(1, runs.id == shown[1])):
            return found
        return self.runs(6, runs.id.startswith(name, autoescape=True) | (runs.document["name"].as_string() == name))

    def run(self, name: str) -> Run:
        if not (found := self.runs_named(name)):
            raise Refused(f"Project {self.project} has no run{'s' if name == 'last' else f' {name!r}'}. See: arno runs")
        if len(found) > 1:
            raise Refused(f"Several runs answer to {name}. Give one's id: {some(run.id for run in found)}")
        return found[0]

    def calls(self, run_id: str) -> list[Call]:
        return sorted(
            self.read(lambda c: select(c, Call, schema.calls.c.run == run_id)),
            key=lambda call: (call.position, call.started),
        )

    def has_restricted_calls(self, run_id: str) -> bool:
        calls = schema.calls.c
        where = calls.run == run_id, calls.document["sensitivity"].as_string() == "restricted"
        return bool(self.read(lambda c: select(c, Call, *where, limit=1)))

    def attempts(self, key: str, generation: int | None) -> list[Attempt]:
        where = schema.attempts.c.key == key, schema.attempts.c.generation == generation
        return self.read(lambda c: select(c, Attempt, *where, order=[schema.attempts.c.number]))

    def releases(self, run_id: str | None = None) -> list[Release]:
        """All of the project's, or those that one run made."""
        table = schema.releases
        found = self.read(
            lambda c: select(c, Release, table.c.project == self.project, order=[table.c.name, table.c.version])
        )
        return [release for release in found if run_id in (None, release.run)]

    def history(self, shape: str) -> list[Attempt]:
        newest = [schema.attempts.c.submitted.desc()]
        return self.read(lambda c: select(c, Attempt, schema.attempts.c.shape == shape, order=newest, limit=10))

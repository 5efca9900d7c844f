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
from arno.namespace.documents import StoredDocument
from arno.namespace.history import Attempt, Call, Release, Run
from arno.site.site_file import Site
from arno.system import host

D = TypeVar("D", bound=StoredDocument)
SILENT_SECONDS = 120
# The id of a flow run in Prefect, alone or as the end of its page's address.
PREFECT_ID = re.compile(r"(?:https?://\S+/flow-run/)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?:\?\S*)?", re.I)
_TABLES: dict[type[StoredDocument], sa.Table] = {
    Run: schema.runs,
    Call: schema.calls,
    Attempt: schema.attempts,
    Release: schema.releases,
}


def store(connection: sa.Connection, *documents: StoredDocument, facts: Sequence[str | None] = (), **more: Any) -> None:
    """Insert or update documents, which are all of one kind. For calls, `facts` holds the facts of each.

    `more` gives the values of further columns. The row of a restricted release leaves out the release's scores and the
    paths of its parts.
    """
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
    """Return the catalog's documents of one kind that meet the conditions, parsed into objects."""
    query = sa.select(_TABLES[kind].c.document).where(*where).order_by(*order).limit(limit)
    return [kind.parse(data, "The catalog") for data in connection.scalars(query)]


def parsed(texts: Sequence[str]) -> list[dict[str, Any]]:
    """Parse many JSON objects in one go, which is quicker than parsing each."""
    try:
        return from_json(f"[{','.join(texts)}]")
    except ValueError:  # a text that is not valid Unicode
        return list(map(json.loads, texts))


def attempts_of_run(run_id: str) -> tuple[Any, ...]:
    """Return the SQL conditions that select the attempts of the generations that a run has called."""
    calls = schema.calls.c
    attempts = schema.attempts.c
    called = sa.select(calls.key, calls.generation).where(calls.run == run_id)
    return (sa.tuple_(attempts.key, attempts.generation).in_(called),)


def this_driver() -> str:
    """Return the name by which the catalog knows this process as a driver."""
    return f"{socket.gethostname()}/{host.process_token(os.getpid())}"


def alive(connection: sa.Connection, run_id: str) -> bool:
    """Tell whether a run's driver is alive: by its process if that is on this machine, and else by its heartbeat.

    A run that is unknown, or is not stored as running, is not alive.
    """
    row = connection.execute(sa.select(schema.runs).where(schema.runs.c.id == run_id)).first()
    if not row or row.state != "running" or not row.driver:
        return False
    machine, _, token = row.driver.partition("/")
    if machine == socket.gethostname() and not host.is_hidden(token):
        return host.is_alive(token)
    return time.time() - row.heartbeat < SILENT_SECONDS


class Index:
    """One project's rows in the catalog. Opening it refuses an outsider, and a catalog that has lost its runs."""

    def __init__(self, site: Site, patient: bool = True, is_being_rebuilt: bool = False) -> None:
        """Open the site's catalog. A `patient` index waits out an outage of the database.

        With `is_being_rebuilt`, a catalog that has lost its runs is not refused.
        """
        self.project = site.project
        self.database = Database(site.catalog, site.policy.outage_minutes * 60 if patient else 0)
        self.read = self.database.read
        self.write = self.database.write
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
        """Tell whether the catalog holds any run of this project."""
        any_run = sa.select(schema.runs.c.id).where(schema.runs.c.project == self.project).limit(1)
        return self.read(lambda c: c.scalar(any_run)) is not None

    def start(self, run: Run) -> None:
        """Store a run with this process as its driver, and refuse if another driver of the run is alive."""

        def start(connection: sa.Connection) -> None:
            driver = connection.scalar(sa.select(schema.runs.c.driver).where(schema.runs.c.id == run.id))
            if driver != this_driver() and alive(connection, run.id):
                raise Refused(f"Run {run.id} is still running. See: arno cancel {run.id}")
            store(connection, run, driver=this_driver(), heartbeat=time.time(), cancel=False)

        self.write(run.id, start)

    def save(self, document: Run | Call | Attempt) -> None:
        """Insert or update the catalog's row of a run, a call or an attempt."""
        subject = document.id if isinstance(document, Run) else document.key
        self.write(subject, lambda c: store(c, document))

    def save_calls(self, calls: Sequence[Call], facts: Sequence[str | None] = ()) -> None:
        """Insert or update the rows of calls in batches, each with its entry of `facts`, or else with empty facts."""
        for some_calls, known in zip_longest(batches(calls), batches(facts), fillvalue=()):
            self.write((call.key for call in some_calls), lambda c: store(c, *some_calls, facts=known))  # noqa: B023

    def documents(self, kind: type[StoredDocument], *where: Any) -> list[dict[str, Any]]:
        """Return the matching documents as plain JSON, which for thousands is several times quicker than `select`."""
        query = sa.select(sa.cast(_TABLES[kind].c.document, sa.Text)).where(*where)
        return parsed(self.read(lambda c: c.scalars(query).all()))

    def touch(self, run_id: str, **values: Any) -> None:
        """Set columns of a run's row, such as `heartbeat` or `cancel`."""
        self.write(run_id, lambda c: c.execute(schema.runs.update().where(schema.runs.c.id == run_id), values))

    def cancel_asked(self, run_id: str) -> bool:
        """Tell whether someone has asked for a run to be cancelled."""
        return bool(self.read(lambda c: c.scalar(sa.select(schema.runs.c.cancel).where(schema.runs.c.id == run_id))))

    def is_alive(self, run_id: str) -> bool:
        """Tell whether a run is stored as running and the run's driver is still alive."""
        return self.read(lambda c: alive(c, run_id))

    def state(self, run: Run) -> str:
        """Return a run's state, which is `interrupted` if the run is stored as running and its driver is gone."""
        return "interrupted" if run.state == "running" and not self.is_alive(run.id) else run.state

    def runs(self, limit: int | None = None, *where: Any) -> list[Run]:
        """Return the project's runs that meet some conditions, the newest first."""
        in_project = schema.runs.c.project == self.project
        order = [schema.runs.c.started.desc()]
        return self.read(lambda c: select(c, Run, in_project, *where, order=order, limit=limit))

    def runs_named(self, name: str) -> list[Run]:
        """Return up to six runs that answer to an id, a prefix of one, `last`, or a name or id that Prefect shows.

        Retry and Resume in Prefect start another run on the same page. The page's name and id then mean the newest.
        """
        name = name.strip()
        if not name:
            return []
        if name == "last":
            return self.runs(1)
        runs = schema.runs.c
        if page := PREFECT_ID.fullmatch(name):
            page_id = page[1].lower()
            was_its_page = runs.document["earlier_prefect_ids"].as_string().contains(page_id)
            return self.runs(1, (runs.document["prefect_id"].as_string() == page_id) | was_its_page)
        shown = re.fullmatch(r"(?:.+-)?([0-9a-f]{12})", name)
        if shown and (found := self.runs(1, runs.id == shown[1])):
            return found
        newest_of_page: dict[str, Run] = {}
        for run in self.runs(None, runs.document["name"].as_string() == name):
            newest_of_page.setdefault(run.prefect_id or run.id, run)
        by_id = self.runs(6, runs.id.startswith(name, autoescape=True))
        return list({run.id: run for run in [*newest_of_page.values(), *by_id]}.values())[:6]

    def run(self, name: str) -> Run:
        """Return the one run that answers to a name, and refuse if none or several do."""
        found = self.runs_named(name)
        if not found:
            what = "runs" if name == "last" else f"run {name!r}"
            raise Refused(f"Project {self.project} has no {what}. See: arno runs")
        if len(found) > 1:
            raise Refused(f"Several runs answer to {name}. Give one's id: {some(run.id for run in found)}")
        return found[0]

    def calls(self, run_id: str) -> list[Call]:
        """Return a run's calls in the order in which the flow made them."""
        return sorted(
            self.read(lambda c: select(c, Call, schema.calls.c.run == run_id)),
            key=lambda call: (call.position, call.started),
        )

    def has_restricted_calls(self, run_id: str) -> bool:
        calls = schema.calls.c
        where = calls.run == run_id, calls.document["sensitivity"].as_string() == "restricted"
        return bool(self.read(lambda c: select(c, Call, *where, limit=1)))

    def attempts(self, key: str, generation: int | None) -> list[Attempt]:
        """Return the attempts at one generation of a key, the earliest first."""
        where = schema.attempts.c.key == key, schema.attempts.c.generation == generation
        return self.read(lambda c: select(c, Attempt, *where, order=[schema.attempts.c.number]))

    def releases(self, run_id: str | None = None) -> list[Release]:
        """Return all of the project's releases, or those that one run made."""
        table = schema.releases
        found = self.read(
            lambda c: select(c, Release, table.c.project == self.project, order=[table.c.name, table.c.version])
        )
        return [release for release in found if run_id in (None, release.run)]

    def history(self, shape: str) -> list[Attempt]:
        """Return the ten newest attempts of the steps that share a shape, which is a name and declared needs."""
        newest = [schema.attempts.c.submitted.desc()]
        return self.read(lambda c: select(c, Attempt, schema.attempts.c.shape == shape, order=newest, limit=10))

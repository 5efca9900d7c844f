"""Connections and transactions, on SQLite or PostgreSQL."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError

from arno.catalog import revisions, schema, sqlite_file
from arno.errors import ArnoError, Refused
from arno.system.waiting import outlast

T = TypeVar("T")
BATCH = 500
_LOCK = sa.text("SELECT pg_advisory_xact_lock(number) FROM unnest(CAST(:numbers AS bigint[])) AS number")
_WRITING = threading.RLock()
_LASTING = ("password", "does not exist", "pg_hba", "permission denied")


class NotAMember(ArnoError):
    """The catalog keeps this login out."""


class CatalogDamaged(ArnoError):
    """The catalog's file is not a whole database."""


@cache
def _postgres_engine(url: str) -> sa.Engine:
    """Return this process's engine for a PostgreSQL URL, and refuse if psycopg is not installed."""
    try:
        return sa.create_engine(
            url.replace("postgresql://", "postgresql+psycopg://", 1),
            pool_pre_ping=True,
            pool_timeout=None,
            # A driver that is suspended in a transaction must not hold its locks for ever.
            connect_args={"connect_timeout": 10, "options": "-c idle_in_transaction_session_timeout=15min"},
        )
    except ImportError:
        raise Refused("A PostgreSQL catalog needs psycopg: install Arno with its postgres extra.") from None


def _passing(error: Exception) -> bool:
    """Tell whether a database error is temporary, such as a lock or a lost connection, and so worth a retry."""
    if not isinstance(error, OperationalError | InterfaceError):
        return False
    cause = str(error.orig)
    if type(error.orig).__module__ == "sqlite3":
        return "locked" in cause
    return not any(sign in cause for sign in (*_LASTING, "No space left"))


class Database:
    def __init__(self, url: str, outage_seconds: float, checks_revision: bool = True) -> None:
        """Open the catalog at `url`, and make or upgrade the tables unless `checks_revision` is False.

        A shared catalog with earlier tables raises an error instead, since only the administrator may upgrade one. A
        query is tried again during an outage of up to `outage_seconds`.
        """
        self.url, self.outage_seconds = url, outage_seconds
        self.file = sqlite_file.named_by(url)
        self.embedded = self.file is not None
        self.engine = sqlite_file.open_engine(self.file) if self.file else _postgres_engine(url)
        is_shared = not self.file or sqlite_file.is_shared(self.file)
        if not checks_revision:
            return
        found = self.read(revisions.current)
        if found and found != schema.REVISION and is_shared:
            raise ArnoError(
                f"The shared catalog at {url} has the tables of an earlier version of Arno. "
                "Its administrator must run: arno catalog migrate"
            )
        if found != schema.REVISION:
            self.write("migrations", revisions.migrate)

    def read(self, query: Callable[[sa.Connection], T]) -> T:
        """Run `query` in a transaction and return the result, trying again during an outage of up to `outage_seconds`.

        An error of the database is raised as `NotAMember`, `CatalogDamaged` or a plain `ArnoError`.
        """

        def attempt() -> T:
            with self.engine.begin() as connection:
                return query(connection)

        try:
            return outlast(attempt, "The catalog", _passing, self.outage_seconds)
        except DBAPIError as error:
            if "permission denied for" in str(error.orig):
                raise NotAMember(
                    f"The catalog at {self.url} does not let your login do this: {str(error.orig).splitlines()[0]}. "
                    "Its administrator adds a member with: arno site project"
                ) from None
            if sqlite_file.shows_damage(error.orig):
                raise CatalogDamaged(
                    f"The catalog at {self.url} is damaged: {error.orig}. It is only an index, so no result is lost. "
                    "To make it anew from the storage: arno catalog rebuild"
                ) from None
            if self.file and sqlite_file.shows_no_way_to_write(error.orig):
                raise ArnoError(
                    f"The catalog at {self.url} cannot be written, since its folder is read-only or its disk is full. "
                    "Commands that only read still work."
                ) from None
            raise ArnoError(f"The catalog at {self.url} failed: {str(error.orig).strip()}") from None

    def purge(self) -> None:
        """Drop old versions of rows from SQLite's log, and raise an error if another connection prevents that.

        Do nothing on PostgreSQL, which leaves that to its vacuum.
        """
        if self.embedded and self.read(lambda c: c.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()):
            raise ArnoError("The catalog is in use, and its journal could not be emptied")

    def write(self, subjects: str | Iterable[str], change: Callable[[sa.Connection], T]) -> T:
        """Run `change` in a transaction that excludes all other writes to any of the `subjects`, and return the result.

        A subject is any name to lock, such as a key or a run's id. The transaction is repeated if the database was
        away.
        """
        names = {subjects} if isinstance(subjects, str) else set(subjects)

        def exclusively(connection: sa.Connection) -> T:
            if self.embedded:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:  # in one order, or two batches could wait for each other
                numbers = sorted(int.from_bytes(hashlib.sha256(n.encode()).digest()[:8], signed=True) for n in names)
                connection.execute(_LOCK, {"numbers": numbers})
            return change(connection)

        # SQLite makes a second writer sleep and look again, where a lock wakes it at once.
        with _WRITING if self.embedded else nullcontext():
            return self.read(exclusively)


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Split items into batches that fit one transaction, since PostgreSQL has room for only some thousands of locks."""
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def put(connection: sa.Connection, table: sa.Table, *rows: Mapping[str, Any]) -> None:
    """Insert rows, or update those whose primary key is already in the table.

    Members that the table has no column for are ignored. All the rows must have the same members.
    """
    if rows:
        names = tuple(name for name in table.c.keys() if name in rows[0])  # noqa: SIM118
        upsert = _upsert(table, names, connection.dialect.name)
        connection.execute(upsert, [{name: row[name] for name in names} for row in rows])


@cache
def _upsert(table: sa.Table, names: tuple[str, ...], dialect: str) -> Any:
    """Build the statement that inserts or updates a row. It is cached, since building costs more than running."""
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    keys = table.primary_key.columns.keys()
    if changes := {name: insert.excluded[name] for name in names if name not in keys}:
        return insert.on_conflict_do_update(index_elements=keys, set_=changes)
    return insert.on_conflict_do_nothing()

"""Opening a SQLite catalog safely wherever it lies: on a network, in a read-only home or on a full disk."""

import errno
import os
import socket
import sqlite3
import stat
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from arno.catalog import revisions
from arno.errors import Refused, is_disk_full
from arno.namespace.permissions import NoAccess, Rights, described
from arno.system import network_folders
from arno.system.host import locked

_JOURNALS = ("-wal", "-shm", "-journal")
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_NO_WAY_TO_WRITE = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL)
_NO_ROOM_FOR_THE_LOG = (sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_WRITE)
_OPTIONS: dict[str, Any] = {"timeout": 30, "isolation_level": None, "check_same_thread": False}


class _ReadOnce(sqlite3.Connection):
    """A connection that cannot take part in SQLite's locking, and so serves one query and is not used again."""


def named_by(url: str) -> Path | None:
    """Return the file that a SQLite catalog's URL names, or None for the URL of any other kind of catalog."""
    return Path(str(sa.make_url(url).database)).absolute() if url.startswith("sqlite") else None


def is_shared(file: Path) -> bool:
    """Tell whether the catalog lies in a group's folder."""
    if not file.parent.exists():
        return False
    rights = Rights.of(str(file.parent))
    return rights.is_shared and bool(rights.mode & stat.S_ISGID)


def open_engine(file: Path) -> sa.Engine:
    """Return the engine of a SQLite catalog, and create the file if it is missing.

    If a personal catalog cannot be created for lack of rights or room, return an empty, read-only one in memory. A
    shared catalog that this user may not create or write raises an error.
    """
    if not file.exists():
        try:
            _create(file)
        except OSError as error:
            cannot_write = error.errno in (errno.EROFS, errno.EACCES) or is_disk_full(error)
            if not cannot_write or is_shared(file):
                raise
            return _empty_engine()
    elif is_shared(file) and not os.access(file, os.W_OK):
        raise NoAccess(
            f"You may not write the catalog: {described(file, file.stat())}. To share it: chmod g+rw {file}*"
        )
    return _engine(file)


def shows_damage(error: BaseException | None) -> bool:
    """Tell whether an error is SQLite's report that a file is corrupt or is not a database."""
    return isinstance(error, sqlite3.Error) and _code(error) & 0xFF in _DAMAGE


def shows_no_way_to_write(error: BaseException | None) -> bool:
    """Tell whether an error is SQLite's report that a file is read-only, cannot be opened or has no room to grow."""
    if not isinstance(error, sqlite3.Error):
        return False
    return _code(error) & 0xFF in _NO_WAY_TO_WRITE or _code(error) in _NO_ROOM_FOR_THE_LOG


def is_damaged(file: Path) -> bool:
    """Tell whether SQLite's integrity check finds a catalog corrupt. A missing or unopenable file is not damaged."""
    if not file.exists():
        return False
    try:
        with closing(_connect(file)) as connection:
            return connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",)
    except sqlite3.Error as error:
        return shows_damage(error)


def delete(file: Path) -> None:
    """Close this process's pooled connections to a catalog, and delete the catalog's file."""
    _engine(file).dispose()
    file.unlink()


def _code(error: sqlite3.Error) -> int:
    """Return the extended result code of a SQLite error, or 0 if the error has none."""
    return getattr(error, "sqlite_errorcode", 0)  # Errors of Python's own module have none.


def _lock_of(file: Path) -> Path:
    """Return the path of the lock file that is held while a catalog is made or its journal mode is changed."""
    return file.with_name(f"{file.name}.lock")


def _create(file: Path) -> None:
    """Make an empty file for a catalog, unless another process just has, and delete any leftover journals.

    In a group's folder, the file gets the access that the folder gives.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    lock = _lock_of(file)
    with locked(lock):
        if file.exists():
            return
        _engine(file).dispose()
        for leftover in _JOURNALS:  # A catalog that was deleted may have left its journals.
            Path(f"{file}{leftover}").unlink(missing_ok=True)
        if is_shared(file):  # SQLite gives its journals the access of the file.
            rights = Rights.of(str(file.parent))
            rights.give(str(lock))
            rights.create(str(file)).close()
        else:
            file.touch(0o644)


@cache
def _engine(file: Path) -> sa.Engine:
    """Return this process's engine for a catalog's file. The engine's pool never reuses a `_ReadOnce` connection."""
    engine = sa.create_engine(f"sqlite:///{file}", creator=partial(_connect, file), pool_timeout=None)

    @sa.event.listens_for(engine, "checkin")
    def drop_if_read_once(connection: Any, record: Any) -> None:
        if isinstance(connection, _ReadOnce):
            record.invalidate()

    return engine


@cache
def _empty_engine() -> sa.Engine:
    """Return an empty, read-only catalog in memory, for someone who has no catalog and cannot make one."""
    engine = sa.create_engine("sqlite://", connect_args=_OPTIONS, poolclass=sa.StaticPool)
    with engine.begin() as connection:
        revisions.migrate(connection)
        connection.exec_driver_sql("PRAGMA query_only=ON")
    return engine


def _connect(file: Path) -> sqlite3.Connection:
    """Open the catalog for writing if that is possible, and otherwise for one read.

    On a mount that does not share locks, first claim the catalog for this machine, and refuse if another machine has.
    """
    mount = network_folders.mount_of(file.parent)
    if mount and not mount.shares_locks:
        _require_only_machine(file, mount.kind)
    try:
        return _connect_to_write(file, is_on_network=mount is not None)
    except sqlite3.Error as error:
        if not shows_no_way_to_write(error):
            raise
    # With no journal beside it, the file holds everything, and can be read without making one.
    journals = (Path(f"{file}{suffix}") for suffix in ("-wal", "-journal"))
    has_journal = any(journal.exists() and journal.stat().st_size for journal in journals)
    how = "mode=ro&readonly_shm=1" if has_journal else "immutable=1"
    return sqlite3.connect(f"{file.as_uri()}?{how}", uri=True, factory=_ReadOnce, **_OPTIONS)


def _connect_to_write(file: Path, is_on_network: bool) -> sqlite3.Connection:
    """Open the catalog for writing, with the kind of journal that is safe where the file lies.

    A write-ahead log needs memory that all its users share, so on a network the catalog has a rollback journal.
    """
    journal_mode = "delete" if is_on_network else "wal"
    synchronous = "FULL" if is_on_network else "NORMAL"
    connection = sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True, **_OPTIONS)
    try:
        if connection.execute("PRAGMA journal_mode").fetchone() != (journal_mode,):
            _change_journal_mode(connection, file, journal_mode)
        connection.execute(f"PRAGMA synchronous={synchronous}")
        connection.execute("PRAGMA secure_delete=ON")  # What is withdrawn must leave the file too.
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _change_journal_mode(connection: sqlite3.Connection, file: Path, journal_mode: str) -> None:
    """Set a catalog's journal mode, except that only an empty catalog is given a write-ahead log.

    Refuse if other connections keep a catalog on a network from leaving the write-ahead log.
    """
    if journal_mode == "wal" and connection.execute("PRAGMA page_count").fetchone() != (0,):
        return  # Another machine sees this very disk over the network, and has chosen the journal for that.
    try:
        with locked(_lock_of(file)):  # SQLite does not wait for another process that is doing the same.
            connection.execute(f"PRAGMA journal_mode={journal_mode}").fetchall()
    except sqlite3.OperationalError as error:
        if journal_mode == "wal" or "locked" not in str(error):
            raise
        raise Refused(
            f"The catalog {file} lies on a network file system, and is open in a mode that is not safe there. "
            "Let the commands that are using it end, and try again."
        ) from None


def _require_only_machine(file: Path, kind: str) -> None:
    """Claim the catalog for this machine, and refuse if another machine has claimed it.

    `kind` names the file system in the message. If the claim cannot be written or read, nothing is refused.
    """
    claim = file.with_name(f"{file.name}.machine")
    machine = socket.gethostname()
    with suppress(OSError):  # Someone who cannot write here cannot harm the catalog either.
        machine = network_folders.claim(claim)
    if machine != socket.gethostname():
        raise Refused(
            f"The catalog {file} lies on a mount ({kind}) whose locks do not reach other machines, so only {machine} "
            f"may use it. Work there, or name a PostgreSQL catalog in the site file. If nothing of Arno's is running "
            f"on {machine}, you may delete {claim} to move here."
        )

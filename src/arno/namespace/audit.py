"""Writing the audit trail: signed events, of which each holds the hash of its writer's previous one.

A chain has one writer at a time, who holds the lock on its head. The head is in that user's own home.
"""

import fcntl
import getpass
import hashlib
import itertools
import logging
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal

from pydantic import ValidationError

from arno.encoding import fingerprint
from arno.errors import ArnoError
from arno.namespace.documents import Document, read_bytes
from arno.namespace.signing import Keyring
from arno.namespace.storage import Storage
from arno.system.host import home
from arno.values import Level, Value, highest

log = logging.getLogger("arno")
# Reads are many, and have chains of their own, so that checking a run need not pass through them.
Series = Literal["work", "read"]
_warned: set[str] = set()


class Unrecorded(ArnoError):
    """A read must be recorded, and its record could not be written."""


class Event(Document):
    type_name = "event"
    time: float
    user: str
    action: str
    what: str
    outcome: str = "ok"  # or the kind of a portal's refusal
    detail: str = ""
    run: str | None = None
    query: str | None = None
    digests: tuple[str, ...] = ()
    releases: tuple[str, ...] = ()  # that a withdrawal erased
    conversation: str | None = None
    tool: str | None = None
    route: str | None = None  # through a portal: page, api or mcp
    token: str | None = None  # the name of the site's token that it came with
    host: str | None = None
    chain: str | None = None
    number: int = 0
    previous: str | None = None  # the SHA-256 of the stored event before it

    @classmethod
    def now(cls, action: str, what: str, **more: Any) -> "Event":
        """Of this user."""
        asked = {name: os.environ.get(f"ARNO_{name.upper()}") or None for name in ("conversation", "tool")}
        known = {"time": time.time(), "user": getpass.getuser(), "action": action, "what": what}
        return cls.model_validate(known | asked | more)


class Head(Value):
    zone: str
    chain: str
    number: int = 0
    sha256: str | None = None

    def after(self, stored: bytes) -> "Head":
        return self.model_copy(update={"number": self.number + 1, "sha256": hashlib.sha256(stored).hexdigest()})


def chain_at(root: str, chain: str) -> str:
    return f"{root}/audit/{chain}"


def key_at(root: str, chain: str) -> str:
    return f"{chain_at(root, chain)}/key.pub"


def event_at(root: str, chain: str, number: int) -> str:
    return f"{chain_at(root, chain)}/{number // 1000}/{number}.json"


def own_heads() -> list[Head]:
    """How far this user's chains go, in every zone that they have written."""
    return [head for file in (home() / "audit").glob("*.json") if (head := _head_in(file.read_text()))]


def _head_in(text: str) -> Head | None:
    with suppress(ValidationError):
        return Head.model_validate_json(text)
    return None


@contextmanager
def _free_head(folder: Path, name: str) -> Iterator[IO[str]]:
    """A writer that finds a head taken takes the next, so that none waits for another."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    for lane in itertools.count():
        with open(os.open(folder / f"{name}-{lane}.json", os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield file
            return


class Trail:
    def __init__(self, storage: Storage, keyring: Keyring | None = None) -> None:
        self.storage, self.keyring = storage, keyring or Keyring(storage.access.trusted_keys)
        self._seen: set[str] = set()  # the chains that are known to be in the namespace

    def record(self, event: Event, level: Level = "internal", series: Series = "work") -> None:
        """In the zone of what it is about, and never in the public one."""
        storage, machine = self.storage, socket.gethostname()
        root = storage.access.root(highest(["internal", level]))
        name = fingerprint("head", [storage.uri(root), self.keyring.key_id, machine, series])[:24]
        with _free_head(home() / "audit", name) as file:
            head = self._continued(root, _head_in(file.read())) or self._begin(root, series)
            place = {"host": machine, "chain": head.chain, "number": head.number + 1, "previous": head.sha256}
            address = event_at(root, head.chain, head.number + 1)
            storage.write(address, stored := self.keyring.sign(address, event.model_copy(update=place)))
            file.seek(0)
            file.write(head.after(stored).model_dump_json())
            file.truncate()
            file.flush()

    def _continued(self, root: str, head: Head | None) -> Head | None:
        """With any event that was written by a process that died before it moved the head."""
        if not head:
            return None
        if head.chain not in self._seen and not self.storage.stat(key_at(root, head.chain)):
            log.warning("Your earlier audit events are gone from %s.", self.storage.uri(chain_at(root, head.chain)))
            return None
        self._seen.add(head.chain)
        while (stored := read_bytes(self.storage, event_at(root, head.chain, head.number + 1))) is not None:
            head = head.after(stored)
        return head

    def _begin(self, root: str, series: Series) -> Head:
        self.keyring.require_in_force()
        chain = f"{series}-{self.keyring.key_id[:16]}-{secrets.token_hex(4)}"
        self.storage.write(key_at(root, chain), self.keyring.public_pem)
        return Head(zone=self.storage.uri(root), chain=chain)

    def record_read(self, event: Event, level: Level, warn: Callable[[str], None] = log.warning) -> None:
        """Record a read, before anything is served.

        Someone who may only read is served all the same, unless the data is restricted or the site requires the record.
        """
        try:
            self.record(event, level, "read")
        except (ArnoError, OSError) as error:
            if level == "restricted":
                raise Unrecorded(f"Each read of restricted data is recorded, and this could not be. {error}") from None
            if self.storage.access.require_audit:
                raise Unrecorded(f"The site requires a record of each read, and none could be made. {error}") from None
            if (zone := self.storage.access.zones["internal"]) not in _warned:
                _warned.add(zone)
                warn(f"What you read is not recorded in the audit trail of project {self.storage.access.project}.")

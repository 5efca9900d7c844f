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

from pydantic import Field, ValidationError

from arno.encoding import fingerprint
from arno.errors import ArnoError
from arno.namespace.documents import StoredDocument, read_bytes
from arno.namespace.signing import Keyring
from arno.namespace.storage import Storage
from arno.system.host import home
from arno.values import Level, Value, highest

log = logging.getLogger("arno")
# Reads and requests to models are many, and have chains of their own, so that checking a run need not pass through
# them.
Series = Literal["work", "read", "serve"]
_warned: set[str] = set()


class Unrecorded(ArnoError):
    """A read must be recorded, and its record could not be written."""


class ServedRequest(Value):
    """One request to a model. Neither the prompt nor the answer is part of it."""

    time: float
    user: str
    service: str
    path: str
    outcome: str = "ok"
    token: str | None = None  # The id of the person's key, or the name of the site's token.
    conversation: str | None = None
    model: str | None = None  # The release that answered, or else the model's name.
    digest: str | None = None
    replica: str | None = None
    target: str | None = None
    reason: str = ""  # Why this model answered, and why its replica is on that target.
    prompt_tokens: int = 0
    answer_tokens: int = 0


class Event(StoredDocument):
    type_name = "event"
    time: float
    user: str
    action: str
    what: str
    outcome: str = "ok"  # If a portal refused, this is the kind of the refusal.
    detail: str = ""
    run: str | None = None
    query: str | None = None
    digests: tuple[str, ...] = ()
    releases: tuple[str, ...] = ()  # The releases that a withdrawal erased.
    conversation: str | None = None
    tool: str | None = None
    route: str | None = None  # How a request reached a portal: page, api or mcp.
    token: str | None = None  # The name of the site's token that the request came with.
    # Requests to models come too quickly for a signed file each, so one event holds those of a few seconds.
    requests: tuple[ServedRequest, ...] = Field(default=(), exclude_if=lambda requests: not requests)
    host: str | None = None
    chain: str | None = None
    number: int = 0
    previous: str | None = None  # The SHA-256 of the stored event before this one.

    @classmethod
    def now(cls, action: str, what: str, **more: Any) -> "Event":
        """Return an event for something that this user is doing now. `more` sets other fields."""
        asked = {name: os.environ.get(f"ARNO_{name.upper()}") or None for name in ("conversation", "tool")}
        known = {"time": time.time(), "user": getpass.getuser(), "action": action, "what": what}
        return cls.model_validate(known | asked | more)


class Head(Value):
    """The number and the SHA-256 of the last event in a chain, as the chain's writer remembers them."""

    zone: str
    chain: str
    number: int = 0
    sha256: str | None = None

    def after(self, stored: bytes) -> "Head":
        """Return the head as it is once one more event has been stored."""
        return self.model_copy(update={"number": self.number + 1, "sha256": hashlib.sha256(stored).hexdigest()})


def chain_at(root: str, chain: str) -> str:
    """Return the address of an audit chain's folder, in the zone at `root`."""
    return f"{root}/audit/{chain}"


def key_at(root: str, chain: str) -> str:
    """Return the address of the public key that checks an audit chain's events."""
    return f"{chain_at(root, chain)}/key.pub"


def event_at(root: str, chain: str, number: int) -> str:
    """Return the address of an audit chain's event. Events are kept in folders of a thousand."""
    return f"{chain_at(root, chain)}/{number // 1000}/{number}.json"


def own_heads() -> list[Head]:
    """Return the heads of this user's chains, in every zone that the user has written to."""
    heads = (_head_in(file.read_text()) for file in (home() / "audit").glob("*.json"))
    return [head for head in heads if head]


def _head_in(text: str) -> Head | None:
    """Parse the text of a head's file, and return None if the text is empty or damaged."""
    with suppress(ValidationError):
        return Head.model_validate_json(text)
    return None


@contextmanager
def _free_head(folder: Path, name: str) -> Iterator[IO[str]]:
    """Yield the first file `name-N.json` in `folder` that no other writer has locked, open and locked.

    A new file is made if all are taken, so that no writer waits.
    """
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
    """Writes this user's events to a project's audit trail."""

    def __init__(self, storage: Storage, keyring: Keyring | None = None) -> None:
        self.storage = storage
        self.keyring = keyring or Keyring(storage.access.trusted_keys)
        self._seen: set[str] = set()  # The chains that are known to be in the namespace.

    def record(self, event: Event, level: Level = "internal", series: Series = "work") -> None:
        """Sign an event and append it to a chain in the zone of `level`. Public events go to the internal zone.

        `series` chooses among the chains of work, of reads and of requests to models. The chain's head in this user's
        home is moved on too.
        """
        storage = self.storage
        machine = socket.gethostname()
        root = storage.access.root(highest(["internal", level]))
        name = fingerprint("head", [storage.uri(root), self.keyring.key_id, machine, series])[:24]
        with _free_head(home() / "audit", name) as file:
            head = self._continued(root, _head_in(file.read())) or self._begin(root, series)
            place = {"host": machine, "chain": head.chain, "number": head.number + 1, "previous": head.sha256}
            address = event_at(root, head.chain, head.number + 1)
            stored = self.keyring.sign(address, event.model_copy(update=place))
            storage.write(address, stored)
            file.seek(0)
            file.write(head.after(stored).model_dump_json())
            file.truncate()
            file.flush()

    def _continued(self, root: str, head: Head | None) -> Head | None:
        """Return the true end of a head's chain, or None if there is no head or the chain is gone.

        The chain is longer than the head says if a process died after writing an event and before moving the head.
        """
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
        """Start a new chain by storing this user's public key in it, and return the chain's head."""
        self.keyring.require_in_force()
        chain = f"{series}-{self.keyring.key_id[:16]}-{secrets.token_hex(4)}"
        self.storage.write(key_at(root, chain), self.keyring.public_pem)
        return Head(zone=self.storage.uri(root), chain=chain)

    def record_read(self, event: Event, level: Level, warn: Callable[[str], None] = log.warning) -> None:
        """Record a read of data of the sensitivity `level`. Call this before anything is served.

        If the event cannot be written, raise `Unrecorded` when the data is restricted or the site requires the record.
        Otherwise call `warn`, once in a process for each project, and let the read go ahead.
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

"""Reading the audit trail's chains, and finding an edit or a gap in one."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from arno.errors import Damaged
from arno.namespace import audit
from arno.namespace.audit import Event, Head, Trail
from arno.namespace.documents import read_bytes
from arno.namespace.layout import level_of
from arno.namespace.signing import Retired, Untrusted
from arno.namespace.trusted_keys import key_from
from arno.values import Level

if TYPE_CHECKING:
    from securesystemslib.signer import SSlibKey

CLOCK_SLACK = 86400  # between a writer's clock and the storage's
_AT_ONCE = 200


@dataclass(frozen=True)
class Entry:
    event: Event
    key_id: str | None  # None if the signature of the document that it was taken from does not count
    zone: Level


@dataclass(frozen=True)
class Fault:
    address: str
    detail: str
    state: Literal["damaged", "untrusted"] = "damaged"


@dataclass
class Reading:
    entries: list[Entry] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)


def read(trail: Trail, since: float = -math.inf, until: float = math.inf, series: str = "") -> Reading:
    """The faults between two times, and at least the events between them, in each zone that this user may read."""
    storage, heads, found = trail.storage, audit.own_heads(), Reading()  # the heads first, since the chains grow
    for root, chains in storage.open_zones(lambda root: storage.names(f"{root}/audit")).items():
        own = {head.chain: head for head in heads if head.zone == storage.uri(root)}
        for chain in sorted(name for name in {*chains, *own} if name.startswith(series) and name[0] != "."):
            _Chain(trail, root, chain, since, until, found).read(own.get(chain))
    return found


@dataclass
class _Chain:
    trail: Trail
    root: str
    name: str
    since: float
    until: float
    found: Reading
    last_time: float = -math.inf  # of the latest event that was whole
    unplaced: list[Fault] = field(default_factory=list)  # since then

    def read(self, head: Head | None) -> None:
        numbers, expected = self._numbers()
        previous = None
        for number, stored in self._stored(numbers):
            if number != expected:
                self._missing(expected, number - 1)
                previous = None
            event, expected = self._event(number, stored, previous), number + 1
            previous = hashlib.sha256(stored).hexdigest() if event else None
            if event:
                self._place(event.time)
                if event.time > self.until:
                    return
        if head and head.number >= expected:
            self._missing(expected, head.number)
        self._place(math.inf)

    def _numbers(self) -> tuple[list[int], int]:
        """From the last event that is surely too early, with the number that should come first."""
        files = self.trail.storage.walk(audit.chain_at(self.root, self.name))
        stems = {path.rpartition("/")[2].removesuffix(".json"): stat for path, stat in files.items()}
        times = {int(stem): stat.modified for stem, stat in stems.items() if stem.isdecimal()}
        first = max((number for number in times if times[number] < self.since - CLOCK_SLACK), default=1)
        return sorted(number for number in times if number >= first), first

    def _stored(self, numbers: list[int]) -> Iterator[tuple[int, bytes]]:
        storage = self.trail.storage
        for some in (numbers[start : start + _AT_ONCE] for start in range(0, len(numbers), _AT_ONCE)):
            stored = storage.each(lambda n: read_bytes(storage, audit.event_at(self.root, self.name, n)), some)
            yield from ((number, data) for number, data in zip(some, stored, strict=True) if data is not None)

    @cached_property
    def _key(self) -> "SSlibKey | None":
        pem = read_bytes(self.trail.storage, audit.key_at(self.root, self.name)) or b""
        with suppress(ValueError):
            key = key_from(pem)
            return key if f"-{key.keyid[:16]}-" in self.name and key.keyval["public"].encode() == pem else None
        return None

    def _event(self, number: int, stored: bytes, previous: str | None) -> Event | None:
        uri = self.trail.storage.uri(address := audit.event_at(self.root, self.name, number))
        if not (key := self._key):
            self.unplaced.append(Fault(audit.key_at(self.root, self.name), "It is missing, or is not the chain's key."))
            return None
        try:
            event = self.trail.keyring.check(stored, uri, Event, key)
        except (Damaged, Retired) as error:
            self.unplaced.append(Fault(address, str(error), "untrusted" if isinstance(error, Retired) else "damaged"))
            return None
        except Untrusted:
            self.unplaced.append(Fault(address, "It is not signed with its chain's key."))
            return None
        if (event.chain, event.number) != (self.name, number):
            self.unplaced.append(Fault(address, f"It belongs elsewhere: it is event {event.number} of {event.chain}."))
            return None
        if previous and event.previous != previous:
            self.unplaced.append(Fault(audit.event_at(self.root, self.name, number - 1), "It has been replaced."))
        self.found.entries.append(Entry(event, key.keyid, level_of(self.root)))
        return event

    def _missing(self, first: int, last: int) -> None:
        detail = f"Event {first} is missing." if first == last else f"Events {first} to {last} are missing."
        self.unplaced.append(Fault(audit.chain_at(self.root, self.name), detail))

    def _place(self, moment: float) -> None:
        """A fault has no time that can be believed, but lies between those of its neighbours."""
        if moment > self.since and self.last_time < self.until:
            self.found.faults += dict.fromkeys(self.unplaced)
        self.last_time, self.unplaced = moment, []

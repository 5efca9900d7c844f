"""The one rule by which every reader honours a withdrawal that has been ordered and is not finished.

A withdrawal writes a hold before its order, and deletes the hold once all is erased. Tombstones speak for it from then
on. So a reader lists one folder, which is almost always empty, however many withdrawals the project has had.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache

from arno.encoding import fingerprint
from arno.errors import Withdrawn
from arno.namespace import layout
from arno.namespace.documents import StoredDocument
from arno.namespace.history import Release
from arno.namespace.storage import Stat, Storage
from arno.ref import Ref

_holds_are_ignored: ContextVar[bool] = ContextVar("holds_are_ignored", default=False)


class Hold(StoredDocument):
    """What an unfinished withdrawal reaches. It is not signed, since it can only keep data from being read."""

    type_name = "hold"
    withdrawal: str
    contents: frozenset[str]  # The SHA-256 of each withdrawn file.
    artifacts: frozenset[str]  # The addresses that were named, as opposed to found by their contents.
    addresses: frozenset[str]  # Every pin, attempt and snapshot that is to be erased.
    runs: frozenset[str]
    releases: frozenset[str]  # As `release_digest` gives them, since a release's name may be restricted.

    def covers_release(self, release: Release) -> bool:
        """Tell whether this withdrawal reaches a release, or any of the release's parts."""
        parts = (ref.address for ref in release.parts.values())
        return release_digest(release) in self.releases or not self.addresses.isdisjoint(parts)


def as_withdrawn(release: Release) -> Release:
    """Return a release without its scores and the paths within its parts, which may quote the data."""
    parts = {name: ref.whole() for name, ref in release.parts.items()}
    return release.model_copy(update={"withdrawn": True, "scores": None, "parts": parts})


def release_digest(release: Release) -> str:
    """Return the hash by which a hold refers to a release without naming the release."""
    return fingerprint("withheld", [release.label, release.created])


@dataclass(frozen=True)
class Withheld:
    """What nobody may read at one moment, because it is about to be erased."""

    holds: tuple[Hold, ...] = ()

    def covers_address(self, address: str) -> bool:
        """Tell whether an unfinished withdrawal is to erase what lies at exactly this address."""
        return any(address in hold.addresses for hold in self.holds)

    def covers_run(self, run_id: str | None) -> bool:
        """Tell whether a run used data that an unfinished withdrawal is to erase."""
        return any(run_id in hold.runs for hold in self.holds)

    def covers_release(self, release: Release) -> bool:
        """Tell whether an unfinished withdrawal reaches a release, or any of the release's parts."""
        return any(hold.covers_release(release) for hold in self.holds)

    def refuse_refs(self, refs: Iterable[Ref]) -> None:
        """Raise `BeingWithdrawn` if an unfinished withdrawal is to erase the artifact of any of these Refs."""
        for ref in refs:
            self.refuse_address(ref.address, repr(ref.whole()))

    def refuse_address(self, address: str, shown_as: str) -> None:
        """Raise `BeingWithdrawn` if an unfinished withdrawal reaches an address. The message names `shown_as`."""
        _refuse(f"{shown_as} was withdrawn.", [hold for hold in self.holds if address in hold.addresses])

    def refuse_run(self, run_id: str) -> None:
        """Raise `BeingWithdrawn` if a run used data that an unfinished withdrawal is to erase."""
        _refuse(f"Run {run_id} used data that was withdrawn.", [hold for hold in self.holds if run_id in hold.runs])

    def refuse_release(self, release: Release) -> None:
        """Raise `BeingWithdrawn` if an unfinished withdrawal reaches a release, or any of the release's parts."""
        _refuse(f"{release.label} was withdrawn.", [hold for hold in self.holds if hold.covers_release(release)])

    def describable(self, release: Release) -> Release:
        """Return a release as it will be once it is erased, if it is withheld, and otherwise as it is."""
        return as_withdrawn(release) if self.covers_release(release) else release


class BeingWithdrawn(Withdrawn):
    """What was asked for is still stored, and an unfinished withdrawal is to erase it."""


def _refuse(what: str, holds: list[Hold]) -> None:
    """Raise `BeingWithdrawn` if there are any holds. `what` is the first sentence of the message."""
    if holds:
        command = f"arno withdraw {holds[0].withdrawal} --yes"
        raise BeingWithdrawn(f"{what} The withdrawal is unfinished. If it has stopped, finish it with: {command}")


def now(storage: Storage) -> Withheld:
    """Return what is withheld at this moment. Someone who may read only the public zone goes by the holds there.

    Within `ignored`, nothing is withheld.
    """
    if _holds_are_ignored.get():
        return Withheld()
    internal = storage.access.root("internal")
    try:
        holds = _holds_in(storage, internal)
    except PermissionError:
        if not storage.is_closed(internal):
            raise
        has_public_zone = "public" in storage.access.zones
        return Withheld(tuple(_holds_in(storage, storage.access.root("public")) if has_public_zone else ()))
    # A command that was killed between its hold and its order has withdrawn nothing.
    return Withheld(tuple(hold for hold in holds if storage.stat(layout.withdrawal(internal, hold.withdrawal))))


@contextmanager
def ignored() -> Iterator[None]:
    """Let the code inside read what is withheld, in order to erase it or to leave it out."""
    token = _holds_are_ignored.set(True)
    try:
        yield
    finally:
        _holds_are_ignored.reset(token)


def _holds_in(storage: Storage, root: str) -> list[Hold]:
    """Return the holds that are stored in the zone at `root`, even those whose order was never written."""
    folder = layout.holds(root)
    files = {name: stat for name, stat in storage.walk(folder).items() if not name.startswith(".")}
    holds = (_hold_at(storage, f"{folder}/{name}", stat) for name, stat in sorted(files.items()))
    return [hold for hold in holds if hold]


@lru_cache(maxsize=16)
def _hold_at(storage: Storage, address: str, stat: Stat) -> Hold | None:
    """Return a hold, or None if its withdrawal has just finished. `stat` makes a changed file be read again."""
    return Hold.find(storage, address)

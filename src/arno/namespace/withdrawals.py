"""The signed orders to erase data and keep it out, and what became of them.

They lie in the internal zone, where all who run flows can read them, so they hold digests and no file's name.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from arno.errors import Damaged
from arno.namespace import layout
from arno.namespace.audit import Event
from arno.namespace.documents import Document
from arno.namespace.signing import Keyring, Untrusted, peek
from arno.namespace.storage import Stat, Storage
from arno.values import counted


class Withdrawal(Document):
    """Written before anything is erased, so that the work can be taken up again from any point."""

    type_name = "withdrawal"
    id: str
    subject: str  # a hash of what was named
    contents: tuple[str, ...]  # the SHA-256 of each file
    artifacts: tuple[str, ...]  # the addresses that were named, if it is not of files
    addresses: tuple[str, ...]  # all that it reached at first
    runs: tuple[str, ...]
    user: str
    time: float
    reason: str
    approval: str | None = None  # the address of the petition's folder
    in_every_project: bool = False  # whether it was meant for each project that its user may write
    accounts: dict[str, str] = {}  # for each run, the account whose caches it used, since erasing signs the run anew

    @property
    def event(self) -> Event:
        what = counted(len(self.contents), "file") if self.contents else counted(len(self.artifacts), "artifact")
        approved = self.approval and f"approved as request {self.approval.rpartition('/')[2][:12]}"
        detail = "; ".join(filter(None, [what, self.reason and f"because: {self.reason}", approved]))
        return Event(
            time=self.time, user=self.user, action="withdraw", what=self.id, detail=detail, digests=self.contents
        )


class Completion(Document):
    type_name = "completion"
    withdrawal: str
    user: str
    time: float


class Lift(Document):
    type_name = "lift"
    withdrawal: str
    contents: tuple[str, ...]
    user: str
    time: float
    reason: str

    @property
    def event(self) -> Event:
        return Event(
            time=self.time,
            user=self.user,
            action="lift",
            what=self.withdrawal,
            detail=self.reason,
            digests=self.contents,
        )


@dataclass(frozen=True)
class Standing:
    order: Withdrawal
    finished: bool
    lifts: tuple[Lift, ...]
    has_untrusted: bool  # an end or a lift that does not count

    @property
    def barred(self) -> set[str]:
        return set(self.order.contents).difference(*(lift.contents for lift in self.lifts))

    @property
    def state(self) -> str:
        if not self.finished:
            return "ended by an untrusted key" if self.has_untrusted else "unfinished"
        return "finished" if not self.lifts else "partly lifted" if self.barred else "lifted"


def everything(storage: Storage, keyring: Keyring) -> list[Standing]:
    """The oldest first. An order counts whoever signed it, and what ends or lifts one only under a trusted key."""
    root = storage.access.root("internal")
    stored: dict[str, dict[str, Stat]] = {}
    for path, stat in storage.walk(layout.withdrawals(root)).items():
        folder, _, name = path.removesuffix(".json").partition("/")
        stored.setdefault(folder, {})[name] = stat

    def trusted(folder: str, prefix: str, kind: Any) -> tuple[Any, ...]:
        found = []
        for name in (name for name in stored[folder] if name.startswith(prefix)):
            with suppress(Untrusted, Damaged):
                found.append(keyring.load(storage, layout.withdrawal(root, folder, name), kind))
        return tuple(each for each in found if each.withdrawal == folder)

    standings = []
    for folder, names in stored.items():
        if "order" in names:
            ends, lifts = trusted(folder, "done", Completion), trusted(folder, "lift-", Lift)
            written = sum(name.startswith(("done", "lift-")) for name in names)
            order = _order(storage, layout.withdrawal(root, folder), names["order"])
            standings.append(Standing(order, bool(ends), lifts, written > len(ends) + len(lifts)))
    return sorted(standings, key=lambda standing: standing.order.time)


def barred(storage: Storage, keyring: Keyring) -> dict[str, str]:
    """Who withdrew each of the contents that stay out, by SHA-256."""
    return {sha256: each.order.user for each in everything(storage, keyring) for sha256 in each.barred}


@lru_cache(maxsize=4096)
def _order(storage: Storage, address: str, stat: Stat) -> Withdrawal:
    return peek(storage, address, Withdrawal)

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
from arno.namespace.documents import StoredDocument
from arno.namespace.signing import Keyring, Untrusted, peek
from arno.namespace.storage import Stat, Storage
from arno.values import counted


class Withdrawal(StoredDocument):
    """The order to erase some data. It is written first, so that the erasing can be taken up again from any point."""

    type_name = "withdrawal"
    id: str
    subject: str  # A hash of what was named.
    contents: tuple[str, ...]  # The SHA-256 of each withdrawn file.
    artifacts: tuple[str, ...]  # The addresses that were named, if artifacts are withdrawn and not files.
    addresses: tuple[str, ...]  # Every address that the withdrawal reached when it was ordered.
    runs: tuple[str, ...]
    user: str
    time: float
    reason: str
    approval: str | None = None  # The address of the petition's folder.
    in_every_project: bool = False  # Whether the order was meant for each project that its user may write.
    # For each run, the account whose caches the run used. This is kept here because erasing signs the run anew.
    accounts: dict[str, str] = {}

    @property
    def event(self) -> Event:
        """The audit event that says that this withdrawal was ordered."""
        what = counted(len(self.contents), "file") if self.contents else counted(len(self.artifacts), "artifact")
        clauses = [what]
        if self.reason:
            clauses.append(f"because: {self.reason}")
        if self.approval:
            clauses.append(f"approved as request {self.approval.rpartition('/')[2][:12]}")
        detail = "; ".join(clauses)
        return Event(
            time=self.time, user=self.user, action="withdraw", what=self.id, detail=detail, digests=self.contents
        )


class Completion(StoredDocument):
    """Says that a withdrawal has finished erasing."""

    type_name = "completion"
    withdrawal: str
    user: str
    time: float


class Lift(StoredDocument):
    """Lets some contents that were withdrawn be used again."""

    type_name = "lift"
    withdrawal: str
    contents: tuple[str, ...]
    user: str
    time: float
    reason: str

    @property
    def event(self) -> Event:
        """The audit event that says that these contents may be used again."""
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
    """A withdrawal's order, and what has become of it."""

    order: Withdrawal
    finished: bool
    lifts: tuple[Lift, ...]
    has_untrusted: bool  # Whether a completion or a lift is stored that does not count.

    @property
    def barred(self) -> set[str]:
        """The SHA-256 of each withdrawn file that no lift has let back in."""
        return set(self.order.contents).difference(*(lift.contents for lift in self.lifts))

    @property
    def state(self) -> str:
        """How far the withdrawal has got, in words for the user, such as `unfinished` or `partly lifted`."""
        if not self.finished:
            return "ended by an untrusted key" if self.has_untrusted else "unfinished"
        if not self.lifts:
            return "finished"
        return "partly lifted" if self.barred else "lifted"


def everything(storage: Storage, keyring: Keyring) -> list[Standing]:
    """Return the standing of each of the project's withdrawals, the oldest first.

    An order counts whoever signed it. A completion or a lift counts only if a trusted key signed it.
    """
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
            ends = trusted(folder, "done", Completion)
            lifts = trusted(folder, "lift-", Lift)
            written = sum(name.startswith(("done", "lift-")) for name in names)
            order = _order(storage, layout.withdrawal(root, folder), names["order"])
            has_untrusted = written > len(ends) + len(lifts)
            standings.append(Standing(order, finished=bool(ends), lifts=lifts, has_untrusted=has_untrusted))
    return sorted(standings, key=lambda standing: standing.order.time)


def barred(storage: Storage, keyring: Keyring) -> dict[str, str]:
    """Return the user who withdrew each file that is still barred, by the file's SHA-256."""
    return {sha256: each.order.user for each in everything(storage, keyring) for sha256 in each.barred}


@lru_cache(maxsize=4096)
def _order(storage: Storage, address: str, stat: Stat) -> Withdrawal:
    """Read an order without checking who signed it. `stat` makes a changed file be read again."""
    return peek(storage, address, Withdrawal)

"""A withdrawal in one project: ordering it, recording its end, and lifting it."""

import secrets
import time
from collections.abc import Container
from contextlib import suppress

from arno.catalog.archive import Archive
from arno.catalog.withdrawal import subject as subjects
from arno.catalog.withdrawal.erasing import Eraser, users
from arno.catalog.withdrawal.reach import reach
from arno.catalog.withdrawal.subject import Subject
from arno.catalog.withdrawal.survey import Survey
from arno.errors import Damaged, Refused, some
from arno.namespace import layout, sources, tombstones, withdrawals
from arno.namespace.audit import Event
from arno.namespace.layout import Folder
from arno.namespace.withdrawals import Completion, Lift, Withdrawal
from arno.values import Level, counted, highest


class Order:
    """The subject, with each earlier withdrawal of it. `found` is what they reach."""

    def __init__(self, archive: Archive, subject: Subject) -> None:
        self.archive, self.subject = archive, subject
        self.orders = [each.order for each in subject.earlier]
        self.unfinished = [each.order for each in subject.earlier if not each.finished]
        earlier_contents = set().union(*(each.barred for each in subject.earlier))
        earlier_artifacts = {address for order in self.orders for address in order.artifacts}
        self.contents, self.artifacts = subject.contents | earlier_contents, subject.artifacts | earlier_artifacts
        self.is_new = (self.contents, self.artifacts) != (earlier_contents, earlier_artifacts)
        self.approval: str | None = None
        self.look()

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(order.id for order in self.orders)

    @property
    def needs_giving(self) -> bool:
        came_back = self.survey.holders and not self.unfinished
        return bool(self.is_new or came_back)

    @property
    def level(self) -> Level:
        """Where its reason may lie."""
        return highest(["internal", *map(layout.level_of, self.found.addresses)])

    def look(self) -> None:
        self.survey = survey = Survey(self.archive, self.contents)
        buried = {at for at, each in survey.tombstones.items() if set(each.withdrawals) & set(self.ids)}
        lifted = {at for at, each in survey.tombstones.items() if each.lifted}
        seeds = survey.holders.keys() | self.artifacts | buried - lifted
        seeds.update(address for order in self.unfinished for address in order.addresses)
        runs = [run for order in self.orders for run in order.runs]
        self.found = reach(survey, seeds, runs, () if self.is_new else self.ids)

    def give(self, reason: str) -> None:
        """From here on the contents are kept out, and `verify` fails until `complete` is called."""
        if busy := users(self.survey, self.found):
            raise Refused(f"Run {busy[0]} is still using it. First: arno cancel {busy[0]}")
        if not self.needs_giving:
            return
        order = Withdrawal(
            id=secrets.token_hex(6),
            subject=self.subject.name,
            contents=tuple(sorted(self.contents)),
            artifacts=tuple(sorted(self.artifacts)),
            addresses=tuple(sorted(self.found.addresses)),
            runs=tuple(run.id for run in self.found.runs),
            user=self.archive.user,
            time=time.time(),
            reason="" if self.level == "restricted" else reason,  # then only the tombstones and the event have it
            approval=self.approval,
        )
        self._save(order.id, "order", order)
        self.archive.trail.record(self._event(order.model_copy(update={"reason": reason})), self.level)
        self.orders.append(order)
        self.unfinished.append(order)
        self.is_new = False

    def _event(self, order: Withdrawal) -> Event:
        """With what it reaches, so that it can be matched with the reads and the releases before it."""
        pins = tuple(address.rpartition("/")[2] for address in sorted(self.survey.holders) if layout.is_source(address))
        labels = tuple(release.label for release in self.found.releases.values())
        erased = [f"release {label}" for label in labels] + [f"the results of {counted(len(order.runs), 'run')}"]
        detail = f"{order.event.detail}; this erases {some(erased, 20)}"
        detail += f"; it was read as {some(digest[:12] for digest in pins)}" * bool(pins)
        return order.event.model_copy(update={"detail": detail, "releases": labels, "digests": order.contents + pins})

    def erase(self, reason: str, spared: Container[str]) -> list[str]:
        """Gives what is left. It looks again first, for what a run made before it could see the order."""
        self.look()
        if busy := users(self.survey, self.found):
            return [f"All of it, as run {busy[0]} is still using it. First: arno cancel {busy[0]}"]
        eraser = Eraser(self.survey, self.found, self.ids, reason or self.orders[0].reason)
        return [*self.survey.unread, *eraser.erase(spared)]

    def complete(self) -> None:
        for order in self.unfinished:
            self._save(order.id, "done", Completion(withdrawal=order.id, user=self.archive.user, time=time.time()))

    def _save(self, withdrawal_id: str, name: str, document: Withdrawal | Completion) -> None:
        address = layout.withdrawal(self.archive.root("internal"), withdrawal_id, name)
        self.archive.keyring.save(self.archive.storage, address, document)


def lift(archive: Archive, what: str, reason: str) -> list[str]:
    """Let in again what a file or a folder now holds, or else all of a withdrawal. Gives the ids of those concerned."""
    storage, save, root = archive.storage, archive.keyring.save, archive.root("internal")
    location = sources.normalise(what, archive.access)
    present = subjects.present(archive, location, folder_too=True)
    standings = withdrawals.everything(storage, archive.keyring)
    concerned = [(each, each.barred & present) for each in standings if each.barred & present]
    concerned = concerned or [(each, each.barred) for each in subjects.named(archive, what).earlier]
    if doubtful := [each.order.id for each, _ in concerned if not each.finished and each.has_untrusted]:
        raise Refused(
            f"Withdrawal {doubtful[0]} was ended by a key that you do not trust. See: docs/guides/governance.md"
        )
    if unfinished := [each.order.id for each, _ in concerned if not each.finished]:
        raise Refused(f"Withdrawal {unfinished[0]} is unfinished. First: arno withdraw {unfinished[0]} --yes")
    pins = subjects.erased_by_format_1(archive, location)
    pins += [address for each, _ in concerned for address in each.order.addresses if layout.is_source(address)]
    lifted = [each.order.id for each, _ in concerned]
    for address in pins:  # one that holds other withdrawn contents too is still refused for those
        with suppress(Damaged):
            if (tombstone := tombstones.find(storage, address)) and tombstone.kind == "withdrawn":
                word = f"{archive.user}: {reason}"
                save(storage, Folder(address).tombstone, tombstone.model_copy(update={"lifted": word}))
                lifted += [] if concerned else [address.rpartition("/")[2][:12]]
    for each, contents in concerned:
        document = Lift(
            withdrawal=each.order.id,
            contents=tuple(sorted(contents)),
            user=archive.user,
            time=time.time(),
            reason=reason,
        )
        save(storage, layout.withdrawal(root, each.order.id, f"lift-{secrets.token_hex(4)}"), document)
        archive.trail.record(document.event)
    return lifted

"""A withdrawal in one project: ordering it, erasing what it reaches, and recording its end."""

import time
from collections.abc import Container
from contextlib import suppress

from arno.catalog.archive import Archive
from arno.catalog.withdrawal import holding
from arno.catalog.withdrawal.erasing import Eraser, copies_of, users
from arno.catalog.withdrawal.subject import WithdrawalSubject
from arno.catalog.withdrawal.survey import Survey
from arno.catalog.withdrawal.withdrawal_reach import reach
from arno.errors import Damaged, Refused, some
from arno.namespace import layout
from arno.namespace.audit import Event
from arno.namespace.history import Run
from arno.namespace.signing import signer_of
from arno.namespace.withdrawals import Completion, Withdrawal
from arno.values import Level, counted, highest
from arno.worker.copies import Copies


class Order:
    """The withdrawal of one subject, together with each earlier withdrawal of it. `found` is all that they reach."""

    def __init__(self, archive: Archive, subject: WithdrawalSubject) -> None:
        self.archive = archive
        self.subject = subject
        self.orders = [each.order for each in subject.earlier]
        self.unfinished = [each.order for each in subject.earlier if not each.finished]
        earlier_contents = set().union(*(each.barred for each in subject.earlier))
        earlier_artifacts = {address for order in self.orders for address in order.artifacts}
        self.contents = subject.contents | earlier_contents
        self.artifacts = subject.artifacts | earlier_artifacts
        self.is_new = self.contents != earlier_contents or self.artifacts != earlier_artifacts
        self.approval: str | None = None
        self.has_local_copies = True  # Until this machine is known to have deleted them.
        self.look()

    @property
    def ids(self) -> tuple[str, ...]:
        """The ids of all the orders that have been given for this subject."""
        return tuple(order.id for order in self.orders)

    @property
    def needs_giving(self) -> bool:
        """Whether a new order is needed: the subject has grown, or its data came back after the earlier orders."""
        came_back = self.survey.holders and not self.unfinished
        return bool(self.is_new or came_back)

    @property
    def level(self) -> Level:
        """The sensitivity of the zone in which the withdrawal's reason may be stored."""
        return highest(["internal", *map(layout.level_of, self.found.addresses)])

    def look(self) -> None:
        """Survey the namespace, and set `found` to what the withdrawal reaches now."""
        survey = Survey(self.archive, self.contents)
        self.survey = survey
        buried = {
            address for address, tombstone in survey.tombstones.items() if set(tombstone.withdrawals) & set(self.ids)
        }
        lifted = {address for address, tombstone in survey.tombstones.items() if tombstone.lifted}
        seeds = survey.holders.keys() | self.artifacts | (buried - lifted)
        seeds.update(address for order in self.unfinished for address in order.addresses)
        runs = [run for order in self.orders for run in order.runs]
        self.found = reach(survey, seeds, known_runs=runs, withdrawals=() if self.is_new else self.ids)

    @property
    def copies(self) -> Copies:
        """What each machine that worked on the withdrawn data is to delete from its caches and scratch folders."""
        return copies_of(self.survey, self.found)

    def account_of(self, run_id: str) -> str:
        """Return whose caches a run used. For a run that was served, that is not the person who asked for it."""
        recorded = (order.accounts[run_id] for order in self.orders if run_id in order.accounts)
        run = self.survey.runs.get(run_id)
        return next(recorded, run.user if run else self.archive.user)

    def _account_of_run(self, run: Run) -> str:
        """Return the holder of the key that signed a run, or its user if that key is not known."""
        archive = self.archive
        keyring = archive.keyring
        with suppress(Damaged):
            key_id = signer_of(archive.storage, layout.run_entry(archive.root("internal"), run.id))
            if key_id == keyring.key_id:
                return archive.user
            if key_id in keyring.site_keys:
                return keyring.person(key_id)
        return run.user

    def require_unused(self, except_by: Container[str] = ()) -> None:
        """Refuse if a run whose id is not in `except_by` is still at work on anything that the withdrawal reaches."""
        busy = [run_id for run_id in users(self.survey, self.found) if run_id not in except_by]
        if busy:
            raise Refused(f"Run {busy[0]} is still using it. First: {self._cancelling(busy[0])}")

    def _cancelling(self, run_id: str) -> str:
        """Return the command line that cancels a run, for a message to the user."""
        return f"arno cancel {run_id} --project {self.archive.site.project}"

    def give(self, reason: str, withdrawal_id: str, in_every_project: bool) -> None:
        """Place the holds, and if a new order is needed, store the order and record it in the audit trail.

        From here on nobody reads the data or brings it in again, and `verify` fails until `complete` is called.
        `in_every_project` is only noted in the order: this method acts on one project.
        """
        self._place_holds()
        if not self.needs_giving:
            return
        order = Withdrawal(
            id=withdrawal_id,
            subject=self.subject.name,
            contents=tuple(sorted(self.contents)),
            artifacts=tuple(sorted(self.artifacts)),
            addresses=tuple(sorted(self.found.addresses)),
            runs=tuple(run.id for run in self.found.runs),
            user=self.archive.user,
            time=time.time(),
            # A restricted reason is kept only in the tombstones and the audit event.
            reason="" if self.level == "restricted" else reason,
            approval=self.approval,
            in_every_project=in_every_project,
            accounts={run.id: self._account_of_run(run) for run in self.found.runs},
        )
        holding.place_hold(self.archive, order, self.found, self.contents, self.artifacts)
        self._save(order.id, "order", order)
        self.archive.trail.record(self._event(order.model_copy(update={"reason": reason})), self.level)
        self.orders.append(order)
        self.unfinished.append(order)
        self.is_new = False

    def _place_holds(self) -> None:
        """Bring the holds of the unfinished orders up to what was last found."""
        for order in self.unfinished:
            holding.place_hold(self.archive, order, self.found, self.contents, self.artifacts)

    def _event(self, order: Withdrawal) -> Event:
        """Return an order's audit event, with what it reaches, so that earlier reads and releases can be matched."""
        pins = tuple(address.rpartition("/")[2] for address in sorted(self.survey.holders) if layout.is_source(address))
        labels = tuple(release.label for release in self.found.releases.values())
        erased = [f"release {label}" for label in labels] + [f"the results of {counted(len(order.runs), 'run')}"]
        detail = f"{order.event.detail}; this erases {some(erased, 20)}"
        if pins:
            detail += f"; it was read as {some(digest[:12] for digest in pins)}"
        return order.event.model_copy(update={"detail": detail, "releases": labels, "digests": order.contents + pins})

    def erase(self, reason: str, spared: Container[str]) -> list[str]:
        """Erase what the withdrawal reaches, except the `spared` addresses. Return what is left, with reasons.

        The namespace is surveyed again first, to find what a run made before it could see the order. Nothing is erased
        while a run is still using the data. An empty `reason` stands for that of the first order.
        """
        found_before = self.found
        self.look()
        if self.found != found_before:
            self._place_holds()
        if busy := users(self.survey, self.found):
            return [f"All of it, as run {busy[0]} is still using it. First: {self._cancelling(busy[0])}"]
        eraser = Eraser(self.survey, self.found, self.ids, reason or self.orders[0].reason)
        left = eraser.erase(spared)
        self.has_local_copies = eraser.has_local_copies
        return [*self.survey.unread, *left]

    def complete(self) -> None:
        """Delete the holds of the unfinished orders, and then store a completion for each order.

        The holds go first, so that no hold outlives its withdrawal.
        """
        holding.release_holds(self.archive, self.unfinished)
        for order in self.unfinished:
            self._save(order.id, "done", Completion(withdrawal=order.id, user=self.archive.user, time=time.time()))

    def _save(self, withdrawal_id: str, name: str, document: Withdrawal | Completion) -> None:
        """Sign a withdrawal's order or completion, and store the document under `name` in the withdrawal's folder."""
        address = layout.withdrawal(self.archive.root("internal"), withdrawal_id, name)
        self.archive.keyring.save(self.archive.storage, address, document)

"""Letting withdrawn contents in again. What was erased stays erased."""

import secrets
import time
from contextlib import suppress

from arno.catalog.archive import Archive
from arno.engine.workspace import Workspace
from arno.errors import Damaged, Refused
from arno.governance.known_files import present_contents
from arno.governance.withdrawal import subjects
from arno.governance.withdrawal.scope import Breadth, scope_of
from arno.namespace import layout, sources, tombstones, withdrawals
from arno.namespace.layout import Folder
from arno.namespace.withdrawals import Lift, Standing

Lifting = list[tuple[Standing, set[str]]]  # Some withdrawals, each with the contents of it that are to be let in.


def lift(own: Workspace, what: str, reason: str, breadth: Breadth = "default") -> list[str]:
    """Let withdrawn contents in again, and return the ids of the withdrawals concerned.

    If `what` is a file or a folder that now holds withdrawn contents, only those are let in. Otherwise each withdrawal
    that `what` names is lifted whole. `breadth` chooses the projects. Refuse if `reason` is empty, if a withdrawal is
    unfinished, or if there is nothing to lift.
    """
    workspaces = scope_of(own, breadth).workspaces
    if not reason.strip():
        raise Refused("A lift is recorded with its reason: add --reason TEXT.")
    location = sources.normalise(what, own.access)
    present = present_contents(own, location, folder_too=True)
    liftings = [(workspace, _concerned(workspace, what, present)) for workspace in workspaces]
    for _, lifting in liftings:
        _require_finished(lifting)
    lifted: list[str] = []
    for workspace, lifting in liftings:
        lifted += _lift(workspace, location, lifting, reason)
    if not lifted:
        raise Refused(f"Nothing of {what} is withdrawn. See: arno withdraw")
    return list(dict.fromkeys(lifted))


def _concerned(archive: Archive, what: str, present: set[str]) -> Lifting:
    """Return the withdrawals to lift: those that bar contents in `present`, or else all that `what` names, whole."""
    standings = withdrawals.everything(archive.storage, archive.keyring)
    of_present_files = [(each, each.barred & present) for each in standings if each.barred & present]
    if of_present_files:
        return of_present_files
    [subject] = subjects.named([archive], what).by_project
    return [(each, each.barred) for each in subject.earlier]


def _require_finished(lifting: Lifting) -> None:
    """Refuse if any of the withdrawals is unfinished, or was ended only by a key that the user does not trust."""
    for standing, _ in lifting:
        name = standing.order.id
        if not standing.finished and standing.has_untrusted:
            raise Refused(f"Withdrawal {name} was ended by a key that you do not trust. See: docs/guides/governance.md")
        if not standing.finished:
            raise Refused(f"Withdrawal {name} is unfinished. First: arno withdraw {name} --yes")


def _lift(archive: Archive, location: str, lifting: Lifting, reason: str) -> list[str]:
    """Allow the sources to be pinned again, sign and audit a lift of each withdrawal, and return the ids lifted."""
    pins = subjects.erased_by_format_1(archive, location)
    for standing, _ in lifting:
        pins += [address for address in standing.order.addresses if layout.is_source(address)]
    # A pin that holds other withdrawn contents too is still refused for those.
    reopened = [address for address in pins if _allow_pinning_again(archive, address, reason)]
    for standing, contents in lifting:
        name = standing.order.id
        document = Lift(
            withdrawal=name, contents=tuple(sorted(contents)), user=archive.user, time=time.time(), reason=reason
        )
        address = layout.withdrawal(archive.root("internal"), name, f"lift-{secrets.token_hex(4)}")
        archive.keyring.save(archive.storage, address, document)
        archive.trail.record(document.event)
    # A withdrawal of format 1 has no id, and is known by its pin's digest.
    return [each.order.id for each, _ in lifting] or [address.rpartition("/")[2][:12] for address in reopened]


def _allow_pinning_again(archive: Archive, address: str, reason: str) -> bool:
    """Note the lift in a pin's tombstone, and tell whether the pin had been withdrawn."""
    with suppress(Damaged):
        tombstone = tombstones.find(archive.storage, address)
        if tombstone and tombstone.kind == "withdrawn":
            lifted = tombstone.model_copy(update={"lifted": f"{archive.user}: {reason}"})
            archive.keyring.save(archive.storage, Folder(address).tombstone, lifted)
            return True
    return False

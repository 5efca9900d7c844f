"""Listing and answering the requests that wait for an approval."""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from arno.catalog.archive import Archive
from arno.errors import ArnoError, Refused
from arno.namespace import approvals
from arno.namespace.approvals import Approval, Petition
from arno.namespace.layout import level_of
from arno.namespace.signing import peek


@dataclass(frozen=True)
class Case:
    """A request for an approval, and what has come of it so far."""

    folder: str
    petition: Petition
    decision: Approval | None
    approved_by: list[str]

    @property
    def id(self) -> str:
        """The short id by which people name the request: the first 12 characters of the petition's id."""
        return self.petition.id[:12]

    @property
    def state(self) -> Literal["waiting", "granted", "refused"]:
        if not self.decision:
            return "waiting"
        return "granted" if self.decision.granted else "refused"


def cases(archive: Archive) -> list[Case]:
    """Return all the requests of a project that this user may read, the oldest first."""
    return sorted((_case_at(archive, folder) for folder in _folders(archive)), key=lambda case: case.petition.created)


def case_named(archive: Archive, prefix: str) -> Case:
    """Return the one request whose id starts with `prefix`."""
    matching = [folder for folder in _folders(archive) if folder.rpartition("/")[2].startswith(prefix)]
    if len(matching) != 1:
        raise Refused(
            f"{len(matching)} requests in project {archive.site.project} start with {prefix}. See: arno approve"
        )
    return _case_at(archive, matching[0])


def answer(archive: Archive, case: Case, granted: bool, reason: str) -> Case:
    """Sign and record this user's answer to a request, and return the request as it then stands.

    Refuse a user who is no approver or who made the request, a request that is wrongly signed or is granted already,
    and an empty `reason`.
    """
    keyring = archive.keyring
    petition, signer = keyring.load_signed(archive.storage, approvals.petition_at(case.folder), Petition)
    approver = _name_as_approver(archive, petition, signer)
    if signer != petition.requester_key or not case.folder.endswith(petition.id):
        raise Refused("The request is not signed by the requester that it names, or is not in its own folder.")
    if case.state == "granted":
        raise Refused("It is granted already. To take back what was let through: arno withdraw")
    if not reason.strip():
        raise Refused("An answer is recorded with its reason: add --reason TEXT.")
    approval = Approval(
        petition=petition.id,
        granted=granted,
        approver=approver,
        approver_key=keyring.key_id,
        reason=reason,
        created=time.time(),
    )
    digests = {part: ref.digest for part, ref in petition.subjects.items()}
    keyring.save(archive.storage, approvals.own_answer_at(case.folder, petition, keyring.key_id), approval, digests)
    archive.trail.record(approvals.event_of(petition, approval), level_of(case.folder))
    return _case_at(archive, case.folder)


def _name_as_approver(archive: Archive, petition: Petition, signer: str) -> str:
    """Return this user's name among the approvers. Refuse someone who is none, or who made the request."""
    keyring = archive.keyring
    keyring.require_in_force()
    if keyring.person(keyring.key_id) in {keyring.person(signer), *petition.askers(keyring)}:
        raise Refused("You made this request, so someone else must answer it.")
    approvers = approvals.approvers(archive.site, keyring, time.time())
    if keyring.key_id not in approvers:
        present = ", ".join(sorted(set(approvers.values()))) or "there is none now"
        raise Refused(
            f"Your key, {keyring.public_file}, is not that of an approver: {present}. See docs/guides/keys.md."
        )
    return approvers[keyring.key_id]


def _folders(archive: Archive) -> list[str]:
    """Return the address of each folder in the archive that holds a request for an approval."""
    petitions = (address for address in archive.listed("approvals") if address.endswith("/petition.json"))
    return [address.rpartition("/")[0] for address in petitions]


def _case_at(archive: Archive, folder: str) -> Case:
    """Read the request in a folder, with the answers so far. An answer that cannot be verified leaves no decision."""
    storage = archive.storage
    keyring = archive.keyring
    site = archive.site
    petition = peek(storage, approvals.petition_at(folder), Petition)
    with suppress(ArnoError):  # An answer that does not count leaves the request waiting.
        answers = approvals.answers(storage, keyring, site, folder, petition)
        decision = approvals.decision_of(petition, answers)
        return Case(folder, petition, decision, [each.approver for each in answers if each.granted])
    return Case(folder, petition, decision=None, approved_by=[])

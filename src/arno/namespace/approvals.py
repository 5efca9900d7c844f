"""Requests to lower sensitivity, to publish restricted data or to withdraw, and the signed answers to them."""

import time
from typing import Literal

from arno.encoding import fingerprint
from arno.errors import ArnoError, Damaged, Refused
from arno.namespace.audit import Event, Trail
from arno.namespace.documents import StoredDocument
from arno.namespace.layout import level_of
from arno.namespace.signing import Keyring, Untrusted
from arno.namespace.storage import Storage
from arno.ref import Ref
from arno.site.periods import Period
from arno.site.site_file import Site


class NotApproved(ArnoError):
    """An answer to a petition does not count."""


class Petition(StoredDocument):
    """A request for an approval."""

    type_name = "petition"
    action: Literal["declassify", "publish", "withdraw", "export"]
    subjects: dict[str, Ref]
    to: str  # The lower sensitivity, the name to publish under, the bundle, or a hash of what is to be withdrawn.
    reason: str
    requester: str
    requester_key: str
    run: str | None
    created: float
    starter_key: str | None = None  # The key of the person who had a serving account start the run.
    contents: tuple[str, ...] = ()  # This and `artifacts` say what is to be withdrawn, as in `Withdrawal`.
    artifacts: tuple[str, ...] = ()
    approvers_needed: int = 1  # This is 2 if no key says who started the run, since that may have been an approver.

    def askers(self, keyring: Keyring) -> set[str]:
        """Return the people who made this request, and who therefore may not answer it."""
        return {keyring.person(key_id) for key_id in (self.requester_key, self.starter_key) if key_id}

    @property
    def id(self) -> str:
        """A hash that binds an answer to these very bytes, this action and this requester."""
        subjects = {name: [ref.digest, ref.subpath, ref.sensitivity] for name, ref in self.subjects.items()}
        hashed: list[object] = [self.action, subjects, self.to, self.reason, self.requester_key]
        if self.action == "withdraw":  # The approver judges a withdrawal by these two lists.
            hashed += [list(self.contents), list(self.artifacts)]
        if self.approvers_needed > 1:
            hashed.append(self.approvers_needed)
        return fingerprint("petition", hashed)


class Approval(StoredDocument):
    """An approver's answer to a petition, which may be a refusal."""

    type_name = "approval"
    petition: str
    granted: bool
    approver: str
    approver_key: str
    reason: str
    created: float


class Declassification(StoredDocument):
    """Where a declassified copy came from."""

    type_name = "declassification"
    output: Ref
    input: Ref
    approval: str  # The address of the petition's folder.
    user: str
    created: float


def approvers(site: Site, keyring: Keyring, moment: float) -> dict[str, str]:
    """Return the names of the people who could approve at some moment, by the id of each key that they had then.

    Refuse if the site names no approvers, or if an approver of that moment has no key.
    """
    periods = dict.fromkeys(site.approvers, Period()) | site.approver_periods
    if not periods:
        raise Refused("This takes an approval, and the site names no approvers. See docs/guides/governance.md.")
    names = {name for name, period in periods.items() if period.holds(moment)}
    if keyless := sorted(names - {each.person for each in keyring.site_keys.values()}):
        raise Refused(f"The approver {keyless[0]} has no key: {site.trusted_keys} lacks {keyless[0]}.pub.")
    keys = keyring.site_keys.items()
    return {key_id: each.person for key_id, each in keys if each.person in names and each.period.holds(moment)}


def others_than(askers: set[str], site: Site, keyring: Keyring) -> list[str]:
    """Return the names of the present approvers who are not among the `askers`, and refuse if there are none."""
    present = set(approvers(site, keyring, time.time()).values())
    if not present:
        raise Refused("This takes an approval, and the period of each of the site's approvers or their keys is over.")
    others = sorted(present - askers)
    if not others:
        raise Refused("This takes an approval from someone else, and you are the site's only approver.")
    return others


def petition_at(folder: str) -> str:
    """Return the address of the petition that is stored in a folder."""
    return f"{folder}/petition.json"


def answer_at(folder: str) -> str:
    """Return the address of the answer in a petition's folder, for a petition that needs one approver."""
    return f"{folder}/answer.json"


def own_answer_at(folder: str, petition: Petition, key_id: str) -> str:
    """Return where an approver's answer goes. Where two are needed, each has a file, so neither can undo the other."""
    return answer_at(folder) if petition.approvers_needed == 1 else f"{folder}/answer-{key_id[:16]}.json"


def stored_answers(storage: Storage, folder: str) -> list[str]:
    """Return the addresses of the answers in a petition's folder."""
    return [f"{folder}/{name}" for name in storage.names(folder) if name.startswith("answer")]


def answers(storage: Storage, keyring: Keyring, site: Site, folder: str, petition: Petition) -> list[Approval]:
    """Return the latest valid answer of each approver to the petition in `folder`.

    An answer that is damaged, untrusted or not an approver's is skipped. If there are answers and none is valid, the
    last one's error is raised.
    """
    counting: list[Approval] = []
    fault: ArnoError | None = None
    for address in stored_answers(storage, folder):
        try:
            counting.append(_checked_answer(storage, keyring, site, address, petition))
        except (NotApproved, Untrusted, Damaged) as error:
            fault = error
    if fault and not counting:
        raise fault
    latest = {each.approver: each for each in sorted(counting, key=lambda each: each.created)}
    return list(latest.values())


def answer(storage: Storage, keyring: Keyring, site: Site, folder: str, petition: Petition) -> Approval | None:
    """Read the answers to a petition, and return the decision that they make, or None while they make none.

    Raise an error if there are answers and none is valid.
    """
    return decision_of(petition, answers(storage, keyring, site, folder, petition))


def decision_of(petition: Petition, given: list[Approval]) -> Approval | None:
    """Return the decision on a petition: any refusal, or the approval of enough people. None while it has neither."""
    if refusals := [each for each in given if not each.granted]:
        return refusals[0]
    return joined(given) if len(given) >= petition.approvers_needed else None


def joined(given: list[Approval]) -> Approval:
    """Return several approvers' answers as one, with all their names and reasons."""
    names = " and ".join(each.approver for each in given)
    return given[-1].model_copy(update={"approver": names, "reason": "; ".join(each.reason for each in given)})


def _checked_answer(storage: Storage, keyring: Keyring, site: Site, address: str, petition: Petition) -> Approval:
    """Read an answer, and raise unless it is to this petition and is signed by an approver who did not ask."""
    approval, signer = keyring.load_signed(storage, address, Approval)
    uri = storage.uri(address)
    if approval.petition != petition.id:
        raise NotApproved(f"{uri} answers another request.")
    if keyring.person(signer) in petition.askers(keyring):
        raise NotApproved(f"{uri} is signed by the requester.")
    # A key's file may have been renamed since, so the key counts and not the name in the answer.
    if signer not in approvers(site, keyring, approval.created) or signer != approval.approver_key:
        raise NotApproved(f"{uri} is not signed by one of the site's approvers of that time.")
    return approval.model_copy(update={"approver": keyring.person(signer)})


def ask(trail: Trail, folder: str, petition: Petition) -> None:
    """Store a petition in `folder` and record the request in the audit trail. Do nothing if an answer is there."""
    if not stored_answers(trail.storage, folder):
        trail.keyring.save(trail.storage, petition_at(folder), petition)
        trail.record(event_of(petition), level_of(folder))


def event_of(petition: Petition, answer: Approval | None = None) -> Event:
    """Return the audit event of a petition, or of the answer to the petition if one is given."""
    wish = "withdraw" if petition.action == "withdraw" else f"{petition.action} as {petition.to}"
    reason = answer.reason if answer else petition.reason
    action = "request"
    if answer:
        action = "approve" if answer.granted else "refuse"
    return Event(
        time=(answer or petition).created,
        user=answer.approver if answer else petition.requester,
        action=action,
        what=petition.id[:12],
        detail=f"to {wish}: {reason}" if reason else f"to {wish}",
        run=petition.run,
        digests=(*(ref.digest for ref in petition.subjects.values()), *petition.contents),
    )

"""Requests to lower sensitivity, to publish restricted data or to withdraw, and the signed answers to them."""

import time
from typing import Literal

from arno.encoding import fingerprint
from arno.errors import ArnoError, Refused
from arno.namespace.audit import Event, Trail
from arno.namespace.documents import Document
from arno.namespace.layout import level_of
from arno.namespace.signing import Keyring
from arno.namespace.storage import Storage
from arno.periods import Period
from arno.ref import Ref
from arno.site import Site


class NotApproved(ArnoError):
    """An answer that does not count."""


class Petition(Document):
    type_name = "petition"
    action: Literal["declassify", "publish", "withdraw"]
    subjects: dict[str, Ref]
    to: str  # the lower sensitivity, the name to publish under, or a hash of what is to be withdrawn
    reason: str
    requester: str
    requester_key: str
    run: str | None
    created: float
    starter_key: str | None = None  # of the person who had a serving account start the run
    contents: tuple[str, ...] = ()  # to withdraw, as in its order
    artifacts: tuple[str, ...] = ()

    def askers(self, keyring: Keyring) -> set[str]:
        """Those who may not answer it."""
        return {keyring.person(key_id) for key_id in (self.requester_key, self.starter_key) if key_id}

    @property
    def id(self) -> str:
        """Binds an answer to these very bytes, this action and this requester."""
        subjects = {name: [ref.digest, ref.subpath, ref.sensitivity] for name, ref in self.subjects.items()}
        shown = [self.contents, self.artifacts] * (self.action == "withdraw")  # the approver judges by these
        return fingerprint(
            "petition", [self.action, subjects, self.to, self.reason, self.requester_key, *map(list, shown)]
        )


class Approval(Document):
    type_name = "approval"
    petition: str
    granted: bool
    approver: str
    approver_key: str
    reason: str
    created: float


class Declassification(Document):
    """Where a declassified copy came from."""

    type_name = "declassification"
    output: Ref
    input: Ref
    approval: str  # the address of the petition's folder
    user: str
    created: float


def approvers(site: Site, keyring: Keyring, moment: float) -> dict[str, str]:
    """The name of each who could approve at a time, by the ids of the keys that they had then."""
    if not (periods := dict.fromkeys(site.approvers, Period()) | site.approver_periods):
        raise Refused("This takes an approval, and the site names no approvers. See docs/guides/governance.md.")
    names = {name for name, period in periods.items() if period.holds(moment)}
    if keyless := sorted(names - {each.person for each in keyring.site_keys.values()}):
        raise Refused(f"The approver {keyless[0]} has no key: {site.trusted_keys} lacks {keyless[0]}.pub.")
    keys = keyring.site_keys.items()
    return {key_id: each.person for key_id, each in keys if each.person in names and each.period.holds(moment)}


def others_than(askers: set[str], site: Site, keyring: Keyring) -> list[str]:
    """Who could answer a request now."""
    if not (present := set(approvers(site, keyring, time.time()).values())):
        raise Refused("This takes an approval, and the period of each of the site's approvers or their keys is over.")
    if not (others := sorted(present - askers)):
        raise Refused("This takes an approval from someone else, and you are the site's only approver.")
    return others


def petition_at(folder: str) -> str:
    return f"{folder}/petition.json"


def answer_at(folder: str) -> str:
    return f"{folder}/answer.json"


def answer(storage: Storage, keyring: Keyring, site: Site, folder: str, petition: Petition) -> Approval | None:
    """The answer to a petition, if it has one. Raises if that is not an approver's, or is the requester's own."""
    if not storage.stat(answer_at(folder)):
        return None
    approval, signer = keyring.load_signed(storage, answer_at(folder), Approval)
    uri = storage.uri(answer_at(folder))
    if approval.petition != petition.id:
        raise NotApproved(f"{uri} answers another request.")
    if keyring.person(signer) in petition.askers(keyring):
        raise NotApproved(f"{uri} is signed by the requester.")
    # A key's file may have been renamed since, so the key counts and not the name in the answer.
    if signer not in approvers(site, keyring, approval.created) or signer != approval.approver_key:
        raise NotApproved(f"{uri} is not signed by one of the site's approvers of that time.")
    return approval.model_copy(update={"approver": keyring.person(signer)})


def ask(trail: Trail, folder: str, petition: Petition) -> None:
    """Unless it has been answered."""
    if not trail.storage.stat(answer_at(folder)):
        trail.keyring.save(trail.storage, petition_at(folder), petition)
        trail.record(event_of(petition), level_of(folder))


def event_of(petition: Petition, answer: Approval | None = None) -> Event:
    """Of the asking, or of the answer."""
    wish = "withdraw" if petition.action == "withdraw" else f"{petition.action} as {petition.to}"
    reason = answer.reason if answer else petition.reason
    return Event(
        time=(answer or petition).created,
        user=answer.approver if answer else petition.requester,
        action="request" if not answer else "approve" if answer.granted else "refuse",
        what=petition.id[:12],
        detail=f"to {wish}" + f": {reason}" * bool(reason),
        run=petition.run,
        digests=(*(ref.digest for ref in petition.subjects.values()), *petition.contents),
    )

"""Requests to lower sensitivity or to publish restricted data, and the signed answers to them."""

from pathlib import Path
from typing import Literal

from arno.encoding import fingerprint
from arno.errors import ArnoError, Refused
from arno.namespace.documents import Document
from arno.namespace.signing import Keyring, public_key
from arno.namespace.storage import Storage
from arno.ref import Ref
from arno.site import Site


class NotApproved(ArnoError):
    """An answer that does not count."""


class Petition(Document):
    type_name = "petition"
    action: Literal["declassify", "publish"]
    subjects: dict[str, Ref]
    to: str  # the lower sensitivity, or the name to publish under
    reason: str
    requester: str
    requester_key: str
    run: str | None
    created: float

    @property
    def id(self) -> str:
        """Binds an answer to these very bytes, this action and this requester."""
        subjects = {name: [ref.digest, ref.subpath, ref.sensitivity] for name, ref in self.subjects.items()}
        return fingerprint("petition", [self.action, subjects, self.to, self.reason, self.requester_key])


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


def approvers(site: Site) -> dict[str, str]:
    """The name of each approver, by the id of their key."""
    if not site.approvers:
        raise Refused("This takes an approval, and the site names no approvers. See docs/guides/governance.md.")
    folder = Path(str(site.trusted_keys)).expanduser()
    return {public_key(folder / f"{name}.pub").keyid: name for name in site.approvers}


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
    if signer == petition.requester_key:
        raise NotApproved(f"{uri} is signed by the requester.")
    if approvers(site).get(signer) != approval.approver:
        raise NotApproved(f"{uri} is not signed by one of the site's approvers.")
    return approval

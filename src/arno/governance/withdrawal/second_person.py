"""The approval that a site may require before anything is withdrawn."""

import time
from contextlib import suppress

from arno.catalog.withdrawal.orders import Order
from arno.encoding import fingerprint
from arno.errors import ArnoError, Damaged, Refused
from arno.namespace import approvals, layout, withdrawals
from arno.namespace.approvals import NotApproved, Petition
from arno.namespace.signing import Untrusted


class AwaitsApproval(ArnoError):
    """Nothing is withdrawn until someone else agrees."""


def _scope(order: Order) -> str:
    """Return a fingerprint of what an order withdraws, which is what the approver agrees to.

    It includes the earlier withdrawals of the same data, so that one approval cannot be used again after a lift.
    """
    orders = (each.order for each in withdrawals.everything(order.archive.storage, order.archive.keyring))
    named = order.contents | order.artifacts
    earlier = [each.id for each in orders if named.intersection([*each.contents, *each.artifacts])]
    return fingerprint("to withdraw", [sorted(named), earlier])


def require(order: Order, reason: str) -> None:
    """Note in `order` the approval that the site requires. Until one is granted, ask and raise `AwaitsApproval`.

    Do nothing if the site requires no approval, or if the order need not be given. Refuse an empty `reason`.
    """
    archive = order.archive
    keyring = archive.keyring
    if not (archive.site.approve_withdrawals and order.needs_giving):
        return
    if not reason.strip():
        raise Refused("On this site a withdrawal takes an approval, and the approver needs its reason: add --reason.")
    petition = Petition(
        action="withdraw",
        subjects={},
        to=_scope(order),
        reason=reason,
        requester=archive.user,
        requester_key=keyring.key_id,
        run=None,
        created=time.time(),
        contents=tuple(sorted(order.contents)),
        artifacts=tuple(sorted(order.artifacts)),
    )
    others = approvals.others_than(petition.askers(keyring), archive.site, keyring)
    folder = layout.approval(archive.root(order.level), petition.id)
    answer = None
    if not archive.storage.stat(approvals.petition_at(folder)):
        approvals.ask(archive.trail, folder, petition)
    with suppress(NotApproved, Untrusted, Damaged):
        answer = approvals.answer(archive.storage, keyring, archive.site, folder, petition)
    command = f"arno approve {petition.id[:12]} --project {archive.site.project}"
    if not answer:
        raise AwaitsApproval(
            f"Nothing is erased yet: a withdrawal takes an approval. Ask {' or '.join(others)} to run: {command}\n"
            "Then run this command again, with the same reason."
        )
    if not answer.granted:
        raise AwaitsApproval(f"Nothing is erased: {answer.approver} refused. For the reason: {command} --show")
    order.approval = folder

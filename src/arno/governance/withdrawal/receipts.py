"""A colleague's signed word that they have cleared a place which only they can reach, such as their own cache."""

import time
from collections.abc import Iterable
from contextlib import suppress

from arno.catalog.withdrawal.orders import Order
from arno.encoding import fingerprint
from arno.errors import Damaged
from arno.namespace import layout
from arno.namespace.signing import Untrusted
from arno.namespace.withdrawals import Completion


def own_accounts(order: Order) -> set[str]:
    """Return the names by which this user is known: their login, and the name of their key among the trusted ones."""
    keyring = order.archive.keyring
    return {order.archive.user, keyring.person(keyring.key_id)}


def sign(order: Order, place: str, accounts: Iterable[str]) -> None:
    """Record that this user has cleared a place, if they are among the accounts that used it."""
    archive = order.archive
    for account in own_accounts(order).intersection(accounts):
        for withdrawal_id, address in _addresses(order, place, account).items():
            receipt = Completion(withdrawal=withdrawal_id, user=archive.user, time=time.time())
            archive.keyring.save(archive.storage, address, receipt)


def awaited(order: Order, place: str, accounts: Iterable[str]) -> list[str]:
    """Return the colleagues among some accounts who have yet to clear a place."""
    colleagues = set(accounts) - own_accounts(order)
    return sorted(colleague for colleague in colleagues if not _has_signed(order, place, colleague))


def request_to(order: Order, colleague: str) -> str:
    """Return the sentence that tells the user which command to ask a colleague to run."""
    return f"Ask {colleague} to run: arno withdraw {order.ids[-1]} --yes --project {order.archive.site.project}"


def _addresses(order: Order, place: str, account: str) -> dict[str, str]:
    """Return where an account's receipt for a place lies, for each unfinished withdrawal."""
    name = f"purged-{fingerprint('purged', [place, account])[:16]}"
    return {each.id: layout.withdrawal(order.archive.root("internal"), each.id, name) for each in order.unfinished}


def _has_signed(order: Order, place: str, account: str) -> bool:
    """Tell whether an account has a trusted receipt for a place, for every unfinished withdrawal of the order."""
    archive = order.archive
    with suppress(Damaged, Untrusted):
        return all(
            archive.keyring.load(archive.storage, address, Completion).withdrawal == withdrawal_id
            for withdrawal_id, address in _addresses(order, place, account).items()
        )
    return False

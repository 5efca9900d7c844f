"""Writing and deleting the holds, by which readers honour a withdrawal while it is unfinished."""

from collections.abc import Iterable
from contextlib import suppress

from arno.catalog.archive import Archive
from arno.catalog.withdrawal.withdrawal_reach import WithdrawalReach
from arno.namespace import layout
from arno.namespace.withdrawals import Withdrawal
from arno.namespace.withheld import Hold, release_digest


def place_hold(
    archive: Archive, order: Withdrawal, found: WithdrawalReach, contents: set[str], artifacts: set[str]
) -> None:
    """Write the hold that tells every reader what an order reaches.

    If the order reaches anything public, a second hold with only that part goes in the public zone, unless this user
    may not write there.
    """
    hold = Hold(
        withdrawal=order.id,
        contents=frozenset(contents),
        artifacts=frozenset(artifacts),
        addresses=frozenset(found.addresses),
        runs=frozenset(run.id for run in found.runs),
        releases=frozenset(map(release_digest, found.releases.values())),
    )
    hold.save(archive.storage, layout.hold(archive.root("internal"), order.subject, order.id))
    public_addresses = frozenset(address for address in found.addresses if layout.level_of(address) == "public")
    public_releases = [release for release in found.releases.values() if release.sensitivity == "public"]
    if public_addresses or public_releases:
        changes = {
            "addresses": public_addresses,
            "releases": frozenset(map(release_digest, public_releases)),
            "contents": frozenset(),  # They may be of private files. With none, a collection is withheld whole.
            "artifacts": frozenset(),
        }
        address = layout.hold(archive.root("public"), order.subject, order.id)
        with suppress(PermissionError):  # The erasing then fails there too, and says so.
            hold.model_copy(update=changes).save(archive.storage, address)


def release_holds(archive: Archive, orders: Iterable[Withdrawal]) -> None:
    """Delete the holds of some orders, and any hold on the same subjects whose order was never stored.

    A zone that is closed to this user is skipped.
    """
    storage = archive.storage
    internal = archive.root("internal")
    for order in orders:
        for root in (archive.root(level) for level in ("public", "internal") if level in archive.site.zones):
            if storage.is_closed(root):
                continue
            for name in storage.names(layout.holds(root)):
                withdrawal_id = name.removesuffix(".json").rpartition("-")[2]
                address = f"{layout.holds(root)}/{name}"
                if address != layout.hold(root, order.subject, withdrawal_id):
                    continue
                if withdrawal_id == order.id or not storage.stat(layout.withdrawal(internal, withdrawal_id)):
                    storage.remove(address)

"""Tombstones: signed statements that files were deleted on purpose, so that their absence is not taken for damage."""

from typing import Literal

from arno.errors import Damaged, Refused
from arno.namespace.documents import StoredDocument
from arno.namespace.layout import Folder
from arno.namespace.signing import peek
from arno.namespace.storage import Storage
from arno.ref import Ref


class Tombstone(StoredDocument):
    type_name = "tombstone"
    kind: Literal["collected", "withdrawn"]
    address: str
    user: str
    time: float
    reason: str = ""
    # Withdrawing erases the record too, so these keep the artifact's place in its lineage.
    output: Ref | None = None
    step: str | None = None
    inputs: tuple[str, ...] = ()
    withdrawals: tuple[str, ...] = ()  # The withdrawals that erased the files. A tombstone may lack this field.
    lifted: str = ""  # Who let the source be pinned again, and why.


def find(storage: Storage, address: str) -> Tombstone | None:
    """Return the tombstone in the folder at an address, or None. The signature is not checked."""
    if not storage.stat(Folder(address).tombstone):
        return None
    return peek(storage, Folder(address).tombstone, Tombstone)


def refuse_if_gone(storage: Storage, address: str) -> None:
    """Raise `Damaged` if a tombstone says that the files at an address were collected or withdrawn."""
    if tombstone := find(storage, address):
        raise Damaged(f"{storage.uri(address)} was {tombstone.kind}. See: arno lineage")


def refuse_if_withdrawn(storage: Storage, address: str) -> None:
    """Raise `Damaged` if a tombstone says that the files at an address were withdrawn, and not just collected."""
    tombstone = find(storage, address)
    if tombstone and tombstone.kind == "withdrawn":
        raise Damaged(f"{storage.uri(address)} was withdrawn. See: arno lineage")


def require_pinnable(storage: Storage, ref: Ref) -> None:
    """Refuse to pin a source that was withdrawn. If the withdrawal has been lifted, remove the tombstone instead."""
    tombstone = find(storage, ref.address)
    if not tombstone or tombstone.kind != "withdrawn":
        return
    if not tombstone.lifted:
        raise Refused(
            f"{tombstone.user} withdrew this source as it is now ({ref.digest[:12]}). Take that data out of it."
        )
    storage.remove(Folder(ref.address).tombstone)

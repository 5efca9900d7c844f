"""The signed word that files were deleted on purpose, which is what tells that from damage."""

from typing import Literal

from arno.errors import Damaged, Refused
from arno.namespace.documents import Document
from arno.namespace.layout import Folder
from arno.namespace.signing import peek
from arno.namespace.storage import Storage
from arno.ref import Ref


class Tombstone(Document):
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
    withdrawals: tuple[str, ...] = ()  # none in those of Arno's first release
    lifted: str = ""  # who let the source be pinned again, and why


def find(storage: Storage, address: str) -> Tombstone | None:
    if not storage.stat(Folder(address).tombstone):
        return None
    return peek(storage, Folder(address).tombstone, Tombstone)


def refuse_if_gone(storage: Storage, address: str) -> None:
    if tombstone := find(storage, address):
        raise Damaged(f"{storage.uri(address)} was {tombstone.kind}. See: arno lineage")


def refuse_if_withdrawn(storage: Storage, address: str) -> None:
    tombstone = find(storage, address)
    if tombstone and tombstone.kind == "withdrawn":
        raise Damaged(f"{storage.uri(address)} was withdrawn. See: arno lineage")


def require_pinnable(storage: Storage, ref: Ref) -> None:
    if not (tombstone := find(storage, ref.address)) or tombstone.kind != "withdrawn":
        return
    if not tombstone.lifted:
        raise Refused(
            f"{tombstone.user} withdrew this source as it is now ({ref.digest[:12]}). Take that data out of it."
        )
    storage.remove(Folder(ref.address).tombstone)

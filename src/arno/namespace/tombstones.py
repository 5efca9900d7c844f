"""The signed word that files were deleted on purpose, which is what tells that from damage."""

from typing import Literal

from arno.errors import Damaged
from arno.namespace.documents import Document
from arno.namespace.layout import Folder
from arno.namespace.signing import peek
from arno.namespace.storage import Storage
from arno.ref import Ref


class Tombstone(Document):
    kind: Literal["collected", "withdrawn"]
    address: str
    user: str
    time: float
    reason: str = ""
    # Withdrawing erases the record too, so these keep the artifact's place in its lineage.
    output: Ref | None = None
    step: str | None = None
    inputs: tuple[str, ...] = ()


def find(storage: Storage, address: str) -> Tombstone | None:
    if not storage.stat(Folder(address).tombstone):
        return None
    return peek(storage, Folder(address).tombstone, Tombstone)


def refuse_if_gone(storage: Storage, address: str) -> None:
    if tombstone := find(storage, address):
        raise Damaged(f"{storage.uri(address)} was {tombstone.kind}. See: arno lineage")

"""Stored documents: JSON that carries its format version."""

import json
from typing import Any, ClassVar, Self

from pydantic import ValidationError

from arno.encoding import canonical
from arno.errors import ArnoError, Damaged
from arno.namespace.formats import FORMATS
from arno.namespace.storage import Storage
from arno.system.waiting import pauses
from arno.values import Value
from arno.version import __version__


class Incompatible(ArnoError):
    """The document has a newer format than this version of Arno can read."""


def check_format(data: Any, uri: str, newest: int) -> None:
    """Raise `Damaged` if a document has no format version, and `Incompatible` if the version is above `newest`."""
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise Damaged(f"{uri} is damaged: it has no format version.")
    if data["format"] > newest:
        raise Incompatible(
            f"{uri} has format {data['format']}, and Arno {__version__} reads up to format {newest}. Upgrade Arno here."
        )


class StoredDocument(Value):
    type_name: ClassVar[str]  # The key of this kind of document in `FORMATS`.
    format: int = 1

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def save(self, storage: Storage, address: str) -> None:
        """Write this document to an address as canonical JSON, with no signature."""
        storage.write(address, canonical(self.to_json()))

    @classmethod
    def parse(cls, data: Any, uri: str) -> Self:
        """Return the document that some decoded JSON holds, or raise `Damaged` or `Incompatible`, naming `uri`."""
        check_format(data, uri, FORMATS[cls.type_name])
        try:
            return cls.model_validate(data)
        except ValidationError:
            raise Damaged(f"{uri} is damaged: it is not a whole {cls.type_name}.") from None

    @classmethod
    def find(cls, storage: Storage, address: str, wait: float = 0) -> Self | None:
        """Return the document at an address, or None. A document from another host gets `wait` seconds to appear."""
        data = read_json(storage, address, wait)
        return None if data is None else cls.parse(data, storage.uri(address))

    @classmethod
    def load(cls, storage: Storage, address: str, wait: float = 0) -> Self:
        """Return the document at an address as `find` does, but raise `Damaged` if the document is missing."""
        if (document := cls.find(storage, address, wait)) is None:
            raise Damaged(f"{storage.uri(address)} is missing.")
        return document


def read_bytes(storage: Storage, address: str, wait: float = 0) -> bytes | None:
    """Return the bytes at an address, or None if no file has appeared there after `wait` seconds."""
    for _ in pauses(wait):
        try:
            return storage.read(address)
        except FileNotFoundError:
            continue
    return None


def read_json(storage: Storage, address: str, wait: float = 0) -> Any:
    """Return the decoded JSON at an address, or None if no file appears in time. Raise `Damaged` for invalid JSON."""
    data = read_bytes(storage, address, wait)
    try:
        return None if data is None else json.loads(data)
    except ValueError:
        raise Damaged(f"{storage.uri(address)} is damaged: it is not JSON.") from None

"""The reference that travels between steps in place of bytes."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path, PurePosixPath
from textwrap import shorten
from typing import Any, NamedTuple, Protocol

from arno import resolver
from arno.address import Address
from arno.errors import Refused, some
from arno.values import Level, show_size

# A run listens here, because what its flow has read may flow into any later step.
on_read: ContextVar[Callable[["Ref"], None] | None] = ContextVar("on_read", default=None)
# A new thread starts with no context, so what it reads is told to every run of the process.
listeners: list[Callable[["Ref"], None]] = []


def announce_read(ref: "Ref") -> None:
    own = on_read.get()
    for listener in [own] if own else list(listeners):
        listener(ref)


class File(NamedTuple):
    """One file of a Ref, as it was recorded: its `path`, `size` and `sha256`."""

    path: str
    size: int
    sha256: str  # in a listing, empty if the file was not read


class Resolver(Protocol):
    def uri(self, ref: "Ref") -> str: ...
    def origin(self, ref: "Ref") -> str | None: ...
    def value(self, ref: "Ref") -> Any: ...
    def files(self, ref: "Ref") -> list[File]: ...
    def path(self, ref: "Ref") -> Path: ...
    def is_intact(self, ref: "Ref") -> bool: ...
    def select(self, ref: "Ref", paths: Iterable[str]) -> "Ref": ...


class Unknown(BaseException):
    """While planning: the flow needs the result of a step that has not run."""


@dataclass(frozen=True)
class Ref:
    """An artifact or a pinned source, or one path inside it. It holds no data, so it is safe to show.

    `ref / "sub/path"` is a part of it. `digest` is the hash of its files and its value.
    """

    address: str
    digest: str
    subpath: str = ""

    @property
    def sensitivity(self) -> Level:
        """`public`, `internal` or `restricted`."""
        return Address.parse(self.address).level

    @property
    def uri(self) -> str:
        """Where other programs find the files."""
        return self._artifacts().uri(self)

    @property
    def origin(self) -> str | None:
        """What a copied source is a copy of, as in `hf://NAME@REVISION`."""
        return self._artifacts().origin(self)

    @property
    def value(self) -> Any:
        """What the step returned."""
        return self._read().value(self)

    @property
    def size(self) -> int:
        """The bytes in its files."""
        return sum(file.size for file in self._artifacts().files(self))

    def path(self) -> Path:
        """The files on this host: in place on a mount, and otherwise in the local cache."""
        return self._read().path(self)

    def files(self) -> list[File]:
        """The `path`, `size` and `sha256` of each file, as they were recorded."""
        return self._read().files(self)

    def is_intact(self) -> bool:
        """Whether the files are still there as they were recorded. Only those touched since are read."""
        return self._artifacts().is_intact(self)

    def only(self, paths: Iterable[str]) -> "Ref":
        """Some files of a listing. They are copied for a target that cannot reach them, as a whole listing is not."""
        return self._artifacts().select(self, paths)

    def __truediv__(self, subpath: str) -> "Ref":
        inner = PurePosixPath(subpath)
        if inner.is_absolute() or ".." in inner.parts:
            raise Refused(f"{subpath!r} leads out of the Ref: use a relative path without '..'.")
        return replace(self, subpath="/".join(PurePosixPath(self.subpath, inner).parts))

    def whole(self) -> "Ref":
        """The artifact that this is a part of."""
        return replace(self, subpath="")

    def __repr__(self) -> str:
        inner = f" / {self.subpath!r}" if self.subpath and self.sensitivity != "restricted" else ""
        return f"Ref({self.digest[:12]}, {self.sensitivity}){inner}"

    def _repr_html_(self) -> str:
        """For Jupyter. A notebook is saved and shared, so nothing restricted is shown."""
        text, artifacts = f"<b>{escape(repr(self))}</b>", self._artifacts()
        if self.sensitivity == "restricted":
            return text
        resolver.require_readable(self)
        files = artifacts.files(self)
        facts = {
            "Value": shorten(repr(artifacts.value(self)), 300),
            "Files": f"{some(file.path for file in files)} ({show_size(self.size)})" if files else "none",
            "URI": self.uri,
        }
        rows = (
            f"<tr><th>{name}</th><td style='text-align:left'>{escape(fact)}</td></tr>" for name, fact in facts.items()
        )
        return f"{text}<table>{''.join(rows)}</table>"

    def _read(self) -> Resolver:
        if self.digest:  # While planning, a result that is yet to be computed has none.
            resolver.require_readable(self)
        announce_read(self)
        return self._artifacts()

    def _artifacts(self) -> Resolver:
        if not self.digest:
            raise Unknown
        return resolver.current()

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
    """Tell the current run that a Ref was read. In a thread that has no current run, tell every run of the process."""
    current_listener = on_read.get()
    to_tell = [current_listener] if current_listener else list(listeners)
    for listener in to_tell:
        listener(ref)


class File(NamedTuple):
    """One file of a Ref, as it was recorded: its `path`, `size` and `sha256`."""

    path: str
    size: int
    sha256: str  # In a listing, this is empty if the file was not read.


class Resolver(Protocol):
    """What a Ref needs from a host in order to reach its files. `Artifacts` implements this."""

    def uri(self, ref: "Ref") -> str:
        """Return the location where other programs find a Ref's files."""
        ...

    def origin(self, ref: "Ref") -> str | None:
        """Return the place that a copied source was copied from, or None for any other Ref."""
        ...

    def value(self, ref: "Ref") -> Any:
        """Return the value that the step which made the Ref returned."""
        ...

    def files(self, ref: "Ref") -> list[File]:
        """Return the files that a Ref covers, as they were recorded."""
        ...

    def path(self, ref: "Ref") -> Path:
        """Return the path of a Ref's files on this host, fetching the files into the local cache if need be."""
        ...

    def is_intact(self, ref: "Ref") -> bool:
        """Tell whether a Ref's files are still there as they were recorded."""
        ...

    def select(self, ref: "Ref", paths: Iterable[str]) -> "Ref":
        """Return a Ref to only the given files of a listing."""
        ...


class Unknown(BaseException):
    """Raised while a run is only being planned, when the flow needs the result of a step that has not run."""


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
        """The sensitivity of the data: `public`, `internal` or `restricted`."""
        return Address.parse(self.address).level

    @property
    def uri(self) -> str:
        """The location where other programs find the files."""
        return self._artifacts().uri(self)

    @property
    def origin(self) -> str | None:
        """For a copied source, the place that it was copied from, as in `hf://NAME@REVISION`."""
        return self._artifacts().origin(self)

    @property
    def value(self) -> Any:
        """The value that the step returned."""
        return self._read().value(self)

    @property
    def size(self) -> int:
        """The total size of the files, in bytes."""
        return sum(file.size for file in self._artifacts().files(self))

    def path(self) -> Path:
        """Return the path of the files on this host: in place on a mount, and otherwise in the local cache."""
        return self._read().path(self)

    def files(self) -> list[File]:
        """Return the `path`, `size` and `sha256` of each file, as they were recorded."""
        return self._read().files(self)

    def is_intact(self) -> bool:
        """Tell whether the files are still there as they were recorded. Only files touched since then are read."""
        return self._artifacts().is_intact(self)

    def only(self, paths: Iterable[str]) -> "Ref":
        """Return a Ref to some files of a listing.

        These files are copied for a target that cannot reach them, whereas a whole listing is never copied.
        """
        return self._artifacts().select(self, paths)

    def __truediv__(self, subpath: str) -> "Ref":
        inner = PurePosixPath(subpath)
        if inner.is_absolute() or ".." in inner.parts:
            raise Refused(f"{subpath!r} leads out of the Ref: use a relative path without '..'.")
        return replace(self, subpath="/".join(PurePosixPath(self.subpath, inner).parts))

    def whole(self) -> "Ref":
        """Return the Ref of the whole artifact that this Ref is a part of."""
        return replace(self, subpath="")

    def __repr__(self) -> str:
        inner = f" / {self.subpath!r}" if self.subpath and self.sensitivity != "restricted" else ""
        return f"Ref({self.digest[:12]}, {self.sensitivity}){inner}"

    def _repr_html_(self) -> str:
        """Show the Ref in Jupyter. A notebook is saved and shared, so nothing restricted is shown."""
        text = f"<b>{escape(repr(self))}</b>"
        artifacts = self._artifacts()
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
        """Check that the data may be read, announce the read, and return the resolver that does the reading."""
        if self.digest:  # While planning, a result that is yet to be computed has none.
            resolver.require_readable(self)
        announce_read(self)
        return self._artifacts()

    def _artifacts(self) -> Resolver:
        """Return the current resolver. Raise `Unknown` if this Ref stands for the result of a step that has not run."""
        if not self.digest:
            raise Unknown
        return resolver.current()

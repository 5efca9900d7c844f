"""Pins of collections that others keep writing to. Nothing watches them: each file is checked as it is read."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from arno.errors import Refused
from arno.namespace import tombstones
from arno.namespace.layout import Folder
from arno.namespace.manifests import SELECTION, Manifest
from arno.namespace.storage import Storage
from arno.ref import Ref


@dataclass(frozen=True)
class Choice:
    """Which files belong. Patterns are those of .gitignore, without regard to case."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    largest: int | None = None  # a larger file is listed, and never opened

    @cached_property
    def _patterns(self) -> list[Any]:
        from pathspec import GitIgnoreSpec

        try:
            return [GitIgnoreSpec.from_lines(map(str.lower, lines)) for lines in (self.include, self.exclude)]
        except ValueError as error:
            raise Refused(f"A pattern cannot be read: {error}") from None

    def enters(self, folder: str) -> bool:
        return not self._patterns[1].match_file(f"{folder.lower()}/")

    def takes(self, path: str) -> bool:
        include, exclude = self._patterns
        return (not self.include or include.match_file(path.lower())) and not exclude.match_file(path.lower())


def select(storage: Storage, ref: Ref, whole: Manifest, paths: Iterable[str]) -> Ref:
    wanted = set(paths)
    if not whole.changing:
        raise Refused(f"{ref!r} is not a listing. For a part of it, use ref / 'path'.")
    files = tuple(file for file in whole.files if file.path in wanted)
    if len(files) < len(wanted):
        raise Refused(f"{len(wanted) - len(files)} of the paths are not in {ref!r}.")
    return _pin_beside(storage, ref, Manifest(files=files, value=SELECTION, location=whole.location))


def without(storage: Storage, ref: Ref, whole: Manifest, contents: Container[str]) -> Ref:
    """A listing as it would have been without the files that have some SHA-256."""
    files = tuple(file for file in whole.files if file.sha256 not in contents)
    return _pin_beside(storage, ref, whole.model_copy(update={"files": files, "single": whole.single and bool(files)}))


def _pin_beside(storage: Storage, ref: Ref, manifest: Manifest) -> Ref:
    digest = manifest.digest
    pinned = Ref(f"{Folder(ref.address).parent}/{digest}", digest)
    tombstones.require_pinnable(storage, pinned)
    manifest.save(storage, Folder(pinned.address).manifest)
    return pinned

"""The files that a project's runs have read, and which of them a path or a digest names."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from arno.address import is_address
from arno.catalog import naming
from arno.catalog.archive import Archive
from arno.catalog.found_files import every_file_read
from arno.encoding import fingerprint
from arno.errors import Damaged
from arno.namespace import layout, sources
from arno.namespace.access import Access, beneath
from arno.namespace.layout import Folder
from arno.namespace.manifests import Manifest
from arno.namespace.storage import join
from arno.ref import Ref

SHORTEST_DIGEST = 8


class DataName(NamedTuple):
    """A word from the command line that stands for some data."""

    word: str
    location: str  # The word as a path or URI.
    is_digest: bool

    @classmethod
    def parse(cls, word: str, access: Access) -> "DataName":
        """Read a word as a location, and as a digest too if it is in lower-case hexadecimal and is no local path."""
        is_digest = "/" not in word and not os.path.exists(word) and set(word) <= set("0123456789abcdef")
        return cls(word, sources.normalise(word, access), is_digest)

    @property
    def hash(self) -> str:
        """The hash that a withdrawal keeps of the name, so that it can be found when the file and its pins are gone."""
        return fingerprint("withdrawn", self.word if self.is_digest else self.location)

    def abbreviates(self, digest: str) -> bool:
        """Tell whether the name is the start of a digest, and is long enough to stand for it."""
        return self.is_digest and len(self.word) >= SHORTEST_DIGEST and digest.startswith(self.word)


class KnownFile(NamedTuple):
    """One version of a file that a run has read."""

    path: str
    sha256: str


@dataclass
class KnownFiles:
    """The files that runs have read, sorted by whether a name covers them."""

    named: set[KnownFile] = field(default_factory=set)  # The name stands for just this file.
    in_folder: dict[KnownFile, str] = field(default_factory=dict)  # Each with its path within the named folder.
    elsewhere: set[KnownFile] = field(default_factory=set)
    versions: list[set[str]] = field(default_factory=list)  # The contents of the folder, each time it was pinned whole.
    pins_within: dict[str, set[str]] = field(default_factory=dict)  # The contents of pins that lie in it, by address.

    @property
    def contents(self) -> set[str]:
        """The SHA-256 of every version of every file that the name covers."""
        return {file.sha256 for file in (*self.named, *self.in_folder)}


def known_files(archives: Iterable[Archive], name: DataName) -> KnownFiles:
    """Return what the runs of some projects have pinned, and what their steps have read by themselves."""
    found = KnownFiles()
    for archive in archives:
        for pin in naming.pins(archive):
            with suppress(Damaged, PermissionError):  # The survey reports what cannot be read.
                _sort_pin(found, archive, name, pin)
        for path, sha256 in every_file_read(archive):
            _sort_file(found, archive, name, KnownFile(archive.access.unmounted(path), sha256))
    return found


def present_contents(archive: Archive, location: str, folder_too: bool = False) -> set[str]:
    """Return the SHA-256 that a file has now or, with `folder_too`, that of each file in a folder.

    Empty files are left out: they are all alike, and are never withdrawn. The result is empty for a location that may
    not be read, and for an `hf://` address.
    """
    storage = archive.storage
    if location.startswith("hf://"):  # Only the copy of a download is Arno's concern.
        return set()
    with suppress(PermissionError):
        if stat := storage.stat(location):
            return {storage.sha256(location, stat.size)} if stat.size else set()
        files = storage.walk(location) if folder_too else {}
        return {storage.sha256(join(location, path), stat.size) for path, stat in files.items() if stat.size}
    return set()


def _sort_pin(found: KnownFiles, archive: Archive, name: DataName, pin: Ref) -> None:
    """Add the files of one pinned source to `found`, each according to whether the name covers it."""
    manifest = Manifest.load(archive.storage, Folder(pin.address).manifest)
    base = manifest.location or str(manifest.copy_of)
    files = {KnownFile(join(base, file.path), file.sha256): file.path for file in manifest.files if file.size}
    files = {file: path for file, path in files.items() if file.sha256}
    is_named_whole = (
        name.word in (base, base.partition("@")[0])
        or name.abbreviates(pin.digest)
        or Folder(pin.address).parent == layout.source(archive.root(pin.sensitivity), name.location)
    )
    if is_named_whole and manifest.single:
        found.named.update(files)
        return
    if is_named_whole:
        found.in_folder.update(files)
    else:
        for file in files:
            _sort_file(found, archive, name, file)
    inside = [file for file in files if file in found.in_folder]
    if not inside:
        return
    contents = {file.sha256 for file in inside}
    if is_named_whole or beneath(base, name.location) is not None:
        found.pins_within[pin.address] = contents
    is_selection = manifest.changing and not manifest.is_listing
    is_of_a_folder_above = manifest.location and not manifest.single and beneath(name.location, base) is not None
    if (is_named_whole or is_of_a_folder_above) and not is_selection:
        found.versions.append(contents)


def _sort_file(found: KnownFiles, archive: Archive, name: DataName, file: KnownFile) -> None:
    """Add one file to `found`: as the named file, as a file in the named folder, or as a user's file elsewhere."""
    path_within = beneath(file.path, name.location)
    if path_within == "" or name.abbreviates(file.sha256):
        found.named.add(file)
    elif path_within:
        found.in_folder[file] = path_within.removeprefix("/")
    elif _is_a_users_file(archive, file.path):
        found.elsewhere.add(file)


def _is_a_users_file(archive: Archive, path: str) -> bool:
    """Tell whether a path lies outside the namespace, where Arno keeps only copies and results."""
    if is_address(path) or not (path.startswith("/") or "://" in path):
        return False
    return "/out/" not in path or not naming.address_at(archive, path)

"""What a project has pinned as restricted, so that the same data stays restricted under any other name.

The list lies in the internal zone, because every member and every worker must be able to consult it. It therefore holds
only sizes and hashes, and no name or text.
"""

import hashlib
import os
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from arno.encoding import fingerprint
from arno.errors import Damaged
from arno.namespace.documents import StoredDocument
from arno.namespace.layout import Folder
from arno.namespace.manifests import Manifest
from arno.namespace.storage import Storage, join
from arno.ref import File

STALE_LISTING_SECONDS = 70  # NFS may list a deleted file for a minute.
_MOST_PARTS = 16
_HASH_DIGITS = 32
_TINY_BYTES = 8


class RestrictionsPart(StoredDocument):
    """One addition to the list. The list is the union of its parts, so writers need no lock."""

    type_name = "restrictions"
    places: tuple[str, ...] = ()  # A hash of the location of each file or folder that was pinned.
    contents: dict[int, str] = {}  # For each size, the hashes of the files of that size, with spaces between them.
    declassified: tuple[str, ...] = ()  # The hashes of the files that an approver has let out.


def _hash_of_place(location: str) -> str:
    """Return the hash that stands for a location in the list, so that the list reveals no name."""
    return hashlib.sha256(b"arno:place\0" + os.fsencode(location)).hexdigest()[:_HASH_DIGITS]


def _hash_of_contents(sha256: str) -> str:
    """Shorten a file's SHA-256 to the digits that the list keeps."""
    return sha256[:_HASH_DIGITS]


def _by_size(files: Iterable[File]) -> dict[int, str]:
    """Group the hashes of some files by size. Empty files are all alike, so they are left out."""
    hashes: defaultdict[int, set[str]] = defaultdict(set)
    for file in files:
        if file.size and file.sha256:
            hashes[file.size].add(_hash_of_contents(file.sha256))
    return {size: " ".join(sorted(alike)) for size, alike in hashes.items()}


class Restrictions:
    """The places and the contents that one project has pinned as restricted, less what has been declassified."""

    def __init__(self, storage: Storage) -> None:
        """Read the project's list. If none is stored, make one from any restricted pins, and store it if allowed."""
        self._storage = storage
        self._folder = f"{storage.access.root('internal')}/restricted"
        self._stored_names: list[str] = []
        self._read_names: set[str] = set()
        self._places: set[str] = set()
        self._declassified: set[str] = set()
        self._contents: dict[int, set[str]] = {}
        self._packed_contents: dict[int, list[str]] = {}  # A size is unpacked only when a file of that size is met.
        self._known_folders: dict[str, bool] = {}
        self.refresh()
        if not self._stored_names:
            self._list_earlier_pins()

    @property
    def is_empty(self) -> bool:
        """Whether no place and no contents are listed as restricted."""
        return not (self._places or self._contents or self._packed_contents)

    @property
    def has_declassified_files(self) -> bool:
        return bool(self._declassified)

    def refresh(self) -> None:
        """Read the parts that other runs have added since the last time. Raise `Damaged` if one cannot be read."""
        deadline = time.monotonic() + STALE_LISTING_SECONDS
        while True:
            names = [name for name in self._storage.names(self._folder) if not name.startswith(".")]
            unread = [name for name in names if name not in self._read_names]
            parts = self._storage.each(self._read_part, unread)
            for name, part in zip(unread, parts, strict=True):
                if part:
                    self._include(part)
                    self._read_names.add(name)
            missing = [name for name in unread if name not in self._read_names]
            if not missing:  # Otherwise another run has merged the parts meanwhile.
                self._stored_names = names
                return
            if time.monotonic() > deadline:
                raise Damaged(
                    f"{self._storage.uri(f'{self._folder}/{missing[0]}')} is listed and cannot be read. "
                    "It says which data is restricted, so restore it from a backup."
                )
            time.sleep(0.05)

    def holds_place(self, location: str) -> bool:
        """Tell whether a location, or a folder above it, was pinned as restricted."""
        if not self._places:
            return False
        return _hash_of_place(location) in self._places or self._holds_folder(location.rpartition("/")[0])

    def has_file_of_size(self, size: int) -> bool:
        """Tell whether a file of this size could have restricted contents, which spares hashing all the others."""
        return size in self._contents or size in self._packed_contents

    def holds_file(self, folder: str, file: File) -> bool:
        """Tell whether a file in a folder is restricted, by its contents or by where it lies.

        A file whose contents have been declassified is never restricted.
        """
        if _hash_of_contents(file.sha256) in self._declassified:
            return False
        return self._holds_contents(file) or self.holds_place(join(folder.removesuffix("/"), file.path) or "/")

    def add(self, locations: Iterable[str], files: Iterable[File]) -> None:
        """Record that some locations, and the contents of some files, were pinned as restricted."""
        places = tuple(sorted(_hash_of_place(location) for location in locations if not self.holds_place(location)))
        contents = _by_size(file for file in files if not self._holds_contents(file))
        # Even an empty part says that the earlier pins need not be searched.
        if places or contents or not self._stored_names:
            self._store(RestrictionsPart(places=places, contents=contents))

    def add_outputs(self, files: Iterable[File]) -> None:
        """Record the contents of restricted outputs that have been copied out of their zone.

        A file that a lower zone has pinned too, such as a base model's tokenizer, is left out. So is a tiny one, since
        other files would have the same contents by chance.
        """
        manifests = self._storage.each(lambda pin: Manifest.find(self._storage, pin.manifest), self._lower_pins())
        ordinary = {file.sha256 for manifest in manifests if manifest for file in manifest.files}
        self.add((), (file for file in files if file.size > _TINY_BYTES and file.sha256 not in ordinary))

    def declassify(self, files: Iterable[File]) -> None:
        """Record that an approver has let some files out, wherever they lie from now on."""
        hashes = {_hash_of_contents(file.sha256) for file in files if file.sha256} - self._declassified
        if hashes:
            self._store(RestrictionsPart(declassified=tuple(sorted(hashes))))

    def _read_part(self, name: str) -> RestrictionsPart | None:
        """Read one stored part of the list, or return None if the part is gone. Raise `Damaged` if it is damaged."""
        try:
            return RestrictionsPart.find(self._storage, f"{self._folder}/{name}")
        except Damaged as error:
            raise Damaged(f"{error} It says which data is restricted, so restore it from a backup.") from None

    def _include(self, part: RestrictionsPart) -> None:
        """Add a part's places, contents and declassified files to the list in memory. Nothing is written."""
        self._places.update(part.places)
        self._declassified.update(part.declassified)
        for size, hashes in part.contents.items():
            self._packed_contents.setdefault(size, []).append(hashes)
        self._known_folders = {}

    def _holds_folder(self, folder: str) -> bool:
        """Tell whether a folder, or a folder above it, was pinned as restricted, and remember the answer."""
        if not folder:
            return False
        is_held = self._known_folders.get(folder)
        if is_held is None:
            is_held = self._known_folders[folder] = self.holds_place(folder)
        return is_held

    def _holds_contents(self, file: File) -> bool:
        """Tell whether a file's size and hash are listed as restricted, even if the file has been declassified."""
        return self.has_file_of_size(file.size) and _hash_of_contents(file.sha256) in self._hashes_of_size(file.size)

    def _hashes_of_size(self, size: int) -> set[str]:
        """Return the hashes of the restricted files of one size, unpacking any that are still packed."""
        hashes = self._contents.setdefault(size, set())
        for packed in self._packed_contents.get(size, ()):
            hashes.update(packed.split())
        self._packed_contents.pop(size, None)
        return hashes

    def _store(self, part: RestrictionsPart) -> None:
        """Write a new part. When there are many, write their union in their place, so that reading stays cheap."""
        self._include(part)
        merged_names = self._stored_names if len(self._stored_names) >= _MOST_PARTS else []
        if merged_names:
            part = self._union()
        name = f"{fingerprint('restrictions', part.to_json())[:_HASH_DIGITS]}.json"
        part.save(self._storage, f"{self._folder}/{name}")
        self._read_names.add(name)
        for merged in set(merged_names) - {name}:
            self._storage.remove(f"{self._folder}/{merged}")
        self._stored_names = [name] if merged_names else [*self._stored_names, name]

    def _union(self) -> RestrictionsPart:
        """Return the whole list in memory as one part, which can replace the stored parts."""
        sizes = {*self._contents, *self._packed_contents}
        return RestrictionsPart(
            places=tuple(sorted(self._places)),
            contents={size: " ".join(sorted(self._hashes_of_size(size))) for size in sizes},
            declassified=tuple(sorted(self._declassified)),
        )

    def _list_earlier_pins(self) -> None:
        """Make the list from the pins themselves, for a project that has restricted pins and no list yet."""
        access = self._storage.access
        pins = self._pins_in(access.root("restricted")) if "restricted" in access.zones else []
        if not pins:
            return
        places: set[str] = set()
        files: list[File] = []
        for pin in pins:
            manifest = Manifest.find(self._storage, pin.manifest)
            if manifest and manifest.location:  # A download is restricted only by association.
                places.add(join(manifest.location, manifest.files[0].path if manifest.single else ""))
                files += manifest.files
        lower_pins = self._lower_pins()
        copies = (Manifest.find(self._storage, pin.manifest) for pin in lower_pins if self._storage.stat(pin.origin))
        declassified = {_hash_of_contents(file.sha256) for copy in copies if copy for file in copy.files}
        part = RestrictionsPart(
            places=tuple(sorted(map(_hash_of_place, places))),
            contents=_by_size(files),
            declassified=tuple(sorted(declassified)),
        )
        with suppress(PermissionError):  # For someone who may only read, the list stays in memory.
            self._store(part)

    def _lower_pins(self) -> list[Folder]:
        """Return the folder of each pin in the internal and the public zone."""
        access = self._storage.access
        return [*self._pins_in(access.root("internal")), *self._pins_in(access.root("public"))]

    def _pins_in(self, root: str) -> list[Folder]:
        """Return the folder of each pin in a zone. A zone that is closed to this user has none."""
        try:
            stored = self._storage.paths(f"{root}/sources", enters=lambda inner: inner.count("/") < 2)
        except PermissionError:
            return []
        manifests = (path for path in stored if path.count("/") == 2 and path.endswith("/manifest.json"))
        return [Folder(f"{root}/sources/{path.removesuffix('/manifest.json')}") for path in manifests]

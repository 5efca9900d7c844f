"""How much a project's zones hold. On a mount, an output's size is taken from its manifest and not file by file."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from arno.errors import ArnoError
from arno.namespace.layout import Folder
from arno.namespace.manifests import Manifest
from arno.namespace.storage import Storage
from arno.namespace.trees import SNAPSHOTS
from arno.ref import File


class Stored(NamedTuple):
    """One file, or the whole of one output."""

    address: str
    size: int
    modified: float


def everything(storage: Storage) -> Iterator[Stored]:
    """Yield what lies in the zones that this user may read. Hard links count once."""
    counter = _Counter(storage)
    for root in storage.open_zones(storage.names):
        if storage.local(root):
            yield from counter.beneath(root)
        else:  # A listing of S3 gives the sizes of a thousand objects in one request.
            yield from (Stored(f"{root}/{name}", stat.size, stat.modified) for name, stat in storage.walk(root).items())


class _Counter:
    """Goes through zones that are mounted, and remembers the files that a later output may be linked to."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.listed: set[int] = set()  # the hash of each file of the manifests so far
        self.inodes: set[tuple[int, int]] = set()

    def beneath(self, root: str) -> Iterator[Stored]:
        """Yield what lies beneath an address. A folder that has vanished, or may not be opened, is passed over."""
        waiting = [(root, False)]
        while waiting:
            address, is_in_output = waiting.pop()
            with suppress(FileNotFoundError, PermissionError), os.scandir(str(self.storage.local(address))) as found:
                entries = {entry.name: entry for entry in found if entry.name != SNAPSHOTS}
                if not is_in_output and (output := self._output(Folder(address), entries)):
                    yield output
                    del entries["out"]
                for name, entry in entries.items():
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append((f"{address}/{name}", is_in_output or name == "out"))
                    elif entry.is_file(follow_symlinks=False):
                        yield from self._file(f"{address}/{name}", entry)

    def _file(self, address: str, entry: os.DirEntry[str]) -> Iterator[Stored]:
        """Yield a file, unless it has just been deleted or has been counted under another name."""
        with suppress(FileNotFoundError):
            status = entry.stat()
            if status.st_nlink > 1:
                if (status.st_dev, status.st_ino) in self.inodes:
                    return
                self.inodes.add((status.st_dev, status.st_ino))
            yield Stored(address, status.st_size, status.st_mtime)

    def _output(self, folder: Folder, entries: dict[str, os.DirEntry[str]]) -> Stored | None:
        """Return a folder's output, with the size that its manifest gives, or None unless it is sure to be whole."""
        if not {"out", "manifest.json"} <= entries.keys() or "gone.json" in entries:
            return None
        try:
            manifest = Manifest.load(self.storage, folder.manifest)
        except (ArnoError, OSError):
            return None
        if manifest.location and "staged.json" not in entries:  # The copy of this source is unfinished.
            return None
        files = [file for file in manifest.files if file.sha256]
        repeated = [file for file in files if hash(file) in self.listed]
        self.listed.update(map(hash, files))
        size = sum(file.size for file in files)
        if repeated and self._are_links(folder, repeated):
            size -= sum(file.size for file in repeated)
        return Stored(folder.out, size, entries["manifest.json"].stat().st_mtime)

    def _are_links(self, folder: Folder, repeated: list[File]) -> bool:
        """Tell whether the files that an output has in common with others are hard links, going by the largest."""
        largest = max(repeated, key=lambda file: file.size)
        with suppress(OSError):
            return os.stat(f"{self.storage.local(folder.out)}/{largest.path}").st_nlink > 1
        return False

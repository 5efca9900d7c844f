"""The bounded local copy of artifacts, on a host that has no mount."""

import fcntl
import os
import shutil
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import IO

from arno.encoding import canonical, fingerprint
from arno.errors import ArnoError, Damaged
from arno.host import home, locked
from arno.namespace.documents import read_json
from arno.namespace.manifests import File, faults
from arno.namespace.s3 import PARALLEL
from arno.namespace.storage import Storage, join
from arno.values import show_size


def fetch(storage: Storage, location: str, files: Sequence[File], folder: Path) -> None:
    """Copy files to a local folder, checking each against its digest."""

    def one(file: File) -> None:
        origin = join(location, file.path)
        try:
            whole = storage.transfer(origin, str(folder / file.path), file.size) == file.sha256
        except FileNotFoundError:
            raise Damaged(f"{storage.uri(origin)} is missing.") from None
        if not whole:
            raise Damaged(f"{storage.uri(origin)} does not match its recorded SHA-256.")

    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(PARALLEL) as pool:
        list(pool.map(one, files))


class LocalCache:
    """Each entry has a `size` file. A shared lock on it means in use, and its time gives the order of eviction."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.limit = storage.access.cache.limit
        self.root = Path(storage.access.cache.folder or home() / "cache").expanduser()
        self.held: dict[Path, IO[str]] = {}

    def folder(self, location: str, files: Sequence[File]) -> Path:
        entry = self.root / fingerprint("cache", [self.storage.uri(location), list(files)])[:32]
        if entry not in self.held:
            self._reserve(entry, sum(file.size for file in files))
            origin = {"location": self.storage.uri(location), "contents": [file.sha256 for file in files]}
            self.storage.write(str(entry / "origin.json"), canonical(origin))
        with locked(entry / "filled") as marker:
            filled = os.fstat(marker.fileno())
            wrong = set(faults(self.storage, str(entry / "files"), files, filled.st_mtime if filled.st_size else 0))
            if wrong or not filled.st_size:
                marker.truncate(0)
                fetch(self.storage, location, [file for file in files if file.path in wrong], entry / "files")
                marker.write("whole")
        return entry / "files"

    @contextmanager
    def borrowing(self) -> Iterator[None]:
        """Let what is fetched inside be evicted afterwards, so that a collection may be larger than the cache."""
        before = set(self.held)
        try:
            yield
        finally:
            for entry in set(self.held) - before:
                self.held.pop(entry).close()

    def erase(self, places: Iterable[str], contents: Container[str]) -> None:
        """Delete the copies of some folders or contents, even those in use, and any whose origin is not recorded."""
        places = set(places)
        for entry in (folder.parent for folder in self.root.glob("*/files")):
            if origin := read_json(self.storage, str(entry / "origin.json")):
                above = accumulate(origin["location"].split("/"), "{}/{}".format)
                if places.intersection(above) or any(sha256 in contents for sha256 in origin["contents"]):
                    self.storage.remove(str(entry / "files"))
            elif not _evict(entry / "size") or (entry / "files").exists():
                raise ArnoError(f"{entry} may be a copy, and is in use or cannot be deleted")

    def _reserve(self, entry: Path, size: int) -> None:
        self.root.mkdir(parents=True, exist_ok=True, mode=0o700)
        with locked(self.root / "lock"):
            others = sorted((p for p in self.root.glob("*/size") if p.parent != entry), key=os.path.getmtime)
            sizes = {path: int(path.read_text() or 0) for path in others}
            excess = size + sum(sizes.values()) - self.limit
            for path in others if size <= self.limit else []:
                if excess > 0 and _evict(path):
                    excess -= sizes[path]
            if excess > 0:
                raise ArnoError(
                    f"{show_size(size)} of input does not fit in the cache at {self.root}, which is limited to "
                    f"{show_size(self.limit)} with what is in use. Raise cache.limit, or stream it with ctx.open."
                )
            entry.mkdir(exist_ok=True)
            (entry / "size").write_text(str(size))
            self.held[entry] = (entry / "size").open()
            fcntl.flock(self.held[entry], fcntl.LOCK_SH)


def _evict(size_file: Path) -> bool:
    with size_file.open("a") as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        shutil.rmtree(size_file.parent, ignore_errors=True)
    return True

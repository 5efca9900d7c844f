"""The bounded local copy of artifacts, on a host that has no mount."""

import atexit
import fcntl
import os
import shutil
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import IO

from arno.encoding import canonical, fingerprint
from arno.errors import ArnoError, Damaged
from arno.namespace.documents import read_json
from arno.namespace.manifests import faults
from arno.namespace.s3 import PARALLEL
from arno.namespace.storage import Storage, join
from arno.ref import File
from arno.system.host import home, locked
from arno.values import show_size


def fetch(storage: Storage, location: str, files: Sequence[File], folder: Path) -> None:
    """Copy files from `location` to a local folder. Raise `Damaged` if one is missing or has another SHA-256."""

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
        if len(files) > 1:
            list(pool.map(one, files))
        else:
            for file in files:
                one(file)


class LocalCache:
    """Keeps local copies of files within a limit, and evicts the copies that were used longest ago.

    Each entry has a `size` file, whose time gives the order of eviction. The file `total` has the sum of the sizes.
    A process names the entries that it uses in a file of its own under `leases`, and holds a lock on that file.
    """

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.limit = storage.access.cache.limit
        self.root = Path(storage.access.cache.folder or home() / "cache").expanduser()
        self.held: dict[str, None] = {}  # The entries that this process uses, in the order that they were taken.
        self._lease: IO[str] | None = None

    def folder(self, location: str, files: Sequence[File], is_restricted: bool = False) -> Path:
        """Return a local folder with a copy of some files from `location`, fetching any that are missing or changed.

        Unused copies may be evicted to make room, and an error is raised if the files still do not fit. A restricted
        copy stays only for as long as a process is using it.
        """
        entry = self.root / fingerprint("cache", [self.storage.uri(location), list(files)])[:32]
        if entry.name not in self.held:
            self._reserve(entry, sum(file.size for file in files))
            if is_restricted:
                self._mark_restricted(entry)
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
        before = len(self.held)
        try:
            yield
        finally:
            while len(self.held) > before:
                name, _ = self.held.popitem()
                self._note(f"-{name}")

    def erase(self, places: Iterable[str], contents: Container[str]) -> None:
        """Delete the cached copies that came from under `places`, or that hold a file whose SHA-256 is in `contents`.

        Copies that are in use go too, and so does any whose origin is not recorded. Raise an error if one remains.
        """
        places = set(places)
        for entry in (folder.parent for folder in self.root.glob("*/files")):
            origin = read_json(self.storage, str(entry / "origin.json"))
            above = accumulate(origin["location"].split("/"), "{}/{}".format) if origin else ()
            if not origin or places.intersection(above) or any(sha256 in contents for sha256 in origin["contents"]):
                self.storage.remove(str(entry / "files"))
                if (entry / "files").exists():
                    raise ArnoError(f"{entry / 'files'} is still there after it was deleted")

    def drop_restricted(self) -> None:
        """Delete the restricted copies that no process is using, including those of processes that were killed.

        A failure to delete is ignored, and is left for the next call.
        """
        if not (markers := list(self.root.glob("restricted/*"))):
            return
        with suppress(OSError), locked(self.root / "lock"):  # What cannot go now goes the next time.
            in_use = self._in_use()
            for marker in (marker for marker in markers if marker.name not in in_use):
                self.storage.remove(str(self.root / marker.name))
                marker.unlink(missing_ok=True)
            (self.root / "total").unlink(missing_ok=True)  # It is added up again when it is next needed.

    def _mark_restricted(self, entry: Path) -> None:
        """Mark a cache entry as restricted, and arrange to drop unused restricted copies when this process exits."""
        (self.root / "restricted").mkdir(exist_ok=True)
        (self.root / "restricted" / entry.name).touch()
        atexit.unregister(self._release)
        atexit.register(self._release, os.getpid())

    def _release(self, process: int) -> None:
        """Give up this process's cache entries, and delete the restricted copies that are then unused.

        Do nothing unless this process has the id `process`, so that a forked child gives up nothing of its parent's.
        """
        if self._lease and os.getpid() == process:
            self._lease.close()
            self._lease = None
            self.held.clear()
            self.drop_restricted()

    def _reserve(self, entry: Path, size: int) -> None:
        """Make room for an entry if it is new, and record that this process is using the entry."""
        self.root.mkdir(parents=True, exist_ok=True, mode=0o700)
        with locked(self.root / "lock"):
            if not (entry / "size").exists():
                total = _number(self.root / "total")
                if total is None or total + size > self.limit:
                    total = self._make_room(size)
                (self.root / "total").write_text(str(total + size))
                entry.mkdir(exist_ok=True)
            (entry / "size").write_text(str(size))
            self.held[entry.name] = None
            self._note(f"+{entry.name}")

    def _make_room(self, size: int) -> int:
        """Evict unused entries until `size` more bytes fit, and return the size of what stays.

        A tenth of the limit is freed beyond what is needed, so that this is seldom called. Raise an error if the bytes
        cannot be made to fit.
        """
        sizes = {file.parent: _number(file) or 0 for file in sorted(self.root.glob("*/size"), key=os.path.getmtime)}
        total = sum(sizes.values())
        in_use = self._in_use()
        if total + size > self.limit and size <= self.limit:
            for entry in (entry for entry in sizes if entry.name not in in_use):
                if total + size > 0.9 * self.limit:
                    shutil.rmtree(entry, ignore_errors=True)
                    total -= sizes[entry]
        if total + size > self.limit:
            raise ArnoError(
                f"{show_size(size)} of input does not fit in the cache at {self.root}, which is limited to "
                f"{show_size(self.limit)} with what is in use. Raise cache.limit, or stream it with ctx.open."
            )
        return total

    def _note(self, line: str) -> None:
        """Add a line to this process's lease: `+ENTRY` when it takes an entry, and `-ENTRY` when it gives one up."""
        if not self._lease:
            (self.root / "leases").mkdir(exist_ok=True)
            self._in_use()  # This clears away the leases of processes that have ended.
            self._lease = (self.root / "leases" / os.urandom(8).hex()).open("a", buffering=1)
            fcntl.flock(self._lease, fcntl.LOCK_SH)
        self._lease.write(f"{line}\n")

    def _in_use(self) -> set[str]:
        """Return the entries that live processes are using, and delete the leases of processes that have ended."""
        found: set[str] = set()
        for lease in self.root.glob("leases/*"):
            with lease.open("r+") as handle:
                try:
                    fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    last_word = {line[1:]: line[0] for line in handle.read().split()}
                    found.update(name for name, sign in last_word.items() if sign == "+")
                else:
                    lease.unlink()
        return found


def _number(file: Path) -> int | None:
    """Return the integer that a file holds, or None if the file is missing or holds something else."""
    with suppress(FileNotFoundError, ValueError):
        return int(file.read_text())
    return None

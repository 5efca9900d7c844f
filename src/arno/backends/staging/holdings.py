"""What this user's drivers remember of the files that a staged target has, so that placement need not ask it."""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from arno.backends.staging.login_side.clearing import NOTED_DIGITS
from arno.backends.staging.parcels import StagedFile
from arno.encoding import fingerprint
from arno.namespace import layout
from arno.ref import File
from arno.site.site_file import Target
from arno.system import host

_LEAST_TWIN_BYTES = 2**20


class Holdings:
    """Estimates which files one staged target has. What is really sent is decided by asking the target."""

    def __init__(self, project: str, target: Target) -> None:
        assert target.staged
        self._keep_seconds = target.staged.keep_seconds
        name = fingerprint("staging folder", [project, target.ssh, target.staged.folder])[:32]
        self._file = host.home() / "staging" / name
        self._known: set[str] = set()
        self._twins: dict[str, str] = {}
        self._lock = threading.Lock()
        with suppress(OSError):
            if time.time() - self._file.stat().st_mtime < self._keep_seconds:
                self._known = set(self._file.read_text().split())

    def bytes_to_send(self, files: Iterable[File]) -> int:
        """Return the total size of the given files that the target is not known to have. Equal files count once."""
        return sum({sha256: size for _, size, sha256 in files if sha256[:NOTED_DIGITS] not in self._known}.values())

    def has_any(self, contents: Iterable[str]) -> bool:
        """Tell whether the target is known to have a file with one of some SHA-256s."""
        return any(sha256[:NOTED_DIGITS] in self._known for sha256 in contents)

    def add(self, files: Iterable[StagedFile]) -> None:
        """Note that the target has some files. Restricted files are left out, since they do not stay there."""
        files = list(files)
        lasting = {file.sha256[:NOTED_DIGITS] for file in files if layout.level_of(file.address) != "restricted"}
        with self._lock, suppress(OSError):
            for file in files:
                if file.size >= _LEAST_TWIN_BYTES and not layout.is_source(file.address):
                    self._twins[file.sha256] = file.address
            new = lasting - self._known
            self._known |= new
            self._file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with self._file.open("a") as notes:
                notes.write("".join(f"{each}\n" for each in new))
            os.utime(self._file)

    def replace(self, listed: list[str]) -> None:
        """Take the target's own list in place of all that was noted."""
        with self._lock, suppress(OSError):
            self._known = set(listed)
            self._file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._file.write_text("".join(f"{each}\n" for each in listed))

    def twin_of(self, file: StagedFile) -> str | None:
        """Return the address of a large file with the same contents that this process has sent or brought back."""
        return self._twins.get(file.sha256)

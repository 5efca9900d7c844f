"""The user's own files, as a worker gets at them: in place, or from what the driver has sent."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Protocol

from arno.errors import Damaged
from arno.namespace.artifacts import Artifacts
from arno.namespace.observations import FolderEntry, Lack, Neighbourhood
from arno.namespace.storage import join
from arno.ref import File, Ref
from arno.worker.job import Job
from arno.worker.observing import file_states


class Lacking(Exception):
    """The attempt cannot go on without something that only the driver can give it."""

    def __init__(self, lack: Lack) -> None:
        super().__init__()
        self.lack = lack


class Originals(Protocol):
    """Paths here are those of the machine that runs the flow."""

    def entry(self, path: str) -> FolderEntry | None:
        """Return what is at a path, or None if nothing is."""

    def names(self, folder: str) -> list[str]:
        """Return what a folder holds."""

    def place_here(self, path: str) -> str | None:
        """Return where this machine sees the file itself, if it does."""

    def contents(self, path: str) -> Iterator[bytes]:
        """Return a file's bytes, in pieces."""


class InPlace:
    """The originals of a target that sees the user's folder."""

    def __init__(self, folder: str, folder_here: str, is_restricted: Callable[[str], bool]) -> None:
        self.folder = folder
        self.folder_here = folder_here
        self.is_restricted = is_restricted

    def place_here(self, path: str) -> str:
        if self.folder == self.folder_here:
            return path
        return os.path.normpath(os.path.join(self.folder_here, os.path.relpath(path, self.folder)))

    def entry(self, path: str) -> FolderEntry | None:
        place = self.place_here(path)
        status = file_states.look_at(place)
        if isinstance(status, str) or not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            return None
        return FolderEntry.of(status, self.is_restricted(place))

    def names(self, folder: str) -> list[str]:
        return file_states.names_in(self.place_here(folder))

    def contents(self, path: str) -> Iterator[bytes]:
        with open(self.place_here(path), "rb") as file:
            yield from iter(lambda: file.read(2**20), b"")


class Sent:
    """The originals of a target that does not see the user's folder."""

    def __init__(self, job: Job, supplies: tuple[Ref, ...]) -> None:
        self.job = job
        self.supplies = supplies
        self.artifacts = Artifacts(job.access, wait=job.access.visibility_seconds)

    @cached_property
    def _folders(self) -> dict[str, dict[str, FolderEntry]]:
        """The entries of the user's folders that the driver has described, by folder and name."""
        return Neighbourhood.load(self.artifacts.storage, self.job.neighbourhood, self.artifacts.wait).folders

    @cached_property
    def _supplied(self) -> dict[str, tuple[str, File]]:
        """For each path that was supplied: the address of the folder with its copy, and the file in there."""
        found = {}
        for ref in self.supplies:
            manifest = self.artifacts.manifest(ref)
            for file in manifest.files:
                found[join(str(manifest.copy_of).rstrip("/"), file.path)] = self.artifacts.base(ref), file
        return found

    def place_here(self, path: str) -> None:
        return None

    def entry(self, path: str) -> FolderEntry | None:
        folder, name = os.path.split(path)
        return self._listing(folder).get(name)

    def names(self, folder: str) -> list[str]:
        return list(self._listing(folder))

    def _listing(self, folder: str) -> dict[str, FolderEntry]:
        """Return a folder's entries by name, or raise `Lacking` if the driver has yet to describe the folder."""
        if folder in self._folders:
            return self._folders[folder]
        nearest, name = os.path.split(folder)
        while nearest not in self._folders and nearest != "/":
            nearest, name = os.path.split(nearest)
        if nearest in self._folders and name not in self._folders[nearest]:
            return {}  # The user has no such folder.
        raise Lacking(Lack(folders=(folder,)))

    def contents(self, path: str) -> Iterator[bytes]:
        """Yield a sent file's bytes. Raise `Lacking` if the file was not sent, or `Damaged` if its digest is wrong."""
        if path not in self._supplied:
            raise Lacking(Lack(files=(path,)))
        base, file = self._supplied[path]
        self.artifacts.await_files(base, [file])
        digest = hashlib.sha256()
        for piece in self.artifacts.storage.chunks(join(base, file.path), file.size):
            digest.update(piece)
            yield piece
        if digest.hexdigest() != file.sha256:
            raise Damaged(f"{self.artifacts.storage.uri(join(base, file.path))} does not match its recorded SHA-256.")

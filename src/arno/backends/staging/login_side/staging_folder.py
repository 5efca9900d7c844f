"""One project's staging folder, with its parcels and its tickets. All paths in those start at that folder.

A parcel is `{"root": PATH, "files": [[PATH, SIZE, SHA256, IS_EXECUTABLE], ...]}`. Its root is the artifact's folder, or
the one file, that is deleted when the parcel is no longer wanted. The time of its file says when it was last used.

A ticket has the job's `folder`, its `attempts`, and how many of those have been `returned`. Each attempt has its
`path`, and the ids of its `inputs` and of its `other` parcels. `stamps` says how each parcel stood when the job was
submitted.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from arno.backends.staging.login_side.contents import Contents, stamp_of

Document = dict[str, Any]


def parcels_of(ticket: Document) -> set[str]:
    """Return the ids of all the parcels that a job needs."""
    return {parcel for attempt in ticket["attempts"] for parcel in (*attempt["inputs"], *attempt["other"])}


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


class StagingFolder:
    def __init__(self, top: str) -> None:
        """Make the folder if it is missing, and close it to all other users. Refuse a folder of another user's."""
        self.top = Path(top)
        self.top.mkdir(parents=True, exist_ok=True)
        status = self.top.stat()
        if status.st_uid != os.getuid():
            raise PermissionError(f"{top} belongs to another user")
        if status.st_mode & 0o077:
            self.top.chmod(0o700)
        for name in ("arriving", "parcels", "tickets"):
            (self.top / name).mkdir(exist_ok=True)
        self.contents = Contents(self.top)

    def file_of(self, kind: str, name: str) -> Path:
        """Return the file of a parcel or a ticket. `kind` is `parcels` or `tickets`."""
        return self.top / kind / f"{name}.json"

    def read(self, kind: str, name: str) -> Document | None:
        """Return a parcel or a ticket, or None if it is missing or damaged."""
        with suppress(FileNotFoundError, ValueError):
            return json.loads(self.file_of(kind, name).read_bytes())
        return None

    def read_all(self, kind: str) -> dict[str, Document]:
        """Return all the parcels by their ids, or all the tickets by their jobs' names."""
        found = ((file.stem, self.read(kind, file.stem)) for file in list((self.top / kind).glob("*.json")))
        return {name: document for name, document in found if document}

    def write(self, kind: str, name: str, document: Document) -> None:
        draft = self.top / "arriving" / f"draft-{os.urandom(16).hex()}"
        try:
            draft.write_text(json.dumps(document))
            os.replace(draft, self.file_of(kind, name))
        finally:
            draft.unlink(missing_ok=True)

    def note_use(self, kind: str, name: str) -> None:
        with suppress(FileNotFoundError):
            os.utime(self.file_of(kind, name))

    def stamp_of(self, parcel: Document | None) -> str | None:
        """Return a text that changes when any file of a parcel is written to or deleted."""
        if not parcel:
            return None
        stamps = [stamp_of(self.top / path) for path, *_ in parcel["files"]]
        return hashlib.sha256(json.dumps(stamps).encode()).hexdigest()[:16]

    def remove(self, path: str) -> None:
        """Delete a file or a folder of the namespace's copy, and the folders above it that are then empty."""
        full = self.top / path
        with suppress(FileNotFoundError):
            if full.is_dir() and not full.is_symlink():
                shutil.rmtree(full)
            else:
                full.unlink()
        with suppress(OSError):
            for folder in list(Path(path).parents)[:-3]:  # A zone's root and its sections stay.
                (self.top / folder).rmdir()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock, so that nothing is cleared while a ticket or a parcel is being stored.

        Where there are no locks, a job may lose an input. That is noticed, and the job is repeated.
        """
        with (self.top / "lock").open("a") as file:
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            yield

"""What an archive or a mail holds, unpacked into files that are named by number."""

import posixpath
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from arno.documents.document_types import Reason, Unreadable
from arno.documents.unicode import nfc

MOST_MEMBERS = 10_000
MOST_LEVELS = 5


class Member(NamedTuple):
    name: str
    fault: tuple[Reason, str] | None = None  # why it was not unpacked


@dataclass
class Allowance:
    """How many more bytes and members one file may unpack to, counting everything that is nested in it."""

    size: float
    members: int = MOST_MEMBERS

    def spend(self, members: int, size: int) -> None:
        """Deduct some members and `size` bytes from the allowance. Raise Unreadable if too little is left of either."""
        if members > self.members:
            raise Unreadable("too large", f"It passes the limit of {MOST_MEMBERS:,} members. Unpack it.")
        if size > self.size:
            raise Unreadable("too large", "It unpacks to over ten times max_megabytes. Unpack it, or raise that.")
        self.members -= members
        self.size -= size


def place(folder: Path, number: int) -> Path:
    """Return the path of the file that holds the member with this number."""
    return folder / str(number)


def store(contents: IO[bytes], folder: Path, number: int) -> None:
    """Copy a member's contents to the file in `folder` that is named by the member's `number`."""
    with place(folder, number).open("wb") as out:
        shutil.copyfileobj(contents, out)


def tidy(name: str) -> str:
    """Return a member's name as it goes into an id: relative, and with no character that cannot be shown."""
    shown = "".join(character if character.isprintable() else " " for character in nfc(name))
    return "/".join(part for part in shown.replace("\\", "/").split("/") if part not in ("", ".", ".."))


def suffix(name: str) -> str:
    """Return the last suffix of a member's name in lower case, such as ".pdf", or "" if there is none."""
    return posixpath.splitext(name)[1].lower()

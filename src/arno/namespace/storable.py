"""What an artifact can hold: ordinary files, at a depth that every tool can handle."""

import os
from collections.abc import Iterable
from pathlib import Path

from arno.errors import Refused
from arno.namespace import trees

DEEPEST = 256  # In folders. Python's `shutil` and `os.walk`, which users open results with, fail at about 1,000.
LONGEST = 3000  # In bytes. Linux takes paths of 4,096, of which the artifact's own folder needs some.


def shown(name: str) -> str:
    """Return a file's name with escapes for the bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def is_too_deep(name: str) -> bool:
    """Tell whether a relative path has more folders, or more bytes, than an artifact can hold."""
    return name.count("/") > DEEPEST or len(os.fsencode(name)) > LONGEST


def require_shallow(names: Iterable[str]) -> None:
    """Raise `Refused` if any of these relative paths has more folders, or more bytes, than an artifact can hold."""
    for name in filter(is_too_deep, names):
        raise Refused(
            f"{shown(name[:40])}... lies too deep to be stored: the limit is {DEEPEST} folders and {LONGEST:,} bytes "
            "of path. Pack that folder into one file, as tar does."
        )


def require_utf8(names: Iterable[str], holder: str) -> None:
    """Refuse any name that is not UTF-8. For the message, `holder` says what needs such names, as in `a release`."""
    for name in names:
        if shown(name) != name:
            raise Refused(f"The name of {shown(name)} is not UTF-8, so {holder} cannot hold that file. Rename it.")


def special_files(folder: Path, follow_links: bool) -> list[str]:
    """Return the paths of the pipes, sockets and devices beneath a folder, which have no contents to store.

    Refuse a path that is too deep, a folder named `.snapshot` that is not the file server's, and, unless `follow_links`
    is set, any symbolic link.
    """
    special = []
    for name, entry in trees.walk(str(folder), follow_links=follow_links):
        require_shallow([name])
        if entry.is_symlink() and not follow_links:
            raise Refused(f"{shown(name)} is a symbolic link, and an artifact holds only files: copy it.")
        if entry.is_dir():
            if entry.name == trees.SNAPSHOTS and not (folder.parent / trees.SNAPSHOTS).exists():
                raise Refused(f"{shown(name)} has the name that file servers keep for their snapshots. Rename it.")
        elif not entry.is_file():
            special.append(name)
    return sorted(special)

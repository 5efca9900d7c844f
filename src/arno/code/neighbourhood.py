"""Listing the folders around a step's own, within a bound."""

import os
import stat
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from arno.namespace.observations import FolderEntry
from arno.system.secret_shapes import has_secret_file_name, holds_secret

MOST_NAMES = 10_000
_LOOKED_AT_BYTES = 65_536
_LOGIN_FOLDERS = {".ssh", ".aws", ".kube", ".docker", ".gnupg", "secrets", "credentials"}
_NEVER_ENTERED = ("__pycache__", "node_modules", "site-packages")


def list_around(tops: Iterable[str], is_restricted: Callable[[str], bool]) -> dict[str, dict[str, FolderEntry]]:
    """Return the entries of some folders and of the folders beneath them, the nearest first, by each folder's path.

    Hidden folders, restricted ones and Python environments are named and not entered. No more folders are entered once
    `MOST_NAMES` names have been listed beneath `tops`.
    """
    folders = {top: list_folder(top, is_restricted) for top in tops}
    waiting = deque(folders)
    room = MOST_NAMES
    while waiting and room > 0:
        folder = waiting.popleft()
        for name, entry in folders[folder].items():
            path = os.path.join(folder, name)
            is_passed_over = entry.is_restricted or name.startswith(".") or name in _NEVER_ENTERED
            if room <= 0 or not entry.is_folder or is_passed_over or path in folders:
                continue
            with suppress(OSError):
                names = os.listdir(path)
                if len(names) <= room and "pyvenv.cfg" not in names:
                    folders[path] = list_folder(path, is_restricted)
                    waiting.append(path)
                    room -= len(names)
    return folders


def list_folder(folder: str, is_restricted: Callable[[str], bool]) -> dict[str, FolderEntry]:
    """Return the files and folders that a folder holds. A name that is not UTF-8 cannot be sent, and is left out.

    A folder that is missing or may not be read gives no entries. `is_restricted` says which entries to mark as
    restricted.
    """
    found = {}
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError, UnicodeEncodeError):
                entry.name.encode()  # This raises for a name that is not UTF-8.
                status = entry.stat()
                if stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode):
                    found[entry.name] = FolderEntry.of(status, is_restricted(entry.path))
    return found


def looks_like_secret_file(path: str) -> bool:
    """Tell whether a file's name, folder or first bytes suggest a secret. An unreadable file counts as a secret."""
    if has_secret_file_name(os.path.basename(path)) or _LOGIN_FOLDERS.intersection(path.split("/")):
        return True
    try:
        with open(path, "rb") as file:
            return not path.endswith(".py") and holds_secret(file.read(_LOOKED_AT_BYTES))
    except OSError:
        return True

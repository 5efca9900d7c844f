"""Listing and deleting a local folder of any depth.

Python's own functions recurse, so they fail at about a thousand folders, and Linux takes no path over 4,096 bytes.
"""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

SNAPSHOTS = ".snapshot"  # In a folder of this name, a file server shows its own snapshots.
_LONGEST_PATH = 900  # In characters, which leaves room for one more name even if each takes four bytes.


class _Folder(NamedTuple):
    path: str
    prefix: str  # The path from the top of the walk, with a closing slash.
    real_path: str
    above: frozenset[str]  # The real paths that must not be entered, since links may loop.


def walk(
    top: str, skip: frozenset[str] = frozenset(), enters: Callable[[str], bool] = bool, follow_links: bool = True
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield everything beneath a folder with its relative path. An entry is valid until the next one is asked for.

    A folder is not opened if its real path is in `skip`, or if `enters` is false of its relative path. Nor is a file
    server's `.snapshot` opened, or a link to a folder unless `follow_links` is set. A folder that has vanished is
    skipped.
    """
    waiting = [_Folder(top, "", os.path.realpath(top), skip)]
    while waiting:
        folder = waiting.pop()
        if folder.real_path in folder.above:
            continue
        above = folder.above | {folder.real_path}
        with suppress(FileNotFoundError), _scanning(folder.path) as entries:  # It may be deleted at any moment.
            for entry in entries:
                name = folder.prefix + entry.name
                yield name, entry
                if entry.is_dir(follow_symlinks=follow_links) and entry.name != SNAPSHOTS and enters(name):
                    path = f"{folder.path}/{entry.name}"
                    real_path = os.path.realpath(path) if entry.is_symlink() else f"{folder.real_path}/{entry.name}"
                    waiting.append(_Folder(path, f"{name}/", real_path, above))


@contextmanager
def _scanning(path: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """Give a folder's entries as `os.scandir` does, even if the folder's path is too long for one system call."""
    if len(path) <= _LONGEST_PATH:
        with os.scandir(path) as entries:
            yield entries
        return
    descriptor = _open_in_pieces(path)
    try:
        with os.scandir(descriptor) as entries:
            yield entries
    finally:
        os.close(descriptor)


def _open_in_pieces(path: str) -> int:
    """Open a folder whose path may be too long for one system call."""
    parent: int | None = None
    while True:
        end = path.rfind("/", 0, _LONGEST_PATH) if len(path) > _LONGEST_PATH else len(path)
        try:
            descriptor = os.open(path[:end], os.O_RDONLY | os.O_DIRECTORY, dir_fd=parent)
        finally:
            if parent is not None:
                os.close(parent)
        parent = descriptor
        path = path[end:].lstrip("/")
        if not path:
            return descriptor


def remove(folder: str | os.PathLike[str]) -> None:
    """Delete a folder with all that it holds. As much as possible is deleted before the first error is raised."""
    faults: list[OSError] = []

    def note(_: Any, name: str, raised: Any) -> None:
        error = raised[1]
        if isinstance(error, RecursionError):
            raise error
        if not isinstance(error, FileNotFoundError):
            faults.append(OSError(error.errno, error.strerror, name))

    try:
        shutil.rmtree(folder, onerror=note)
    except RecursionError:
        faults.append(OSError(f"{folder} is nested too deeply to be deleted."))
    if faults:  # A deep folder may also use up the file descriptors. Neither limit holds for `rm`.
        removal = subprocess.run(["rm", "-rf", "--", folder], capture_output=True, check=False)
        if removal.returncode:
            raise faults[0]


def discard(folder: str | os.PathLike[str]) -> None:
    """Delete a folder with all that it holds, and ignore any failure to do so."""
    with suppress(OSError):
        remove(folder)

"""Which files may be run. S3 has no such bit and some mounts drop it, so stored documents list those files."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

# An empty list is left out, so that a document without programs has the same bytes with or without this field.
Executables = Annotated[tuple[str, ...], Field(exclude_if=lambda paths: not paths)]


def among(folder: Path, paths: Iterable[str]) -> tuple[str, ...]:
    """Pick out the executable files from some paths within a folder, and return their paths in order."""
    return tuple(sorted(path for path in paths if _is_executable(f"{folder}/{path}")))


def mark(folder: Path, paths: Iterable[str]) -> bool:
    """Make some files executable for all who can read them, and tell whether they can all be run now.

    A failure to change a file's mode is not raised.
    """
    files = (folder / path for path in paths)
    lacking = [file for file in files if not _can_run(file)]
    for file in lacking:
        with suppress(OSError):
            mode = file.stat().st_mode
            file.chmod(mode | (mode & 0o444) >> 2)
    return all(map(_can_run, lacking))


def are_kept_beside(file: Path) -> bool:
    """Tell whether the file system of `file` keeps executable bits, by making `file` executable and leaving it so.

    The answer is False if the file is executable already, or cannot be examined.
    """
    with suppress(OSError):
        mode = file.stat().st_mode
        if not mode & 0o100:
            return mark(file.parent, [file.name])
    return False


def _can_run(file: Path) -> bool:
    """Tell whether this user can run a file.

    The bit is checked too, because a view of S3 grants every access that it is asked about, and then refuses to run
    a file that has no bit.
    """
    return _is_executable(str(file)) and os.access(file, os.X_OK)


def _is_executable(path: str) -> bool:
    """Tell whether a file has its owner's executable bit. The answer is False if the file cannot be examined."""
    with suppress(OSError):
        return bool(os.stat(path).st_mode & 0o100)
    return False

"""Which files may be run. S3 has no such bit and some mounts drop it, so stored documents list those files."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

# Left out of a document when it is empty, so that the others are stored as they always were.
Executables = Annotated[tuple[str, ...], Field(exclude_if=lambda paths: not paths)]


def among(folder: Path, paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(path for path in paths if _is_executable(f"{folder}/{path}")))


def mark(folder: Path, paths: Iterable[str]) -> bool:
    """Let those who can read some files run them. Whether they all can be run now."""
    lacking = [file for path in paths if not _can_run(file := folder / path)]
    for file in lacking:
        with suppress(OSError):
            mode = file.stat().st_mode
            file.chmod(mode | (mode & 0o444) >> 2)
    return all(map(_can_run, lacking))


def are_kept_beside(file: Path) -> bool:
    """Whether the file system of a file that is this user's own keeps the bit."""
    with suppress(OSError):
        mode = file.stat().st_mode
        if not mode & 0o100:
            return mark(file.parent, [file.name])
    return False


def _can_run(file: Path) -> bool:
    """A view of S3 grants every access that it is asked about, and then refuses to run what has no bit."""
    return _is_executable(str(file)) and os.access(file, os.X_OK)


def _is_executable(path: str) -> bool:
    with suppress(OSError):
        return bool(os.stat(path).st_mode & 0o100)
    return False

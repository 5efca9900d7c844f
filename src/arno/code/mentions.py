"""Guessing which of the user's other files a command will open, from the names that its scripts mention.

The guess only spares a target from having to ask. A file that it misses is supplied when the command opens it.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from arno.code import neighbourhood, variables
from arno.code.user_code import UserCode

_LARGEST_FILE = 5_000_000
_MOST_BYTES = 20_000_000
_MOST_FILES = 1000
_WORD = re.compile(r"[\w.*-]+")
_SETTINGS = (".yaml", ".yml")  # Hydra and its like name these without their suffix.


def mentioned_files(
    project: UserCode, words: Sequence[str], sent: Iterable[Path], is_left_out: Callable[[str], bool]
) -> list[Path]:
    """Return the small files in and beneath the working folder that the command or a file that it gets may name.

    `words` is the command line. The files that are `sent` already are searched for names, and are not returned. Paths
    that `is_left_out` accepts, and files that look like secrets, are passed over.
    """
    folders = neighbourhood.list_around([os.getcwd()], is_left_out)
    candidates = {
        Path(folder, name): entry.size
        for folder, entries in folders.items()
        for name, entry in sorted(entries.items())
        if not entry.is_folder and not entry.is_restricted and entry.size <= _LARGEST_FILE
    }
    unread = list(sent)
    for file in unread:
        candidates.pop(file, None)
    mentioned = set(_WORD.findall(" ".join(words)))
    found: list[Path] = []
    room = _MOST_BYTES
    while True:
        for file in unread:
            data = project.read(file).data
            if len(data) <= variables.LARGEST_SCANNED and variables.may_name_variables(file, data):
                mentioned.update(_WORD.findall(data.decode(errors="replace")))
        patterns = [word for word in mentioned if re.fullmatch(r"[\w.*-]*\*[\w.*-]*\.\w+", word)]
        unread = []
        for file in [each for each in candidates if _is_mentioned(each, mentioned, patterns)]:
            size = candidates.pop(file)
            if size <= room and len(found) < _MOST_FILES and not neighbourhood.looks_like_secret_file(str(file)):
                room -= size
                found.append(file)
                unread.append(file)
        if not unread:
            return found


def _is_mentioned(file: Path, words: set[str], patterns: list[str]) -> bool:
    """Tell whether a word or a pattern names a file. A file in a subfolder counts only if that folder is named too."""
    if file.parent != Path.cwd() and file.parent.name not in words:
        return False
    if file.name in words or (file.suffix in _SETTINGS and file.stem in words):
        return True
    return file.parent != Path.cwd() and any(fnmatchcase(file.name, pattern) for pattern in patterns)

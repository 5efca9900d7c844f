"""Finding the files that a catalogue's cell may name."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

from arno.documents.unicode import nfc


class Files:
    """An index of a collection's paths, by each way in which a catalogue may write one."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = set(paths)
        # Whole paths and their ends, each with and without the suffix.
        self._whole: tuple[dict[str, list[str]], ...] = (defaultdict(list), defaultdict(list))
        self._ends: tuple[dict[str, list[str]], ...] = (defaultdict(list), defaultdict(list))
        self._names: set[str] = set()
        self._top_folders: set[str] = set()
        self._found: dict[str, list[str]] = {}
        for path in dict.fromkeys(paths):
            key = _folded(_tidy(path))
            for whole, ends, form in zip(self._whole, self._ends, (key, posixpath.splitext(key)[0]), strict=True):
                whole[form].append(path)
                for end in _ends(form):
                    ends[end].append(path)
                self._names.add(form.rpartition("/")[2])
            if "/" in key:
                self._top_folders.add(key.partition("/")[0])

    def named(self, cell: str) -> list[str]:
        """Return the paths that fit a cell best. A cell is of use only if there is exactly one."""
        if cell in self._paths:
            return [cell]
        if cell in self._found:
            return self._found[cell]
        written = cell.strip("\"'").replace("\\", "/")  # Windows copies a path within quotation marks
        if written.startswith("file:"):
            written = unquote(written)
        found = self._fitting(written)
        if not found and written.endswith((".0", ",0")):  # a name that was saved as a number
            found = self._fitting(written[:-2])
        if found:
            self._found[cell] = found
        return found

    def _fitting(self, written: str) -> list[str]:
        """Return the paths that match with their suffix or, failing that, without it. Case only settles a tie."""
        if _folded(written.rpartition("/")[2].strip()) not in self._names:
            return []
        written = _tidy(written)
        key = _folded(written)
        for whole, ends in zip(self._whole, self._ends, strict=True):
            found = whole.get(key) or ends.get(key) or self._after_prefix(key, whole)
            if len(found) == 1:
                return found
            if found:
                return _same_case(written, found) or found
        return []

    def _after_prefix(self, key: str, whole: dict[str, list[str]]) -> list[str]:
        """Return the paths that match once leading folders are dropped from `key`, as from an absolute path."""
        parts = key.split("/")
        for start in range(1, len(parts)):
            if found := whole.get("/".join(parts[start:])):
                # With a folder 1861, the cell 1861/index.pdf means a file that is missing, not the index.pdf on top.
                return [] if parts[start - 1] in self._top_folders else found
        return []


def _tidy(path: str) -> str:
    """Return a path in NFC with forward slashes, without spaces around its parts, and without empty or `.` parts."""
    parts = map(str.strip, nfc(path).replace("\\", "/").split("/"))
    return "/".join([part for part in parts if part not in ("", ".")])


def _folded(path: str) -> str:
    """Return a path case-folded and in NFC, so that paths can be compared whatever their case."""
    return nfc(path.casefold())


def _ends(path: str) -> list[str]:
    """Return what is left of a path as each leading folder is dropped: `b/c` and `c`, for `a/b/c`."""
    ends = []
    while path := path.partition("/")[2]:
        ends.append(path)
    return ends


def _same_case(written: str, paths: list[str]) -> list[str]:
    """Return those of the paths that match `written` in upper and lower case too."""

    def agrees(form: str) -> bool:
        return f"/{form}".endswith(f"/{written}") or written.endswith(f"/{form}")

    found = []
    for path in paths:
        tidied = _tidy(path)
        if agrees(tidied) or agrees(posixpath.splitext(tidied)[0]):
            found.append(path)
    return found

"""What becomes of each file in a run: it is indexed, is set aside, or stays in the index as it last was."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from arno.patterns import Choice
from arno.tasks.collection.inventory import CHANGING, TRANSCRIBES, VANISHED, WITHDRAWN, InventoryEntry


def of_listed(
    found: Sequence[InventoryEntry],
    old: Mapping[str, InventoryEntry],
    fresh: Iterable[InventoryEntry],
    is_held: Callable[[bytes | None], bool],
) -> Iterator[InventoryEntry]:
    """Yield an entry that says what became of each listed file.

    `fresh` has the files that this run set aside, and `is_held` tells whether a key has passages.
    """
    failures: dict[bytes | None, InventoryEntry]
    failures = {entry.tried: entry._replace(reason=entry.stale) for entry in old.values() if entry.tried}
    failures |= {entry.key: entry for entry in [*old.values(), *fresh] if entry.reason}
    for entry in found:
        if not entry.reason and not is_held(entry.key):
            failure = failures.get(entry.key, InventoryEntry("", None, reason="empty", detail="It has no text."))
            entry = entry._replace(reason=failure.reason, detail=failure.detail)
        last = old.get(entry.path)
        if entry.reason in (None, WITHDRAWN, TRANSCRIBES) or not last or last.reason or not is_held(last.key):
            yield entry
        elif entry.reason == CHANGING:
            yield last
        else:
            yield InventoryEntry(entry.path, last.key, detail=entry.detail, stale=entry.reason, tried=entry.key)


def held_back(
    found: Sequence[InventoryEntry], old: Iterable[InventoryEntry], choice: Choice
) -> Iterator[InventoryEntry]:
    """Yield the indexed files whose whole folder has vanished from the source, as when a share is not mounted.

    A file that has only moved, or that the patterns now leave out, is not among them.
    """
    paths = {entry.path for entry in found}
    keys = {entry.key for entry in found}
    missing = [entry for entry in old if not entry.reason and entry.path not in paths and entry.key not in keys]
    present = {folder for parent in set(map(posixpath.dirname, paths)) for folder in _with_parents(parent)}
    for entry in missing:
        gone = [folder for folder in _with_parents(posixpath.dirname(entry.path)) if folder not in present]
        if gone and choice.reaches(entry.path):
            yield entry._replace(stale=VANISHED, detail=gone[-1], tried=None)


def _with_parents(folder: str) -> Iterator[str]:
    """Yield a relative folder and then each folder above it, the nearest first."""
    while folder:
        yield folder
        folder = posixpath.dirname(folder)

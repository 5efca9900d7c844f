"""What a run has to tell about a collection's files, in its summary and in its report."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from arno.documents import DOUBTFUL, LEFT_OUT
from arno.errors import some
from arno.patterns import Choice
from arno.tasks.collection.inventory import VANISHED, InventoryEntry
from arno.values import counted

REMARKS = "remarks"  # the name of the note on a text that says what its reader guessed or left out
_NAMED = 10


def named(what: str, paths: Sequence[str]) -> str | None:
    """Return a line of the summary that names the first of some files, or None if there are no files."""
    return f"{what}: {some(paths, _NAMED)}" if paths else None


def removed(files: Iterable[InventoryEntry], old: Iterable[InventoryEntry], choice: Choice) -> Iterator[str]:
    """Yield a line for each file that was in the index and is no longer listed, with the reason."""
    present = {entry.path for entry in files}
    for entry in old:
        if not entry.is_set_aside and entry.path not in present:
            why = "the source no longer has it" if choice.reaches(entry.path) else "the patterns now leave it out"
            yield f"Removed, as {why}: {entry.path}" + (f". {entry.detail}" if entry.reason else "")


def held_back(files: Iterable[InventoryEntry]) -> Iterator[str]:
    """Yield a line for each folder that has vanished from the source, and whose files stay in the index."""
    for folder, count in Counter(entry.detail for entry in files if entry.stale == VANISHED).items():
        yield (
            f"Held back: the folder {folder}/ has gone from the source, and its {counted(count, 'file')} can still be "
            "found. Is it mounted? If it is meant to go, run again with --confirm-removals."
        )


def kept(files: Iterable[InventoryEntry]) -> Iterator[str]:
    """Yield a line for each file that cannot be read now, and keeps its last good text."""
    for entry in files:
        if entry.stale and entry.stale != VANISHED:
            yield f"Kept with its last good text, as it is now {entry.stale}: {entry.path}. {entry.detail}"


def set_aside(files: Iterable[InventoryEntry]) -> Iterator[str]:
    """Yield a line for each file that was set aside, with the reason."""
    return (f"Set aside as {entry.reason}: {entry.path}. {entry.detail}" for entry in files if entry.is_set_aside)


def of_reading(files: Iterable[InventoryEntry], notes: Mapping[bytes, Mapping[str, Any]]) -> Iterator[str]:
    """Yield a line for each file with doubtful pages, each part of a file that was not read, and each remark."""
    for entry in files:
        noted = notes.get(entry.key, {}) if entry.key and not entry.reason else {}
        if pages := noted.get(DOUBTFUL):
            numbers = some(map(str, pages), 50)
            noun = "pages" if len(pages) > 1 else "page"
            yield f"OCR has low confidence in {entry.path}, on {noun} {numbers}."
        for member in noted.get(LEFT_OUT, ()):
            yield f"Not read, within {entry.path}: {member}"
        for remark in noted.get(REMARKS, ()):
            yield f"{entry.path}: {remark}"


def sections(titled: Mapping[str, Sequence[str]]) -> list[dict[str, Any]]:
    """Return a section of the report for each title that has findings, with the first 1,000 of them."""
    return [
        {
            "title": title,
            "text": f"The first 1,000 of {len(lines):,}." if len(lines) > 1000 else "",
            "columns": ["Finding"],
            "rows": [[line] for line in lines[:1000]],
        }
        for title, lines in titled.items()
        if lines
    ]

"""The files of a collection that were read while a tool was missing, and whether the tool has been installed since."""

from collections.abc import Iterable, Mapping
from typing import Any

from arno import Ref
from arno.documents import LEFT_OUT, UNREAD
from arno.tasks.collection import inventory, layers
from arno.tasks.collection.inventory import InventoryEntry
from arno.tasks.shared import reading_tools, sizing
from arno.tasks.shared.reading_tools import TESSERACT

READ_WITHOUT = "read_without"  # the name of the note on a text that lists the tools that were missing
Notes = Mapping[bytes, Mapping[str, Any]]


def awaited_by(entry: InventoryEntry, notes: Notes) -> set[str]:
    """Return the tools that might give more of this file than the collection has."""
    if entry.stale == inventory.VANISHED:
        return set()
    noted = notes.get(entry.key, {}) if entry.key and not entry.reason and not entry.stale else {}
    tools = set(noted.get(READ_WITHOUT, ()))
    if UNREAD in noted:
        tools.add(TESSERACT)
    for detail in [entry.detail or "", *noted.get(LEFT_OUT, ())]:
        tools.update(reading_tools.blamed_in(detail))
    return tools.intersection(reading_tools.used_for([entry.path])) if tools else tools


def count_partly_read(files: Iterable[InventoryEntry], notes: Notes) -> int:
    """Count the indexed files that have scanned pages which were not read."""
    return sum(UNREAD in notes.get(entry.key, {}) for entry in files if entry.key and not entry.reason)


def installed_since(previous: Ref, documents: Ref, ocr_language: str) -> set[str]:
    """Return the tools that files of the source have waited for, and that the target now has.

    No step runs unless a file is waiting.
    """
    # A collection that an earlier Arno made does not say whether a file waits, so its files are looked through.
    if not previous.value.get("awaits_tools", True):
        return set()
    listed = {file.path for file in documents.files()}
    if not reading_tools.used_for(listed) or not (previous / "collection").is_intact():
        return set()
    texts = [ref for ref in previous.value["layers"]["texts"] if ref.is_intact()]
    notes = layers.notes(layers.shards(texts, "texts"))
    entries = [entry for entry in inventory.read(previous / "collection/files.parquet") if entry.path in listed]
    waiting = {}
    for entry in entries:
        if tools := awaited_by(entry, notes):
            waiting[entry.path] = tools
    if not waiting:
        return set()
    files = documents.only(waiting)
    answer = reading_tools.ask_target("extract", sizing.for_extract(files), files, ocr_language)
    return set().union(*waiting.values()).difference(answer.value["missing"])

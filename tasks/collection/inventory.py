"""What became of each file of a collection."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from arno import File, Ref
from arno.documents import Reading
from arno.documents.beside import candidates
from arno.tasks import tables
from arno.tasks.collection import layers
from arno.tasks.shared.reading import transcription_used

CHANGING = "changing"
WITHDRAWN = "withdrawn"
TRANSCRIBES = "transcription"
VANISHED = "vanished"
NOT_TRANSCRIBED = "not transcribed"


class InventoryEntry(NamedTuple):
    """One file of a collection, and what became of it."""

    path: str
    key: bytes | None  # the key of the file's contents as they are read; None if it was never opened
    reason: str | None = None  # why the file is not in the index
    detail: str | None = None
    stale: str | None = None  # why the index has an earlier text of the file, whose key is then `key`
    tried: bytes | None = None  # the key of the contents that could not replace that text
    described: str | None = None  # the file's row of the catalogue sheet, as JSON

    @property
    def is_set_aside(self) -> bool:
        """Whether the file is left out of the index. A transcript that gave another file's text does not count."""
        return self.reason not in (None, TRANSCRIBES)


def suffix(path: str) -> str:
    """Return a path's extension in lower case, with the dot."""
    return os.path.splitext(path)[1].lower()


def beside(files: Sequence[File], reading: Reading) -> dict[str, list[tuple[str, File]]]:
    """Return, for each scan or recording, the ending and the file of each possible transcription."""
    if not reading.readers:  # Settings of format 1 knew of no transcriptions.
        return {}
    known = {file.path: file for file in files}
    suffixes = reading.suffixes
    found = {}
    for path, near in candidates(known).items():
        readable = ((ending, known[other]) for ending, other in near if suffix(other) in suffixes)
        found[path] = [(ending, file) for ending, file in readable if file.sha256]
    return found


def keyer(reading: Reading) -> Callable[[File, Sequence[tuple[str, File]]], bytes]:
    """Return the function that gives a file its key. A key holds no name, so a renamed file is not read again."""
    how = {kind: json.dumps([kind, reading.affecting(kind)], sort_keys=True) for kind in reading.suffixes}

    def key_of(file: File, near: Sequence[tuple[str, File]]) -> bytes:
        """Return the key of a file's contents, of how the file is read, and of its possible transcriptions."""
        transcriptions = [ending + other.sha256 for ending, other in near]
        if near and (options := reading.affecting_transcriptions(suffix(file.path))):
            transcriptions.append(json.dumps(options, sort_keys=True))
        return layers.key(file.sha256, how[suffix(file.path)], *transcriptions)

    return key_of


def listed(listing: Ref, reading: Reading, notes: Mapping[bytes, Mapping[str, Any]] = {}) -> list[InventoryEntry]:
    """Return an entry for each file, with all that the listing alone tells about it.

    The `notes` of the texts also tell which files are the transcriptions of others.
    """
    files = listing.files()
    value = listing.value
    key_of = keyer(reading)
    near = beside(files, reading)
    suffixes = reading.suffixes
    withdrawn = dict.fromkeys(value["withdrawn"] if isinstance(value, dict) else (), "Its contents were withdrawn.")
    for path in list(withdrawn):
        for _, file in near.get(path, ()):
            withdrawn[file.path] = f"It goes with {path}."
    found = []
    used = {}  # for the path of each transcription, the path of the file that it gave its text
    for file in files:
        path = file.path
        kind = suffix(path)
        if path in withdrawn:
            found.append(InventoryEntry(path, None, WITHDRAWN, f"{withdrawn[path]} See: arno withdraw"))
        elif kind not in suffixes:
            detail = f"No reader takes {kind or 'a file with no suffix'}."
            found.append(InventoryEntry(path, None, "unsupported", detail))
        elif file.size > reading.max_megabytes * 10**6:
            found.append(InventoryEntry(path, None, "too large", f"The limit is {reading.max_megabytes:g} MB."))
        elif not file.sha256:
            detail = "It cannot be opened. Check its permissions, and that its name is UTF-8."
            found.append(InventoryEntry(path, None, "unreadable", detail))
        else:
            key = key_of(file, near.get(path, ()))
            found.append(InventoryEntry(path, key))
            if key in notes:
                transcriptions = [(ending, other.path) for ending, other in near.get(path, ())]
                used[transcription_used(notes[key], transcriptions)] = path
    return [
        entry._replace(reason=TRANSCRIBES, detail=f"It gave the text of {used[entry.path]}.")
        if entry.path in used
        else entry
        for entry in found
    ]


def live(found: Iterable[InventoryEntry]) -> Any:
    """Return the sorted keys of the files that are not set aside."""
    return layers.distinct([layers.keys(entry.key for entry in found if entry.key and not entry.reason)])


def wanted(listing: Ref, reading: dict[str, Any], earlier: Ref | None, texts: Sequence[layers.Shard] = ()) -> Any:
    """Return the keys of the files that may be indexed, from the listing and from an `earlier` list of files."""
    found = listed(listing, Reading(**reading), layers.notes(texts))
    if earlier:
        found += read(earlier)
    return live(found)


def write(file: Path, found: list[InventoryEntry]) -> None:
    """Write the entries to a Parquet file, one to a row."""
    import pyarrow as pa

    schema = pa.schema(
        {name: pa.binary(16) if name in ("key", "tried") else pa.string() for name in InventoryEntry._fields}
    )
    columns = [[entry[position] for entry in found] for position in range(len(schema))]
    tables.write(file, pa.table(columns, schema))


def read(files: Ref, troubled: bool = False) -> list[InventoryEntry]:
    """Return the entries in a file that `write` wrote, or in a folder of such files.

    With `troubled`, return only the files that were set aside, kept or held back.
    """
    import pyarrow.parquet as pq

    found: list[InventoryEntry] = []
    path = files.path()
    paths = sorted(path.iterdir()) if path.is_dir() else [path]
    for file in paths:
        table = pq.ParquetFile(file).read(use_threads=False)
        if troubled:
            table = table.filter(table["detail"].is_valid())
        found += map(InventoryEntry, *(column.to_pylist() for column in table.columns))
    return found

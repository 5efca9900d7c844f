"""What became of each file of a collection."""

import json
import os
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from arno import Ref, documents
from arno.documents import Reading
from arno.tasks import tables
from arno.tasks.collection import layers

CHANGING = "changing"


class Entry(NamedTuple):
    path: str
    key: bytes | None  # of its contents as they are read; None if it was never opened
    reason: str | None = None  # why it is set aside
    detail: str | None = None


def suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def listed(listing: Ref, reading: Reading) -> list[Entry]:
    value = listing.value
    return list(entries(listing.files(), reading, set(value["withdrawn"]) if isinstance(value, dict) else ()))


def entries(files: Iterable[Any], reading: Reading, withdrawn: Container[str] = ()) -> Iterator[Entry]:
    """As far as a listing tells. A key holds no name, so a renamed file is not read again."""
    how = {kind: json.dumps([kind, reading.affecting(kind)]) for kind in documents.SUFFIXES}
    for path, size, sha256 in files:
        if path in withdrawn:
            yield Entry(path, None, "withdrawn", "Its contents were withdrawn. See: arno withdraw")
        elif (kind := suffix(path)) not in how:
            yield Entry(path, None, "unsupported", f"No reader takes {kind or 'a file with no suffix'}.")
        elif size > reading.max_megabytes * 10**6:
            yield Entry(path, None, "too large", f"The limit is {reading.max_megabytes:g} MB.")
        elif not sha256:
            yield Entry(
                path, None, "unreadable", "It cannot be opened. Check its permissions, and that its name is UTF-8."
            )
        else:
            yield Entry(path, layers.key(sha256, how[kind]))


def live(found: Iterable[Entry]) -> Any:
    return layers.distinct([layers.keys(entry.key for entry in found if entry.key and not entry.reason)])


def wanted(listing: Ref, reading: dict[str, Any]) -> Any:
    """The keys of a listing's files that can be opened."""
    return live(entries(listing.files(), Reading(**reading)))


def write(file: Path, found: list[Entry]) -> None:
    import pyarrow as pa

    schema = pa.schema({"path": pa.string(), "key": pa.binary(16), "reason": pa.string(), "detail": pa.string()})
    tables.write(file, pa.table([[entry[n] for entry in found] for n in range(len(schema))], schema))


def read(files: Ref, set_aside: bool = False) -> list[Entry]:
    """From a file that `write` wrote, or a folder of them."""
    import pyarrow.parquet as pq

    found: list[Entry] = []
    for file in sorted(path.iterdir()) if (path := files.path()).is_dir() else [path]:
        table = pq.ParquetFile(file).read(use_threads=False)
        table = table.filter(table["reason"].is_valid()) if set_aside else table
        found += map(Entry, *(column.to_pylist() for column in table.columns))
    return found

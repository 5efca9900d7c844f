"""Shards that releases share, and the 16-byte keys that find rows in them."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from arno import Context, Ref
from arno.tasks import tables

Layers = dict[str, list[Ref]]  # the artifacts that hold each of `NAMES`
NAMES = ("texts", "passages", "vectors")
SHARD_ROWS = 4096
SHARD_CHARACTERS = 8_000_000


def key(*parts: str) -> bytes:
    """Return the 16-byte hash of these strings, taken in order."""
    return hashlib.blake2b("\0".join(parts).encode(), digest_size=16).digest()


def keys(found: Iterable[bytes]) -> Any:
    """Return 16-byte keys as a NumPy array."""
    import numpy as np

    return np.frombuffer(b"".join(found), "S16")


def column_keys(column: Any) -> Any:
    """Return an Arrow column of 16-byte keys as a NumPy array."""
    import numpy as np

    array = column.combine_chunks()
    if not len(array):
        return keys([])
    return np.frombuffer(array.buffers()[1], "S16", count=len(array), offset=16 * array.offset)


def joined(arrays: Iterable[Any]) -> Any:
    """Concatenate arrays of keys. With no arrays, return an empty one."""
    import numpy as np

    return np.concatenate([keys([]), *arrays])


def distinct(arrays: Iterable[Any]) -> Any:
    """Return the distinct keys of some arrays in sorted order, as `among` needs them."""
    import numpy as np

    found = np.sort(joined(arrays))
    return found[np.r_[True, found[1:] != found[:-1]]] if len(found) else found


def among(found: Any, known: Any) -> Any:
    """Return a mask of the keys in `found` that are also in `known`, which must be sorted."""
    import numpy as np

    if not len(known):
        return np.zeros(len(found), bool)
    positions = np.searchsorted(known, found) % len(known)
    return known[positions] == found


@dataclass(frozen=True)
class Shard:
    """One Parquet file of a layer, with the keys of its rows."""

    file: Ref
    key: Any  # the key of each row
    words: Any  # for passages, the key of each row's vector
    notes: dict[bytes, dict[str, Any]]  # for texts, how the reading of some files went


def shards(artifacts: Sequence[Ref], name: str) -> list[Shard]:
    """Return the shards of one layer in some artifacts. Only their keys are read."""
    import pyarrow.parquet as pq

    found = []
    for artifact in artifacts:
        if any(file.path.startswith(f"{name}/") for file in artifact.files()):
            for file in sorted((artifact / "keys" / name).path().iterdir()):
                table = pq.ParquetFile(file).read(use_threads=False)
                words = column_keys(table["words"]) if name == "passages" else None
                found.append(Shard(artifact / name / file.name, column_keys(table["key"]), words, _notes(table)))
    return found


def _notes(table: Any) -> dict[bytes, dict[str, Any]]:
    """Return the parsed `notes` column by key. Where a key's rows disagree on a field, the earliest row wins."""
    found: dict[bytes, dict[str, Any]] = {}
    if "notes" in table.column_names and table["notes"].null_count < len(table):
        for row in table.filter(table["notes"].is_valid()).to_pylist():
            found[row["key"]] = json.loads(row["notes"]) | found.get(row["key"], {})
    return found


def notes(texts: Sequence[Shard]) -> dict[bytes, dict[str, Any]]:
    """Return the notes on how each file was read, by the file's key."""
    return {key: noted for shard in texts for key, noted in shard.notes.items()}


def partial(texts: Sequence[Ref]) -> int:
    """Return how many PDFs in these artifacts of texts have scans that were not read."""
    return sum(ref.value["partial"] for ref in texts)


def held(found: Sequence[Shard]) -> Any:
    """Return the distinct keys that some shards hold, sorted."""
    return distinct(shard.key for shard in found)


def rows(ctx: Context, found: Sequence[Shard], wanted: Any) -> Iterator[Any]:
    """Yield tables of the rows that have the wanted keys."""
    for shard in found:
        if (mask := among(shard.key, wanted)).any():
            yield tables.read(ctx, shard.file).filter(mask)


def write(ctx: Context, name: str, number: int, part: int, table: Any) -> None:
    """Write a shard of the layer `name` to the step's output, and a copy of the keys and notes under `keys/`."""
    file = f"part-{number:05}-{part:05}.parquet"
    small = [column for column in ("key", "words", "notes") if column in table.column_names]
    tables.write(ctx.out / name / file, table)
    tables.write(ctx.out / "keys" / name / file, table.select(small))


def write_rows(ctx: Context, name: str, number: int, schema: Any, found: Iterable[tuple[dict[str, Any], int]]) -> int:
    """Write rows, each given with its number of characters, into shards of bounded size. Return the number of rows."""
    import pyarrow as pa

    def batches() -> Iterator[list[dict[str, Any]]]:
        """Yield the rows in lists of a shard's size."""
        batch = []
        size = 0
        for row, characters in found:
            batch.append(row)
            size += characters
            if size > SHARD_CHARACTERS or len(batch) == SHARD_ROWS:
                yield batch
                batch = []
                size = 0
        if batch:
            yield batch

    count = 0
    for part, batch in enumerate(batches()):
        write(ctx, name, number, part, pa.Table.from_pylist(batch, schema))
        count += len(batch)
    return count

"""The extract step: the texts of files that the collection has not seen."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from arno import ArnoError, Context, File, Ref, step
from arno.documents import UNREAD, Reader, Reading, Unreadable, mended_readers
from arno.tasks import sizing
from arno.tasks.collection import inventory, layers
from arno.tasks.collection.inventory import Entry

_BATCH_FILES, _BATCH_BYTES = 2000, 16_000_000


@step(id="arno.tasks.collection.extraction.extract", version=1, needs=sizing.for_extract)
def extract(ctx: Context, files: Ref, reading: dict[str, Any]) -> dict[str, int]:
    if reading.get("readers", {}) != mended_readers():
        raise ArnoError("The Arno here has other versions of the readers than the flow's. Install the same in both.")
    counts = ctx.map(partial(extract_batch, files, reading), enumerate(_batches(files.files())))
    return {name: sum(each[name] for each in counts) for name in ("rows", "characters", "partial")}


def _batches(files: list[File]) -> Iterator[list[File]]:
    """Small enough that even a few hundred files spread over an allocation."""
    batch, size, most = [], 0, min(_BATCH_FILES, max(8, len(files) // 32))
    for file in files:
        batch.append(file)
        if (size := size + file.size) > _BATCH_BYTES or len(batch) == most:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def extract_batch(listing: Ref, options: dict[str, Any], item: tuple[int, list[Any]]) -> dict[str, int]:
    import pyarrow as pa

    ctx, reading, number, files = Context.current(), Reading(**options), item[0], [File(*file) for file in item[1]]
    aside, counts, copy = list[Entry](), {"characters": 0, "partial": 0}, ctx.scratch / f"file-{number}"

    def rows(reader: Reader) -> Iterator[tuple[dict[str, Any], int]]:
        for file, entry in zip(files, inventory.entries(files, reading), strict=True):
            if not ctx.fetch(listing, file, copy):
                detail = "It changed while it was read, and the next run takes it up."
                aside.append(entry._replace(reason=inventory.CHANGING, detail=detail))
                continue
            try:
                for document in reader.read(copy, inventory.suffix(file.path)):
                    metadata = json.dumps(document.metadata, ensure_ascii=False, sort_keys=True)
                    size = sum(len(text) for _, text in document.pages)
                    counts["characters"] += size
                    counts["partial"] += UNREAD in document.metadata
                    row = {"key": entry.key, "record": document.record, "row": document.row, "metadata": metadata}
                    yield row | {"pages": list(document.pages)}, size + len(metadata)
            except Unreadable as error:
                aside.append(entry._replace(reason=error.reason, detail=error.detail))

    pages = pa.list_(pa.struct({"page": pa.int32(), "text": pa.string()}))
    schema = pa.schema(
        {"key": pa.binary(16), "record": pa.string(), "row": pa.int64(), "pages": pages, "metadata": pa.string()}
    )
    with Reader(reading, ctx.scratch) as reader:
        count = layers.write_rows(ctx, "texts", number, schema, rows(reader))
    copy.unlink(missing_ok=True)
    if aside:
        inventory.write(ctx.out / "skipped" / f"part-{number:05}.parquet", aside)
    return counts | {"rows": count}

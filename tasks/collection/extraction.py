"""The extract step, which reads the texts of the files that the collection has not seen."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from arno import Context, File, Ref, step
from arno.collection.search.passage_table import PRELOAD
from arno.documents import NOTES, TRANSCRIPTION, UNREAD, Document, Reader, Reading, Unreadable
from arno.documents.scans import image_files
from arno.tasks.collection import file_news, inventory, layers
from arno.tasks.collection.inventory import InventoryEntry
from arno.tasks.collection.missing_tools import READ_WITHOUT
from arno.tasks.shared import reading_tools, sizing
from arno.tasks.shared.reading import metadata_text

_BATCH_FILES = 2000
_BATCH_BYTES = 16_000_000
Read = Callable[[Path, str, list[tuple[str, Path]]], Iterable[Document]]  # as `Reader.read`


class ReadingJob(NamedTuple):
    """A file to be read, with the files beside it that may be its transcriptions."""

    file: File
    beside: list[tuple[str, File]]  # the ending and the file of each possible transcription


@step(id="arno.tasks.collection.extraction.extract", version=3, needs=sizing.for_extract, preload=PRELOAD)
def extract(ctx: Context, files: Ref, reading: dict[str, Any], beside: Ref | None = None) -> dict[str, Any]:
    """Read the texts of some files, and return the counts and the names of the tools that were missing.

    `beside` has the files that may be transcriptions of `files`.
    """
    reading_tools.require_readers(reading.get("readers", {}), reading.get("added_suffixes", {}))
    near = inventory.beside(list({*files.files(), *(beside.files() if beside else ())}), Reading(**reading))
    jobs = [ReadingJob(file, near.get(file.path, [])) for file in files.files()]
    missing = reading_tools.missing_here((job.file.path for job in jobs), reading["ocr_language"])
    counts = ctx.map(partial(extract_batch, files, beside, reading), enumerate(_batches(jobs)))
    return {**summed(counts), "missing_tools": missing}


def summed(counts: list[dict[str, int]]) -> dict[str, int]:
    """Add up the batches' counts under "rows", "characters" and "partial"."""
    return {name: sum(each[name] for each in counts) for name in ("rows", "characters", "partial")}


def _batches(jobs: list[ReadingJob]) -> Iterator[list[ReadingJob]]:
    """Yield the files in batches, so small that even a few hundred files spread over an allocation."""
    batch = []
    size = 0
    most_files = min(_BATCH_FILES, max(8, len(jobs) // 32))
    for job in jobs:
        batch.append(job)
        size += job.file.size
        if size > _BATCH_BYTES or len(batch) == most_files:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def extract_batch(
    listing: Ref, beside: Ref | None, options: dict[str, Any], item: tuple[int, list[Any]]
) -> dict[str, int]:
    """Read one numbered batch of files, write the texts to the step's output, and return the batch's counts."""
    ctx = Context.current()
    reading = Reading(**options)
    number, batch = item
    jobs = []
    for file, near in batch:
        transcriptions = [(ending, File(*other)) for ending, other in near]
        jobs.append(ReadingJob(File(*file), transcriptions))
    with Reader(reading, ctx.scratch) as reader:
        return write_texts(ctx, number, jobs, listing=listing, reading=reading, read=reader.read, beside=beside)


def write_texts(
    ctx: Context,
    number: int,
    jobs: list[ReadingJob],
    listing: Ref,
    reading: Reading,
    read: Read,
    beside: Ref | None = None,
) -> dict[str, int]:
    """Write one part of the layer of texts, and the list of the files that were set aside. Return the part's counts."""
    import pyarrow as pa

    aside: list[InventoryEntry] = []
    counts = {"characters": 0, "partial": 0}
    copy = ctx.scratch / f"file-{number}"
    key_of = inventory.keyer(reading)

    def documents(job: ReadingJob, entry: InventoryEntry) -> Iterator[Document]:
        """Fetch a file and yield its documents, or set the file aside if it has changed or cannot be read."""
        near = [(ending, copy.with_name(f"{copy.name}-{place}")) for place, (ending, _) in enumerate(job.beside)]
        fetched = (ctx.fetch(beside or listing, file, to) for (_, file), (_, to) in zip(job.beside, near, strict=True))
        if not (ctx.fetch(listing, job.file, copy) and all(fetched)):
            detail = "It changed while it was read, and the next run takes it up."
            aside.append(entry._replace(reason=inventory.CHANGING, detail=detail))
            return
        try:
            yield from read(copy, inventory.suffix(job.file.path), near)
        except Unreadable as error:
            aside.append(entry._replace(reason=error.reason, detail=error.detail))

    def rows() -> Iterator[tuple[dict[str, Any], int]]:
        """Yield the row of each document with its number of characters, and keep the counts."""
        for job in jobs:
            entry = InventoryEntry(job.file.path, key_of(*job))
            for document in documents(job, entry):
                metadata = metadata_text(document.metadata)
                size = sum(len(text) for _, text in document.pages)
                notes = {name: document.metadata[name] for name in NOTES if name in document.metadata}
                if document.remarks:
                    notes[file_news.REMARKS] = document.remarks
                if _was_read_without_tesseract(job.file.path, notes, reading):
                    notes[READ_WITHOUT] = [reading_tools.TESSERACT]
                counts["characters"] += size
                if UNREAD in notes:
                    counts["partial"] += 1
                row: dict[str, Any] = {
                    "key": entry.key,
                    "record": document.record,
                    "row": document.row,
                    "member": document.member,
                    "metadata": metadata,
                    "pages": list(document.pages),
                    "marks": _or_none(document.marks),
                    "notes": _or_none(notes),
                }
                yield row, size + len(metadata)

    fields = {"key": pa.binary(16), "record": pa.string(), "row": pa.int64()}
    fields["pages"] = pa.list_(pa.struct({"page": pa.int32(), "text": pa.string()}))
    schema = pa.schema(fields | dict.fromkeys(("metadata", "member", "marks", "notes"), pa.string()))
    count = layers.write_rows(ctx, "texts", number, schema, rows())
    copy.unlink(missing_ok=True)
    if aside:
        inventory.write(ctx.out / "skipped" / f"part-{number:05}.parquet", aside)
    return counts | {"rows": count}


def _was_read_without_tesseract(path: str, notes: dict[str, Any], reading: Reading) -> bool:
    """Tell whether Tesseract might have found more in a file, as in the pictures on a printed page."""
    if TRANSCRIPTION in notes or reading_tools.TESSERACT not in reading_tools.used_for([path]):
        return False
    return bool(image_files.lacking(reading.ocr_language))


def _or_none(value: Any) -> str | None:
    """Return `value` as JSON, or None if the value is empty."""
    return json.dumps(value) if value else None


def set_aside(artifact: Ref) -> list[InventoryEntry]:
    """Return the entries of the files that were set aside by the step that made `artifact`."""
    has_some = any(file.path.startswith("skipped/") for file in artifact.files())
    return inventory.read(artifact / "skipped") if has_some else []

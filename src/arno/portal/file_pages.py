"""Listing, previewing and downloading the files that a release or a call offers."""

import codecs
import csv
import io
import tempfile
import threading
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from fastapi import Request
from fastapi.responses import Response
from pydantic import BaseModel, Field

from arno.catalog.report.pictures import media_type
from arno.collection.search.messages import Message
from arno.documents.document_types import Unreadable
from arno.documents.scans.page_image import draw
from arno.namespace.storage import Storage
from arno.portal import downloads, rendering
from arno.portal.downloads import StoredFile
from arno.portal.refusals import NotFound
from arno.portal.result_files import Offer
from arno.portal.visits import Visit
from arno.text import printable

ENTRIES = 200  # the files and folders on one page
MOST_PICTURES = 12
LARGEST_PICTURE = 20_000_000
PREVIEW_BYTES = 100_000
PREVIEW_ROWS = 50
PREVIEW_COLUMNS = 30
LARGEST_PARQUET = 200_000_000
_MOST_DIGESTS = 100  # An audit event of more files gives none of their digests.
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_drawing = threading.Semaphore(2)


class FileForm(BaseModel):
    """The parameters that name a file or a folder."""

    path: str = Field(default="", max_length=5000)
    offset: int = Field(default=0, ge=0)
    drawn: bool = False  # whether a PDF's first page is wanted, as a picture


def listing(offer: Offer, folder: str = "", offset: int = 0) -> dict[str, Any]:
    """Return what the template `files.html` shows of one folder: its folders, its files and the first pictures."""
    files = offer.beneath(folder) if folder else offer.files
    start = len(folder) + 1 if folder else 0
    sizes = Counter[str]()
    counts = Counter[str]()
    for path, file in files.items():
        name = path[start:].partition("/")[0]
        sizes[name] += file.record.size
        counts[name] += 1
    paths = {name: f"{folder}/{name}" if folder else name for name in sizes}
    names = sorted(sizes, key=lambda name: (paths[name] in files, name))
    entries = [
        {"name": name, "path": paths[name], "size": sizes[name], "files": 0 if paths[name] in files else counts[name]}
        for name in names[offset : offset + ENTRIES]
    ]
    pictures = (path for path, file in files.items() if _is_picture(path, file))
    return {
        "folder": folder,
        "entries": entries,
        "count": len(files),
        "size": sum(sizes.values()),
        "pictures": list(islice(pictures, MOST_PICTURES)),
        "notes": offer.notes,
        "before": max(0, offset - ENTRIES) if offset else None,
        "after": offset + ENTRIES if offset + ENTRIES < len(names) else None,
    }


def page(request: Request, visit: Visit, offer: Offer, form: FileForm, title: str, base: str) -> Response:
    """Return the page of a folder, or of a file with its preview. `base` is the path of the release or the call."""
    common: dict[str, Any] = {"title": title, "base": base, "chosen": form.path}
    if not (file := offer.files.get(form.path)):
        files = listing(offer, form.path, form.offset)
        return rendering.page(request, visit.reader, "file", files=files, file=None, **common)
    visit.digests = [file.record.sha256]
    preview = _preview(visit.service.workspace.storage, form.path, file)
    return rendering.page(request, visit.reader, "file", file=file.record, notes=offer.notes, **preview, **common)


def download(visit: Visit, offer: Offer, form: FileForm) -> Response:
    """Return one file, or else a folder or all the files as a ZIP file."""
    storage = visit.service.workspace.storage
    name = PurePosixPath(form.path).name
    if file := offer.files.get(form.path):
        visit.digests = [file.record.sha256]
        visit.detail = "1 file"
        if form.drawn:
            return _first_page(storage, form.path, file)
        return downloads.one(storage, file, name, media_type(name))
    files = offer.beneath(form.path)
    visit.detail = f"{len(files)} files"
    if len(files) <= _MOST_DIGESTS:
        visit.digests = [file.record.sha256 for file in files.values()]
    if form.path:
        return downloads.zipped(storage, files, {}, f"{offer.name}-{name}")
    return downloads.zipped(storage, files, offer.extras, offer.name)


def _suffix(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


def _is_picture(path: str, file: StoredFile) -> bool:
    """Tell whether a page can show a file as a picture, which for a PDF is its first page."""
    return bool(media_type(path) or _suffix(path) == ".pdf") and file.record.size <= LARGEST_PICTURE


def _first_page(storage: Storage, path: str, file: StoredFile) -> Response:
    """Return the first page of a PDF as a JPEG. Raise `NotFound` for any other file."""
    if _suffix(path) == ".pdf" and _is_picture(path, file):
        with _drawing, tempfile.TemporaryDirectory() as scratch, suppress(Unreadable):
            local = Path(scratch, "file")
            local.write_bytes(b"".join(downloads.checked_chunks(storage, file)))
            return Response(draw(local, ".pdf", 1), media_type="image/jpeg")
    raise NotFound(Message("This file cannot be shown as a picture."))


def _preview(storage: Storage, path: str, file: StoredFile) -> dict[str, Any]:
    """Return the `kind` of a file's preview, which is a picture, a table, a text or none, with what it shows."""
    if _is_picture(path, file):
        return {"kind": "picture"}
    if _suffix(path) == ".parquet":
        return _of_parquet(storage, file)
    is_cut = file.record.size > PREVIEW_BYTES
    if is_cut:
        with storage.open(file.location) as stored:
            start = stored.read(PREVIEW_BYTES)
    else:
        start = b"".join(downloads.checked_chunks(storage, file))
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(start, final=not is_cut)
    except UnicodeDecodeError:
        return {"kind": None}
    if "\0" in text:
        return {"kind": None}
    if delimiter := _DELIMITERS.get(_suffix(path)):
        with suppress(csv.Error):  # Such a file is shown as text.
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
            if whole_rows := rows[:-1] if is_cut else rows:
                return _as_table(whole_rows[0], whole_rows[1:], is_cut)
    return {"kind": "text", "text": printable(text), "is_cut": is_cut}


def _of_parquet(storage: Storage, file: StoredFile) -> dict[str, Any]:
    """Return the preview of a Parquet file, or none if the file is malformed or its first rows are too large."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with suppress(pa.ArrowException), storage.open(file.location) as stored:
        table = pq.ParquetFile(stored)
        names = table.schema_arrow.names
        if not table.metadata.num_rows:
            return _as_table(names, [], is_cut=False)
        if table.metadata.row_group(0).total_byte_size <= LARGEST_PARQUET:
            first = next(table.iter_batches(PREVIEW_ROWS, columns=names[:PREVIEW_COLUMNS]))
            rows = [["" if cell is None else str(cell) for cell in row.values()] for row in first.to_pylist()]
            return _as_table(names, rows, is_cut=table.metadata.num_rows > len(rows))
    return {"kind": None}


def _as_table(header: list[str], rows: list[list[str]], is_cut: bool) -> dict[str, Any]:
    """Return the preview of a table's first rows and columns."""
    is_wide = any(len(row) > PREVIEW_COLUMNS for row in [header, *rows])
    return {
        "kind": "table",
        "header": header[:PREVIEW_COLUMNS],
        "rows": [row[:PREVIEW_COLUMNS] for row in rows[:PREVIEW_ROWS]],
        "is_cut": is_cut or is_wide or len(rows) > PREVIEW_ROWS,
    }

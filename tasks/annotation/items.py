"""The things to label: a table's rows, a collection's documents or passages, or the pages of pictures and PDFs."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from arno import Context, Ref, Refused
from arno.collection.search import passage_table as search_index
from arno.documents import Unreadable
from arno.documents.document_types import JPEG_2000_SUFFIXES, SCAN_SUFFIXES, Remark
from arno.documents.scans import page_image
from arno.documents.tables.rows import ID_FIELDS, TEXT_FIELDS, as_text, folded
from arno.errors import some
from arno.tasks.collection.inventory import suffix
from arno.tasks.language import wording
from arno.tasks.shared import records
from arno.tasks.shared.records import TableRecord, plain

CHANGED = "It changed while it was read."
_ONE_PAGE = (".png", ".jpg", ".jpeg", *JPEG_2000_SUFFIXES)


@dataclass(frozen=True)
class Item:
    """One thing to label: a row, a document, a passage or a page."""

    id: str
    source: str
    text: str = ""
    fields: Mapping[str, Any] = field(default_factory=dict)  # a row's cells, or a document's metadata
    document: str | None = None  # its version in the index
    passage: int | None = None
    page: int | None = None
    contents: str = ""  # the digest of a picture's file
    error: str | None = None

    def value(self, name: str) -> Any:
        """Return the value of one of this item's fields, or None if the item has no such field."""
        own = {"id": self.id, "source": self.source} | {folded(key): value for key, value in self.fields.items()}
        return own.get(folded(name))


def rows(ctx: Context, source: Ref, reading: dict[str, Any], remark: Remark) -> Iterator[Item]:
    """Yield an item for each row of the source's tables. Raise Refused if the prompt would show the true labels.

    `remark` is told what was guessed about the tables, or left out of them.
    """
    chosen = reading["text_columns"] or []
    id_column = reading["id_column"]
    truth = reading["truth_column"]
    named = [name for name in wording.placeholders(reading["prompt"]) if name not in (wording.TEXT, "id", "source")]
    has_text = wording.TEXT in wording.placeholders(reading["prompt"])
    if truth and folded(truth) in map(folded, (*chosen, *named)):
        raise Refused(f"The model would be shown {truth}, which holds the true labels. Leave it out of the prompt.")
    columns = filter(None, (*chosen, *named, id_column, truth))
    for record in records.read(ctx, source, columns, reading.get("encoding"), remark):
        ids = [id_column] if id_column else [name for name in ID_FIELDS if name in record][:1]
        name = next((as_text(record.get(column)) for column in ids), "") or f"{record.file}:{record.number}"
        taught_column = reading["taught_column"]
        has_taught_column = taught_column and taught_column != truth and taught_column in record
        taught = [taught_column] if has_taught_column else []
        text = ""
        if has_text:
            hidden = {folded(column) for column in (*ids, truth) if column}
            text = _text_of(record, chosen or taught, hidden)
        is_empty = not (text or any(as_text(record.get(column)) for column in named))
        error = "It has no text." if is_empty else None
        yield Item(id=name, source=record.file, text=plain(text), fields=record.cells, error=error)


def _text_of(record: TableRecord, chosen: list[str], hidden: set[str]) -> str:
    """Return the text of a row, which is that of the `chosen` columns.

    With none chosen, it is that of the first column with a usual name for text, or else the whole row. The `hidden`
    columns, which hold the id and the true label, are then left out.
    """
    columns = chosen or [name for name in TEXT_FIELDS if name in record and name not in hidden][:1]
    if columns:
        return "\n\n".join(filter(None, (plain(record.get(column)) for column in columns)))
    cells = {name: as_text(value) for name, value in record.cells.items() if folded(name) not in hidden}
    if len(cells) == 1:
        return next(iter(cells.values()))
    return "\n".join(f"{name}: {text}" for name, text in cells.items() if text)


def indexed(ctx: Context, built: Ref, columns: list[str]) -> Iterator[dict[str, Any]]:
    """Yield the rows of a collection's index, in the order of its documents."""
    import lancedb

    if built.value["passages"]:
        table = lancedb.connect(ctx.path(built / "index")).open_table(search_index.TABLE)
        order = ["source", "id", "passage"]
        found = table.search().select([*order, "document", "metadata", *columns]).limit(None).to_arrow()
        for batch in found.sort_by([(name, "ascending") for name in order]).to_batches(4096):
            yield from batch.to_pylist()


def texts(ctx: Context, built: Ref, per: str) -> Iterator[Item]:
    """Yield an item for each passage of a collection if `per` is "passage", and otherwise for each document."""
    for version, rows_of_one in groupby(indexed(ctx, built, ["text", "page"]), lambda row: row["document"]):
        passages = list(rows_of_one)
        first = passages[0]
        document = Item(id=first["id"], source=first["source"], fields=json.loads(first["metadata"]), document=version)
        if per == "passage":
            for row in passages:
                yield replace(document, text=row["text"], passage=row["passage"], page=row["page"])
        else:
            yield replace(document, text="\n".join(row["text"] for row in passages))


def pages(ctx: Context, pictures: Ref, built: Ref | None) -> Iterator[Item]:
    """Yield an item for each page of the pictures and PDFs, with metadata from the collection `built`, if given.

    A file whose pages cannot be counted gives one item, which holds the error.
    """
    documents = {row["source"]: row for row in indexed(ctx, built, [])} if built else {}
    wanted = set(records.paths_with(pictures, SCAN_SUFFIXES))
    copy = ctx.scratch / "counted"
    for file in sorted(file for file in pictures.files() if file.path in wanted):
        row = documents.get(file.path)
        count = 1
        error = None
        try:
            if suffix(file.path) not in _ONE_PAGE:
                if ctx.fetch(pictures, file, copy):
                    count = page_image.count_pages(copy, suffix(file.path))
                else:
                    error = CHANGED
        except Unreadable as unreadable:
            error = unreadable.detail
        metadata = json.loads(row["metadata"]) if row else {}
        version = row["document"] if row else None
        for page in range(1, max(1, count) + 1):
            yield Item(
                id=file.path,
                source=file.path,
                fields=metadata,
                document=version,
                page=page,
                contents=file.sha256,
                error=error,
            )


def require_fields(reading: dict[str, Any], known: set[str]) -> None:
    """Raise Refused if the prompt or the truth column names a field that no item has.

    `known` has the names of the items' fields. If only some items lack a field, it is empty for them.
    """
    named = [
        name for name in wording.placeholders(reading["prompt"]) if name != wording.TEXT or reading["per"] == "page"
    ]
    available = sorted({"id", "source", *known})
    for name in filter(None, (*named, reading["truth_column"])):
        if folded(name) not in map(folded, available):
            raise Refused(f"Nothing that is labelled has the field {name}. The fields are: {some(available, 50)}.")

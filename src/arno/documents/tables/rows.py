"""A document from each row: which column is its id, which its text, and what is metadata."""

import datetime
import decimal
import functools
import hashlib
import itertools
import json
import math
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from arno.documents import facts
from arno.documents.document_types import Document, Reading, Unreadable
from arno.documents.tables.cell_formats import Quantity, held
from arno.documents.unicode import nfc
from arno.errors import some

ID_FIELDS = ("_id", "id", "doc_id", "docid")
TEXT_FIELDS = ("text", "contents", "content", "body")


class Grid(NamedTuple):
    """A CSV file or a workbook's sheet, before its header is known."""

    lines: Iterable[tuple[int, list[Any]]]
    decimal_marks: str
    sheet: str | None = None
    hidden_columns: frozenset[int] = frozenset()  # counted from 0

    def place(self, number: int) -> str:
        """Return how a message names the row with this number: "line 3", or "row 3 of sheet Sales"."""
        return f"line {number}" if self.sheet is None else f"row {number} of sheet {self.sheet}"


@dataclass(frozen=True)
class Row:
    """One row of a table: its cells by column name, and its place in the file."""

    number: int
    place: str  # for messages: "line 4"
    cells: Mapping[str, Any]
    typed: bool = True  # whether a number in the text column is a mistake, as it is not in a spreadsheet
    decimal_marks: str = ""  # where text may stand for a number, the marks that it may have
    sheet: str | None = None

    @property
    def subject(self) -> str:
        """The row's place with a capital letter, to start a sentence."""
        return self.place[0].upper() + self.place[1:]


@functools.lru_cache(4096)
def folded(column: str) -> str:
    """Return the form in which columns' names are compared, which ignores case and spacing."""
    return nfc(" ".join(column.split()).casefold())


def lacks(absent: Iterable[str], columns: Iterable[str]) -> Unreadable:
    """Return the error for a table that lacks the `absent` columns."""
    return Unreadable("unsupported", f"It has no column {', '.join(absent)}. It has: {some(columns, 50)}.")


def documents(rows: Callable[[], Iterable[Row]], reading: Reading) -> Iterator[Document]:
    """Yield a document for each row that has text, skipping a row that repeats an earlier id and text.

    `rows` is called a second time if a date needs the rest of its column to be understood.
    """
    orders = functools.cache(lambda: _orders(rows()))
    wanted = {folded(name): name for name in (reading.id_column, *reading.text_columns) if name}
    absent = dict(wanted)  # the wanted columns that no row has had so far
    columns: dict[str, None] = {}  # those seen, for the error
    first: Row | None = None  # the first row of the present sheet
    with closing(sqlite3.connect("")) as seen:  # a temporary file, so that memory does not grow with the ids
        seen.execute("create table ids (id text primary key, digest blob, place text) without rowid")
        for row in rows():
            keys = {folded(key): key for key in row.cells}
            if absent:
                absent = {key: name for key, name in absent.items() if key not in keys}
                if len(columns) < 1000:
                    columns |= dict.fromkeys(row.cells)
            if first is None or row.sheet != first.sheet:
                first = row
                first_has_text = _text_key(keys) is not None
            if not reading.text_columns and first_has_text != (_text_key(keys) is not None):
                bare = row if first_has_text else first
                raise Unreadable(
                    "damaged",
                    f"{bare.subject} has no text field ({', '.join(TEXT_FIELDS)}). It has: {some(bare.cells, 50)}.",
                    bare.subject,
                )
            if reading.id_column and folded(reading.id_column) in absent:
                raise lacks(absent.values(), columns)
            order = orders()[row.sheet] if facts.is_ambiguous(_date(row)) else None
            document = _document(row, keys, reading, order)
            if document and _is_new(document, row.place, seen):
                yield document
    if absent and first:
        raise lacks(absent.values(), columns)


def _orders(rows: Iterable[Row]) -> dict[str | None, facts.Order | None]:
    """Return, for each sheet, the order of day and month that its dates prove."""
    sheets = itertools.groupby(rows, lambda row: row.sheet)
    return {sheet: facts.order_of(map(_date, within)) for sheet, within in sheets}


def _date(row: Row) -> str:
    """Return the text in a row's `date` cell, which may be nested under `metadata`, or "" if there is none."""
    nested = row.cells.get("metadata")
    cells = {**nested, **row.cells} if isinstance(nested, dict) else row.cells
    return next((value for key, value in cells.items() if isinstance(value, str) and folded(key) == "date"), "")


def _is_new(document: Document, place: str, seen: sqlite3.Connection) -> bool:
    """Note a document's id, and tell whether it is new. An id that comes again with another text is an error."""
    if document.record is None:
        return True
    digest = hashlib.sha256(nfc(document.text).encode()).digest()[:12]
    if seen.execute("insert or ignore into ids values (?, ?, ?)", (document.record, digest, place)).rowcount:
        return True
    earlier, where = seen.execute("select digest, place from ids where id = ?", (document.record,)).fetchone()
    if earlier != digest:
        raise Unreadable(
            "ambiguous",
            f"The id {document.record} has two different texts: in {where} and in {place}. "
            "Change one, or name another id_column.",
            where,
            place,
        )
    return False


def _text_key(keys: Mapping[str, str]) -> str | None:
    """Return the column that holds a row's text: the first of `TEXT_FIELDS` that `keys` maps, or None."""
    return next((keys[field] for field in TEXT_FIELDS if field in keys), None)


def _document(row: Row, keys: Mapping[str, str], reading: Reading, order: facts.Order | None) -> Document | None:
    """Return a row's document, or None if the row has no text. `keys` maps folded names to the row's own."""
    cells = {key: as_json(value) for key, value in row.cells.items()}
    try:
        json.dumps(cells, ensure_ascii=False).encode()
    except UnicodeError:
        raise Unreadable(
            "damaged", f"{row.subject} is not valid Unicode. Save the file as UTF-8.", row.subject
        ) from None
    id_key = next((keys[field] for field in ID_FIELDS if field in keys), None)
    if reading.text_columns:
        text_keys = [keys[name] for name in map(folded, reading.text_columns) if name in keys]
        text = "\n\n".join(filter(None, (as_text(cells[key]) for key in text_keys)))
    elif key := _text_key(keys):
        if row.typed and (isinstance(row.cells[key], bytes) or not isinstance(cells[key], str | None)):
            raise Unreadable(
                "damaged", f"{row.subject}: {key} must be a string, not a {type(row.cells[key]).__name__}.", row.subject
            )
        title = as_text(cells[keys["title"]]) if "title" in keys else ""
        text_keys = [key]
        text = f"{title} {as_text(cells[key])}".strip()
    else:  # in a table of data, a column named id often repeats
        id_key = None
        text_keys = []
        written = {column: as_text(value) for column, value in cells.items()}
        text = "\n".join(f"{column.strip()}: {value}" for column, value in written.items() if value)
    if not text:
        return None
    record = None
    if reading.id_column:
        id_key = keys.get(folded(reading.id_column), reading.id_column)
    if id_key is not None:
        value = cells.get(id_key)
        # A table with a gap in its ids stores them as floats.
        is_string_or_whole = (
            isinstance(value, str) or type(value) is int or (type(value) is float and value.is_integer())
        )
        if not is_string_or_whole or not as_text(value):
            raise Unreadable(
                "damaged", f"{row.subject}: {id_key} must be a string or a whole number, and not empty.", row.subject
            )
        record = nfc(as_text(value))
    rest = {key: value for key, value in cells.items() if folded(key) == "title" or key not in (id_key, *text_keys)}
    return Document(record=record, row=row.number, pages=((None, text),), metadata=_metadata(rest, row, order))


def _metadata(cells: dict[str, Any], row: Row, order: facts.Order | None) -> dict[str, Any]:
    """Turn a row's cells into metadata, leaving out empty cells and parsing dates, years and numbers.

    A dict under `metadata` is removed from `cells`, and its entries count as cells.
    """
    if isinstance(cells.get("metadata"), dict):
        cells = cells.pop("metadata") | cells
    metadata: dict[str, Any] = {} if row.sheet is None else {"sheet": row.sheet}
    of_date: dict[str, Any] = {}
    of_year: dict[str, Any] = {}
    for key, value in cells.items():
        if value is None or value == "":
            continue
        name = folded(key)
        if name == "title":
            metadata[name] = as_text(value)
        elif name == "date":
            of_date = facts.dated(as_text(value), order)
        elif name == "year":
            of_year = facts.of_year(as_text(held(value)))
        elif isinstance(value, Quantity):
            metadata[key.strip()] = value.number
        elif row.decimal_marks and isinstance(value, str):
            metadata[key.strip()] = number_in(value, row.decimal_marks)
        else:
            metadata[key.strip()] = value
    return metadata | facts.united(of_date, of_year)


def number_in(text: str, marks: str) -> str | int | float:
    """Return the number that a text stands for, given the possible decimal `marks`, or else the text itself.

    Codes such as 007 stay text, and so does 1.234 where the point may mark thousands.
    """
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,14})", text):
        return int(text)
    if re.fullmatch(r"-?[1-9]E[-+]\d\d", text):  # as a spreadsheet writes it, and unlike a code such as 3E5
        return float(text)
    if grouped := re.fullmatch(r"(-?[1-9]\d{0,2}(?:([.,\s'])\d{3})(?:\2\d{3}){0,3})(?!\2)[.,](\d+)", text):
        return float(f"{grouped[1].replace(grouped[2], '')}.{grouped[3]}")
    if re.fullmatch(rf"-?(0|[1-9]\d{{0,14}})[{marks}]\d+([eE][-+]?\d\d?)?", text):
        may_mark_thousands = len(marks) > 1 and re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", text)
        if not may_mark_thousands:
            return float(text.replace(",", "."))
    return text


def as_json(value: Any) -> Any:
    """Return a cell as a value that JSON can hold. Bytes, infinities and NaN become None."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | decimal.Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().removesuffix("T00:00:00")
    return None if isinstance(value, bytes) else str(value)


def as_text(value: Any) -> str:
    """Return a cell's value as text: a list joined by commas, a dict as JSON, 3.0 as "3", and None as ""."""
    if isinstance(value, list):
        return ", ".join(filter(None, map(as_text, value)))
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False) if value else ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()

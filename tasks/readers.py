"""Documents and judgments from the files that people have."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arno import Refused

MAX_TEXT_BYTES = 200_000_000
ID_FIELDS = ("_id", "id", "doc_id", "docid")
TEXT_FIELDS = ("text", "contents", "content", "body")
TEXT_SUFFIXES = (".txt", ".md", ".markdown")
RECORD_SUFFIXES = (".jsonl", ".ndjson", ".parquet")


@dataclass(frozen=True)
class Document:
    id: str
    text: str
    source: str  # the file's path within the source
    place: str  # where in it, for messages
    metadata: Mapping[str, Any]


@dataclass(frozen=True)
class Judgment:
    query: str
    document: str
    score: int


def documents(file: Path, name: str) -> Iterator[Document]:
    suffix = file.suffix.lower()
    if suffix in TEXT_SUFFIXES:
        yield Document(name, text_of(file, name).strip(), name, name, {})
        return
    for place, record in (_parquet if suffix == ".parquet" else _json_lines)(file, name):
        yield _document(record, name, place)


def text_of(file: Path, name: str) -> str:
    from bs4 import UnicodeDammit

    if file.stat().st_size > MAX_TEXT_BYTES:
        raise Refused(f"{name} is larger than {MAX_TEXT_BYTES // 10**6} MB, the limit for one text. Split it.")
    text = UnicodeDammit(file.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise Refused(f"{name} holds NUL characters, so it is not text, or is UTF-16 with no byte-order mark.")
    return re.sub(r"\r\n?", "\n", text)


def _json_lines(file: Path, name: str) -> Iterator[tuple[str, Any]]:
    with file.open("rb") as start:
        encoding = json.detect_encoding(start.read(4))
    with file.open(encoding=encoding, errors="surrogateescape") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                yield f"{name}, line {number}", json.loads(line)
            except ValueError as error:
                cause = getattr(error, "msg", error)
                raise Refused(f"{name}, line {number} is not JSON ({cause}). Each line must hold one record.") from None


def _parquet(file: Path, name: str) -> Iterator[tuple[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        rows = (row for batch in pq.ParquetFile(file).iter_batches(1024) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"{name}, row {number}", row
    except (pa.ArrowException, OSError) as error:
        raise Refused(f"{name} cannot be read as Parquet: {error}") from None


def _document(record: Any, name: str, place: str) -> Document:
    if not isinstance(record, dict):
        raise Refused(f"{place} is a {type(record).__name__}, not a record with an id and a text.")
    keys = {key.strip().lower(): key for key in record}
    id_key, text_key = (next((keys[f] for f in fields if f in keys), None) for fields in (ID_FIELDS, TEXT_FIELDS))
    if text_key is None:
        raise Refused(f"{place} has no text field ({', '.join(TEXT_FIELDS)}). It has: {', '.join(record)}")
    title, text = record.get(keys.get("title")), record[text_key]
    identifier = record[id_key] if id_key else f"{name}:{place.rpartition(' ')[2]}"
    if isinstance(identifier, float) and identifier.is_integer():  # as a table with a gap in its ids stores them
        identifier = int(identifier)
    if type(identifier) not in (str, int) or not str(identifier).strip():
        raise Refused(f"{place}: {id_key} must be a string or a whole number, and not empty.")
    if not isinstance(text, str | None):
        raise Refused(f"{place}: {text_key} must be a string, not a {type(text).__name__}.")
    rest = {key: value for key, value in record.items() if key not in (id_key, text_key)}
    metadata = rest.pop("metadata") | rest if isinstance(rest.get("metadata"), dict) else rest
    text = f"{title if isinstance(title, str) else ''} {text or ''}".strip()
    try:
        json.dumps([identifier, text, metadata], ensure_ascii=False, default=str).encode()
    except UnicodeError:
        raise Refused(f"{place} is not valid Unicode. Save the file as UTF-8.") from None
    return Document(str(identifier).strip(), text, name, place, metadata)


def judgments(file: Path, name: str) -> Iterator[Judgment]:
    """Rows of query id, document id and score, with or without a header, or TREC's four columns."""
    lines = text_of(file, name).split("\n")
    sample = next((line for line in reversed(lines) if line.strip("\t;,| ")), "")
    delimiter = next((mark for mark in "\t;,|" if mark in sample), " ")
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    columns, begun = (0, -2, -1), False
    for row in rows:
        if not (cells := [cell.strip() for cell in row if cell.strip()]):
            continue
        if not begun and (named := _header(cells)):
            columns, begun = named, True
        elif len(cells) in (3, 4) and re.fullmatch(r"-?\d+([.,]0+)?", cells[columns[2]]):
            yield Judgment(cells[columns[0]], cells[columns[1]], int(re.split("[.,]", cells[columns[2]])[0]))
            begun = True
        else:
            raise Refused(f"{name}, line {rows.line_num} is not a query id, a document id and a whole-number score.")


def _header(cells: list[str]) -> tuple[int, int, int] | None:
    names = (r"q(uery)?[-_ ]?id", r"(corpus|doc(ument)?|p)[-_ ]?id", r"score|rel(evance)?|label")
    found = [next((n for n, cell in enumerate(cells) if re.fullmatch(name, cell, re.I)), -1) for name in names]
    return (found[0], found[1], found[2]) if min(found) >= 0 else None

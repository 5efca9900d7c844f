"""The gather step, which writes a row for each item, and the distinct questions that have no answer yet."""

import heapq
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from arno import Context, Needs, Ref, Refused, step
from arno.collection import annotations
from arno.documents.document_types import Remark
from arno.documents.tables.rows import as_text
from arno.tasks import tables
from arno.tasks.annotation import items
from arno.tasks.annotation.items import Item
from arno.tasks.collection import layers
from arno.tasks.language import wording
from arno.tasks.shared.records import first_remarks, plain
from arno.tasks.shared.sizing import GB

MOST_COLUMNS = 200


def _needs(data: Ref, pictures: Ref | None) -> Needs:
    """Return the memory that the gather step needs, which grows with the data unless the data is the pictures."""
    return Needs(memory=2 * GB + (0 if data == pictures else 4 * data.size))


@step(id="arno.tasks.annotation.gathering.gather", version=2, needs=_needs)
def gather(
    ctx: Context,
    data: Ref,
    pictures: Ref | None,
    reading: dict[str, Any],
    previous: Ref | None = None,
    retry_failed: bool = False,
    sample: int | None = None,
) -> dict[str, Any]:
    """Write the items to `items/` and the unanswered questions to `questions/`, and return counts and remarks.

    With `sample`, write only so many items, which are the same for any prompt.
    """
    import pyarrow as pa

    known = {key for key, (_, error, _) in answers_of(ctx, previous).items() if not (error and retry_failed)}
    fields: dict[str, None] = {}  # the names of the items' fields, in order of first use
    pending: dict[bytes, dict[str, Any]] = {}
    remarks: list[str] = []
    count = 0

    def described() -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """Yield each item's row and question, counting the items and noting their fields and pending questions."""
        nonlocal count
        for count, item in enumerate(_items(ctx, data, pictures, reading, remarks.append), 1):  # noqa: B007
            fields.update(dict.fromkeys(item.fields))
            row, question = _describe(item, reading)
            if not item.error and row["key"] not in known:
                pending.setdefault(row["key"], question)
            yield row, question

    chosen = heapq.nsmallest(sample, described(), key=_lot) if sample else None
    to_write = described() if chosen is None else chosen
    shards = _write(ctx, "items", (row for row, _ in to_write), layers.SHARD_ROWS)
    if not count:
        raise Refused(" ".join(["There is nothing to label: the source has no rows.", *first_remarks(remarks)]))
    if len(fields) > MOST_COLUMNS and not reading["is_collection"]:
        raise Refused(f"The source has {len(fields)} columns, and the limit is {MOST_COLUMNS}.")
    items.require_fields(reading, set(fields))

    asked = pending if chosen is None else {row["key"]: question for row, question in chosen if not row["error"]}
    # Questions of like length are batched together, and the pages of one file are drawn together.
    questions = sorted(asked.values(), key=lambda each: (each["path"] or "", -len(each["text"])))
    fewest_in_a_shard = 4 if pictures else 32
    size = sample or min(1024, max(fewest_in_a_shard, len(questions) // 16))
    return {
        "items": count,
        "shards": shards,
        "pending": len(pending),
        "questions": len(questions),
        "question_shards": _write(ctx, "questions", questions, size, pa.schema(_QUESTION | {"key": pa.binary(16)})),
        "characters": sum(len(question["text"]) for question in questions),
        "fields": list(fields)[: 10 * MOST_COLUMNS],
        "remarks": first_remarks(remarks),
    }


_QUESTION = {"text": "string", "path": "string", "page": "int32"}


def answers_of(ctx: Context, previous: Ref | None) -> dict[bytes, tuple[str | None, str | None, str | None]]:
    """Return the answer, the error and the note of each question in an earlier table."""
    if not previous:
        return {}
    table = tables.read(ctx, previous / annotations.ANSWERS)
    keys, *columns = (table[name].to_pylist() for name in ("key", "answer", "error", "note"))
    return {key: outcome for key, outcome in zip(keys, zip(*columns, strict=True), strict=True) if key}


def _items(ctx: Context, data: Ref, pictures: Ref | None, reading: dict[str, Any], remark: Remark) -> Iterator[Item]:
    """Return the items to label: pages if there are pictures, else a collection's texts or a table's rows."""
    if pictures:
        return items.pages(ctx, pictures, data if reading["is_collection"] else None)
    if reading["is_collection"]:
        return items.texts(ctx, data, reading["per"])
    return items.rows(ctx, data, reading, remark)


def _describe(item: Item, reading: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return an item's row, and the question to put to the model about the item."""
    limit = reading["max_characters"]
    is_cut = False

    def value_of(name: str) -> str:
        """Return the text for the placeholder `name`, cut to the limit, and note whether anything was cut."""
        nonlocal is_cut
        whole = item.text if name == wording.TEXT else plain(item.value(name))
        is_cut |= len(whole[:limit]) < len(whole)
        return whole[:limit]

    text = wording.fill(reading["prompt"], value_of)
    page = item.page if item.contents else None
    key = None if item.error else layers.key(reading["recipe"], text, item.contents, str(page))
    row = {name: getattr(item, name) for name in ("id", "source", "document", "passage", "page", "text", "error")}
    row["cells"] = None if reading["is_collection"] else json.dumps(item.fields)
    row["truth"] = as_text(item.value(reading["truth_column"])) if reading["truth_column"] else None
    question = {"key": key, "text": text, "path": item.source if item.contents else None, "page": page}
    return row | {"key": key, "cut": is_cut}, question


def _lot(pair: tuple[dict[str, Any], Any]) -> bytes:
    """Return a hash of an item's place, by which a sample is drawn that is the same in every run."""
    row, _ = pair
    return layers.key(*(str(row[name]) for name in ("source", "id", "passage", "page")))


def _write(ctx: Context, folder: str, rows: Iterable[dict[str, Any]], size: int, schema: Any = None) -> int:
    """Write the rows to `folder` of the output in shards of `size` rows, and return the number of shards."""
    import pyarrow as pa

    types = dict.fromkeys(("id", "source", "document", "text", "error", "cells", "truth"), "string")
    schema = schema or pa.schema(types | {"passage": "int64", "page": "int32", "cut": "bool", "key": pa.binary(16)})
    rest = iter(rows)
    count = 0
    while batch := list(islice(rest, size)):
        tables.write(ctx.out / folder / tables.shard_name(count), pa.Table.from_pylist(batch, schema))
        count += 1
    return count

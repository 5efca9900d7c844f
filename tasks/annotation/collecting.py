"""The collect step, which writes the table of every item with its labels, new or kept, and the table's report."""

import json
from collections import Counter
from typing import Any

from arno import Context, Needs, Ref, step
from arno.collection import annotations
from arno.collection.annotations import TABLE
from arno.collection.search import filters
from arno.documents.tables.rows import as_text
from arno.tasks import tables
from arno.tasks.annotation import gathering, schemas
from arno.tasks.annotation.accuracy import Tally, field_for
from arno.tasks.annotation.recipe import Recipe

_PLACE = {"id": "string", "source": "string", "document": "string", "passage": "int64", "page": "int32"}
_ABOUT = dict.fromkeys(("error", "note", "labelled_by", "model", "revision", "prompt"), "string")
_ARROW = {"string": "string", "boolean": "bool", "integer": "int64", "number": "float64", "json": "string"}
_IN_RESULT = 20
_IN_REPORT = 500
_VALUES = 15


class Layout:
    """The table's columns. A column of the source or of the schema gets a prefix if an earlier column has its name."""

    def __init__(self, recipe: Recipe, request: dict[str, Any], source_columns: list[str]) -> None:
        import pyarrow as pa

        used = ["id", "source", "document"] if request["collection"] else ["id", "source"]
        used += {"passage": ["passage", "page"], "page": ["page"]}.get(request["per"], [])
        self.own = {name: _PLACE[name] for name in used}
        if request["collection"] and request["per"] != "page":
            self.own["text"] = "string"
        if request["collection"] and request["truth_column"]:
            self.own["truth"] = "string"
        taken = {*self.own, *_ABOUT}
        self.types = schemas.column_types(recipe.schema)

        def free(name: str, prefix: str) -> str:
            """Take and return a column name that is still free, putting `prefix` before `name` as often as needed."""
            while name.casefold() in taken:
                name = f"{prefix}_{name}"
            taken.add(name.casefold())
            return name

        self.cells: dict[str, str] = {}
        if not request["collection"]:
            id_column = request["id_column"] or "id"
            for name in source_columns:
                is_own_id = name == "id" and id_column == "id"  # The table already has this column.
                if not is_own_id:
                    self.cells[name] = free(name, "source")
        self.labels = {name: free(name, "predicted") for name in self.types}
        labels = {
            self.labels[name]: pa.list_(pa.type_for_alias(_ARROW[kind[:-2]])) if kind.endswith("[]") else _ARROW[kind]
            for name, kind in self.types.items()
        }
        self.schema = pa.schema(self.own | dict.fromkeys(self.cells.values(), "string") | labels | _ABOUT)
        self.constant = {"labelled_by": "model", **recipe.provenance}

    def row(self, item: dict[str, Any], answer: dict[str, Any] | None) -> dict[str, Any]:
        """Return an item's row of the table: the item, the constant columns, the source's cells and the labels."""
        cells = json.loads(item["cells"] or "{}")
        source_cells = {column: as_text(cells.get(name)) or None for name, column in self.cells.items()}
        given = answer or {}
        labels = {column: _cell(given.get(name), self.types[name]) for name, column in self.labels.items()}
        return item | self.constant | source_cells | labels


def _cell(value: Any, kind: str) -> Any:
    """Convert a value of an answer to what a column of the type `kind` holds."""
    if value is None:
        return None
    if kind == "json":
        return json.dumps(value, ensure_ascii=False)
    if kind.endswith("[]"):
        return [_cell(each, kind[:-2]) for each in value]
    return float(value) if kind == "number" else value


@step(id="arno.tasks.annotation.collecting.collect", version=2, needs=Needs(memory="3GB"))
def collect(
    ctx: Context, items: Ref, answers: Ref | None, previous: Ref | None, recipe: dict[str, Any], facts: dict[str, Any]
) -> dict[str, Any]:
    """Write `annotations.parquet` for people, and `answers.parquet` for search and for the next run.

    Return how the table was made, its fields, the counts of items and failures, and any scores.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    how = Recipe.of_argument(recipe)
    request = facts["request"]
    known = gathering.answers_of(ctx, previous)
    for shard in tables.shards(ctx, answers, "") if answers else ():
        known |= {row["key"]: (row["answer"], row["error"], row["note"]) for row in shard.to_pylist()}
    layout = Layout(how, request, items.value["fields"])
    failed: list[dict[str, Any]] = []
    notes = Counter[str]()
    tally = None
    if column := request["truth_column"]:
        truths = set(filter(None, next(tables.shards(ctx, items, "items"))["truth"].to_pylist()))
        tally = Tally(how.schema, field_for(how.schema, column, truths))
    counts = {name: Counter[str]() for name, kind in layout.types.items() if kind not in ("json", "number")}
    answers_schema = pa.schema(_PLACE | {"key": pa.binary(16)} | dict.fromkeys(("answer", "error", "note"), "string"))
    total = 0
    kept = []
    with pq.ParquetWriter(ctx.out / TABLE, layout.schema, compression="zstd") as writer:
        for shard in tables.shards(ctx, items, "items"):
            rows = []
            answer_rows = []
            for item in shard.to_pylist():
                text, error, note = known[item["key"]] if item["key"] else (None, item["error"], None)
                item = item | {"answer": text, "error": error, "note": note}
                answer_rows.append(item)
                answer = json.loads(text) if text else None
                item_notes = []
                if item["cut"]:
                    item_notes.append("The text was cut to --max-characters.")
                if note:
                    item_notes.append(note)
                rows.append(layout.row(item | {"note": " ".join(item_notes) or None}, answer))
                notes.update(item_notes)
                if error:
                    failed.append({name: item[name] for name in ("id", "source", "passage", "page", "error")})
                for name, counter in counts.items():
                    counter.update(annotations.texts_of((answer or {}).get(name)))
                if tally:
                    tally.add(item["truth"], answer)
            writer.write_table(pa.Table.from_pylist(rows, layout.schema))
            kept.append(pa.Table.from_pylist(answer_rows, answers_schema))
            total += len(rows)
    tables.write(ctx.out / annotations.ANSWERS, pa.concat_tables(kept))
    sections = [_about(how, total, len(failed))]
    if tally:
        sections += tally.sections()
    sections += _sections(counts, failed)
    (ctx.out / "report.json").write_text(json.dumps({"format": 1, "sections": sections}))

    taken = {*facts["taken"], "id", "source", *map(filters.field_name, items.value["fields"])}
    searchable = {filters.field_name(name): name for name, kind in layout.types.items() if kind != "json"}
    return {
        **{name: facts[name] for name in ("request", "state", "passages")},
        "model": how.model,
        "precision": how.computed_in,
        "provenance": how.provenance,
        "fields": {annotations.free_name(key, request["name"], taken): name for key, name in searchable.items()},
        "columns": layout.labels,
        "items": total,
        "failed": len(failed),
        "failures": failed[:_IN_RESULT],
        "notes": dict(notes),
        "scores": tally and tally.scores(),
        "confusions": tally.confusions() if tally else [],
        "warnings": [*items.value.get("remarks", ()), *(tally.warnings() if tally else ())],
    }


def _about(recipe: Recipe, total: int, failed: int) -> dict[str, Any]:
    """Return the report's section that counts the items, and names the model and the prompt that labelled them."""
    given = recipe.provenance
    return {
        "title": "Model-labelled items",
        "text": "A model gave these labels, and no person has checked them.",
        "columns": ["Labelled", "Failed", "Model", "Revision", "Prompt"],
        "rows": [
            [
                total - failed,
                failed,
                given["model"],
                str(given["revision"])[:16],
                given["prompt"] and given["prompt"][:2000],
            ]
        ],
    }


def _sections(counts: dict[str, Counter[str]], failed: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the report's sections on each field's commonest values and on failed items, omitting an empty one."""
    values = []
    for name, counter in list(counts.items())[:30]:
        values += [[name, text[:200], count] for text, count in counter.most_common(_VALUES)]
    failures = {
        "title": "Items with no label",
        "text": f"The column error of {TABLE} has them all.",
        "columns": ["Id", "Passage or page", "Cause"],
        "rows": [
            [each["id"][:200], each["page"] if each["passage"] is None else each["passage"], each["error"]]
            for each in failed[:_IN_REPORT]
        ],
    }
    commonest = {"title": "The commonest values", "columns": ["Field", "Value", "Items"], "rows": values}
    return [section for section in (commonest, failures) if section["rows"]]

"""The collect step, which writes the table of every item with its labels, new or kept, and the table's report."""

import json
from collections import Counter
from typing import Any

from arno import Context, Needs, Ref, step
from arno.collection import annotations
from arno.collection.search import filters
from arno.documents.tables.rows import as_text
from arno.tasks import tables
from arno.tasks.annotation import gathering, schemas
from arno.tasks.annotation.accuracy import Tally, field_for
from arno.tasks.annotation.recipe import Recipe

TABLE = "annotations.parquet"
_PLACE = {"id": "string", "source": "string", "document": "string", "passage": "int64", "page": "int32"}
_ABOUT = dict.fromkeys(("error", "note", "labelled_by", "model", "revision", "prompt"), "string")
_ARROW = {"string": "string", "boolean": "bool", "integer": "int64", "number": "float64", "json": "string"}
_IN_RESULT, _IN_REPORT, _VALUES = 20, 500, 15


class Layout:
    """The table's columns. A column of the source or of the schema gets a prefix if an earlier column has its name."""

    def __init__(self, recipe: Recipe, request: dict[str, Any], source_columns: list[str]) -> None:
        import pyarrow as pa

        used = ["id", "source", "document"] if request["collection"] else ["id", "source"]
        used += {"passage": ["passage", "page"], "page": ["page"]}.get(request["per"], [])
        self.own = {name: _PLACE[name] for name in used}
        self.own |= {"text": "string"} if request["collection"] and request["per"] != "page" else {}
        self.own |= {"truth": "string"} if request["collection"] and request["truth_column"] else {}
        taken, self.types = {*self.own, *_ABOUT}, schemas.column_types(recipe.schema)

        def free(name: str, prefix: str) -> str:
            while name.casefold() in taken:
                name = f"{prefix}_{name}"
            taken.add(name.casefold())
            return name

        is_id = {request["id_column"] or "id"} & {"id"}
        self.cells = {
            name: free(name, "source") for name in source_columns if not request["collection"] and name not in is_id
        }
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
        row = item | self.constant | {column: as_text(cells.get(name)) or None for name, column in self.cells.items()}
        return row | {column: _cell((answer or {}).get(name), self.types[name]) for name, column in self.labels.items()}


def _cell(value: Any, kind: str) -> Any:
    """Convert a value of an answer to what a column of the type `kind` holds."""
    if value is None or kind == "json":
        return None if value is None else json.dumps(value, ensure_ascii=False)
    if kind.endswith("[]"):
        return [_cell(each, kind[:-2]) for each in value]
    return float(value) if kind == "number" else value


@step(id="arno.tasks.annotation.collecting.collect", version=2, needs=Needs(memory="3GB"))
def collect(
    ctx: Context, items: Ref, answers: Ref | None, previous: Ref | None, recipe: dict[str, Any], facts: dict[str, Any]
) -> dict[str, Any]:
    """Write `annotations.parquet` for people, and `answers.parquet` for search and for the next run."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    how, request, known = Recipe.of_argument(recipe), facts["request"], gathering.answers_of(ctx, previous)
    for shard in tables.shards(ctx, answers, "") if answers else ():
        known |= {row["key"]: (row["answer"], row["error"], row["note"]) for row in shard.to_pylist()}
    layout, failed, notes = Layout(how, request, items.value["fields"]), list[dict[str, Any]](), Counter[str]()
    tally = None
    if column := request["truth_column"]:
        truths = set(filter(None, next(tables.shards(ctx, items, "items"))["truth"].to_pylist()))
        tally = Tally(how.schema, field_for(how.schema, column, truths))
    counts = {name: Counter[str]() for name, kind in layout.types.items() if kind not in ("json", "number")}
    slim = pa.schema(_PLACE | {"key": pa.binary(16)} | dict.fromkeys(("answer", "error", "note"), "string"))
    total, kept = 0, []
    with pq.ParquetWriter(ctx.out / TABLE, layout.schema, compression="zstd") as writer:
        for shard in tables.shards(ctx, items, "items"):
            rows, found = [], []
            for item in shard.to_pylist():
                text, error, note = known[item["key"]] if item["key"] else (None, item["error"], None)
                found.append(item := item | {"answer": text, "error": error, "note": note})
                answer = json.loads(text) if text else None
                said = list(filter(None, ["The text was cut to --max-characters." * item["cut"], note]))
                rows.append(layout.row(item | {"note": " ".join(said) or None}, answer))
                notes.update(said)
                if error:
                    failed.append({name: item[name] for name in ("id", "source", "passage", "page", "error")})
                for name, counter in counts.items():
                    counter.update(annotations.texts_of((answer or {}).get(name)))
                if tally:
                    tally.add(item["truth"], answer)
            writer.write_table(pa.Table.from_pylist(rows, layout.schema))
            kept.append(pa.Table.from_pylist(found, slim))
            total += len(rows)
    tables.write(ctx.out / annotations.ANSWERS, pa.concat_tables(kept))
    sections = [_about(how, total, len(failed)), *(tally.sections() if tally else ()), *_sections(counts, failed)]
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
        "warnings": tally.warnings() if tally else [],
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
    values = [
        [name, text[:200], n] for name, each in list(counts.items())[:30] for text, n in each.most_common(_VALUES)
    ]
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

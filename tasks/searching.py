"""`search`: querying a release, which takes only the right to read the namespace."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from arno import Ref, Refused, release
from arno.tasks import models
from arno.tasks.packaging import TABLE, tag

MAX_HITS = 10_000


@dataclass(frozen=True)
class Hit:
    """A document, with its passage that matched best."""

    id: str
    score: float
    text: str
    source: str
    metadata: dict[str, Any]

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]


def search(name: str, query: str, k: int = 10, where: Mapping[str, Any] | None = None) -> list[Hit]:
    """The `k` best documents of release `name` or `name@3`. The model stays loaded between calls.

    `where` maps `id`, `source` or a field of the metadata to the value that it must have, or to a list of values.
    """
    if not query.strip():
        raise Refused("The query is empty.")
    if not 1 <= k <= MAX_HITS:
        raise Refused(f"k is {k}; give a number from 1 to {MAX_HITS}.")
    if not isinstance(where, Mapping | None):
        raise Refused("where maps fields to values, as in where={'year': [2020, 2021]}.")
    parts = release(name)
    if not {"model", "index"} <= parts.keys():
        raise Refused(f"{name} has no model and index to search. Its parts are: {', '.join(parts)}. See: arno get")
    models.require_stack()
    table, vector = _table(parts["index"]), models.encode(models.kept(parts["model"]), [query], "query")[0]
    limit, hits = 4 * k, dict[str, Hit]()
    while True:
        ranked = table.search(vector).distance_type("dot").select(["id", "text", "source", "metadata", "_distance"])
        rows = (ranked.where(predicate(where), prefilter=True) if where else ranked).limit(limit).to_list()
        for row in rows:
            hits.setdefault(
                row["id"], Hit(row["id"], 1 - row["_distance"], row["text"], row["source"], json.loads(row["metadata"]))
            )
        if len(hits) >= k or len(rows) < limit:
            return list(hits.values())[:k]
        limit *= 4


@lru_cache(maxsize=4)
def _table(index: Ref) -> Any:
    import lancedb

    return lancedb.connect(index.path()).open_table(TABLE)


def predicate(where: Mapping[str, Any]) -> str:
    def quoted(text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def clause(field: str, value: Any) -> str:
        return (
            f"{field} = {quoted(str(value))}"
            if field in ("id", "source")
            else f"array_has(tags, {quoted(tag(field, value))})"
        )

    options = {field: value if isinstance(value, list | tuple | set) else [value] for field, value in where.items()}
    return " AND ".join(
        f"({' OR '.join(clause(field, v) for v in values) or 'false'})" for field, values in options.items()
    )

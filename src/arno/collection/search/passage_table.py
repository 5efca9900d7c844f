"""The layout of a release's LanceDB table, which its writers and its readers share."""

import json
from functools import lru_cache
from typing import Any

from arno.collection.search.filters import as_text

TABLE = "passages"
# All the steps of a collection preload these, so that they share one warm parent process.
PRELOAD = ("lancedb", "pyarrow.parquet")


def schema() -> Any:
    """Return the columns of the table, except for the vector and the terms."""
    import pyarrow as pa

    fields = {"id": pa.string(), "passage": pa.int64(), "page": pa.int32()}
    fields |= dict.fromkeys(("labels", "text", "source", "metadata"), pa.string())
    return pa.schema(fields | {"tags": pa.list_(pa.string())})


def tag(field: str, value: Any) -> str:
    """Return one value of metadata as the index holds it, so that any field can be filtered on."""
    return json.dumps([field.strip().casefold(), as_text(value)], ensure_ascii=False)


@lru_cache(maxsize=16)
def tags(metadata: str) -> list[str]:
    """Return a tag for each value in a document's metadata, given as JSON. A list gives a tag for each item."""
    found = []
    for field, value in json.loads(metadata).items():
        items = value if isinstance(value, list) else [value]
        found += [tag(field, item) for item in items]
    return found


def nearest(table: Any, vector: Any, probes: int | None) -> Any:
    """Return a query for the nearest passages. It is exact unless it is given a number of partitions to probe."""
    query = table.search(vector).distance_type("dot")
    return query.nprobes(probes) if probes else query.bypass_vector_index()

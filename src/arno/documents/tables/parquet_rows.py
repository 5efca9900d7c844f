"""The rows of a Parquet file, with the classes of a Hugging Face data set under their names."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from arno.documents.document_types import Unreadable
from arno.documents.tables.rows import Row


def read(file: Path) -> Iterator[Row]:
    """Yield the rows of a Parquet file, reading a few at a time. Raise Unreadable if the file is encrypted."""
    import pyarrow.parquet as pq

    with file.open("rb") as stream:
        if stream.read(4) == b"PARE":
            raise Unreadable("encrypted", "It needs a key. Save a copy without one.")
        table = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        about = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {})
        classes = {column: feature for column, feature in features.items() if '"ClassLabel"' in json.dumps(feature)}
        records = (record for batch in table.iter_batches(256, use_threads=False) for record in batch.to_pylist())
        for number, record in enumerate(records, 1):
            yield Row(number, f"row {number}", _named(record, classes) if classes else record)


def _named(value: Any, feature: Any) -> Any:
    """Return a value with the name of each class in place of its number. The number -1, for no class, becomes None."""
    if isinstance(feature, list) and feature:  # an older way to describe a list
        feature = {"feature": feature[0], "_type": "List"}
    if not isinstance(feature, dict):
        return value
    kind = feature.get("_type")
    if kind in ("List", "LargeList", "Sequence"):
        return _named(value, feature["feature"])
    if isinstance(value, list):
        return [_named(item, feature) for item in value]
    if isinstance(value, dict):
        return {name: _named(item, feature.get(name)) for name, item in value.items()}
    if kind == "ClassLabel" and isinstance(value, int) and value < len(feature.get("names", ())):
        return feature["names"][value] if value >= 0 else None
    return value

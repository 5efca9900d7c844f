"""The keep_labels step, which rewrites an annotation without the documents that have left its collection."""

from typing import Any

from arno import Context, Needs, Ref, step
from arno.collection import annotations
from arno.collection.annotations import TABLE
from arno.tasks import tables
from arno.tasks.collection import inventory

_OF_NO_DOCUMENT = ("request", "passages", "model", "provenance", "fields", "columns", "precision")


@step(id="arno.tasks.annotation.pruning.keep_labels", version=1, needs=Needs(memory="3GB"))
def keep_labels(ctx: Context, annotation: Ref, collection: Ref, withdrawals: list[str]) -> dict[str, Any]:
    """Write an annotation again with only the labels of what is still in the collection.

    Its report and its scores are dropped, since they may tell of what is withdrawn. The next run makes them again.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    versions = tables.read(ctx, collection / "collection/documents.parquet")["version"].to_pylist()
    present = pa.array([version.hex() for version in versions], pa.string())
    textless = [
        entry.path for entry in inventory.read(collection / "collection/files.parquet") if entry.reason == "empty"
    ]
    for name in (TABLE, annotations.ANSWERS):
        table = tables.read(ctx, annotation / name)
        is_picture = pc.and_(table["document"].is_null(), pc.is_in(table["source"], pa.array(textless, pa.string())))
        is_present = pc.is_in(table["document"], present)
        tables.write(ctx.out / name, table.filter(pc.or_(is_present, is_picture)))
    kept = {key: value for key, value in annotation.value.items() if key in _OF_NO_DOCUMENT}
    return kept | {"state": None, "withdrawals": withdrawals}

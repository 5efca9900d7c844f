"""The compact and prune steps, which rewrite a collection's layers as one artifact with only the rows in use."""

from collections.abc import Iterable, Iterator
from typing import Any

from arno import Context, Needs, Ref, step
from arno.documents import Reading
from arno.tasks import tables
from arno.tasks.collection import describing, inventory, layers
from arno.tasks.collection.inventory import InventoryEntry


@step(id="arno.tasks.collection.compaction.compact", version=1, needs=Needs(memory="2GB"))
def compact(ctx: Context, collection: Ref) -> dict[str, int]:
    """Write a collection's layers again as one artifact with only the rows in use, and return its counts."""
    return _rewrite(ctx, collection, inventory.read(collection / "collection/files.parquet"))


@step(id="arno.tasks.collection.compaction.prune", version=2, needs=Needs(memory="2GB"))
def prune(ctx: Context, collection: Ref, documents: Ref, withdrawals: list[str]) -> dict[str, Any]:
    """Compact a collection's layers, keeping only the files that are listed in `documents` and unchanged.

    The output stands in for those of `extract` and `describe`. An earlier text that the collection had kept is dropped,
    since it may be what is withdrawn.
    """
    known = {entry.path: entry for entry in inventory.read(collection / "collection/files.parquet")}
    kept: list[InventoryEntry] = []
    aside: list[InventoryEntry] = []
    for entry in inventory.listed(documents, Reading(**collection.value["settings"]["reading"])):
        old = known.get(entry.path)
        if old and old.key == entry.key and not old.stale:
            if old.reason:
                aside.append(old)
            else:
                kept.append(old)
        elif entry.key:  # The index had an earlier version of the file, which may be the very one that is withdrawn.
            aside.append(entry._replace(reason=inventory.CHANGING, detail="The next run takes it up."))
    aside = [entry for entry in aside if entry.key]
    if aside:
        inventory.write(ctx.out / "skipped" / tables.shard_name(0), aside)
    describing.write(ctx, {entry.path: entry.described for entry in kept if entry.described}, [])
    # The withdrawals' ids go into the digest, so that no later step reuses a result that an earlier withdrawal made and
    # that these withdrawals erase.
    return {**_rewrite(ctx, collection, kept), "withdrawals": withdrawals}


def _rewrite(ctx: Context, collection: Ref, files: list[InventoryEntry]) -> dict[str, int]:
    """Write each layer anew with only the rows that `files` still use, and return the new artifact's counts."""
    found = {name: layers.shards(collection.value["layers"][name], name) for name in layers.NAMES}
    live = inventory.live(files)
    words = layers.distinct(shard.words[layers.among(shard.key, live)] for shard in found["passages"])
    for name, shards in found.items():
        wanted = words if name == "vectors" else live
        for number, table in enumerate(_merged(layers.rows(ctx, shards, wanted))):
            layers.write(ctx, name, number, part=0, table=table)
    return {"rows": collection.value["passages"], "tokens": 0, "characters": 0, "partial": collection.value["partial"]}


def _merged(pieces: Iterable[Any]) -> Iterator[Any]:
    """Join consecutive small tables, and yield tables of about a shard's size."""
    import pyarrow as pa

    held: list[Any] = []
    for piece in pieces:
        held.append(piece)
        if sum(map(len, held)) >= layers.SHARD_ROWS or sum(each.nbytes for each in held) > layers.SHARD_CHARACTERS:
            yield pa.concat_tables(held, promote_options="default")  # pieces of format 1 have fewer columns
            held = []
    if held:
        yield pa.concat_tables(held, promote_options="default")

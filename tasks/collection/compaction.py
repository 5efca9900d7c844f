"""The compact step: a collection's layers again, in one artifact and without the rows that no file needs."""

from collections.abc import Iterable, Iterator
from typing import Any

from arno import Context, Needs, Ref, step
from arno.tasks.collection import inventory, layers


@step(version=1, needs=Needs(memory="2GB"))
def compact(ctx: Context, collection: Ref) -> dict[str, int]:
    found = {name: layers.shards(collection.value["layers"][name], name) for name in layers.NAMES}
    live = inventory.live(inventory.read(collection / "collection/files.parquet"))
    words = layers.distinct(shard.words[layers.among(shard.key, live)] for shard in found["passages"])
    for name, shards in found.items():
        for number, table in enumerate(_merged(layers.rows(ctx, shards, words if name == "vectors" else live))):
            layers.write(ctx, name, number, 0, table)
    return {"rows": collection.value["passages"], "tokens": 0, "characters": 0, "partial": collection.value["partial"]}


def _merged(pieces: Iterable[Any]) -> Iterator[Any]:
    import pyarrow as pa

    held: list[Any] = []
    for piece in pieces:
        held.append(piece)
        if sum(map(len, held)) >= layers.SHARD_ROWS or sum(each.nbytes for each in held) > layers.SHARD_CHARACTERS:
            yield pa.concat_tables(held)
            held = []
    if held:
        yield pa.concat_tables(held)

"""The embed step of a collection, which makes a vector for each passage's text that has none."""

from typing import Any

from arno import Context, Ref, step
from arno.collection.search.passage_table import PRELOAD
from arno.tasks import tables
from arno.tasks.collection import inventory, layers
from arno.tasks.shared import sizing
from arno.tasks.shared.encoders import Encoder


@step(id="arno.tasks.collection.embedding.embed", version=1, needs=sizing.for_new_vectors, preload=PRELOAD)
def embed(
    ctx: Context,
    documents: Ref,
    reading: dict[str, Any],
    passages: list[Ref],
    kept: list[Ref],
    model: Ref,
    precision: str,
    server: dict[str, Any] | None,
    earlier: Ref | None = None,
) -> dict[str, int]:
    """Embed each wording of a passage that has no vector in `kept`, and return the number of new vectors."""
    items = unembedded(documents, reading, passages, kept, earlier)
    rows = sum(len(chosen) for _, chosen in items)
    newest = passages[-1].value
    tokens = rows * (newest["tokens"] / newest["rows"] if newest["tokens"] else 512)
    encoder = Encoder.of(model, precision, server, documents, *passages)
    encoder.spread(ctx, embed_rows, enumerate(items), tokens)
    return {"rows": rows}


def unembedded(
    documents: Ref, reading: dict[str, Any], passages: list[Ref], kept: list[Ref], earlier: Ref | None
) -> list[tuple[Ref, list[int]]]:
    """Return the passages whose wording has no vector yet, in pieces of work: a file, and some of its rows."""
    import numpy as np

    live = inventory.wanted(documents, reading, earlier)
    shards = layers.shards(passages, "passages")
    words = layers.joined(shard.words for shard in shards)
    lacking = layers.among(layers.joined(shard.key for shard in shards), live)
    lacking &= ~layers.among(words, layers.held(layers.shards(kept, "vectors")))
    rows = np.flatnonzero(lacking)
    _, first_of_each_wording = np.unique(words[rows], return_index=True)
    rows = np.sort(rows[first_of_each_wording])

    size = min(layers.SHARD_ROWS, max(64, len(rows) // 64))
    items = []
    start = 0
    for shard in shards:
        begin, end = np.searchsorted(rows, [start, start + len(shard.key)])
        own = rows[begin:end] - start
        items += [(shard.file, own[first : first + size].tolist()) for first in range(0, len(own), size)]
        start += len(shard.key)
    return items


def embed_rows(encoder: Encoder, item: tuple[int, tuple[Ref, list[int]]]) -> None:
    """Embed some rows of one file of passages, and write a shard of their vectors, keyed by the hash of each text.

    `item` has the shard's number, and then the file with the numbers of the rows.
    """
    import pyarrow as pa

    ctx = Context.current()
    number, (file, chosen) = item
    table = tables.read(ctx, file).take(chosen)
    vectors = encoder.vectors(ctx, table)
    layers.write(ctx, "vectors", number, part=0, table=pa.table({"key": table["words"], "vector": vectors}))

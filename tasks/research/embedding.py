"""The embed step: a vector for each passage, shard by shard."""

from typing import Any

from arno import Context, Ref, step
from arno.tasks import tables
from arno.tasks.shared import sizing
from arno.tasks.shared.encoders import Encoder


@step(id="arno.tasks.embedding.embed", version=1, needs=sizing.for_embed)
def embed(
    ctx: Context, corpus: Ref, model: Ref, precision: str = "float32", server: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Write a vector for each passage of a corpus.

    Shard N of the vectors has the rows of shard N of the corpus, in the same order. `server` is what `server_named`
    returns.
    """
    encoder = Encoder.of(model, precision, server, corpus)
    items = enumerate([corpus] * corpus.value["shards"])
    sizes = encoder.spread(ctx, embed_shard, items, corpus.value["tokens"])
    return {"shards": len(sizes), "passages": sum(rows for rows, _ in sizes), "dimensions": sizes[0][1]}


def embed_shard(encoder: Encoder, item: tuple[int, Ref]) -> tuple[int, int]:
    """Write the vectors of one shard of a corpus's passages, and return the number of vectors and their dimension."""
    ctx = Context.current()
    number, corpus = item
    passages = tables.read(ctx, corpus / "passages" / tables.shard_name(number))
    vectors = encoder.vectors(ctx, passages)
    tables.write(
        ctx.out / "vectors" / tables.shard_name(number),
        passages.select(["id", "passage"]).append_column("vector", vectors),
    )
    return len(vectors), vectors.type.list_size

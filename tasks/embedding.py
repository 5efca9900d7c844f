"""The embed step: a vector for each passage, shard by shard."""

from functools import partial
from typing import Any

from arno import Context, Ref, Refused, step
from arno.tasks import models, sizing, tables


@step(version=1, needs=sizing.for_embed)
def embed(ctx: Context, corpus: Ref, model: Ref, precision: str = "float32") -> dict[str, Any]:
    """Shard N of the vectors has the rows of shard N of the corpus, in the same order."""
    if precision not in models.PRECISIONS:
        raise Refused(f"precision is {precision!r}; choose from {', '.join(models.PRECISIONS)}.")
    sizes = ctx.map(partial(embed_shard, corpus, model, precision), range(corpus.value["shards"]))
    return {"shards": len(sizes), "passages": sum(rows for rows, _ in sizes), "dimensions": sizes[0][1]}


def embed_shard(corpus: Ref, model: Ref, precision: str, number: int) -> tuple[int, int]:
    ctx = Context.current()
    passages = tables.read(ctx, corpus / "passages" / tables.shard_name(number))
    vectors = models.encode(models.kept(model, models.device(ctx), precision), passages["text"].to_pylist(), "document")
    table = passages.select(["id", "passage"]).append_column("vector", tables.vector_column(vectors))
    tables.write(ctx.out / "vectors" / tables.shard_name(number), table)
    return vectors.shape

"""The cut step: passages of the texts that have none at these settings."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from arno import Context, Ref, step
from arno.retrieval import models
from arno.tasks import passages, sizing, tables
from arno.tasks.collection import inventory, layers


@step(id="arno.tasks.collection.cutting.cut", version=1, needs=sizing.for_cut)
def cut(
    ctx: Context,
    documents: Ref,
    reading: dict[str, Any],
    texts: list[Ref],
    kept: list[Ref],
    model: Ref,
    chunk_tokens: int | None,
) -> dict[str, int]:
    import numpy as np

    wanted = inventory.wanted(documents, reading)
    wanted = wanted[~layers.among(wanted, layers.held(layers.shards(kept, "passages")))]
    found = ((shard.file, layers.among(shard.key, wanted)) for shard in layers.shards(texts, "texts"))
    items = [(file, np.flatnonzero(mask).tolist()) for file, mask in found if mask.any()]
    counts = ctx.map(partial(cut_shard, model, chunk_tokens), enumerate(items))
    return {"rows": sum(rows for rows, _ in counts), "tokens": sum(tokens for _, tokens in counts)}


def cut_shard(model: Ref, chunk_tokens: int | None, item: tuple[int, tuple[Ref, list[int]]]) -> tuple[int, int]:
    import pyarrow as pa

    ctx, encoder, tokens, (number, (file, chosen)) = Context.current(), models.kept(model), 0, item
    limit = passages.limit(encoder, chunk_tokens)
    tokenizer = passages.tokenizer_of(encoder)

    def rows() -> Iterator[tuple[dict[str, Any], int]]:
        nonlocal tokens
        for document in tables.read(ctx, file).take(chosen).to_pylist():
            pages = [(page["page"], page["text"]) for page in document.pop("pages")]
            document["digest"] = layers.key(json.dumps(pages), document["metadata"])
            pieces = passages.of(pages, tokenizer, limit, whole=chunk_tokens == 0)
            for position, (page, text, length) in enumerate(pieces):
                tokens += length
                row = document | {"passage": position, "page": page, "text": text, "words": layers.key(text)}
                yield row, len(text) + len(document["metadata"])

    fields = dict.fromkeys(("key", "digest", "words"), pa.binary(16)) | {"row": pa.int64(), "passage": pa.int64()}
    fields |= dict.fromkeys(("record", "text", "metadata"), pa.string()) | {"page": pa.int32()}
    return layers.write_rows(ctx, "passages", number, pa.schema(fields), rows()), tokens

"""The cut step, which makes passages of the texts that have none at these settings."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from arno import Context, Ref, step
from arno.collection.search.passage_table import PRELOAD
from arno.documents import Document, Mark
from arno.tasks import tables
from arno.tasks.collection import inventory, layers
from arno.tasks.shared import sizing
from arno.tasks.shared.passages import Cutter


@step(id="arno.tasks.collection.cutting.cut", version=2, needs=sizing.for_cut, preload=PRELOAD)
def cut(
    ctx: Context,
    documents: Ref,
    reading: dict[str, Any],
    texts: list[Ref],
    kept: list[Ref],
    model: Ref,
    chunk_tokens: int | None,
    earlier: Ref | None = None,
) -> dict[str, int]:
    """Cut the texts that have no passages in `kept`, and return the numbers of new passages and of their tokens."""
    items = uncut(documents, reading, texts, kept, earlier)
    counts = ctx.map(partial(cut_shard, model, chunk_tokens), enumerate(items))
    return {"rows": sum(rows for rows, _ in counts), "tokens": sum(tokens for _, tokens in counts)}


def uncut(
    documents: Ref, reading: dict[str, Any], texts: list[Ref], kept: list[Ref], earlier: Ref | None
) -> list[tuple[Ref, list[int]]]:
    """Return each file of texts that has rows with no passages yet, together with the numbers of those rows."""
    shards = layers.shards(texts, "texts")
    wanted = inventory.wanted(documents, reading, earlier, shards)
    wanted = wanted[~layers.among(wanted, layers.held(layers.shards(kept, "passages")))]
    found = ((shard.file, layers.among(shard.key, wanted)) for shard in shards)
    return [(file, mask.nonzero()[0].tolist()) for file, mask in found if mask.any()]


def cut_shard(model: Ref, chunk_tokens: int | None, item: tuple[int, tuple[Ref, list[int]]]) -> tuple[int, int]:
    """Cut some rows of one file of texts into passages, and return the numbers of passages and of tokens."""
    import pyarrow as pa

    ctx = Context.current()
    cutter = Cutter(model, chunk_tokens)
    tokens = 0
    number, (file, chosen) = item

    def rows() -> Iterator[tuple[dict[str, Any], int]]:
        """Yield the row of each passage with its number of characters, and count the tokens."""
        nonlocal tokens
        for text in tables.read(ctx, file).take(chosen).to_pylist():
            pages = tuple((page["page"], page["text"]) for page in text.pop("pages"))
            marks = [text["marks"]] if text.get("marks") else []
            text["digest"] = layers.key(json.dumps(pages), text["metadata"], *marks)
            parsed_marks = json.loads(text["marks"]) if marks else []
            document = Document(pages=pages, marks=tuple(Mark(*mark) for mark in parsed_marks))
            for passage in cutter.passages(document):
                tokens += passage.tokens
                row = text | passage._asdict() | {"words": layers.key(passage.text)}
                yield row, len(passage.text) + len(text["metadata"])

    fields = dict.fromkeys(("key", "digest", "words"), pa.binary(16)) | {"row": pa.int64(), "passage": pa.int64()}
    fields |= dict.fromkeys(("record", "text", "metadata"), pa.string()) | {"page": pa.int32()}
    fields |= dict.fromkeys(("member", "labels"), pa.string())
    return layers.write_rows(ctx, "passages", number, pa.schema(fields), rows()), tokens

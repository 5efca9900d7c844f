"""Writing the LanceDB table of a release, with its keyword and vector indexes, or updating a copy of an earlier one."""

import itertools
import math
import shutil
import warnings
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from arno import Context, Ref
from arno.collection.search.passage_table import TABLE, nearest, schema
from arno.collection.search.words import Language
from arno.tasks import tables

APPROXIMATE_FROM = 50_000  # passages
RECALL = 0.95
_PROBING_QUERIES = 100
_FRAGMENT_ROWS = 4096  # a larger data file is left as it is until a tenth of its rows are deleted


def update(
    ctx: Context,
    base: Ref | None,
    rows: Iterator[Any],
    gone: list[str],
    approximate: dict[str, Any] | None,
    language: dict[str, Any],
) -> dict[str, Any]:
    """Write `index/`, and return its number of passages, the settings of any approximate search, and its language.

    The index is that of `base` without the `gone` documents, or else a new one. The batches of `rows` are added to it.
    """
    import lancedb
    import pyarrow as pa

    terms = Language(language["name"]).terms
    rows = (
        batch.append_column("terms", pa.array(map(terms, batch["text"].to_pylist()), pa.string())) for batch in rows
    )
    # The index is built in scratch, since LanceDB commits by hard link or rename, which a mount may not offer.
    top = ctx.scratch / "lance"
    first = next(rows, None)
    batches = first and pa.RecordBatchReader.from_batches(first.schema, itertools.chain([first], rows))
    if base:
        folder = ctx.path(base / "index")
        for file in (base / "index").files():
            (top / file.path).parent.mkdir(parents=True, exist_ok=True)
            (top / file.path).symlink_to(folder.parent / file.path)
        table = lancedb.connect(top / "index").open_table(TABLE)
        for start in range(0, len(gone), 10_000):
            table.delete(f"document IN ({', '.join(map(repr, gone[start : start + 10_000]))})")
        if batches:
            table.add(batches)
        warnings.filterwarnings("ignore", "optimize.cleanup_older_than=0")  # nobody else reads this copy
        table.optimize(
            cleanup_older_than=timedelta(0),
            delete_unverified=True,
            compaction_options={"target_rows_per_fragment": _FRAGMENT_ROWS},
        )
    else:
        last = [("vector", pa.list_(pa.float32(), 1)), ("terms", pa.string())]
        empty = pa.schema([*schema(), *last]).empty_table()
        table = lancedb.connect(top / "index").create_table(TABLE, batches or empty)
        approximate = None
        as_they_are = dict.fromkeys(("lower_case", "stem", "remove_stop_words", "ascii_folding"), False)
        config = lancedb.index.FTS(base_tokenizer="whitespace", max_token_length=100, memory_limit=128, **as_they_are)
        table.create_index("terms", config=config)
    count = table.count_rows()
    if count >= (4 * approximate["trained_on"] if approximate else APPROXIMATE_FROM):
        approximate = _train(table, count)

    files = [path.relative_to(top) for path in top.rglob("*") if path.is_file()]
    if base:
        ctx.carry(base, (str(path) for path in files if (top / path).is_symlink()))
    for path in files:
        if not (top / path).is_symlink():
            (ctx.out / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(top / path, ctx.out / path)
    return {"passages": count, "approximate": approximate, "language": language}


def _train(table: Any, count: int) -> dict[str, Any]:
    """Build an approximate index, and return its settings, with the probes that a search needs and their recall."""
    import lancedb
    import numpy as np
    import pyarrow as pa

    partitions = max(1, int(math.sqrt(count) / 2))
    # The vectors are not quantised. Where they lie close together, that would lose neighbours that no probing brings
    # back.
    config = lancedb.index.IvfFlat(distance_type="dot", num_partitions=partitions, sample_rate=64)
    table.create_index("vector", config=config, replace=True)
    # The test queries lie between passages, since a passage itself is too easy to find.
    offsets = np.random.default_rng(0).choice(count, 2 * _PROBING_QUERIES, replace=False).tolist()
    sample = tables.matrix(table.take_offsets(sorted(offsets)).select(["vector"]).to_arrow())
    queries = (sample[:_PROBING_QUERIES] + sample[_PROBING_QUERIES:]) / 2
    best = np.empty((len(queries), 0), "float32")
    for batch in table.search().select(["vector"]).limit(None).to_batches(8192):
        scores = queries @ tables.matrix(pa.table(batch)).T
        best = np.partition(np.hstack([best, scores]), -min(10, best.shape[1] + len(batch)))[:, -10:]
    probes = max(1, partitions // 16)
    while True:
        found = [nearest(table, query, probes).select(["_distance"]).limit(10).to_arrow() for query in queries]
        floors = best.min(axis=1) - 1e-6  # by score, since equal passages tie
        recalls = [
            (1 - hits["_distance"].to_numpy() >= floor).sum() / 10 for hits, floor in zip(found, floors, strict=True)
        ]
        recall = np.mean(recalls)
        if recall >= RECALL or probes == partitions:
            return {"trained_on": count, "partitions": partitions, "probes": probes, "recall": round(float(recall), 3)}
        probes = min(partitions, 2 * probes)

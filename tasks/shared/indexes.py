"""Writing the LanceDB table of a release, with its keyword and vector indexes, or updating a copy of an earlier one."""

import itertools
import json
import math
import shutil
import warnings
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import partial
from typing import Any

from arno import Context, Ref
from arno.collection.search import headings
from arno.collection.search.passage_table import TABLE, nearest, schema
from arno.collection.search.words import RULES, Language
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

    rows = map(partial(_with_terms, Language(language["name"])), rows)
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
        searched = [(name, pa.string()) for name in ("terms", headings.TEXT, headings.TERMS)]
        empty = pa.schema([*schema(), ("vector", pa.list_(pa.float32(), 1)), *searched]).empty_table()
        table = lancedb.connect(top / "index").create_table(TABLE, batches or empty)
        approximate = None
        as_they_are = dict.fromkeys(("lower_case", "stem", "remove_stop_words", "ascii_folding"), False)
        config = lancedb.index.FTS(base_tokenizer="whitespace", max_token_length=100, memory_limit=128, **as_they_are)
        table.create_index("terms", config=config)
        table.create_index(headings.TERMS, config=config)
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
    return {"passages": count, "approximate": approximate, "language": language | {"rules": RULES}}


def has_present_rules(facts: Mapping[str, Any]) -> bool:
    """Tell whether the index that `update` described by these facts has the terms that it would be given today."""
    return facts.get("language", {}).get("rules") == RULES


def _with_terms(language: Language, batch: Any) -> Any:
    """Return a batch of rows with the columns that words are looked for in: the terms, and the heading."""
    import pyarrow as pa

    stated = batch["metadata"].to_pylist()
    metadata = {text: json.loads(text) for text in set(stated)}
    heading_texts = {text: headings.text_of(fields) for text, fields in metadata.items()}
    heading_terms = []
    for text, passage in zip(stated, batch["passage"].to_pylist(), strict=True):
        is_first_with_heading = passage == 0 and heading_texts[text]
        heading_terms.append(headings.terms_of(metadata[text], language) if is_first_with_heading else None)
    columns = {
        "terms": list(map(language.terms, batch["text"].to_pylist())),
        headings.TEXT: [heading_texts[text] for text in stated],
        headings.TERMS: heading_terms,
    }
    for name, values in columns.items():
        batch = batch.append_column(name, pa.array(values, pa.string()))
    return batch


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

"""The approximate index against exact search: 60,000 passages of the tests' made-up words, with their tiny model."""

import random
import statistics
from pathlib import Path

import arno as library
from arno.tasks import indexes, models
from benchmarks.timing import arno, seconds_of
from tests.corpora import WORDS, write_model

REPEATS = 1


def run(folder: Path, repeats: int) -> None:
    import lancedb

    generator = random.Random(0)
    texts = [" ".join(generator.choices(WORDS, k=12)) for _ in range(60_300)]
    (corpus := folder / "corpus.csv").write_text("\n".join(["text", *texts[300:]]))
    write_model(folder / "model")
    arno("run", "index", "--source", corpus, "--name", "s", "--model", folder / "model")
    parts = library.release("s")
    facts, table = parts["index"].value, lancedb.connect(parts["index"].path()).open_table(indexes.TABLE)
    queries = texts[:300]
    found, seconds = {}, {}
    vectors = models.encode(models.kept(parts["model"]), queries, "query")
    for name, probes in (("exact", None), ("approximate", facts["approximate"]["probes"])):

        def search(name: str = name, probes: int | None = probes) -> None:
            asked = (indexes.nearest(table, v, probes).select(["id", "passage", "_distance"]) for v in vectors)
            found[name] = [{(row["id"], row["passage"]) for row in query.limit(10).to_list()} for query in asked]

        seconds[name] = statistics.median(seconds_of(search) for _ in range(repeats)) / len(queries)
    recall = statistics.mean(len(a & b) / 10 for a, b in zip(*found.values(), strict=True))
    print(f"{facts['passages']:,} passages, {facts['approximate']}\nRecall@10 on {len(queries)} queries: {recall:.3f}")
    print(", ".join(f"{name} {1000 * each:.1f} ms a query" for name, each in seconds.items()))

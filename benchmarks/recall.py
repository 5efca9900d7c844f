"""The approximate index against exact search: SciFact cut into short passages, searched with its claims."""

import json
import statistics
from pathlib import Path

import arno as library
from arno.flows.research_flow import DEFAULT_MODEL
from arno.tasks import indexes, models
from benchmarks import scifact
from benchmarks.timing import arno, seconds_of

REPEATS = 1


def run(folder: Path, repeats: int) -> None:
    import lancedb

    (corpus := folder / "corpus.jsonl").write_text("\n".join(map(json.dumps, scifact.records("corpus.jsonl"))))
    arno("run", "index", "--source", corpus, "--name", "s", "--model", DEFAULT_MODEL, "--chunk-tokens", 36)
    parts = library.release("s")
    facts, table = parts["index"].value, lancedb.connect(parts["index"].path()).open_table(indexes.TABLE)
    claims = [record["text"] for record in scifact.records("queries.jsonl")[:300]]
    found, seconds = {}, {}
    vectors = models.encode(models.kept(parts["model"]), claims, "query")
    for name, probes in (("exact", None), ("approximate", facts["approximate"]["probes"])):

        def search(name: str = name, probes: int | None = probes) -> None:
            queries = (indexes.nearest(table, v, probes).select(["id", "passage", "_distance"]) for v in vectors)
            found[name] = [{(row["id"], row["passage"]) for row in query.limit(10).to_list()} for query in queries]

        seconds[name] = statistics.median(seconds_of(search) for _ in range(repeats)) / len(claims)
    recall = statistics.mean(len(a & b) / 10 for a, b in zip(*found.values(), strict=True))
    print(f"{facts['passages']:,} passages, {facts['approximate']}\nRecall@10 on {len(claims)} claims: {recall:.3f}")
    print(", ".join(f"{name} {1000 * each:.1f} ms a query" for name, each in seconds.items()))

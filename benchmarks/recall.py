"""Compare the approximate index with exact search, asking SciFact's claims of its abstracts in short passages."""

import statistics
from pathlib import Path

import arno as library
from arno.collection.search import passage_table as search_index
from arno.flows.research_flow import DEFAULT_MODEL
from arno.models import embedding_models
from benchmarks import public_data
from benchmarks.timing import arno

REPEATS = 1
QUERIES = 300


def run(folder: Path, repeats: int) -> None:
    import lancedb

    corpus = public_data.path("scifact/corpus.jsonl")
    arno("run", "index", "--source", corpus, "--name", "s", "--model", DEFAULT_MODEL, "--chunk-tokens", 32)
    parts = library.release("s")
    facts = parts["index"].value
    table = lancedb.connect(parts["index"].path()).open_table(search_index.TABLE)
    claims = list(public_data.queries("scifact").values())[:QUERIES]

    def top(vector: object, probes: int | None) -> set[tuple[str, int]]:
        """Return the ten nearest passages as (document id, passage number). With no `probes`, search exactly."""
        rows = search_index.nearest(table, vector, probes).select(["id", "passage", "_distance"]).limit(10).to_list()
        return {(row["id"], row["passage"]) for row in rows}

    recall = statistics.mean(
        len(top(vector, None) & top(vector, facts["approximate"]["probes"])) / 10
        for vector in embedding_models.kept(parts["model"]).encode(claims, "query")
    )
    print(f"{facts['passages']:,} passages, {facts['approximate']}\nRecall@10 on {len(claims)} claims: {recall:.3f}")

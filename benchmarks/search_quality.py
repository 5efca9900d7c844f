"""nDCG@10 of each mode of search, on collections that the index flow builds with its defaults."""

import json
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import arno as library
from arno.collection.search import ranking
from arno.tasks.research import judgments, ranking_measures
from benchmarks import scifact
from benchmarks.timing import arno, seconds_of

REPEATS, RERANKED = 1, 100
LANGUAGES = {"xquad-es": "spanish", "scifact": "english"}


def run(folder: Path, repeats: int) -> None:
    for name in LANGUAGES:
        arno("run", "index", "--source", scifact.file("").with_name(name) / "corpus.jsonl", "--name", name)
        measure(name)


def _records(file: Path) -> list[dict[str, str]]:
    return list(map(json.loads, file.read_text().splitlines()))


def _bm25s(corpus: list[dict[str, str]], language: str) -> Callable[[str], list[str]]:
    """With its own defaults, the language's stop words and stemmer, and each document whole."""
    import bm25s
    import Stemmer

    words = partial(bm25s.tokenize, stopwords=language, stemmer=Stemmer.Stemmer(language), show_progress=False)
    (index := bm25s.BM25()).index(words([f"{each['title']} {each['text']}" for each in corpus]), show_progress=False)
    return lambda query: [corpus[n]["_id"] for n in index.retrieve(words([query]), k=10, show_progress=False)[0][0]]


def _reciprocal_ranks(bm25: Any, worded: Any, near: Any, similarities: Any) -> Any:
    """In place of `ranking.fused`, with the usual constant of 60."""
    scores = np.zeros(len(bm25))
    for best in (worded[: ranking.NEAR], near[: ranking.NEAR]):
        scores[best] += 1 / (60 + np.arange(1, len(best) + 1))
    return scores


def measure(name: str) -> None:
    data, searcher = scifact.file("").with_name(name), library.Searcher(name)
    texts = {record["_id"]: record["text"] for record in _records(data / "queries.jsonl")}
    judged: dict[str, dict[str, int]] = {}
    for row in judgments.judgments(data / "qrels/test.tsv", "test.tsv"):
        judged.setdefault(row.query, {})[row.document] = row.score

    def score(what: str, find: Callable[[str], list[str]], queries: list[str]) -> None:
        found: list[float] = []
        seconds = seconds_of(lambda: found.extend(ranking_measures.ndcg(find(texts[q]), judged[q], 10) for q in queries))
        print(f"  {what:32}{statistics.mean(found):.4f}  {1000 * seconds / len(queries):6.0f} ms a query", flush=True)

    def ours(**options: object) -> Callable[[str], list[str]]:
        searcher.search("to warm up", **options)
        return lambda query: [hit.id for hit in searcher.search(query, **options)]

    everything = list(judged)
    print(f"{searcher.release}: {len(everything)} queries, in {searcher.language}")
    score("bm25s", _bm25s(_records(data / "corpus.jsonl"), LANGUAGES[name]), everything)
    for mode in ("keyword", "vector", "hybrid"):
        score(mode, ours(mode=mode), everything)
    for share in (0.4, 0.7):
        with patch.object(ranking, "WORDS_SHARE", share):
            score(f"hybrid, {share} by words", ours(), everything)
    with patch.object(ranking, "fused", _reciprocal_ranks):
        score("hybrid, by reciprocal ranks", ours(), everything)
    some = everything[:: len(everything) // RERANKED][:RERANKED]
    score(f"hybrid, {len(some)} queries", ours(), some)
    score("the same, reranked", ours(rerank=True), some)

"""Measure the nDCG@10 of each mode of search, on collections that the index flow builds with its defaults."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import arno as library
from arno.collection.search import ranking
from arno.tasks.research import ranking_measures
from benchmarks import public_data
from benchmarks.timing import arno, seconds_of

REPEATS = 1
RERANKED = 100
LANGUAGES = {"xquad-es": "spanish", "scifact": "english"}


def run(folder: Path, repeats: int) -> None:
    for name in LANGUAGES:
        arno("run", "index", "--source", public_data.path(f"{name}/corpus.jsonl"), "--name", name)
        measure(name)


def _bm25s(corpus: dict[str, str], language: str) -> Callable[[str], list[str]]:
    """Index `corpus` with bm25s, and return a function that gives the ids of the ten best documents for a query.

    The index has the library's own defaults, the language's stop words and stemmer, and each document whole.
    """
    import bm25s
    import Stemmer

    words = partial(bm25s.tokenize, stopwords=language, stemmer=Stemmer.Stemmer(language), show_progress=False)
    ids = list(corpus)
    index = bm25s.BM25()
    index.index(words(list(corpus.values())), show_progress=False)

    def find(query: str) -> list[str]:
        positions = index.retrieve(words([query]), k=10, show_progress=False)[0][0]
        return [ids[position] for position in positions]

    return find


def _reciprocal_ranks(bm25: Any, worded: Any, near: Any, similarities: Any) -> Any:
    """Return scores fused by reciprocal rank, with the usual constant of 60. This stands in for `ranking.fused`."""
    scores = np.zeros(len(bm25))
    for best in (worded[: ranking.NEAR], near[: ranking.NEAR]):
        scores[best] += 1 / (60 + np.arange(1, len(best) + 1))
    return scores


def measure(name: str) -> None:
    """Print the nDCG@10 and the time of bm25s and of each way to search the collection `name`."""
    searcher = library.Searcher(name)
    texts = public_data.queries(name)
    judged = public_data.relevance(name)

    def score(what: str, find: Callable[[str], list[str]], queries: list[str]) -> None:
        """Print the mean nDCG@10 of `find` over the queries with these ids, and its time for one query."""
        found: list[float] = []

        def search_all() -> None:
            for query in queries:
                found.append(ranking_measures.ndcg(find(texts[query]), judged[query], 10))

        seconds = seconds_of(search_all)
        print(f"  {what:32}{statistics.mean(found):.4f}  {1000 * seconds / len(queries):6.0f} ms a query", flush=True)

    def ours(**options: object) -> Callable[[str], list[str]]:
        """Warm up Arno's search with these options, and return a function that gives the ids of a query's hits."""
        searcher.search("to warm up", **options)
        return lambda query: [hit.id for hit in searcher.search(query, **options)]

    everything = list(judged)
    print(f"{searcher.release}: {len(everything)} queries, in {searcher.language}")
    score("bm25s", _bm25s(public_data.documents(name), LANGUAGES[name]), everything)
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

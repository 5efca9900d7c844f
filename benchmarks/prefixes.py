"""Score an E5 model with and without the prefixes that it was trained with, by exact search over whole documents."""

import statistics
from pathlib import Path
from typing import Any

import numpy as np

from arno.models import embedding_models
from arno.models.hub import download
from arno.tasks.research import evaluation, ranking_measures
from benchmarks import public_data
from benchmarks.models import E5

REPEATS = 1
# A task holds the text of each document by its id, and each query with the ids of its relevant documents.
Task = tuple[dict[str, str], list[tuple[str, set[str]]]]


def clapnq() -> Task:
    """Return the task of finding the passage of each of CLAPNQ's questions."""
    questions = public_data.records("clapnq/questions.jsonl")
    return public_data.documents("clapnq"), [(each["question"], {each["document"]}) for each in questions]


def relevant_abstracts() -> Task:
    """Return a task that asks SciFact's test claims of only those abstracts that are relevant to one."""
    corpus = public_data.documents("scifact")
    claims = public_data.queries("scifact")
    relevant = public_data.relevance("scifact")
    abstracts = {name: corpus[name] for name in sorted(set().union(*relevant.values()))}
    return abstracts, [(claims[query], set(documents)) for query, documents in relevant.items()]


def scores(model: Any, task: Task, query_prefix: str, passage_prefix: str) -> list[float]:
    """Return the nDCG@10 of each of a task's queries."""
    documents, queries = task
    ids = list(documents)
    query_vectors = embedding_models.encode(model, [query_prefix + text for text, _ in queries], "query")
    vectors = embedding_models.encode(model, [passage_prefix + text for text in documents.values()], "document")
    found = []
    for similarities, (_, relevant) in zip(query_vectors @ vectors.T, queries, strict=True):
        best = [ids[position] for position in np.argsort(-similarities)[:10]]
        found.append(ranking_measures.ndcg(best, dict.fromkeys(relevant, 1), 10))
    return found


def run(folder: Path, repeats: int) -> None:
    model = embedding_models.load(download(E5))
    for name, task in (("CLAPNQ", clapnq()), ("SciFact", relevant_abstracts())):
        without = scores(model, task, "", "")
        prefixed = scores(model, task, "query: ", "passage: ")
        documents, queries = task
        print(f"{name}: {len(queries)} queries, {len(documents)} documents")
        print(f"  nDCG@10 {statistics.mean(without):.3f} without, and {statistics.mean(prefixed):.3f} with")
        print(f"  {evaluation.interval(prefixed, without, seed=0)}", flush=True)

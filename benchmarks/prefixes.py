"""Score an E5 model with and without the prefixes that it was trained with, by exact search over whole documents."""

import json
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from arno.documents.decoding import Decoder
from arno.models import embedding_models
from arno.models.hub import download
from arno.tasks.research import evaluation, judgments, ranking_measures
from benchmarks import scifact
from benchmarks.models import E5

REPEATS = 1
# A task holds the text of each document by its id, and each query with the ids of its relevant documents.
Task = tuple[dict[str, str], list[tuple[str, set[str]]]]


def _texts(records: list[dict[str, Any]]) -> dict[str, str]:
    return {record["_id"]: f"{record['title']} {record['text']}" for record in records}


def clapnq() -> Task:
    """Return the task of finding the passage of each of CLAPNQ's questions."""
    data = scifact.file("").with_name("clapnq")
    corpus, questions = (
        list(map(json.loads, (data / name).read_text().splitlines())) for name in ("corpus.jsonl", "questions.jsonl")
    )
    return _texts(corpus), [(each["question"], {each["document"]}) for each in questions]


def relevant_abstracts() -> Task:
    """Return a task that asks SciFact's test claims of only those abstracts that are relevant to one."""
    corpus = _texts(scifact.records("corpus.jsonl"))
    claims = {record["_id"]: record["text"] for record in scifact.records("queries.jsonl")}
    relevant: dict[str, set[str]] = {}
    for row in judgments.judgments(scifact.file("qrels/test.tsv"), "test.tsv", Decoder()):
        relevant.setdefault(row.query, set()).add(row.document)
    abstracts = {name: corpus[name] for name in sorted(set().union(*relevant.values()))}
    return abstracts, [(claims[query], documents) for query, documents in relevant.items()]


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

"""Score the candidates for a collection's default model, on Italian prose and on a part of SciFact."""

import random
import re
import statistics
from pathlib import Path

import numpy as np

from arno.collection.answers import reading_models
from arno.collection.search import reranking
from arno.documents import Reader, Reading
from arno.flows.research_flow import DEFAULT_MODEL as ENGLISH
from arno.models import embedding_models
from arno.models.hub import download
from arno.tasks.collection.index_plan import DEFAULT_MODEL
from arno.tasks.research import evaluation
from arno.tasks.research.queries import JudgedQuery
from benchmarks import public_data
from infra.testbed.campus import SERVERS

REPEATS = 1
ABSTRACTS = 1000
MODELS = (DEFAULT_MODEL, "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", ENGLISH)
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
E5 = "intfloat/e5-small-v2"
RERANKER = reranking.DEFAULT_MODEL
FOR_ANSWERS = reading_models.NAMES
WRITER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
JUDGE = "facebook/bart-large-mnli"  # Arno itself does not use it.
LLAMA_CPP_SITE_LINE = f'runtimes."llama.cpp".program = "{SERVERS}/llama/bin/llama-server"\n'
_ITALIAN = ("alice-it-*", "baccini-*", "barrili-*", "tei-*")
# A task holds passages, and for each query the positions of the passages that answer it.
Task = tuple[list[str], dict[str, set[int]]]


def italian(scratch: Path) -> Task:
    """Return a task made from Italian books: the longest of each five sentences is the query for the other four."""
    mixed = public_data.path("mixed")
    passages = []
    queries = {}
    with Reader(Reading(), scratch) as reader:
        for file in sorted(file for pattern in _ITALIAN for file in mixed.glob(pattern)):
            [document] = reader.read(file, file.suffix)
            # Project Gutenberg's notices are in English.
            text = " ".join(document.text.split()).partition("*** END OF")[0].rpartition("*** START OF")[2]
            sentences = re.split(r"(?<=[.!?]) ", text)
            for start in range(0, min(len(sentences), 1000) - 4, 5):
                five = sentences[start : start + 5]
                query = max(five, key=len)
                queries[query] = {len(passages)}
                passages.append(" ".join(sentence for sentence in five if sentence != query))
    return passages, queries


def english() -> Task:
    """Return a task that asks SciFact's test claims of their own abstracts, mixed with others drawn at random."""
    corpus = public_data.documents("scifact")
    claims = public_data.queries("scifact")
    relevant = public_data.relevance("scifact")
    ids = sorted(set().union(*relevant.values()))
    ids += random.Random(0).sample(sorted(corpus.keys() - set(ids)), ABSTRACTS - len(ids))
    queries: dict[str, set[int]] = {}
    for query, documents in relevant.items():
        queries.setdefault(claims[query], set()).update(map(ids.index, documents))
    return [corpus[name] for name in ids], queries


def run(folder: Path, repeats: int) -> None:
    tasks = {"Italian": italian(folder), "English": english()}
    for name in MODELS:
        model = embedding_models.load(download(name))
        for language, (passages, queries) in tasks.items():
            query_vectors = embedding_models.encode(model, list(queries), "query")
            passage_vectors = embedding_models.encode(model, passages, "document")
            scores = query_vectors @ passage_vectors.T
            asked = [
                JudgedQuery(id=str(number), text=text, relevant=dict.fromkeys(map(str, right), 1))
                for number, (text, right) in enumerate(queries.items())
            ]
            rankings = []
            for row in scores:
                best = np.argsort(-row)[:10]
                rankings.append({str(place): float(row[place]) for place in best})
            mrr = statistics.mean(evaluation.measure(asked, rankings)["mrr@10"])
            print(
                f"{name}, {language}: MRR@10 {mrr:.3f} ({len(queries)} queries, {len(passages)} passages)", flush=True
            )

"""This script does the research flow's work on a BEIR folder, as one would write it with the libraries alone."""

import json
import random
import sys
from pathlib import Path

import bm25s
import lancedb
import numpy as np
import pytrec_eval
import Stemmer
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from transformers import get_linear_schedule_with_warmup

data = Path(sys.argv[1])
name = sys.argv[2]
out = Path(sys.argv[3])


def read_texts(file):
    """Return the text of each record in one of the folder's JSONL files, by the record's id."""
    return {row["_id"]: row["text"] for row in map(json.loads, (data / f"{file}.jsonl").open())}


def read_judgments(split):
    """Return each query's one judged document with its score, as {query: {document: score}}."""
    lines = map(str.split, (data / f"qrels/{split}.tsv").open())
    return {query: {document: int(score)} for query, document, score in lines}


corpus = read_texts("corpus")
queries = read_texts("queries")
train = read_judgments("train")
dev = read_judgments("dev")
test = read_judgments("test")
ids = list(corpus)
texts = list(corpus.values())


def words(some):
    """Return some texts as the stemmed tokens that bm25s takes."""
    return bm25s.tokenize(some, stemmer=Stemmer.Stemmer("english"), show_progress=False)


def ndcg(judged, rows, scores):
    """Return the mean nDCG@10, given the positions and the scores of the documents found for each judged query."""
    run = {}
    for number, query in enumerate(judged):
        run[query] = {ids[row]: float(score) for row, score in zip(rows[number], scores[number], strict=True)}
    found = pytrec_eval.RelevanceEvaluator(judged, {"ndcg_cut.10", "recall.100", "recip_rank"}).evaluate(run)
    return np.mean([each["ndcg_cut_10"] for each in found.values()])


def score(model):
    """Return a model's nDCG@10 on the dev queries, its nDCG@10 on the test queries, and its vectors of the corpus."""
    vectors = model.encode(texts, normalize_embeddings=True)
    found = []
    for judged in (dev, test):
        scores = model.encode([queries[query] for query in judged], normalize_embeddings=True) @ vectors.T
        best = np.argsort(-scores)[:, :100]
        found.append(ndcg(judged, best, np.take_along_axis(scores, best, axis=1)))
    return *found, vectors


keywords = bm25s.BM25()
keywords.index(words(texts), show_progress=False)
top, _ = keywords.retrieve(words([queries[query] for query in train]), k=4, show_progress=False)
triples = []
for (query, judged), rows in zip(train.items(), top, strict=True):
    [document] = judged
    wrong_texts = [texts[row] for row in rows if ids[row] != document]
    triples.append((queries[query], corpus[document], wrong_texts[2]))
random.Random(0).shuffle(triples)

model = SentenceTransformer(name)
results = {"base": score(model)}
loss = MultipleNegativesRankingLoss(model)
optimiser = torch.optim.AdamW(model.parameters(), lr=6e-5)
batches = [triples[start : start + 16] for start in range(0, len(triples), 16)]
schedule = get_linear_schedule_with_warmup(optimiser, len(batches) // 10, len(batches))
model.train()
for batch in batches:
    loss([model.preprocess(list(column)) for column in zip(*batch, strict=True)], None).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimiser.step()
    schedule.step()
    optimiser.zero_grad()
model.save(str(out / "model"), create_model_card=False)
results["tuned"] = score(model)

_, _, vectors = max(results.values(), key=lambda result: result[0])
rows = [{"id": id_, "text": text, "vector": vector} for id_, text, vector in zip(ids, texts, vectors, strict=True)]
lancedb.connect(out / "index").create_table("passages", rows).create_index("text", config=lancedb.index.FTS())
found_rows, found_scores = keywords.retrieve(words([queries[query] for query in test]), k=100, show_progress=False)
bm25 = ndcg(test, found_rows, found_scores)
print(json.dumps({label: result[1] for label, result in results.items()} | {"bm25": bm25}))

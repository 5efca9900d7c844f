"""The research flow's work on a BEIR folder, as one would write it with the libraries alone."""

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

data, name, out = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
corpus, queries = (
    {row["_id"]: row["text"] for row in map(json.loads, (data / f"{file}.jsonl").open())}
    for file in ("corpus", "queries")
)
train, dev, test = (
    {q: {d: int(score)} for q, d, score in map(str.split, (data / f"qrels/{split}.tsv").open())}
    for split in ("train", "dev", "test")
)
ids, texts = list(corpus), list(corpus.values())


def words(some):
    return bm25s.tokenize(some, stemmer=Stemmer.Stemmer("english"), show_progress=False)


def ndcg(judged, rows, scores):
    run = {q: {ids[r]: float(s) for r, s in zip(rows[n], scores[n], strict=True)} for n, q in enumerate(judged)}
    found = pytrec_eval.RelevanceEvaluator(judged, {"ndcg_cut.10", "recall.100", "recip_rank"}).evaluate(run)
    return np.mean([each["ndcg_cut_10"] for each in found.values()])


def score(model):
    vectors, found = model.encode(texts, normalize_embeddings=True), []
    for judged in (dev, test):
        scores = model.encode([queries[q] for q in judged], normalize_embeddings=True) @ vectors.T
        found.append(ndcg(judged, rows := np.argsort(-scores)[:, :100], np.take_along_axis(scores, rows, 1)))
    return *found, vectors


keywords = bm25s.BM25()
keywords.index(words(texts), show_progress=False)
top, _ = keywords.retrieve(words([queries[q] for q in train]), k=4, show_progress=False)
triples = [
    (queries[q], corpus[d], [texts[r] for r in rows if ids[r] != d][2])
    for (q, (d,)), rows in zip(train.items(), top, strict=True)
]
random.Random(0).shuffle(triples)

model = SentenceTransformer(name)
results = {"base": score(model)}
loss, optimiser = MultipleNegativesRankingLoss(model), torch.optim.AdamW(model.parameters(), lr=6e-5)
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

vectors = max(results.values(), key=lambda result: result[0])[2]
rows = [{"id": i, "text": t, "vector": v} for i, t, v in zip(ids, texts, vectors, strict=True)]
lancedb.connect(out / "index").create_table("passages", rows).create_index("text", config=lancedb.index.FTS())
bm25 = ndcg(test, *keywords.retrieve(words([queries[q] for q in test]), k=100, show_progress=False))
print(json.dumps({label: result[1] for label, result in results.items()} | {"bm25": bm25}))

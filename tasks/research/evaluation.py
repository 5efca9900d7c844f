"""The evaluate step: retrieval scores by document, for each model and for BM25."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from arno import Context, Ref, Refused, step
from arno.models import embedding_models as encoders
from arno.tasks import tables
from arno.tasks.research import ranking_measures
from arno.tasks.research.keywords import Keywords
from arno.tasks.research.queries import JudgedQuery
from arno.tasks.shared import languages, sizing
from arno.tasks.shared.models import device

DEPTH = 100
MEASURES = ("ndcg@10", "recall@100", "mrr@10")
MOVERS = 5
Ranking = dict[str, float]
Scores = Mapping[str, list[float]]  # each measure, for each query
_TITLES = {"ndcg@10": "nDCG@10", "recall@100": "Recall@100", "mrr@10": "MRR@10"}


@step(id="arno.tasks.evaluation.evaluate", version=3, needs=sizing.for_evaluate)
def evaluate(
    ctx: Context, corpus: Ref, models: dict[str, Ref], vectors: dict[str, Ref], seed: int = 0
) -> dict[str, Any]:
    """Score each model, and BM25, on the test queries.

    The winner is chosen on the validation queries alone, and a tie goes to `base`.
    """
    import pyarrow as pa

    if models.keys() != vectors.keys() or "bm25" in models:
        raise Refused("models and vectors must have the same names, and bm25 is taken.")
    test, validation = (tables.read_queries(ctx, corpus, split) for split in ("test", "validation"))
    names = sorted(models, key=lambda name: name != "base")
    test_scores = {}
    chosen_by = {}
    for number, name in enumerate(names):
        ctx.progress(number, len(names) + 1, name)
        model = encoders.load(ctx.path(models[name]), device(ctx))
        asked = encoders.encode(model, [query.text for query in test + validation], "query")
        rankings = nearest(asked, tables.shards(ctx, vectors[name], "vectors"))
        test_scores[name] = measure(test, rankings[: len(test)])
        chosen_by[name] = _mean(measure(validation, rankings[len(test) :])["ndcg@10"])
    ctx.progress(len(names), len(names) + 1, "bm25")
    language = languages.of_corpus(ctx, corpus)
    test_scores["bm25"] = measure(test, _by_keywords(ctx, corpus, test, language))

    label = {"synthetic": True} if corpus.value["synthetic"]["test"] else {}
    means = {}
    for name, scores in test_scores.items():
        means[name] = {metric: _mean(scores[metric]) for metric in MEASURES} | label
    differences = {}
    for name in names:
        for other in (names[0], "bm25"):
            if name != other:
                gap = interval(test_scores[name]["ndcg@10"], test_scores[other]["ndcg@10"], seed)
                differences[f"{name} - {other}"] = gap | label
    summary = {
        "scores": means,
        "differences": differences,
        "validation": {"ndcg@10": chosen_by, "synthetic": corpus.value["synthetic"]["validation"]},
        "winner": max(names, key=lambda name: chosen_by[name]),
        "queries": {"test": len(test), "validation": len(validation)},
        "synthetic": bool(label),
        "bm25_language": language["name"],
    }
    rows = []
    for name, scores in test_scores.items():
        for row, query in enumerate(test):
            about = {"system": name, "query_id": query.id, "query": query.text, "synthetic": query.synthetic}
            rows.append(about | {metric: scores[metric][row] for metric in MEASURES})
    tables.write(ctx.out / "per_query.parquet", pa.Table.from_pylist(rows))
    (ctx.out / "scores.json").write_text(json.dumps(summary, indent=2) + "\n")
    report = {"format": 1, "sections": sections(summary, test_scores, test, seed)}
    (ctx.out / "report.json").write_text(json.dumps(report, indent=2) + "\n")
    return summary


def _mean(values: list[float]) -> float:
    """Return the mean, or 0.0 if there are no values."""
    return sum(values) / len(values) if values else 0.0


def _best(scores: Any, ids: list[str], ranking: Ranking) -> Ranking:
    """Merge passages' scores into `ranking`, and return its best documents. Each scores as its best passage."""
    import numpy as np

    floor = min(ranking.values()) if len(ranking) == DEPTH else -np.inf
    rows = np.flatnonzero(scores > floor)
    seen = set()
    for row in rows[np.argsort(-scores[rows], kind="stable")]:
        ranking[ids[row]] = max(ranking.get(ids[row], -np.inf), float(scores[row]))
        seen.add(ids[row])
        if len(seen) == DEPTH:
            break
    return dict(sorted(ranking.items(), key=lambda item: -item[1])[:DEPTH])


def nearest(queries: Any, shards: Iterable[Any]) -> list[Ranking]:
    """Return, for each query's vector, the ranking of the documents with the nearest passages."""
    rankings: list[Ranking] = [{} for _ in queries]
    for shard in shards:
        ids = shard["id"].to_pylist()
        scores = queries @ tables.matrix(shard).T
        rankings = [_best(row, ids, ranking) for row, ranking in zip(scores, rankings, strict=True)]
    return rankings


def _by_keywords(ctx: Context, corpus: Ref, queries: list[JudgedQuery], language: dict[str, Any]) -> list[Ranking]:
    """Rank the corpus's documents for each query by BM25, leaving out documents that score 0."""
    ids: list[str] = []

    def texts() -> Iterable[list[str]]:
        """Yield the passages' texts shard by shard, and note each passage's document in `ids`."""
        for shard in tables.shards(ctx, corpus, "passages"):
            ids.extend(shard["id"].to_pylist())
            yield shard["text"].to_pylist()

    keywords = Keywords(texts(), language)
    rankings = (_best(keywords.scores(query.text), ids, {}) for query in queries)
    return [{document: score for document, score in ranking.items() if score > 0} for ranking in rankings]


def measure(queries: list[JudgedQuery], rankings: list[Ranking]) -> Scores:
    """Return each measure for each query. A query with no hits scores 0."""
    judged = [dict(query.relevant) for query in queries]
    orders = [ranking_measures.ranked(ranking) for ranking in rankings]
    first_ten = [ranking_measures.ranked(dict(list(ranking.items())[:10])) for ranking in rankings]
    return {
        "ndcg@10": [ranking_measures.ndcg(*pair, 10) for pair in zip(orders, judged, strict=True)],
        "recall@100": [ranking_measures.recall(*pair, 100) for pair in zip(orders, judged, strict=True)],
        "mrr@10": [ranking_measures.reciprocal_rank(*pair) for pair in zip(first_ten, judged, strict=True)],
    }


def interval(first: list[float], second: list[float], seed: int) -> dict[str, float]:
    """Return the mean difference of two scores over the same queries, with a 95% bootstrap interval."""
    import numpy as np
    from scipy.stats import bootstrap

    differences = np.subtract(first, second)
    low = high = differences.mean()
    if np.ptp(differences):
        generator = np.random.default_rng(seed)
        low, high = bootstrap(
            (differences,), np.mean, method="percentile", batch=500, random_state=generator
        ).confidence_interval
    return {"mean": float(differences.mean()), "low": float(low), "high": float(high)}


def sections(summary: Mapping[str, Any], each: Mapping[str, Scores], test: list[JudgedQuery], seed: int) -> list[Any]:
    """Return the sections of the release's report. `each` has each system's scores, with the base model's first.

    Measured numbers stay out of the texts, where a rerun could not compare them within a tolerance.
    """
    base, *tuned = (name for name in each if name != "bm25")
    chosen_by = summary["validation"]["ndcg@10"]
    zeros = [0.0] * len(test)
    kind = "synthetic " if summary["synthetic"] else ""
    label = " (synthetic)" if summary["synthetic"] else ""
    text = f"Means over {len(test)} {kind}test queries, with 95% bootstrap intervals."
    if tuned:
        text += (
            f" The winner is {summary['winner']}, chosen on {summary['queries']['validation']} "
            f"{'synthetic ' if summary['validation']['synthetic'] else ''}validation queries."
        )
    if summary["synthetic"]:
        text += " Each query is a sentence of its own document, which favours BM25 and says little about real queries."
    scores = {
        "title": f"Scores{label}",
        "text": text,
        "columns": ["System", *(_TITLES[metric] for metric in MEASURES)],
        "rows": [
            [name, *(interval(found[metric], zeros, seed) for metric in MEASURES)] for name, found in each.items()
        ],
    }
    difference_rows = []
    for other in (base, "bm25"):
        for name in (base, *tuned):
            if name == other:
                continue
            if gap := summary["differences"][f"{name} - {other}"]:
                shown = {end: gap[end] for end in ("mean", "low", "high")}
                difference_rows.append([name, other, shown, ranking_measures.finding(gap)])
    differences = {
        "title": f"Differences{label}",
        "text": "In nDCG@10, paired over the same queries, with 95% bootstrap intervals. The tick marks zero.",
        "columns": ["System", "Against", "Difference", "Finding"],
        "rows": difference_rows,
    }
    if tuned:
        before = base
        after = max(tuned, key=lambda name: chosen_by[name])
    else:
        before = "bm25"
        after = base
    gained = _movers(each, before, after, test, sign=1, label=label)
    lost = _movers(each, before, after, test, sign=-1, label=label)
    return [scores, differences, gained, lost]


def _movers(each: Mapping[str, Scores], before: str, after: str, test: list[JudgedQuery], sign: int, label: str) -> Any:
    """Return the report's section on the queries that gained most, for `sign` 1, or that lost most, for -1."""
    moved = []
    for query, old, new in zip(test, each[before]["ndcg@10"], each[after]["ndcg@10"], strict=True):
        change = round(sign * (new - old), 6)
        if change > 0:
            moved.append((change, query, old, new))
    moved.sort(key=lambda row: (-row[0], row[1].id))
    verb = "gained" if sign > 0 else "lost"
    return {
        "title": f"Queries that {verb} most{label}",
        "text": f"From {before} to {after}, {len(moved) or 'none'} of the {len(test)} queries {verb} in nDCG@10.",
        "columns": ["Query", before, after, "Change", "Id"],
        "rows": [[query.text[:400], old, new, new - old, query.id] for _, query, old, new in moved[:MOVERS]],
    }

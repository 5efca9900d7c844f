"""nDCG, recall and reciprocal rank, as trec_eval defines them. trec_eval's Python package has no wheel for arm64."""

import math
from collections.abc import Iterable, Mapping


def ranked(scores: Mapping[str, float]) -> list[str]:
    """Return the documents, best first. Of two that score alike, the later name comes first, as in trec_eval."""
    return sorted(scores, key=lambda document: (scores[document], document), reverse=True)


def _discounted(gains: Iterable[int]) -> float:
    """Return the discounted cumulative gain of grades in rank order. A negative grade counts as 0."""
    return sum(max(gain, 0) / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def ndcg(documents: list[str], judged: Mapping[str, int], depth: int) -> float:
    """Return the nDCG of the first `depth` ranked documents, or 0.0 if no document is judged relevant."""
    ideal = _discounted(sorted(judged.values(), reverse=True)[:depth])
    return _discounted(judged.get(document, 0) for document in documents[:depth]) / ideal if ideal else 0.0


def recall(documents: list[str], judged: Mapping[str, int], depth: int) -> float:
    """Return the share of the relevant documents that are among the first `depth`, or 0.0 if none is relevant."""
    relevant = {document for document, grade in judged.items() if grade > 0}
    return len(relevant.intersection(documents[:depth])) / len(relevant) if relevant else 0.0


def reciprocal_rank(documents: list[str], judged: Mapping[str, int]) -> float:
    """Return one over the rank of the first relevant document, or 0.0 if no relevant document is ranked."""
    return next((1 / rank for rank, document in enumerate(documents, 1) if judged.get(document, 0) > 0), 0.0)


def finding(difference: Mapping[str, float], lower_is_better: bool = False) -> str:
    """Return in words what the interval of a difference shows."""
    rose = difference["low"] > 0
    fell = difference["high"] < 0
    if lower_is_better:
        is_better = fell
        is_worse = rose
    else:
        is_better = rose
        is_worse = fell
    if is_better:
        return "better"
    return "worse" if is_worse else "no clear difference"

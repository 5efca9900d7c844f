"""Loss, exact match, chrF and BLEU over a test set, with intervals from one bootstrap of its prompts."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from arno.tasks.research import ranking_measures

TITLES = {"loss": "Loss", "exact_match": "Exact match", "chrf": "chrF", "bleu": "BLEU"}
RESAMPLES = 1000
Interval = dict[str, float]


def _statistics(rows: Sequence[Mapping[str, Any]]) -> dict[str, tuple[Any, Callable[[Any], float]]]:
    """Return, for each measure, an array of counts for each prompt, and a function that scores a sum of counts."""
    import numpy as np
    from sacrebleu.metrics import BLEU, CHRF

    def matches(row: Mapping[str, Any]) -> bool:
        """Tell whether a row's answer has the same words as one of its references."""
        return row["answer"].split() in (reference.split() for reference in row["references"])

    def ratio(sums: Any) -> float:
        return sums[0] / sums[1]

    def of_sacrebleu(metric: Any) -> tuple[Any, Callable[[Any], float]]:
        """Split a sacrebleu metric into counts and a scoring function, as sacrebleu's own paired tests do."""
        streams = list(zip_longest(*(row["references"] for row in rows)))
        counts = metric._extract_corpus_statistics([row["answer"] for row in rows], streams)
        return np.array(counts), lambda sums: metric._compute_score_from_stats(sums.tolist()).score

    return {
        "loss": (np.array([(row["loss"], row["tokens"]) for row in rows]), ratio),
        "exact_match": (np.array([(matches(row), 1) for row in rows]), ratio),
        "chrf": of_sacrebleu(CHRF()),
        "bleu": of_sacrebleu(BLEU(force=True)),
    }


def compare(
    base: Sequence[Mapping[str, Any]], tuned: Sequence[Mapping[str, Any]], seed: int
) -> dict[str, dict[str, Interval]]:
    """Return each measure of `base`, of `tuned` and of their `difference`, with a 95% bootstrap interval."""
    import numpy as np

    count = len(base)
    draws: dict[str, dict[str, Any]] = {}
    weights = np.random.default_rng(seed).multinomial(count, [1 / count] * count, RESAMPLES)
    weights = np.vstack([np.ones(count, int), weights])  # The first row of weights is the test set itself.
    for name, rows in (("base", base), ("tuned", tuned)):
        draws[name] = {
            measure: np.array([score(sums) for sums in weights @ counts])
            for measure, (counts, score) in _statistics(rows).items()
        }
    draws["difference"] = {measure: draws["tuned"][measure] - draws["base"][measure] for measure in TITLES}

    def interval(values: Any) -> Interval:
        low, high = np.percentile(values[1:], [2.5, 97.5])
        return {"mean": float(values[0]), "low": float(low), "high": float(high)}

    return {name: {measure: interval(values) for measure, values in each.items()} for name, each in draws.items()}


def finding(measure: str, difference: Interval) -> str:
    """Return in words what the interval of a difference shows. For the loss, lower is better."""
    return ranking_measures.finding(difference, lower_is_better=measure == "loss")

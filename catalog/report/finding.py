"""A report opens with its finding in a sentence. The sentence says only what the numbers on the page say."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from arno.catalog import table
from arno.catalog.calls import Row
from arno.catalog.report.metrics import AXES
from arno.catalog.report.report_tables import Interval, Section
from arno.labels import short
from arno.values import counted

# A measure's name says which way is better, if it has one of these words.
_LOWER_IS_BETTER = {"loss", "error", "err", "mse", "rmse", "mae", "perplexity", "ppl", "wer", "cer", "nll"}
_HIGHER_IS_BETTER = {"accuracy", "acc", "auc", "auroc", "f1", "r2", "ndcg", "mrr", "recall", "precision", "bleu"}
_HELD_OUT = ({"val", "valid", "validation", "dev", "eval"}, {"test"})  # Such measures go first, in this order.
_MOST_NUMBERS = 4


class Ranking(NamedTuple):
    """Some candidates in the order of one measure: the best first, or the highest if the name does not say."""

    measure: str
    better: str | None  # `lowest` or `highest`
    places: list[tuple[int, float]]  # Each candidate's index, and its value.


class Leader(NamedTuple):
    """The call of a step that did best by some measure."""

    row: Row
    measure: str
    better: str
    value: float
    among: int  # how many calls of the step have a result with that measure


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))


def _better(name: str) -> str | None:
    """Return whether the `lowest` or the `highest` value of a measure is best, or None if its name does not say."""
    words = _words(name)
    is_lower = bool(words & _LOWER_IS_BETTER)
    is_higher = bool(words & _HIGHER_IS_BETTER)
    if is_lower == is_higher or words & {"neg", "negative", "std", "scale", "weight", "time", "seconds"}:
        return None
    return "lowest" if is_lower else "highest"


def _is_number(cell: Any) -> bool:
    return type(cell) in (int, float) and abs(cell) < 1e300


def _ranking(columns: Mapping[str, Sequence[Any]]) -> Ranking | None:
    """Rank by the most telling of some columns, or return None if no column has two different numbers."""
    varying = [name for name, cells in columns.items() if len(set(filter(_is_number, cells))) > 1]
    measures = [name for name in varying if name.rpartition(".")[2] not in AXES]
    if not measures:
        return None
    measure = min(measures, key=lambda name: (not _better(name), *(not _words(name) & each for each in _HELD_OUT)))
    better = _better(measure)
    places = [(index, cell) for index, cell in enumerate(columns[measure]) if _is_number(cell)]
    return Ranking(measure, better, sorted(places, key=lambda place: place[1], reverse=better != "lowest"))


def _ranked_calls(rows: Sequence[Row]) -> tuple[list[Row], Ranking] | None:
    """Rank the calls that gave a result, of the last step whose calls differ in an argument and in a measure."""
    by_step = defaultdict(list)
    for row in table.in_order(list(rows)):
        if row["output"] and "=" in row["label"]:
            by_step[row["step"]].append(row)
    found = []
    for step_rows in by_step.values():
        _, value, logged = table.own_columns(step_rows).values()
        if ranking := _ranking(value | logged):
            found.append((step_rows, ranking))
    with_a_best = [each for each in found if each[1].better]
    return (with_a_best or found)[-1] if found else None


def leader(rows: Sequence[Row]) -> Leader | None:
    """Return the call that did best, or None unless the calls of some step differ in a measure with a known sense."""
    if not (found := _ranked_calls(rows)):
        return None
    step_rows, ranking = found
    index, value = ranking.places[0]
    if not ranking.better:
        return None
    return Leader(step_rows[index], ranking.measure, ranking.better, value, among=len(ranking.places))


def _sentence(ranking: Ranking, names: Sequence[str], among: str) -> str:
    """Say which candidate is best by a ranking, or else between which two the measure ranges."""
    first, top = ranking.places[0]
    last, bottom = ranking.places[-1]
    if not ranking.better:
        ends = f"{short(bottom)} for {names[last]} to {short(top)} for {names[first]}"
        return f"Among {among}, {ranking.measure} ranges from {ends}."
    ties = sum(value == top for _, value in ranking.places) - 1
    who = f"{names[first]} and {counted(ties, 'other')} have" if ties else f"{names[first]} has"
    return f"Among {among}, {who} the {ranking.better} {ranking.measure}, {short(top)}."


def of_calls(rows: Sequence[Row]) -> str | None:
    """Return what the calls of one step show side by side, or None if no step's calls can be compared."""
    if not (found := _ranked_calls(rows)):
        return None
    step_rows, ranking = found
    return _sentence(ranking, [row["label"] for row in step_rows], counted(len(ranking.places), "call"))


def of_section(section: Section) -> str | None:
    """Return what a table of scores or of counts shows, or None if it has no numbers that make a sentence."""
    rows = [[cell.mean if isinstance(cell, Interval) else cell for cell in row] for row in section.rows]
    if section.columns == ("Name", "Score"):
        named = [(str(name), score) for name, score in rows]
    elif len(rows) == 1:
        named = list(zip(section.columns, rows[0], strict=True))
    elif section.columns[:1] == ("",):
        ranking = _ranking({name: [row[n] for row in rows] for n, name in enumerate(section.columns)})
        return ranking and _sentence(ranking, [str(row[0]) for row in rows], f"the {len(ranking.places)} scored")
    else:
        return None
    numbers = [f"{name} {short(cell)}" for name, cell in named if _is_number(cell)]
    return f"{section.title}: {', '.join(numbers[:_MOST_NUMBERS])}." if numbers else None

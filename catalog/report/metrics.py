"""A report's curves are made from the rows that a step's attempts logged."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

AXES = ("step", "global_step", "iteration", "iter", "epoch")
POINTS = 200
_PARSED_BYTES = 1_000_000
Row = dict[str, float | None]
Log = list[tuple[int, Row]]  # Each row comes with its line number in the file.


class Point(NamedTuple):
    x: float
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Curve:
    metric: str
    axis: str
    points: tuple[Point, ...]
    last: float
    averaged: bool
    resumed: tuple[float, ...]  # Each later attempt takes over at one of these values of x.
    diverged: bool  # This is true if some values were not finite.


def read(lines: Iterable[bytes], size: int) -> Log:
    """Return the rows of a metrics file of `size` bytes.

    A long file gives an even sample of each kind of row, so that a metric which is seldom logged survives. Lines that
    are not JSON are skipped.
    """
    stride = size // _PARSED_BYTES + 1
    seen = Counter[bytes]()
    kept = {}
    last = {}
    for number, line in enumerate(lines, 1):
        kind = line.translate(None, b"0123456789.+-e")  # Rows of one kind differ only in their numbers.
        if seen[kind] < POINTS or seen[kind] % stride == 0:
            kept[number] = line
        seen[kind] += 1
        last[kind] = number, line
    log: Log = []
    for number, line in sorted((kept | dict(last.values())).items()):
        with suppress(ValueError):
            log.append((number, json.loads(line)))
    return log


def curves(logs: Sequence[Log], most: int) -> list[Curve]:
    """Return a curve for each of up to `most` metrics, given the log of each attempt in order."""
    names: dict[str, None] = {}  # A dict keeps the names in the order in which they first appear.
    for log in logs:
        for _, row in log:
            names.update(dict.fromkeys(row))
    found = (_curve(logs, metric) for metric in by_interest(list(names))[:most])
    return [curve for curve in found if curve]


def by_interest(names: Sequence[str]) -> list[str]:
    """Return the names with losses first, and without those of axes, unless there are no others."""
    measured = [name for name in names if name not in AXES]
    return sorted(measured, key=lambda name: "loss" not in name) or list(names)


def _curve(logs: Sequence[Log], metric: str) -> Curve | None:
    """Return one metric's curve through all the attempts, or None if the metric has no finite value."""
    logs = [[(number, row) for number, row in log if metric in row] for log in logs]
    logs = [log for log in logs if log]
    rising_axes = (name for name in AXES if name != metric and all(_rises(log, name) for log in logs))
    axis = next(rising_axes, "row")
    series: list[tuple[float, float | None]] = []
    resumed: list[float] = []
    for log in logs:
        before = series[-1][0] if series else 0
        more: list[tuple[float, float | None]]
        if axis == "row":
            more = [(before + number, row[metric]) for number, row in log]
        else:
            more = [(row[axis] or 0, row[metric]) for _, row in log]
        # What an attempt did after its last checkpoint was done again by the next.
        first_x = more[0][0]
        series = [point for point in series if point[0] < first_x]
        resumed = [x for x in resumed if x < first_x]
        if series:
            resumed.append(first_x)
        series += more
    finite = [(x, y) for x, y in series if y is not None]
    if not finite:
        return None
    width = math.ceil(len(finite) / POINTS)
    points = tuple(_point(finite[start : start + width]) for start in range(0, len(finite), width))
    return Curve(
        metric=metric,
        axis=axis,
        points=points,
        last=finite[-1][1],
        averaged=width > 1,
        resumed=tuple(resumed),
        diverged=len(finite) < len(series),
    )


def _rises(log: Log, axis: str) -> bool:
    """Tell whether every row has a value for `axis`, and each value is greater than the one before."""
    values = [value for _, row in log if (value := row.get(axis)) is not None]
    return len(values) == len(log) and all(a < b for a, b in pairwise(values))


def _point(bucket: list[tuple[float, float]]) -> Point:
    """Reduce consecutive (x, y) values to one point, with the last x and the mean, the lowest and the highest y."""
    values = [y for _, y in bucket]
    return Point(bucket[-1][0], sum(y / len(values) for y in values), min(values), max(values))

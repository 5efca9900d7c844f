"""A study shows many calls of one step side by side: a table, each result against each parameter, and curves."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from arno.catalog import table
from arno.catalog.archive import Archive
from arno.catalog.calls import Row
from arno.catalog.report import metrics
from arno.catalog.report.metrics import Curve
from arno.catalog.report.report_page import duration
from arno.catalog.report.report_tables import Section
from arno.catalog.report.scales import Scale
from arno.catalog.report.timing import ReportedCall, each
from arno.errors import ArnoError
from arno.labels import short
from arno.namespace.layout import AttemptFolder

T = TypeVar("T")
MAX_PARAMETERS = 3
MAX_RESULTS = 4
MAX_POINTS = 300
MAX_CATEGORIES = 8
MAX_LINES = 12
_BLOWN_UP = 1e7


@dataclass(frozen=True)
class Plot:
    x: Scale
    y: Scale
    points: tuple[tuple[float, float, str], ...]  # Each point has its x, its y and its label.
    failures: tuple[tuple[float, str], ...]


@dataclass(frozen=True)
class Overlay:
    x: Scale
    y: Scale
    lines: tuple[tuple[int, Curve], ...]  # Each curve comes with its place in the legend.


@dataclass(frozen=True)
class Study:
    step: str
    calls: int
    table: Section
    plots: tuple[Plot, ...]
    legend: tuple[str, ...]
    overlays: tuple[Overlay, ...]


def studies(archive: Archive, steps: Sequence[ReportedCall], rows: Sequence[Row], of_runs: bool = False) -> list[Study]:
    """Return a study for each step whose calls differ in a plain argument, or with `of_runs` for every step."""
    by_place = {(row["run"], row["position"], row["step"]): row for row in rows}
    groups = defaultdict(list)
    for step in steps:
        if row := by_place.get((step.call.run, step.call.position, step.call.name)):
            groups[step.call.name].append((step, row))
    found = []
    for name, pairs in groups.items():
        step_rows = [row for _, row in pairs]
        arguments, value, logged = table.own_columns(step_rows).values()
        varying = {
            column: cells for column, cells in arguments.items() if table.is_plain(cells) and len(set(cells)) > 1
        }
        results = {column: cells for column, cells in value.items() if table.is_plain(cells)}
        measured = [column for column in logged if column.removeprefix("metrics.") not in metrics.AXES]
        results |= {column: logged[column] for column in metrics.by_interest(measured)}
        if of_runs or (varying and any("=" in step.label for step, _ in pairs)):
            names = [f"{row['run']} {step.label}" if of_runs else step.label for step, row in pairs]
            legend, overlays = _overlays(archive, [step for step, _ in pairs], names, step_rows)
            plots = _plots(names, step_rows, varying, results)
            section = _table(names, step_rows, varying | results)
            found.append(
                Study(step=name, calls=len(step_rows), table=section, plots=plots, legend=legend, overlays=overlays)
            )
    return found


def curves_of(archive: Archive, step: ReportedCall, most: int) -> list[Curve]:
    """Return up to `most` curves of the metrics that a call's attempts logged, skipping logs that cannot be read."""
    logs = []
    for file in (AttemptFolder(attempt.address).metrics for attempt in step.attempts):
        with suppress(ArnoError, OSError):
            if stat := archive.storage.stat(file):
                with archive.storage.open(file) as lines:
                    logs.append(metrics.read(lines, stat.size))
    return metrics.curves(logs, most)


def _is_number(cell: Any) -> bool:
    """Tell whether a cell is a number that can be plotted: not a bool, not NaN, and not infinite or nearly so."""
    return type(cell) in (int, float) and abs(cell) < 1e300


def _sample(items: Sequence[T], most: int) -> Sequence[T]:
    """Return at most `most` of the items, evenly spaced."""
    return items[:: math.ceil(len(items) / most) or 1]


def _table(names: list[str], rows: list[Row], columns: dict[str, list[Any]]) -> Section:
    """Return a table with a row for each call: the call's name, state and time, and then its cell of each column."""

    def text(cell: Any) -> str | None:
        return cell if cell is None or isinstance(cell, str) else short(cell)

    lines = []
    for number, (name, row) in enumerate(zip(names, rows, strict=True)):
        took = row["seconds"] and duration(row["seconds"])
        texts = [text(cells[number]) for cells in columns.values()]
        lines.append((name, row["state"], took, *texts))
    return Section.model_construct(title="", columns=("Call", "State", "Time", *columns), rows=tuple(lines))


def _plots(
    names: list[str], rows: list[Row], parameters: dict[str, list[Any]], results: dict[str, list[Any]]
) -> tuple[Plot, ...]:
    """Return a plot of each numeric result against each parameter, up to the limits on both."""
    numeric = {name: cells for name, cells in results.items() if any(map(_is_number, cells))}
    possible_axes = (_axis(name, cells) for name, cells in parameters.items())
    axes = [axis for axis in possible_axes if axis]
    plots = []
    for result, heights in list(numeric.items())[:MAX_RESULTS]:
        for x, places in axes[:MAX_PARAMETERS]:
            placed = [n for n, place in enumerate(places) if place is not None]
            failed = [n for n in placed if rows[n]["state"] == "failed"]
            good = [n for n in placed if rows[n]["state"] != "failed" and _is_number(heights[n])]
            if good:
                y = Scale.of(result, [heights[n] for n in good])
                points = ((x.share(places[n]), y.share(heights[n]), names[n]) for n in _sample(good, MAX_POINTS))
                failures = ((x.share(places[n]), names[n]) for n in _sample(failed, MAX_POINTS))
                plots.append(Plot(x=x, y=y, points=tuple(points), failures=tuple(failures)))
    return tuple(plots)


def _axis(name: str, cells: list[Any]) -> tuple[Scale, list[Any]] | None:
    """Return a parameter's scale with each call's value on that scale, or None if the values make no usable axis."""
    given = [cell for cell in cells if cell is not None]
    if given and all(map(_is_number, given)):
        return Scale.of(name, given), cells
    texts = [None if cell is None else short(cell) for cell in cells]
    categories = tuple(dict.fromkeys(text for text in texts if text is not None))
    return (Scale(name, categories=categories), texts) if 0 < len(categories) <= MAX_CATEGORIES else None


def _overlays(
    archive: Archive, steps: list[ReportedCall], names: list[str], rows: list[Row]
) -> tuple[tuple[str, ...], tuple[Overlay, ...]]:
    """Return a legend, and for each metric one plot that holds the curves of a sample of the calls."""
    chosen = _sample([n for n, row in enumerate(rows) if row["metrics"]], MAX_LINES)
    by_metric = defaultdict(list)
    for place, curves in enumerate(each(lambda n: curves_of(archive, steps[n], MAX_RESULTS), chosen)):
        for curve in curves:
            by_metric[curve.metric, curve.axis].append((place, curve))
    overlays = []
    for (metric, axis), lines in list(by_metric.items())[:MAX_RESULTS]:
        points = [point for _, curve in lines for point in curve.points]
        x = Scale.of(axis, [point.x for point in points], may_be_logarithmic=False)
        # One call that blew up would flatten the others, so it may run along the edge.
        usual = statistics.median_low(max(abs(point.mean) for point in curve.points) for _, curve in lines)
        heights = [point.mean for point in points if abs(point.mean) <= _BLOWN_UP * usual or not usual]
        overlays.append(Overlay(x, Scale.of(metric, heights), tuple(lines)))
    return tuple(names[n] for n in chosen), tuple(overlays)

"""A report's tables are those that steps write as `report.json`, and a release's scores."""

import hashlib
import json
from typing import Any, Literal, Self

from pydantic import StrictFloat, StrictInt, StrictStr, ValidationError, model_validator

from arno.catalog.archive import Archive
from arno.encoding import Json, decode
from arno.errors import ArnoError
from arno.ref import Ref
from arno.values import Value, explain, show_size

FILE = "report.json"
MAX_BYTES = 1_000_000


class Interval(Value):
    mean: StrictFloat
    low: StrictFloat
    high: StrictFloat


Cell = StrictStr | StrictInt | StrictFloat | Interval | None


class Section(Value):
    title: str
    text: str | None = None
    columns: tuple[str, ...] = ()
    rows: tuple[tuple[Cell, ...], ...] = ()

    @model_validator(mode="after")
    def _rectangular(self) -> Self:
        """Raise ValueError unless each row has one cell for each column."""
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError("each row needs one cell for each column")
        return self

    def is_numeric(self, column: int) -> bool:
        """Tell whether a column holds no text, but only numbers, intervals and empty cells."""
        return not any(isinstance(row[column], str) for row in self.rows)

    def scale(self, column: int) -> tuple[float, float]:
        """Return the range in which a column's intervals are drawn. It holds zero, so a difference can be judged."""
        ends = [0.0]
        for row in self.rows:
            cell = row[column]
            if isinstance(cell, Interval):
                ends += [end for end in (cell.low, cell.mean, cell.high) if abs(end) < 1e300]
        return min(ends), max(ends)


class LeftOutSection(Section):
    """This section says why an artifact's own sections cannot be shown."""


class _File(Value):
    format: Literal[1]
    sections: tuple[Section, ...]


def of_artifact(archive: Archive, ref: Ref, maker: str) -> tuple[Section, ...]:
    """Return the sections in an artifact's `report.json`, or none if the artifact has no such file.

    If the file is too large, altered, malformed or unreadable, return one section that says so. `maker` names the step
    or the release's part in that section.
    """
    try:
        file = next((file for file in archive.artifacts.manifest(ref).files if file.path == FILE), None)
        if not file:
            return ()
        if file.size > MAX_BYTES:
            fault = f"it is {show_size(file.size)}, and the limit is {show_size(MAX_BYTES)}"
        else:
            with archive.storage.open(f"{archive.artifacts.base(ref)}/{FILE}") as stored:
                data = stored.read(file.size + 1)
            if hashlib.sha256(data).hexdigest() == file.sha256:
                return _File.model_validate_json(data).sections
            fault = "it is not the file that was committed. See: arno verify"
    except ValidationError as error:
        fault = f"it is malformed ({explain(error).partition('; ')[0]})"
    except (ArnoError, OSError):
        fault = "its artifact is gone or cannot be read"
    return (LeftOutSection(title=f"Left out: {maker}", text=f"The {FILE} of {maker} is not shown, because {fault}."),)


def of_scores(scores: Json) -> Section | None:
    """Return a release's scores, which may be any JSON, as a table. A dict of dicts has a row for each outer key.

    Return None if there are no scores.
    """
    scores = decode(scores, lambda ref: repr(ref.whole()))
    if scores is None or scores == {}:
        return None
    if not isinstance(scores, dict):
        return Section(title="Scores", columns=("Score",), rows=((_cell(scores),),))
    if not all(isinstance(row, dict) and not _interval(row) for row in scores.values()):
        score_rows = tuple((name, _cell(score)) for name, score in scores.items())
        return Section(title="Scores", columns=("Name", "Score"), rows=score_rows)
    columns = list(dict.fromkeys(column for row in scores.values() for column in row))
    title = "Scores" if len(columns) <= 100 else f"Scores (the first 100 of {len(columns):,} columns)"
    columns = columns[:100]
    rows = tuple((name, *(_cell(row.get(column)) for column in columns)) for name, row in scores.items())
    return Section(title=title, columns=("", *columns), rows=rows)


def _interval(value: Any) -> Interval | None:
    """Return the interval that a dict of just the numbers `mean`, `low` and `high` gives, or None for other values."""
    if not isinstance(value, dict) or value.keys() != Interval.model_fields.keys():
        return None
    return Interval(**value) if all(type(end) in (int, float) for end in value.values()) else None


def _cell(value: Any) -> Cell:
    """Return a score as a table's cell. What is not None, a text, a number or an interval becomes JSON text."""
    if value is None or type(value) in (str, int, float):
        return value
    return _interval(value) or json.dumps(value, ensure_ascii=False)

"""A table with a row for each call: choosing its rows, and giving it as columns or as Arrow."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from arno import labels
from arno.catalog import calls, conditions, naming
from arno.catalog.archive import Archive
from arno.catalog.calls import Row
from arno.catalog.conditions import FIELDS, SECTIONS
from arno.encoding import decode
from arno.namespace.layout import Folder
from arno.ref import Ref
from arno.spreadsheet import as_text

if TYPE_CHECKING:
    import pyarrow as pa


def chosen(
    archive: Archive,
    runs: Sequence[str],
    step: str | None,
    where: Sequence[str],
    sort: Sequence[str],
    is_shown: Callable[[Row], bool] | None = None,
) -> list[Row]:
    """Return the rows of the calls that match, in the order in which they were made unless `sort` gives another.

    With no `runs`, the whole project is searched. `step` is a name or a label, and `where` holds conditions such as
    `re>500`. An unknown step or column is refused. A row that `is_shown` rejects is left out of everything, even of the
    choices that an error offers.
    """
    ids = [naming.run_of(archive, name).id for name in runs]
    row_filter = conditions.Filter(where, (column.removeprefix("-") for column in sort))
    fits = lru_cache(4096)(partial(labels.fits, step or ""))

    def of_step(rows: list[Row]) -> list[Row]:
        if is_shown:
            rows = list(filter(is_shown, rows))
        return rows if step is None else [row for row in rows if fits(row["step"], row["label"])]

    found = calls.rows(archive, ids, lambda rows: row_filter(of_step(rows)))
    if row_filter.must_start_again:
        found = calls.rows(archive, ids, lambda rows: row_filter(of_step(rows)))
    unseen = row_filter.columns - row_filter.meaning.keys()
    if unseen or (step is not None and not found):  # A name may be misspelt, and the refusal lists the valid ones.
        rows = list(filter(is_shown, calls.rows(archive, ids)))
        if step is not None:
            subject = f"Run {ids[0]}" if len(ids) == 1 else f"Project {archive.site.project}"
            labels.select(step, [(row["step"], row["label"]) for row in rows], subject)
        if rows and unseen:
            raise conditions.unknown(min(unseen), of_step(rows))
    return row_filter.ordered(in_order(found), sort)


def narrowed(rows: list[Row], where: Sequence[str], sort: Sequence[str]) -> list[Row]:
    """Return those of some rows that meet the conditions, sorted by some columns. Refuse a column that no row has."""
    row_filter = conditions.Filter(where, (column.removeprefix("-") for column in sort))
    found = row_filter(rows)
    unseen = row_filter.columns - row_filter.meaning.keys()
    if rows and unseen:
        raise conditions.unknown(min(unseen), rows)
    return row_filter.ordered(found, sort)


def in_order(rows: list[Row]) -> list[Row]:
    """Return the rows run by run, the earliest run first, and within a run in the order of its calls."""
    began: dict[str, float] = {}
    for row in rows:
        began[row["run"]] = min(row["started"], began.get(row["run"], math.inf))
    return sorted(rows, key=lambda row: (began[row["run"]], row["run"], row["position"]))


def own_columns(rows: Sequence[Row], ref: Callable[[Ref], Any] | None = None) -> dict[str, dict[str, list[Any]]]:
    """Return the columns of decoded values in each section: the arguments, the value and the metrics.

    `ref` turns a Ref into a cell. By default a Ref stands as its short digest, with any path within it.
    A name that is already taken gets its section as a prefix, as in `metrics.step`.
    """
    sections: dict[str, dict[str, list[Any]]] = {section: {} for section in SECTIONS}
    for number, row in enumerate(rows):
        for section, name, value in conditions.cells(row):
            if name not in sections[section]:
                sections[section][name] = [None] * len(rows)
            is_nested = isinstance(value, dict | list)
            sections[section][name][number] = decode(value, ref or _ref_as_text) if is_nested else value
    taken = {*FIELDS, "digest", "uri"}
    for section, own in sections.items():
        sections[section] = {f"{section}.{name}" if name in taken else name: cells for name, cells in own.items()}
        taken |= own.keys()
    return sections


def is_plain(cells: list[Any]) -> bool:
    """Tell whether a column holds no list and no dict."""
    return not any(isinstance(cell, list | dict) for cell in cells)


def columns(archive: Archive, rows: Sequence[Row]) -> dict[str, list[Any]]:
    """Return all the columns of a table of calls by name, with the digest and the URI of each output last."""
    found = {name: [row[name] for row in rows] for name in FIELDS}
    found["started"] = [datetime.fromtimestamp(moment, UTC) for moment in found["started"]]
    found |= {name: cells for section in own_columns(rows).values() for name, cells in section.items()}
    outputs = [row["output"] for row in rows]
    found["digest"] = [output and output[1] for output in outputs]
    found["uri"] = [output and archive.storage.uri(Folder(output[0]).out) for output in outputs]
    return found


def as_arrow(table: dict[str, list[Any]]) -> "pa.Table":
    """Return the columns as an Arrow table. A column of mixed types becomes text."""
    import pyarrow as pa

    def array(name: str, cells: list[Any]) -> "pa.Array":
        kinds = set(map(type, cells)) - {type(None)}
        if name == "started":
            return pa.array(cells, pa.timestamp("ms", "UTC"))
        if kinds == {bool} or (kinds == {int} and all(abs(cell or 0) < 2**63 for cell in cells)):
            return pa.array(cells)
        if name == "seconds" or (float in kinds and kinds <= {int, float}):
            return pa.array([None if cell is None else float(cell) for cell in cells], pa.float64())
        return pa.array([None if cell is None else as_text(cell) for cell in cells], pa.string())

    return pa.table({as_text(name): array(name, cells) for name, cells in table.items()})


def _ref_as_text(ref: Ref) -> str:
    """Return the first 12 characters of a Ref's digest, followed by any path within the artifact."""
    return f"{ref.digest[:12]}/{ref.subpath}".rstrip("/")

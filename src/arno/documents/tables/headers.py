"""Finding the row that names a table's columns."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from arno.documents.document_types import Reading, Remark, Unreadable
from arno.documents.tables import surveys
from arno.documents.tables.cell_formats import held
from arno.documents.tables.rows import ID_FIELDS, TEXT_FIELDS, Grid, folded, lacks

_SAMPLE = 50
_TIME = r"-?\d+:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?"
_KINDS = {
    "date": re.compile(rf"(\d{{4}}-\d\d(-\d\d)?|\d\d?[-/.]\d\d?[-/.](\d\d){{1,2}})([ T]{_TIME})?"),
    "time": re.compile(_TIME),
    "percentage": re.compile(r"-?\d+([.,]\d+)? ?%"),
}


def split(grid: Grid, reading: Reading, remark: Remark) -> tuple[list[str], Iterator[tuple[int, dict[str, Any]]]]:
    """Return the columns' names and the rows below them. Except in a workbook, a cell beyond the header is a mistake.

    The further rows of a survey's header are passed over, and are named to `remark`.
    """
    ragged = grid.sheet is not None
    filled = ((number, cells) for number, cells in grid.lines if _count(cells))
    start = list(itertools.islice(filled, _SAMPLE))
    if not start:
        return [], iter(())
    at = _header([cells for _, cells in start], reading, ragged)
    header = [""] * max(len(cells) for _, cells in start) if at is None else start[at][1]
    columns = _names(header)
    below = start[0 if at is None else at + 1 :]
    if count := surveys.count_header_rows(header, [cells for _, cells in below]):
        places = " and ".join(grid.place(number) for number, _ in below[:count])
        remark(f"It is a survey's export, whose header goes on in {places}. Only the rows below were read.")
        below = below[count:]

    def body() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, cells in itertools.chain(below, filled):
            if cells == header:  # tables that were joined repeat the header
                continue
            extra = {f"column {n}": cell for n, cell in enumerate(cells, 1) if n > len(columns) and cell != ""}
            if extra and not ragged:
                raise Unreadable(
                    "ambiguous",
                    f"Line {number} has {len(cells)} cells, and the header has {len(columns)}. "
                    "Put quotation marks around a cell that holds the separator.",
                    f"Line {number}",
                )
            yield number, dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False)) | extra

    return columns, body()


def check(columns: list[str], reading: Reading) -> None:
    """Raise Unreadable if a chosen column is missing, or if a column for the id or the text appears twice."""
    have = {folded(column) for column in columns}
    named = _named(reading)
    if absent := [name for name in named if folded(name) not in have]:
        raise lacks(absent, columns)
    prose = list(reading.text_columns) or [field for field in TEXT_FIELDS if field in have][:1]
    ids = [field for field in ID_FIELDS if field in have][:1] if prose and not reading.id_column else []
    for name in (*named, *prose, *ids):
        if f"{folded(name)} (2)" in have:
            raise Unreadable("ambiguous", f"It has two columns named {name}. Rename one.")


def _named(reading: Reading) -> list[str]:
    """Return the columns that the user chose for the id and the text."""
    return [name for name in (reading.id_column, *reading.text_columns) if name]


def _count(cells: list[Any]) -> int:
    """Count the cells that are not empty."""
    return sum(cell != "" for cell in cells)


def _header(rows: list[list[Any]], reading: Reading, ragged: bool) -> int | None:
    """Return the index of the header among a table's first rows, or None if the table has no header.

    Titles and notes above a header fill fewer cells than the table's rows do. `ragged` is true for a workbook, in which
    a lone cell with a name such as `text` is not taken for the header of wider rows.
    """
    labels = [{folded(str(cell)) for cell in cells} for cells in rows]
    if named := {*map(folded, _named(reading))}:
        for at, found in enumerate(labels):
            if named <= found:
                return at
    for at, cells in enumerate(rows[:5]):
        if surveys.is_header(cells):
            return at
    counts = Counter(count for cells in rows if (count := _count(cells)) > 1)
    usual = max(counts, key=lambda count: (counts[count], count), default=1)
    full = next(at for at, cells in enumerate(rows) if _count(cells) >= usual)
    least_cells_to_try = (2,) if ragged else (2, 1)
    for least_cells in least_cells_to_try:
        for at in range(full + 1):
            if labels[at] & {*TEXT_FIELDS} and _count(rows[at]) >= least_cells and are_names(rows[at]):
                return at
    # Some columns may have no name, as when pandas writes its index.
    above = rows[full - 1] if full else []
    if (
        _count(above) > usual / 2
        and are_names(above)
        and ((above[0] == "" and rows[full][0] != "") or not are_names(rows[full]))
    ):
        return full - 1
    if usual == 1:  # one column, where a title looks like a header: only a known name tells them apart
        first = 0 if _may_be_header(rows, 0) else None
        return next((at for at, found in enumerate(labels[:5]) if found & {*TEXT_FIELDS}), first)
    return full if _may_be_header(rows, full) else None


def _may_be_header(rows: list[list[Any]], at: int) -> bool:
    """Tell whether a row may be the header of the rows below it.

    A date, a time or a percentage may name a column of other values, as a month does in a table of sales. Above more
    values of its own kind, or above nothing, it is a value itself.
    """
    for position, cell in enumerate(rows[at]):
        if kind := _kind(cell):
            below = [cells[position] for cells in rows[at + 1 :] if position < len(cells) and cells[position] != ""]
            if at + 1 == len(rows) or (below and _kind(below[0]) == kind):
                return False
    return are_names(rows[at])


def _kind(cell: Any) -> str | None:
    """Return "date", "time" or "percentage" for a cell that shows one, and None for any other cell."""
    return next((kind for kind, form in _KINDS.items() if form.fullmatch(str(cell))), None)


def are_names(cells: list[Any]) -> bool:
    """Tell whether cells may be a header: any numbers must be one year, or rise in small steps as years or doses do."""
    numbers = [str(cell) for cell in map(held, cells) if re.fullmatch(r"-?\d+([.,]\d+)?", str(cell))]
    if len(numbers) == 1:
        return bool(re.fullmatch(r"(19|20)\d\d", numbers[0]))
    if not all(map(str.isdigit, numbers)):
        return False
    return all(0 < int(later) - int(earlier) <= 10 for earlier, later in itertools.pairwise(numbers))


def _names(header: list[Any]) -> list[str]:
    """Return a distinct name for each column: `column 3` for a blank, and `name (2)` for a repeat."""
    names = []
    seen = Counter[str]()
    for number, cell in enumerate(header, 1):
        name = " ".join(str(cell).split()).removesuffix(" 00:00:00") or f"column {number}"
        seen[folded(name)] += 1
        names.append(name if seen[folded(name)] == 1 else f"{name} ({seen[folded(name)]})")
    return names

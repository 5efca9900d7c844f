"""The sheets of an XLSX workbook, as someone who opens it sees them."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from arno.documents import office
from arno.documents.document_types import Reading, Remark
from arno.documents.tables import cell_formats, cell_text
from arno.documents.tables.rows import Grid
from arno.documents.tables.sheet_layout import SheetLayout
from arno.errors import some


def sheets(file: Path, reading: Reading, remark: Remark, trim: Callable[[str], str]) -> Iterator[Grid]:
    """Yield a grid for each sheet, with merged cells filled in and formulas as their saved values.

    Hidden sheets and rows are left out, and are named to `remark`. `trim` takes the space off a cell's text.
    """
    import openpyxl

    with (
        office.opened(file, reading) as stream,
        closing(openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)) as book,
    ):
        for sheet in book.worksheets:
            if sheet.sheet_state != "visible":
                remark(f"The sheet {sheet.title} is hidden, and was left out.")
                continue
            sheet.reset_dimensions()  # some programs state them wrongly
            layout = SheetLayout(sheet)
            lines = _visible_lines(sheet, layout, remark, trim)
            yield Grid(lines, decimal_marks=".,", sheet=sheet.title, hidden_columns=frozenset(layout.hidden_columns))


def _visible_lines(
    sheet: Any, layout: SheetLayout, remark: Remark, trim: Callable[[str], str]
) -> Iterator[tuple[int, list[Any]]]:
    """Yield the number and the cells of each visible row, and then name the hidden rows that hold anything."""
    left_out = []
    rows = ([_shown(cell, trim) for cell in row] for row in sheet.iter_rows())
    for number, cells in layout.filled(enumerate(rows, 1)):
        if number not in layout.hidden_rows:
            yield number, cells
        elif any(cell != "" for cell in cells):
            left_out.append(str(number))
    if left_out:
        remark(f"The sheet {sheet.title} has hidden or filtered rows, which were left out: {some(left_out, 20)}.")


def _shown(cell: Any, trim: Callable[[str], str]) -> Any:
    """Return what a cell shows, which is "" for an empty one."""
    if cell.value is None:
        return ""
    if isinstance(cell.value, str):
        return trim(cell_text.unescaped(cell.value))
    try:
        code = cell.number_format
    except IndexError:  # The cell names a style that the workbook lacks.
        code = None
    return cell_formats.shown(cell.value, code or "General")

"""A workbook's cells that are merged over several rows."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

_RANGE = re.compile(rb"""<(?:\w{1,20}:)?mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']""")


def filled(lines: Iterable[tuple[int, list[Any]]], sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """Yield the rows, with each merged cell's value copied to the lower rows that it covers, in its first column.

    A row with nothing of its own stays empty: it is the lower half of a tall title, header or record.
    """
    starts = _ranges(sheet)
    running: dict[int, tuple[int, Any]] = {}  # by column, the last row and the value
    for number, cells in lines:
        if running and any(cell != "" for cell in cells):
            running = {column: merge for column, merge in running.items() if merge[0] >= number}
            for column, (_, value) in running.items():
                cells += [""] * (column + 1 - len(cells))
                cells[column] = value
        for column, last in starts.get(number, {}).items():
            if column < len(cells) and cells[column] != "":
                running[column] = (last, cells[column])
        yield number, cells


def _ranges(sheet: Any) -> dict[int, dict[int, int]]:
    """Return the last row of each merged range, by its first row and column.

    The ranges are found in the sheet's XML, since they follow the cells there, and a streamed sheet omits them.
    """
    from openpyxl.utils import column_index_from_string

    starts: dict[int, dict[int, int]] = defaultdict(dict)
    with sheet._get_source() as source:
        window = b""
        while chunk := source.read(2**20):
            window = window[-200:] + chunk
            if b"mergeCell" not in window:
                continue
            for column, first, last in _RANGE.findall(window):
                if int(last) > int(first):
                    starts[int(first)][column_index_from_string(column.decode()) - 1] = int(last)
    return starts

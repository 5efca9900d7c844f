"""Which of a sheet's cells are merged, and which of its rows and columns are hidden."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

_RANGE = re.compile(rb"""<(?:\w{1,20}:)?mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']""")
_HIDDEN = re.compile(rb"""<(?:\w{1,20}:)?(row|col)(\s[^<>]*?(?<=\s)hidden=["'](?:1|true)["'][^<>]*)>""")
_NUMBER = re.compile(rb"""\s(r|min|max)=["'](\d{1,7})["']""")
_MOST_COLUMNS = 16_384


class SheetLayout:
    """The layout of one of openpyxl's streamed sheets. It is found in the sheet's XML, since such a sheet omits it."""

    def __init__(self, sheet: Any) -> None:
        self.hidden_rows: set[int] = set()  # counted from 1
        self.hidden_columns: set[int] = set()  # counted from 0
        self._merges: dict[int, dict[int, int]] = defaultdict(dict)  # the last row, by the first row and column
        with sheet._get_source() as source:
            window = b""
            while chunk := source.read(2**20):
                window = window[-1000:] + chunk
                if b"mergeCell" in window:
                    self._note_merges(window)
                if b"hidden=" in window:
                    self._note_hidden(window)

    def filled(self, lines: Iterable[tuple[int, list[Any]]]) -> Iterator[tuple[int, list[Any]]]:
        """Yield the rows, with each merged cell's value copied to the lower rows that it covers, in its first column.

        A row with nothing of its own stays empty: it is the lower half of a tall title, header or record.
        """
        running: dict[int, tuple[int, Any]] = {}  # by column, the last row and the value
        for number, cells in lines:
            if running and any(cell != "" for cell in cells):
                running = {column: merge for column, merge in running.items() if merge[0] >= number}
                for column, (_, value) in running.items():
                    cells += [""] * (column + 1 - len(cells))
                    cells[column] = value
            for column, last in self._merges.get(number, {}).items():
                if column < len(cells) and cells[column] != "":
                    running[column] = (last, cells[column])
            yield number, cells

    def _note_merges(self, xml: bytes) -> None:
        """Remember the ranges in a piece of XML that are merged over several rows."""
        from openpyxl.utils import column_index_from_string

        for column, first, last in _RANGE.findall(xml):
            if int(last) > int(first):
                self._merges[int(first)][column_index_from_string(column.decode()) - 1] = int(last)

    def _note_hidden(self, xml: bytes) -> None:
        """Remember the rows and columns that a piece of XML hides."""
        for kind, attributes in _HIDDEN.findall(xml):
            numbers = {name: int(number) for name, number in _NUMBER.findall(attributes)}
            if kind == b"row" and b"r" in numbers:
                self.hidden_rows.add(numbers[b"r"])
            elif kind == b"col" and numbers.keys() >= {b"min", b"max"}:
                self.hidden_columns.update(range(numbers[b"min"] - 1, min(numbers[b"max"], _MOST_COLUMNS)))

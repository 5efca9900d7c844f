"""CSV and XLSX for people to open in a spreadsheet."""

import csv
import io
import json
import math
import re
from datetime import datetime
from typing import Any

from arno.errors import Refused

_MOST_ROWS = 1_048_575  # These are Excel's limits. The heading takes one more row.
_MOST_COLUMNS = 16_384
_LONGEST_TEXT = 32_767
_MOST_DIGITS = 15
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def as_text(cell: Any) -> str:
    """Return a cell as valid Unicode text. Whatever is not a string is given as JSON."""
    text = cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()


def csv_file(name: str) -> str:
    """Return the file name given with `--to`, or refuse it if it does not end in `.csv`."""
    if not name.lower().endswith(".csv"):
        raise Refused(f"--to takes a file that ends in .csv, not {name!r}.")
    return name


def as_csv(columns: dict[str, list[Any]]) -> bytes:
    """Return the bytes of a CSV file that has the columns' names as its first row.

    A text that a spreadsheet would run as a formula gets a leading apostrophe.
    """

    def text(cell: Any) -> Any:
        if cell is None or isinstance(cell, int | float):
            return cell
        if isinstance(cell, datetime):
            return cell.isoformat(timespec="seconds")
        written = as_text(cell)
        # The leading quote keeps a spreadsheet from running the text as a formula.
        return f"'{written}" if _FORMULA.match(written) else written

    sheet = io.StringIO()
    rows = [tuple(columns), *zip(*columns.values(), strict=True)]
    csv.writer(sheet).writerows(map(text, row) for row in rows)
    content = sheet.getvalue()
    # Excel reads UTF-8 only after a byte order mark.
    return content.encode("ascii" if content.isascii() else "utf-8-sig")


def as_xlsx(columns: dict[str, list[Any]]) -> bytes:
    """Return the bytes of an Excel workbook that has the columns' names as its first row.

    A text stays a text, even if it looks like a number, a date or a formula. Refuse a table that Excel cannot hold.
    """
    import xlsxwriter

    rows = max(map(len, columns.values()), default=0)
    if rows > _MOST_ROWS or len(columns) > _MOST_COLUMNS:
        raise Refused(f"An XLSX file holds {_MOST_ROWS:,} rows of {_MOST_COLUMNS:,} columns. Choose CSV.")
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:  # No restricted text may go to a temporary file.
        sheet = book.add_worksheet()
        as_typed = book.add_format({"num_format": "@"})  # Editing such a cell does not make it a number either.
        for place, (name, cells) in enumerate(columns.items()):
            for row, cell in enumerate([name, *cells]):
                if isinstance(cell, bool):
                    sheet.write_boolean(row, place, cell)
                elif _fits_as_number(cell):
                    sheet.write_number(row, place, cell)
                elif cell is not None:
                    text = cell.isoformat(timespec="seconds") if isinstance(cell, datetime) else as_text(cell)
                    if len(text) > _LONGEST_TEXT:
                        raise Refused(
                            f"Row {row} of the column {name} has {len(text):,} characters, and a cell of an XLSX file "
                            f"holds {_LONGEST_TEXT:,}. Choose CSV."
                        )
                    if text.startswith("<r>") and text.endswith("</r>"):  # The library would take this for markup.
                        sheet.write_rich_string(row, place, text[0], text[1], text[2:], as_typed)
                    else:
                        sheet.write_string(row, place, text, as_typed)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, rows, max(0, len(columns) - 1))
        sheet.set_column(0, max(0, len(columns) - 1), 18)
    return file.getvalue()


def _fits_as_number(cell: Any) -> bool:
    """Tell whether a cell is a number that Excel keeps: a finite one, and no integer with too many digits."""
    if isinstance(cell, int):
        return abs(cell) < 10**_MOST_DIGITS
    return isinstance(cell, float) and math.isfinite(cell)


WRITERS = {".csv": as_csv, ".xlsx": as_xlsx}

"""CSV for people to open in a spreadsheet."""

import csv
import io
import re
from datetime import datetime
from typing import Any

from arno.catalog.table import as_text
from arno.errors import Refused

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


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

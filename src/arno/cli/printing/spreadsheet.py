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
    if not name.lower().endswith(".csv"):
        raise Refused(f"--to takes a file that ends in .csv, not {name!r}.")
    return name


def as_csv(columns: dict[str, list[Any]]) -> bytes:
    def text(cell: Any) -> Any:
        if cell is None or isinstance(cell, int | float):
            return cell
        if isinstance(cell, datetime):
            return cell.isoformat(timespec="seconds")
        written = as_text(cell)
        return f"'{written}" if _FORMULA.match(written) else written  # or a spreadsheet would run it

    sheet = io.StringIO()
    csv.writer(sheet).writerows(map(text, row) for row in (columns, *zip(*columns.values(), strict=True)))
    content = sheet.getvalue()
    return content.encode("ascii" if content.isascii() else "utf-8-sig")  # Excel needs the mark to read UTF-8

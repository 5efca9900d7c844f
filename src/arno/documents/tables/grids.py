"""The rows of CSV, TSV, XLSX, JSONL and Parquet, streamed."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from arno.documents import office
from arno.documents.document_types import Reading, Unreadable
from arno.documents.tables import headers, merged
from arno.documents.tables.rows import Row, folded, lacks

GRID_SUFFIXES = (".csv", ".tsv", ".xlsx")
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}


class Grid(NamedTuple):
    """A CSV file or a workbook's sheet, before its header is known."""

    lines: Iterable[tuple[int, list[Any]]]
    decimal_marks: str
    sheet: str | None = None

    def place(self, number: int) -> str:
        """Return how a message names the row with this number: "line 3", or "row 3 of sheet Sales"."""
        return f"line {number}" if self.sheet is None else f"row {number} of sheet {self.sheet}"


def grids(file: Path, suffix: str, reading: Reading) -> Iterator[Grid]:
    """Return the sheets of a CSV, TSV or XLSX file. Each must be gone through before the next is asked for."""
    return _workbook(file, reading) if suffix == ".xlsx" else _separated(file, "\t" if suffix == ".tsv" else ",")


def rows(file: Path, suffix: str, reading: Reading, progress: Callable[[], None]) -> Iterator[Row]:
    """Yield the rows of a table in the format that `suffix` names, and call `progress` at every thousandth row."""
    if suffix in GRID_SUFFIXES:
        found = below_headers(grids(file, suffix, reading), reading)
    elif suffix == ".parquet":
        found = _parquet(file)
    else:
        found = _json_lines(file)
    for count, row in enumerate(found, 1):
        if count % 1000 == 0:
            progress()
        yield row


def below_headers(grids: Iterable[Grid], reading: Reading) -> Iterator[Row]:
    """Yield the rows below each sheet's header. A workbook's sheet that has none of the chosen columns is skipped."""
    chosen = reading.text_columns or ([reading.id_column] if reading.id_column else [])
    rows_before = 0  # a workbook's rows are numbered on through its sheets
    skipped_columns: list[str] = []
    any_read = False
    for grid in grids:
        in_workbook = grid.sheet is not None
        columns, body = headers.split(grid.lines, reading, ragged=in_workbook)
        if not columns:
            continue
        if in_workbook and chosen and {*map(folded, chosen)}.isdisjoint(map(folded, columns)):  # a sheet of notes, say
            skipped_columns += columns
            continue
        headers.check(columns, reading)
        any_read = True
        number = 0
        for number, record in body:
            yield Row(
                number=rows_before + number,
                place=grid.place(number),
                cells=record,
                typed=False,
                decimal_marks=grid.decimal_marks,
                sheet=grid.sheet,
            )
        rows_before += number
    if skipped_columns and not any_read:
        raise lacks(chosen, dict.fromkeys(skipped_columns))


def _json_lines(file: Path) -> Iterator[Row]:
    """Yield a row for each record of a JSONL file, skipping empty ones. Raise Unreadable at a line with no object."""
    with file.open("rb") as start:
        encoding = json.detect_encoding(start.read(4))
    with file.open(encoding=encoding, errors="surrogateescape") as lines:
        for number, line in enumerate(lines, 1):
            line = line.lstrip("\ufeff").strip()  # files that were joined keep their byte-order marks
            if not line:
                continue
            try:
                record = json.loads(line)
            except ValueError as error:
                cause = getattr(error, "msg", error)
                raise Unreadable(
                    "damaged", f"Line {number} is not JSON ({cause}). Each line must hold one record.", f"Line {number}"
                ) from None
            if not isinstance(record, dict):
                kind = type(record).__name__
                raise Unreadable(
                    "damaged", f"Line {number} is a {kind}, not a record with an id and a text.", f"Line {number}"
                )
            if record:
                yield Row(number, f"line {number}", record)


def _parquet(file: Path) -> Iterator[Row]:
    """Yield the rows of a Parquet file, reading a few at a time. Raise Unreadable if the file is encrypted."""
    import pyarrow.parquet as pq

    with file.open("rb") as stream:
        if stream.read(4) == b"PARE":
            raise Unreadable("encrypted", "It needs a key. Save a copy without one.")
        batches = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False).iter_batches(256, use_threads=False)
        records = (record for batch in batches for record in batch.to_pylist())
        for number, record in enumerate(records, 1):
            yield Row(number, f"row {number}", record)


def _workbook(file: Path, reading: Reading) -> Iterator[Grid]:
    """Yield a grid for each sheet of an XLSX file, with merged cells filled in and formulas as their saved values."""
    import openpyxl

    with (
        office.opened(file, reading) as stream,
        closing(openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)) as book,
    ):
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs state them wrongly
            cells = ([_cell(value) for value in row] for row in sheet.iter_rows(values_only=True))
            yield Grid(merged.filled(enumerate(cells, 1), sheet), decimal_marks=".,", sheet=sheet.title)


def _cell(value: Any) -> Any:
    """Return a workbook cell's value, with text stripped and an empty cell as ""."""
    if isinstance(value, str):
        return value.strip()
    return "" if value is None else value


def _separated(file: Path, usual: str) -> Iterator[Grid]:
    """Yield the one grid of a CSV or TSV file. `usual` is the separator to take if the file shows no other."""
    csv.field_size_limit(2**31 - 1)
    with file.open(encoding=_encoding(file), errors="surrogateescape") as stream:
        start = list(itertools.islice((line for line in stream if line.strip()), 200))
        if any("\0" in line for line in start):
            raise Unreadable("damaged", "It holds NUL characters, so it is not text. Save it as CSV in UTF-8.")
        stated = re.fullmatch(r'"?sep=(.)"?\s*', start[0]) if start else None
        separator = stated[1] if stated else _separator(start, usual)
        # Programs that write tabs often quote nothing, so that a cell may start with a quotation mark of its own.
        quoted = separator != "\t" or _is_quoted(stream)
        lines = itertools.islice(_cells(stream, separator, quoted), 1 if stated else 0, None)  # skips "sep=;"
        yield Grid(lines, decimal_marks="." if separator == "," else ".,")


def _encoding(file: Path) -> str:
    """Guess a file's encoding from its first bytes, or else from its first line that is not ASCII."""
    with file.open("rb") as stream:
        marked = json.detect_encoding(stream.read(4))
        if marked != "utf-8":
            return marked
        stream.seek(0)
        sample = b"".join(itertools.islice((line for line in stream if not line.isascii()), 1))
    if sample.decode(errors="ignore").encode() == sample:  # the usual case, without a slow import
        return "utf-8"
    from bs4 import UnicodeDammit

    return UnicodeDammit(sample, user_encodings=["utf-8", "windows-1252"]).original_encoding or "utf-8"


def _separator(lines: list[str], usual: str) -> str:
    """Return the separator that gives the most rows the same number of cells, or `usual` if none fits."""

    def fit(mark: str) -> tuple[int, int]:
        """Return how many rows have the commonest width above 1, and that width, or zeros if too few rows split."""
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=mark, skipinitialspace=True))
        count, width = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))
        enough_rows_agree = count >= min(2, widths.total())
        few_rows_are_unsplit = 2 * widths[1] <= widths.total() + 4
        return (count, width) if enough_rows_agree and few_rows_are_unsplit else (0, 0)

    fits = {mark: fit(mark) for mark in _SEPARATORS}
    best = [mark for mark in fits if fits[mark] == max(fits.values())]
    if not fits[best[0]][0]:
        return usual
    if fits["\t"][0] == fits[best[0]][0]:  # tabs are seldom part of a text
        return "\t"
    if len(best) > 1:
        marks = " or by ".join(_SEPARATORS[mark] for mark in best)
        raise Unreadable("ambiguous", f"Its cells may be separated by {marks}. Add a first line such as sep={best[0]}")
    return best[0]


def _is_quoted(stream: TextIO) -> bool:
    """Tell whether a whole file of tabs can be read by the rules of quoting."""
    try:
        return all(True for _ in _cells(stream, "\t", quoted=True))
    except Unreadable:
        return False


def _cells(stream: TextIO, separator: str, quoted: bool) -> Iterable[tuple[int, list[str]]]:
    """Yield each row from the start of the file, with the number of the line on which the row begins."""
    stream.seek(0)
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(stream, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if cells:
                yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(
            "damaged",
            f"Line {line} has a stray quotation mark ({error}). Close it, or double it within a quoted cell.",
            f"Line {line}",
        ) from None

"""The rows of CSV, TSV, XLSX, JSONL and Parquet, streamed."""

import codecs
import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from arno.documents.decoding import Decoder
from arno.documents.document_types import Reading, Remark, Unreadable, ignore
from arno.documents.tables import cell_text, headers, parquet_rows, workbooks
from arno.documents.tables.rows import Grid, Row, folded, lacks
from arno.errors import some

GRID_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_SAMPLE_LINES = 200


def is_unicode_text(file: Path) -> bool:
    """Tell whether a text file is a table as Excel saves it under the name "Unicode text": UTF-16, with tabs."""
    with file.open("rb") as stream:
        is_utf_16 = stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return is_utf_16 and has_tabbed_columns(file)


def has_tabbed_columns(file: Path) -> bool:
    """Tell whether tabs part most of a file's first rows into several cells, and none into more than the top row."""
    with file.open("rb") as data:
        start = io.BytesIO(data.read(2**18))
    with Decoder().opened(start) as stream:
        csv.field_size_limit(2**31 - 1)
        found = list(itertools.islice(filter(None, csv.reader(stream, delimiter="\t")), _SAMPLE_LINES))
    if len(start.getbuffer()) < file.stat().st_size:
        found = found[:-1]  # The last row may be cut.
    with_several_cells = sum(len(cells) - cells.count("") > 1 for cells in found)
    return with_several_cells >= max(2, len(found) / 2) and max(map(len, found)) == len(found[0])


def grids(file: Path, suffix: str, reading: Reading, remark: Remark, keep_indentation: bool = False) -> Iterator[Grid]:
    """Return the sheets of a workbook or a text file. Each must be gone through before the next is asked for."""
    if suffix == ".xlsx":
        return workbooks.sheets(file, reading, remark, cell_text.indented if keep_indentation else str.strip)
    return _separated(file, "," if suffix == ".csv" else "\t", Decoder(reading.encoding, remark), keep_indentation)


def rows(
    file: Path,
    suffix: str,
    reading: Reading,
    progress: Callable[[], None],
    remark: Remark = ignore,
    keep_indentation: bool = False,
) -> Iterator[Row]:
    """Yield the rows of a table in the format that `suffix` names, and call `progress` at every thousandth row.

    `remark` is told what was guessed or left out. Unless `keep_indentation`, a sheet's cells are stripped.
    """
    if suffix in GRID_SUFFIXES:
        found = below_headers(grids(file, suffix, reading, remark, keep_indentation), reading, remark)
    elif suffix == ".parquet":
        found = parquet_rows.read(file)
    else:
        found = _json_lines(file, Decoder(reading.encoding, remark))
    for count, row in enumerate(found, 1):
        if count % 1000 == 0:
            progress()
        yield row


def below_headers(grids: Iterable[Grid], reading: Reading, remark: Remark) -> Iterator[Row]:
    """Yield the rows below each sheet's header. A workbook's sheet that has none of the chosen columns is skipped.

    A hidden column is left out unless `reading` names it. Such columns and a survey's questions are named to `remark`.
    """
    chosen = reading.text_columns or ([reading.id_column] if reading.id_column else [])
    rows_before = 0  # a workbook's rows are numbered on through its sheets
    skipped_columns: list[str] = []
    any_read = False
    for grid in grids:
        in_workbook = grid.sheet is not None
        columns, body = headers.split(grid, reading, remark)
        if not columns:
            continue
        if in_workbook and chosen and {*map(folded, chosen)}.isdisjoint(map(folded, columns)):  # a sheet of notes, say
            skipped_columns += columns
            continue
        headers.check(columns, reading)
        any_read = True
        number = 0
        named = {folded(name) for name in (reading.id_column, *reading.text_columns) if name}
        hidden = [name for at, name in enumerate(columns) if at in grid.hidden_columns and folded(name) not in named]
        hidden += [f"column {at + 1}" for at in sorted(grid.hidden_columns) if at >= len(columns)]
        left_out: dict[str, None] = {}
        for number, record in body:
            left_out |= {name: None for name in hidden if record.pop(name, "") != ""}
            yield Row(
                number=rows_before + number,
                place=grid.place(number),
                cells=record,
                typed=False,
                decimal_marks=grid.decimal_marks,
                sheet=grid.sheet,
            )
        rows_before += number
        if left_out:
            remark(f"The sheet {grid.sheet} has hidden columns, which were left out: {some(left_out, 20)}.")
    if skipped_columns and not any_read:
        raise lacks(chosen, dict.fromkeys(skipped_columns))


def _json_lines(file: Path, decoder: Decoder) -> Iterator[Row]:
    """Yield a row for each record of a JSONL file, skipping empty ones. Raise Unreadable at a line with no object."""
    with file.open("rb") as data, decoder.opened(data) as lines:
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


def _separated(file: Path, usual: str, decoder: Decoder, keep_indentation: bool) -> Iterator[Grid]:
    """Yield the one grid of a CSV or TSV file. `usual` is the separator to take if the file shows no other."""
    csv.field_size_limit(2**31 - 1)
    with file.open("rb") as data, decoder.opened(data) as stream:
        start = list(itertools.islice((line for line in stream if line.strip()), _SAMPLE_LINES))
        if any("\0" in line for line in start):
            raise Unreadable("damaged", "It holds NUL characters, so it is not text. Save it as CSV in UTF-8.")
        stated = re.fullmatch(r'"?sep=(.)"?\s*', start[0]) if start else None
        separator = stated[1] if stated else _separator(start, usual)
        # Programs that write tabs often quote nothing, so that a cell may start with a quotation mark of its own.
        quoted = separator != "\t" or _is_quoted(stream)
        # Space after a separator is padding, and no indentation, if the first line has it or a quotation mark follows.
        padding = re.compile(rf'\A[^\n]*{re.escape(separator)} |{re.escape(separator)} +"(?!")')
        is_padded = not keep_indentation or bool(padding.search("".join(start)))
        trim = cell_text.indented if keep_indentation else str.strip
        found = itertools.islice(_cells(stream, separator, quoted, is_padded), 1 if stated else 0, None)  # skips "sep="
        lines = ((number, [trim(cell_text.unescaped(cell)) for cell in cells]) for number, cells in found)
        yield Grid(lines, decimal_marks="." if separator == "," else ".,")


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
        return all(True for _ in _cells(stream, "\t", quoted=True, is_padded=True))
    except Unreadable:
        return False


def _cells(stream: TextIO, separator: str, quoted: bool, is_padded: bool) -> Iterable[tuple[int, list[str]]]:
    """Yield each row from the start of the file, with the number of the line on which the row begins.

    Without `quoted`, a quotation mark is an ordinary character. With `is_padded`, space after a separator is skipped.
    """
    stream.seek(0)
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(stream, delimiter=separator, quoting=quoting, skipinitialspace=is_padded, strict=True)
    line = 1
    try:
        for cells in reader:
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(
            "damaged",
            f"Line {line} has a stray quotation mark ({error}). Close it, or double it within a quoted cell.",
            f"Line {line}",
        ) from None

"""Joining a catalogue, a sheet with a row for each file, to a collection's files."""

import itertools
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arno.documents.document_types import Reading, Remark, Unreadable
from arno.documents.tables import catalogue_fields, grids, headers, rows
from arno.documents.tables.catalogue_paths import Files
from arno.documents.tables.grids import GRID_SUFFIXES
from arno.documents.tables.rows import Grid, Row, folded
from arno.documents.unicode import nfc
from arno.errors import Refused, some

NO_ROW = "No row describes "  # starts the problem of a file that the catalogue lacks
_HEADER_WITHIN = 50  # rows


@dataclass(frozen=True)
class Descriptions:
    """The metadata that a catalogue gives to files, and the problems that were met in reading the catalogue."""

    fields: dict[str, dict[str, Any]]  # by path
    column: str  # the one that names the files
    problems: list[str]


def describe(sheet: Path, paths: Sequence[str], column: str | None = None, encoding: str | None = None) -> Descriptions:
    """Return the metadata that a catalogue gives each file, and the problems found in matching rows to files.

    `paths` are relative to the collection. With no `column`, the column that names the most files is taken.
    `encoding` is that of a sheet that is not Unicode. The problems also say what was guessed or left out.
    """
    files = Files(paths)
    remarks: list[str] = []
    try:
        sheets = _read(sheet, Reading(encoding=encoding), remarks.append)
        if not column or not column.strip():
            column = _best_column(sheet, sheets, files, paths)
        table = list(grids.below_headers(sheets, Reading(id_column=column), remarks.append))
    except Unreadable as error:
        raise Refused(f"The catalogue {sheet} cannot be read. {error.detail}") from None
    if not table:
        raise Refused(f"The catalogue {sheet} has no rows below its header.")
    column = next(nfc(header) for header in table[0].cells if folded(header) == folded(column))
    cells = [_naming(row, column) for row in table]
    if not any(map(files.named, cells)):
        raise Refused(
            f"The column {column} of the catalogue {sheet} names none of the files. "
            f"It has {some(filter(None, cells), 3) or 'no values'}, and the files are {some(paths, 3) or 'none'}."
        )
    fields, unsettled = catalogue_fields.of_rows(table, without=column)
    described, problems = _join(table, cells, fields, files, paths)
    guessed = [f"About the catalogue sheet: {remark}" for remark in remarks]
    return Descriptions(described, column, guessed + _passed_over(sheets, table, files, column) + unsettled + problems)


def _read(sheet: Path, reading: Reading, remark: Remark) -> list[Grid]:
    """Load every sheet of the catalogue into memory, without its empty rows."""
    suffix = sheet.suffix.lower()
    if suffix not in GRID_SUFFIXES:
        raise Unreadable("unsupported", "Save it as CSV, TSV or XLSX.")
    try:
        if not sheet.is_file():
            raise Refused(f"The catalogue {sheet} {'is not a file' if sheet.exists() else 'does not exist'}.")
        sheets = [
            grid._replace(lines=[(number, cells) for number, cells in grid.lines if cells.count("") < len(cells)])
            for grid in grids.grids(sheet, suffix, reading, remark)
        ]
    except (Refused, ImportError):
        raise
    except OSError as error:
        raise Refused(f"The catalogue {sheet} cannot be opened ({error.strerror or error}).") from None
    except Exception as error:  # parsers raise every kind of error on a damaged file
        raise Unreadable("damaged", f"It cannot be read as {suffix[1:].upper()} ({error}). Save it again.") from None
    if not any(grid.lines for grid in sheets):
        raise Unreadable("empty", "It has no rows.")
    return sheets


def _best_column(sheet: Path, sheets: list[Grid], files: Files, paths: Sequence[str]) -> str:
    """Return the header of the column that best names the files."""
    scored = [
        (_score(cells, files), grid, position)
        for grid in sheets
        for position, cells in enumerate(itertools.zip_longest(*(cells for _, cells in grid.lines), fillvalue=""))
    ]
    score, grid, position = max(scored, key=lambda each: each[0])
    if not any(score):
        raise Refused(
            f"No column of the catalogue {sheet} names any of the files, which are {some(paths, 3) or 'none'}. "
            "Add a column with each file's path or name."
        )
    top = (cells for _, cells in itertools.islice(grid.lines, _HEADER_WITHIN))
    filled = [cells for cells in top if position < len(cells) and cells[position] != ""]
    names = [rows.as_text(cells[position]) for cells in filled]
    # A header such as File may happen to name file.pdf, but it is a bare word.
    if not names or (files.named(names[0]) and not names[0].isalpha()):
        raise Refused(f"The catalogue {sheet} has no header above its files. Add a row that names the columns.")
    first_file = next((at for at in range(1, len(names)) if files.named(names[at])), None)
    above = filled[:first_file]
    # Titles and notes fill fewer cells than a header does, and the rows of missing files come after it.
    header = max(above, key=lambda cells: (headers.are_names(cells), len(cells) - cells.count("")))
    return rows.as_text(header[position])


def _score(cells: Sequence[Any], files: Files) -> tuple[int, int, int]:
    """Score a column by the files that it tells apart, then its matches that have a suffix, then all its matches."""
    texts = {rows.as_text(cell) for cell in set(cells)} - {""}
    fitting = {text: found for text in texts if (found := files.named(text))}
    single = {found[0] for found in fitting.values() if len(found) == 1}
    return len(single), sum(bool(posixpath.splitext(text)[1]) for text in fitting), len(fitting)


def _naming(row: Row, column: str) -> str:
    """Return the text of the cell in which a row names its file."""
    return next(rows.as_text(value) for header, value in row.cells.items() if folded(header) == folded(column))


def _passed_over(sheets: list[Grid], table: list[Row], files: Files, column: str) -> list[str]:
    """Return a problem for each sheet that names files but was not read, because it lacks the column."""
    read = {row.sheet for row in table}
    return [
        f"The sheet {grid.sheet} names files but has no column {column}, so it is not applied."
        for grid in sheets
        if grid.sheet not in read and any(files.named(rows.as_text(cell)) for _, cells in grid.lines for cell in cells)
    ]


def _join(
    table: list[Row], cells: list[str], fields: list[dict[str, Any]], files: Files, paths: Sequence[str]
) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Return each file's fields, and a problem for each row or file that has no clear match or whose rows disagree.

    `cells` and `fields` have, for each row of `table`, the name of its file and its metadata. Several rows for one file
    are united. If they disagree on any field, the file gets no fields at all.
    """
    problems = []
    claims: dict[str, list[tuple[Row, dict[str, Any]]]] = defaultdict(list)
    for row, cell, own in zip(table, cells, fields, strict=True):
        found = files.named(cell)
        if len(found) == 1:
            claims[found[0]].append((row, own))
        elif found:
            examples = ", ".join(found[:3]) + (" and others" if len(found) > 3 else "")
            problems.append(f"{row.subject} names {cell}, which matches {len(found)} files: {examples}. Give its path.")
        elif cell:
            problems.append(f"{row.subject} names {cell}, which matches no file.")
        else:
            problems.append(f"{row.subject} names no file.")
    described = {}
    for path in dict.fromkeys(paths):
        if path not in claims:
            problems.append(f"{NO_ROW}{path}.")
            continue
        united = {name: value for _, own in claims[path] for name, value in own.items()}
        disputed = {name for _, own in claims[path] for name, value in own.items() if united[name] != value}
        if disputed:
            places = some(row.place for row, _ in claims[path])
            problems.append(f"The rows for {path} ({places}) disagree on {some(sorted(disputed))}, so none is applied.")
        else:
            described[path] = united
    return described, problems

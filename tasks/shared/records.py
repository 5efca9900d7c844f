"""The rows of the tables in a source, for steps that want their cells and not documents."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from arno import Context, Ref, Refused
from arno.documents import ROW_SUFFIXES, Reading, Unreadable, document_types
from arno.documents.decoding import Decoder
from arno.documents.document_types import Remark
from arno.documents.tables import cell_text, grids
from arno.documents.tables.rows import Row, as_json, as_text, folded, lacks
from arno.documents.unicode import nfc
from arno.patterns import Choice
from arno.tasks.shared.reading import CLUTTER

SUFFIXES = (*ROW_SUFFIXES, ".json")
TEXT_SUFFIX = ".txt"  # Whether such a file is a table shows only in its contents.
_MOST_REMARKS = 50


class TableRecord:
    """One row of a table, in which a column is found by its name, whatever the case and spacing."""

    def __init__(self, file: str, row: Row) -> None:
        self.file = file
        self.number = row.number
        self.place = f"{file}, {row.place}"
        self.cells: dict[str, Any] = {name: as_json(value) for name, value in row.cells.items()}
        self._names = {folded(name): name for name in self.cells}
        try:
            json.dumps(self.cells, ensure_ascii=False).encode()
        except UnicodeError:
            raise self.fault("it is not valid Unicode. Save the file as UTF-8.") from None

    def __contains__(self, column: str) -> bool:
        return folded(column) in self._names

    def get(self, column: str) -> Any:
        """Return the row's cell in a column, or None if the row has no such column."""
        return self.cells.get(self._names.get(folded(column), column))

    def fault(self, cause: str) -> Refused:
        """Return, without raising, a refusal that gives this row's place and the cause."""
        return Refused(f"{self.place}: {cause}")


def plain(value: Any) -> str:
    """Return a cell as text that is the same whichever program saved it. The first line keeps its indentation."""
    text = value if isinstance(value, str) else as_text(value)
    return cell_text.indented(nfc(text).replace("\r\n", "\n"))


def first_remarks(remarks: Iterable[str]) -> list[str]:
    """Return as many distinct remarks as a step's result may hold, with a last line that counts the others."""
    distinct = list(dict.fromkeys(remarks))
    others = len(distinct) - _MOST_REMARKS
    return distinct if others <= 0 else [*distinct[:_MOST_REMARKS], f"There are {others:,} more such remarks."]


def paths_with(source: Ref, suffixes: Sequence[str]) -> list[str]:
    """Return the sorted paths of the source's files that have one of these suffixes, leaving out clutter."""
    paths = filter(Choice(exclude=CLUTTER).reaches, (file.path for file in source.files()))
    return sorted(path for path in paths if Path(path).suffix.lower() in suffixes)


def require_tables(ctx: Context, source: Ref, has_named_columns: bool = False) -> list[str]:
    """Return the paths of the source's tables. Raise Refused if there are none.

    A `.txt` file is a table if it is Excel's "Unicode text". If the source has no other table, so is one whose columns
    are parted by tabs or, with `has_named_columns`, the source's only one.
    """
    top = ctx.path(source)
    texts = {path: top / path if top.is_dir() else top for path in paths_with(source, [TEXT_SUFFIX])}
    paths = paths_with(source, SUFFIXES) + [path for path, file in texts.items() if grids.is_unicode_text(file)]
    if not paths:
        is_meant = has_named_columns and len(texts) == 1
        paths = [path for path, file in texts.items() if is_meant or grids.has_tabbed_columns(file)]
    if not paths:
        raise Refused(
            f"The source holds no table. Give a file that ends in {', '.join(SUFFIXES)}, or a folder of them."
        )
    return sorted(paths)


def read(
    ctx: Context, source: Ref, columns: Iterable[str], encoding: str | None, remark: Remark
) -> Iterator[TableRecord]:
    """Yield the rows of a source's tables. Each file must have the `columns`, though a JSON record may lack one.

    `encoding` is that of the files that are not Unicode. `remark` is told, with the file's name, what was guessed or
    left out.
    """
    reading = Reading(text_columns=list(dict.fromkeys(columns)), encoding=encoding)
    top = ctx.path(source)
    for path in require_tables(ctx, source, bool(reading.text_columns)):
        remarks: list[str] = []
        file = top / path if top.is_dir() else top
        absent = list(reading.text_columns)
        seen: dict[str, None] = {}
        try:
            document_types.check_size(file.stat().st_size, reading)
            for row in _rows(file, Path(path).suffix.lower(), reading, remarks.append):
                record = TableRecord(path, row)
                absent = [column for column in absent if column not in record]
                if absent:
                    seen |= dict.fromkeys(row.cells)
                yield record
            if absent and seen:
                raise lacks(absent, seen)
        except Unreadable as error:
            raise Refused(error.about(path)) from None
        except (ValueError, OSError) as error:  # as from a Parquet file that was cut short
            raise Refused(f"{path} cannot be read (damaged). {error}") from None
        for each in remarks:
            remark(f"{path}: {each}")


def _rows(file: Path, suffix: str, reading: Reading, remark: Remark) -> Iterator[Row]:
    """Return the rows of a table's file. A `.json` file may hold one record, a list, or a record on each line.

    Raise Unreadable if a `.json` file holds anything else.
    """
    if suffix != ".json":
        return grids.rows(file, suffix, reading, lambda: None, remark, keep_indentation=True)
    try:
        whole = json.loads(Decoder(reading.encoding, remark).text(file.read_bytes()))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":  # it has a record on each line
            return grids.rows(file, ".jsonl", reading, lambda: None)
        raise Unreadable("damaged", f"Line {error.lineno} is not JSON ({error.msg}).", f"Line {error.lineno}") from None
    listed = whole if isinstance(whole, list) else [whole]
    for number, record in enumerate(listed, 1):
        if not isinstance(record, dict):
            raise Unreadable("damaged", f"Record {number} is a {type(record).__name__}.", f"Record {number}")
    return (Row(number, f"record {number}", record) for number, record in enumerate(listed, 1))

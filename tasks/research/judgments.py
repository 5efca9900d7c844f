"""Reading relevance judgments from the kinds of file that people keep them in."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from arno import Refused
from arno.documents import Unreadable
from arno.documents.markup import plain
from arno.documents.unicode import nfc


@dataclass(frozen=True)
class Judgment:
    query: str
    document: str
    score: int


def judgments(file: Path, name: str) -> Iterator[Judgment]:
    """Yield the rows of query id, document id and score in a file, with or without a header, or in TREC's form."""
    try:
        lines = nfc(plain.decode(file.read_bytes())).split("\n")
    except Unreadable as error:
        raise Refused(error.about(name)) from None
    sample = next((line for line in reversed(lines) if line.strip("\t;,| ")), "")
    delimiter = next((mark for mark in "\t;,|" if mark in sample), " ")
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    columns, begun = (0, -2, -1), False
    for row in rows:
        if not (cells := [cell.strip() for cell in row if cell.strip()]):
            continue
        if not begun and (named := _header(cells)):
            columns, begun = named, True
        elif len(cells) in (3, 4) and re.fullmatch(r"-?\d+([.,]0+)?", cells[columns[2]]):
            yield Judgment(cells[columns[0]], cells[columns[1]], int(re.split("[.,]", cells[columns[2]])[0]))
            begun = True
        else:
            raise Refused(f"{name}, line {rows.line_num} is not a query id, a document id and a whole-number score.")


def _header(cells: list[str]) -> tuple[int, int, int] | None:
    """Return the positions of the query, document and grade columns, or None unless the cells name all three."""
    names = (r"q(uery)?[-_ ]?id", r"(corpus|doc(ument)?|p)[-_ ]?id", r"score|rel(evance)?|label")
    found = [next((n for n, cell in enumerate(cells) if re.fullmatch(name, cell, re.I)), -1) for name in names]
    return (found[0], found[1], found[2]) if min(found) >= 0 else None

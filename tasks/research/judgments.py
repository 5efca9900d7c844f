"""Reading relevance judgments from the kinds of file that people keep them in."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from arno import Refused
from arno.documents import Unreadable
from arno.documents.decoding import Decoder
from arno.documents.unicode import nfc


@dataclass(frozen=True)
class Judgment:
    """A score for how relevant a document is to a query."""

    query: str
    document: str
    score: int


def judgments(file: Path, name: str, decoder: Decoder) -> Iterator[Judgment]:
    """Yield the rows of query id, document id and score in a file, with or without a header, or in TREC's form."""
    try:
        lines = nfc(decoder.text(file.read_bytes())).split("\n")
    except Unreadable as error:
        raise Refused(error.about(name)) from None
    sample = next((line for line in reversed(lines) if line.strip("\t;,| ")), "")
    delimiter = next((mark for mark in "\t;,|" if mark in sample), " ")
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    query_column = 0
    document_column = -2
    score_column = -1
    begun = False
    for row in rows:
        cells = [cell.strip() for cell in row if cell.strip()]
        if not cells:
            continue
        if not begun and (named := _header(cells)):
            query_column, document_column, score_column = named
            begun = True
        elif (
            len(cells) in (3, 4)
            and max(query_column, document_column, score_column) < len(cells)
            and re.fullmatch(r"-?\d+([.,]0+)?", cells[score_column])
        ):
            score = int(re.split("[.,]", cells[score_column])[0])
            yield Judgment(cells[query_column], cells[document_column], score)
            begun = True
        else:
            raise Refused(f"{name}, line {rows.line_num} is not a query id, a document id and a whole-number score.")


def _header(cells: list[str]) -> tuple[int, int, int] | None:
    """Return the positions of the query, document and grade columns, or None unless the cells name all three."""
    patterns = (r"q(uery)?[-_ ]?id", r"(corpus|doc(ument)?|p)[-_ ]?id", r"score|rel(evance)?|label")
    found = []
    for pattern in patterns:
        matching = (position for position, cell in enumerate(cells) if re.fullmatch(pattern, cell, re.I))
        found.append(next(matching, -1))
    return (found[0], found[1], found[2]) if min(found) >= 0 else None

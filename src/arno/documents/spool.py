"""Documents as lines of a file, on their way from the parser to the caller."""

import json
from collections.abc import Iterable, Iterator
from typing import IO

from arno.documents.document_types import Document, Mark, Reading, Unreadable


def write(documents: Iterable[Document], out: IO[bytes], reading: Reading) -> None:
    """Write a line of JSON for each document that has text, leaving out its empty pages."""
    for document in documents:
        pages = [(number, text) for number, text in document.pages if text]
        if pages:
            fields = [document.record, document.row, pages, document.metadata, document.marks, document.member]
            line = json.dumps(fields, ensure_ascii=False, allow_nan=False).encode(errors="replace") + b"\n"
            if out.tell() + len(line) > reading.max_unpacked_bytes:
                raise Unreadable("too large", "Its text is over ten times max_megabytes. Split it, or raise that.")
            out.write(line)


def read(spool: IO[bytes]) -> Iterator[Document]:
    """Yield the documents that `write` wrote, and close the file after the last."""
    with spool:
        for line in spool:
            record, row, pages, metadata, marks, member = json.loads(line)
            numbered = tuple((number, text) for number, text in pages)
            yield Document(
                record=record,
                row=row,
                pages=numbered,
                metadata=metadata,
                marks=tuple(Mark(*mark) for mark in marks),
                member=member,
            )

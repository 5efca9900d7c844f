"""What to read, what comes of it, and why a file is set aside."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from arno.errors import Refused

TEXT_SUFFIXES = (".txt", ".md", ".markdown")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
HTML_SUFFIXES = (".html", ".htm", ".xhtml")
XML_SUFFIXES = (".xml", ".nxml", ".tei")
RECORD_SUFFIXES = (".jsonl", ".ndjson", ".parquet")
ROW_SUFFIXES = (".csv", ".tsv", ".xlsx", *RECORD_SUFFIXES)
SUFFIXES = (".pdf", ".docx", *HTML_SUFFIXES, *XML_SUFFIXES, *TEXT_SUFFIXES, *IMAGE_SUFFIXES, *ROW_SUFFIXES)
FORMATS = {
    "text": TEXT_SUFFIXES,
    "pdf": (".pdf",),
    "image": IMAGE_SUFFIXES,
    "docx": (".docx",),
    "html": HTML_SUFFIXES,
    "xml": XML_SUFFIXES,
    "csv": (".csv", ".tsv"),
    "xlsx": (".xlsx",),
    "jsonl": (".jsonl", ".ndjson"),
    "parquet": (".parquet",),
}
# Raise a reader's version with any change that makes it give other text, metadata or refusals for the same bytes.
# Collections then read the files of that format again.
READER_VERSIONS = {
    "text": 1,
    "pdf": 1,
    "image": 1,
    "docx": 1,
    "html": 1,
    "xml": 1,
    "csv": 1,
    "xlsx": 1,
    "jsonl": 1,
    "parquet": 1,
}
UNREAD = "pages_not_read"  # in the metadata of a PDF whose scans no Tesseract could read

Reason = Literal["encrypted", "damaged", "empty", "unsupported", "too large", "too slow", "ambiguous"]


def mended_readers() -> dict[str, int]:
    """Only the versions above 1 are recorded, so that what format 1 stored keeps its keys."""
    return {name: version for name, version in READER_VERSIONS.items() if version > 1}


@dataclass(frozen=True)
class Reading:
    id_column: str | None = None
    text_columns: Sequence[str] = ()
    ocr_language: str = "eng"
    max_megabytes: float = 500
    max_seconds: float = 300  # for each page of a PDF or scan, each 1,000 rows, or the whole of any other file
    readers: Mapping[str, int] = field(default_factory=dict)  # see `mended_readers`

    def __post_init__(self) -> None:
        def named(column: object) -> bool:
            return isinstance(column, str) and bool(column.strip())

        if self.id_column is not None and not named(self.id_column):
            raise Refused(f"id_column is {self.id_column!r}. Give the name of a column, or leave it out.")
        if not isinstance(self.text_columns, list | tuple) or not all(map(named, self.text_columns)):
            raise Refused(f"text_columns is {self.text_columns!r}. Give a list of the names of columns.")
        object.__setattr__(self, "text_columns", tuple(self.text_columns))
        code = r"(script/)?[A-Za-z]\w*"
        if not isinstance(self.ocr_language, str) or not re.fullmatch(rf"{code}(\+{code})*", self.ocr_language):
            raise Refused(f"ocr_language is {self.ocr_language!r}. Give Tesseract's codes, such as eng or ita+eng.")
        for name in ("max_megabytes", "max_seconds"):
            if type(limit := getattr(self, name)) not in (int, float) or not 0 < limit < math.inf:
                raise Refused(f"{name} is {limit!r}. Give a number above 0.")

    def affecting(self, suffix: str) -> list[Any]:
        """The values of the options that change what a file with this suffix yields, and its reader's version."""
        mended = [{name: version} for name, version in self.readers.items() if suffix in FORMATS.get(name, ())]
        if suffix in ROW_SUFFIXES:
            return [self.id_column, list(self.text_columns), *mended]
        return [self.ocr_language, *mended] if suffix == ".pdf" or suffix in IMAGE_SUFFIXES else mended

    def to_json(self) -> dict[str, Any]:
        options = asdict(self) | {"text_columns": list(self.text_columns)}
        return {name: value for name, value in options.items() if name != "readers" or value}

    @property
    def max_unpacked_bytes(self) -> float:
        return 10 * self.max_megabytes * 10**6


@dataclass(frozen=True)
class Document:
    record: str | None = None  # the id column's value
    row: int | None = None  # the line or row; a workbook's rows are numbered on through its sheets
    pages: tuple[tuple[int | None, str], ...] = ()  # those with text
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "\n\n".join(text for _, text in self.pages)

    def id(self, name: str) -> str:
        if self.record is not None:
            return self.record
        return name if self.row is None else f"{name}:{self.row}"


class Unreadable(Refused):
    """A file is set aside. The detail does not name it, since the same bytes may have several names."""

    def __init__(self, reason: Reason, detail: str, *places: str) -> None:
        """`places` are the lines or rows at fault, as the detail names them. With none, the whole file is."""
        self.places = places
        self.reason, self.detail = reason, detail.encode(errors="replace").decode()
        super().__init__(reason, self.detail)

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"

    def about(self, name: str) -> str:
        """The detail as a message about a file of this name."""
        if not self.places:
            return f"{name} cannot be read ({self.reason}). {self.detail}"
        spellings = "|".join(map(re.escape, self.places))
        return re.sub(
            rf"(?i)\b({spellings})(?!\w)",
            lambda m: f"{name}, {m[0][0].lower()}{m[0][1:]}",
            self.detail,
            count=len(self.places),
        )

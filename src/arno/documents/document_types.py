"""The options for reading a file, the documents that come of it, and the reasons for setting a file aside."""

import codecs
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

from arno.errors import Refused

TEXT_SUFFIXES = (".txt", ".md", ".markdown")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
HTML_SUFFIXES = (".html", ".htm", ".xhtml")
XML_SUFFIXES = (".xml", ".nxml", ".tei")
RECORD_SUFFIXES = (".jsonl", ".ndjson", ".parquet")
ROW_SUFFIXES = (".csv", ".tsv", ".xlsx", *RECORD_SUFFIXES)
SUBTITLE_SUFFIXES = (".vtt", ".srt")
RECORDING_SUFFIXES = (".wav", ".mp3", ".m4a", ".flac", ".ogg", ".opus", ".aac", ".mp4", ".mov", ".mkv", ".webm")
SLIDE_SUFFIXES = (".pptx", ".pptm", ".ppsx")
JPEG_2000_SUFFIXES = (".jp2", ".jpx", ".jpf", ".j2k")
SCAN_SUFFIXES = (".pdf", *IMAGE_SUFFIXES, *JPEG_2000_SUFFIXES)
CONTAINER_SUFFIXES = (".eml", ".zip")
# Every stored `Reading` implies these formats, and keys list them in this order, so the table never changes.
# A new format, even one of Arno's own, is only an entry point: see `file_formats.py`.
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
    "subtitles": SUBTITLE_SUFFIXES,
    "recording": RECORDING_SUFFIXES,
    "mail": (".eml",),
    "zip": (".zip",),
}
SUFFIXES = tuple(suffix for suffixes in FORMATS.values() for suffix in suffixes)
_DECODED_SUFFIXES = (*TEXT_SUFFIXES, *HTML_SUFFIXES, *SUBTITLE_SUFFIXES, ".csv", ".tsv", ".jsonl", ".ndjson")
_TEXT_READER_WITH_TABLES = 3  # From this version on, a .txt file may be a table.

# Fields of the metadata that say how the reading went.
UNREAD = "pages_not_read"  # the numbers of a PDF's scanned pages that no Tesseract could read
DOUBTFUL = "pages_of_low_confidence"  # the numbers of the pages whose OCR is not to be trusted
TRANSCRIPTION = "transcription"  # the ending of the file beside it that gave its text, such as .alto.xml
LEFT_OUT = "members_not_read"  # of an archive or a mail, each as "NAME: why"
NOTES = (UNREAD, DOUBTFUL, TRANSCRIPTION, LEFT_OUT)

Reason = Literal[
    "encrypted", "damaged", "empty", "unsupported", "too large", "too slow", "ambiguous", "not transcribed"
]
Remark = Callable[[str], None]  # takes a sentence that tells the user what was guessed about a file, or left out of it


def ignore(remark: str) -> None:
    """Do nothing with a remark."""


def codec_named(encoding: str | None) -> str | None:
    """Return Python's name for an encoding of text, or None if there is no such encoding.

    Latin-1 gives Windows-1252, as in browsers, since files that claim the first often count on the second.
    """
    try:
        name = codecs.lookup(encoding or "").name
        "".encode(name)  # Python also has codecs that are not for text.
    except (LookupError, ValueError):
        return None
    return {"iso8859-1": "cp1252", "utf-8-sig": "utf-8"}.get(name, name)


@dataclass(frozen=True)
class Reading:
    """The options that files are read with. A collection stores them, and they count in its keys."""

    id_column: str | None = None
    text_columns: Sequence[str] = ()
    ocr_language: str = "eng"
    max_megabytes: float = 500
    max_seconds: float = 300  # for each page of a PDF or scan, each 1,000 rows, or the whole of any other file
    readers: Mapping[str, int] = field(default_factory=dict)  # see `file_formats.reader_versions`
    force_ocr: bool = False
    speech_model: str | None = None
    ocr_round: int = 0  # a collection raises it to read its scans again, once Tesseract has been installed
    added_suffixes: Mapping[str, str] = field(default_factory=dict)  # see `file_formats.added_suffixes`
    encoding: str | None = None  # that of the files which are not Unicode and declare none; by default it is guessed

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
        if self.encoding is not None and not codec_named(self.encoding):
            raise Refused(f"encoding is {self.encoding!r}. Give a name such as windows-1252, mac-roman or shift-jis.")
        for name in ("max_megabytes", "max_seconds"):
            limit = getattr(self, name)
            if type(limit) not in (int, float) or not 0 < limit < math.inf:
                raise Refused(f"{name} is {limit!r}. Give a number above 0.")

    @property
    def suffixes(self) -> tuple[str, ...]:
        """The suffixes of the files that a collection with these options reads."""
        return (*SUFFIXES, *self.added_suffixes)

    def affecting(self, suffix: str) -> list[Any]:
        """Return the options that change what a file with this suffix yields, and the version of its reader."""
        decoded = [self.encoding] if self.encoding else []
        repeated = [self.ocr_round] if self.ocr_round and suffix in SCAN_SUFFIXES else []
        if reader := self.added_suffixes.get(suffix):  # Nobody knows which options such a reader looks at.
            options = [self.id_column, list(self.text_columns), self.ocr_language, self.force_ocr]
            return [*options, {reader: self.readers.get(reader, 1)}, *decoded, *repeated]
        if suffix in CONTAINER_SUFFIXES:  # which may hold any of the others
            inner = (each for each in SUFFIXES if each not in (*CONTAINER_SUFFIXES, *RECORDING_SUFFIXES))
            return [dict(self.readers), *map(self.affecting, inner)]
        mended: list[Any] = [
            {name: version} for name, version in self.readers.items() if suffix in FORMATS.get(name, ())
        ]
        if suffix in _DECODED_SUFFIXES:
            mended += decoded
        may_be_table = suffix == ".txt" and self.readers.get("text", 1) >= _TEXT_READER_WITH_TABLES
        if suffix in ROW_SUFFIXES or (may_be_table and (self.id_column or self.text_columns)):
            return [self.id_column, list(self.text_columns), *mended]
        if suffix in RECORDING_SUFFIXES:
            return [self.speech_model, *mended]
        if suffix in SCAN_SUFFIXES:
            forced = ["forced"] if self.force_ocr and suffix == ".pdf" else []
            return [self.ocr_language, *mended, *forced, *repeated]
        return mended

    def affecting_transcriptions(self, suffix: str) -> list[Any]:
        """Return the further options that affect a scan or a recording whose text lies in a file beside it."""
        if suffix in RECORDING_SUFFIXES:
            return self.affecting(SUBTITLE_SUFFIXES[0])
        return [self.encoding] if self.encoding else []

    def to_json(self) -> dict[str, Any]:
        """Return the options as JSON. Options added since format 1 are left out while unset, so old keys hold."""
        options = asdict(self) | {"text_columns": list(self.text_columns)}
        later = ("readers", "force_ocr", "speech_model", "ocr_round", "added_suffixes", "encoding")  # than format 1
        return {name: value for name, value in options.items() if value or name not in later}

    @property
    def max_unpacked_bytes(self) -> float:
        """The most bytes that one file may unpack to, which is ten times the limit on a file's size."""
        return 10 * self.max_megabytes * 10**6


class Mark(NamedTuple):
    """From this character of a page on, the text is cited by this label: a printed page's number, or a time."""

    page: int | None
    offset: int
    label: str


@dataclass(frozen=True)
class Document:
    """One text that a reader found in a file: the whole file, or one row of a table."""

    record: str | None = None  # the id column's value
    row: int | None = None  # the line or row; a workbook's rows are numbered on through its sheets
    pages: tuple[tuple[int | None, str], ...] = ()  # the number, if any, and the text of each page that has text
    metadata: Mapping[str, Any] = field(default_factory=dict)
    marks: tuple[Mark, ...] = ()  # in order
    member: str | None = None  # its path within an archive or a mail
    remarks: tuple[str, ...] = ()  # `Reader` gives a file's first document all that was remarked about the file

    @property
    def text(self) -> str:
        """The text of all the pages, with a blank line between one page and the next."""
        return "\n\n".join(text for _, text in self.pages)

    def id(self, name: str) -> str:
        """Return the document's id, given the `name` of the file that it came from.

        The id is the record's own, if there is one, and otherwise `name` with any row's number. A member of an archive
        or a mail adds the member's name.
        """
        if self.record is not None:
            return self.record if self.member is None else f"{self.member}:{self.record}"
        name = name if self.member is None else f"{name}/{self.member}"
        return name if self.row is None else f"{name}:{self.row}"


class Unreadable(Refused):
    """A file is set aside. The detail does not name it, since the same bytes may have several names."""

    def __init__(self, reason: Reason, detail: str, *places: str) -> None:
        """`places` are the lines or rows at fault, as the detail names them. With none, the whole file is."""
        self.places = places
        self.reason = reason
        self.detail = detail.encode(errors="replace").decode()
        super().__init__(reason, self.detail)

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"

    def about(self, name: str) -> str:
        """Return the detail as a message about a file of this name."""
        if not self.places:
            return f"{name} cannot be read ({self.reason}). {self.detail}"
        spellings = "|".join(map(re.escape, self.places))
        return re.sub(
            rf"(?i)\b({spellings})(?!\w)",
            lambda match: f"{name}, {match[0][0].lower()}{match[0][1:]}",
            self.detail,
            count=len(self.places),
        )


def check_size(size: int, reading: Reading) -> None:
    """Raise Unreadable if a file of `size` bytes is empty or is larger than `reading.max_megabytes`."""
    if not size:
        raise Unreadable("empty", "It has no bytes.")
    limit = reading.max_megabytes
    if size > limit * 10**6:
        raise Unreadable(
            "too large", f"It has {size / 10**6:g} MB; the limit is {limit:g}. Split it, or raise max_megabytes."
        )

"""The file formats that can be read here. Each is an entry point of the group `arno.readers`."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint
from pathlib import Path

from arno.documents.decoding import Decoder
from arno.documents.document_types import FORMATS, SUFFIXES, Document, Reading, Remark, Unreadable, ignore
from arno.system import entry_points

_BUILT_IN = "arno.documents.built_in_formats"
_BUILT_IN_NAMES = (*FORMATS, "slides", "open_document", "rich_text", "ebook", "ocr_html")


@dataclass(frozen=True)
class FileToRead:
    """The argument of a format's `read` function."""

    path: Path  # This may be a copy under another name.
    suffix: str  # The suffix of the original's name, in lower case.
    reading: Reading  # The user's options, such as `ocr_language`.
    progress: Callable[[], None]  # A slow reader calls this to restart the clock of `max_seconds`.
    beside: Sequence[tuple[str, Path]] = ()  # The ending and path of each possible transcription of a scan.
    remark: Remark = ignore  # A reader calls this with a sentence about what it guessed or left out.

    @property
    def decoder(self) -> Decoder:
        """The decoder that heeds the user's choice of encoding, and remarks on any guess."""
        return Decoder(self.reading.encoding, self.remark)

    def text(self) -> str:
        """Return the file's contents as text, in whichever encoding they are. Raise Unreadable if they are no text."""
        return self.decoder.text(self.path.read_bytes())


@dataclass(frozen=True)
class FileFormat:
    """A kind of file, and the function that reads it.

    Raise `version` with any change that makes `read` give other text, metadata or refusals for the same bytes.
    Collections then read the files of this format again.
    """

    suffixes: Sequence[str]
    read: Callable[[FileToRead], Iterable[Document]]
    version: int = 1

    def __post_init__(self) -> None:
        if not self.suffixes or not all(re.fullmatch(r"\.[a-z0-9_+-]+", suffix) for suffix in self.suffixes):
            raise ValueError(f"suffixes is {self.suffixes!r}. Give a list in lower case, with one dot each: ['.bib']")
        if type(self.version) is not int or self.version < 1:
            raise ValueError(f"version is {self.version!r}. Give a whole number, 1 or more")


@cache
def installed() -> dict[str, FileFormat]:
    """Return each installed format by name. Those of `FORMATS` come first and in its order, which keys depend on.

    Raise Refused if two readers take one suffix. A plug-in may take one of Arno's own that is not in `FORMATS`.
    """
    # A worker may have Arno's files without their metadata, as from a mount.
    own = {name: EntryPoint(name, f"{_BUILT_IN}:{name.upper()}", entry_points.READERS) for name in _BUILT_IN_NAMES}
    entries = own | entry_points.registered(entry_points.READERS, may_be_empty=True)
    formats: dict[str, FileFormat] = {}
    owners: dict[str, str] = {}
    for name in entries:
        found = entry_points.load(entries[name])
        if not isinstance(found, FileFormat):
            raise entry_points.unusable(entries[name], f"{entries[name].value} is not an arno.documents.FileFormat")
        for suffix in found.suffixes:
            may_be_replaced = name in _BUILT_IN_NAMES and suffix not in SUFFIXES
            if not may_be_replaced and owners.setdefault(suffix, name) != name:
                raise entry_points.unusable(entries[name], f"the reader {owners[suffix]} already takes {suffix}")
        formats[name] = found
    return formats


def for_suffix(suffix: str) -> FileFormat:
    """Return the format of the files with this suffix, or raise Unreadable if no reader takes them."""
    for each in reversed(installed().values()):  # A plug-in's reader has precedence over Arno's own.
        if suffix in each.suffixes:
            return each
    kind = f"Files that end in {suffix}" if suffix else "Files with no suffix"
    raise Unreadable("unsupported", f"{kind} are not read. Save it as PDF, DOCX, PPTX, HTML, text, CSV or XLSX.")


def is_read(suffix: str) -> bool:
    """Tell whether a reader takes the files with this suffix."""
    return suffix in SUFFIXES or suffix in added_suffixes()


def check_suffix(suffix: str) -> None:
    """Raise Unreadable if no reader takes the files with this suffix."""
    if suffix not in SUFFIXES:
        for_suffix(suffix)


def reader_versions() -> dict[str, int]:
    """Return the versions of the installed readers as keys record them. Version 1 is implied for those of `FORMATS`."""
    return {name: each.version for name, each in installed().items() if each.version > 1 or name not in FORMATS}


def has_plug_ins() -> bool:
    """Tell whether any of the installed readers is not Arno's own."""
    return any(name not in _BUILT_IN_NAMES for name in installed())


def added_suffixes() -> dict[str, str]:
    """Return each suffix that can be read here and is not in `FORMATS`, with the name of its reader."""
    return {suffix: name for name, each in installed().items() for suffix in each.suffixes if suffix not in SUFFIXES}

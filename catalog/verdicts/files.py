"""This module compares two files whose bytes differ, each in the way that suits its format."""

import filecmp
import json
import lzma
import re
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import zip_longest
from pathlib import Path, PurePosixPath
from typing import IO

from arno.catalog.verdicts import archive_comparison, arrays, figures, texts
from arno.catalog.verdicts.assessments import Divergence, Observation, SetAside
from arno.catalog.verdicts.names import Pairing
from arno.catalog.verdicts.texts import TextComparison, TextKind
from arno.catalog.verdicts.value_comparison import ValueComparison

NOTES = "when and with what it was saved"
PACKING = "when and how it was packed"
LAYOUT = "how the same contents are stored"

_CONTROL_BYTES = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_UNREADABLE = (
    ValueError,
    KeyError,
    EOFError,
    RuntimeError,  # a member of a zip file has a password, or an unknown compression
    struct.error,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)


class FileComparison:
    def __init__(self, values: ValueComparison, scratch: Path) -> None:
        """Compare values with `values`, and unpack the members of archives under `scratch`, one pair at a time."""
        self.values = values
        self.scratch = scratch

    def observe(self, old: Path, new: Path, name: str, suffix: str | None = None) -> Iterator[Observation]:
        """Yield what differs between two files whose bytes differ, which is always at least one observation.

        The files are read in the format of `suffix`, or else in that of the suffix of `name`. A file that cannot be
        read in that format gives a divergence, and no error.
        """
        is_explained = False
        try:
            format_suffix = PurePosixPath(name).suffix if suffix is None else suffix
            for observation in self._by_format(old, new, name, format_suffix):
                is_explained = True
                yield observation
        except _UNREADABLE:
            yield _other_bytes(name)
        else:
            if not is_explained:
                yield SetAside(LAYOUT, name)

    def _by_format(self, old: Path, new: Path, name: str, suffix: str) -> Iterator[Observation]:
        """Yield what differs between two files, compared as the format of `suffix`, or else as zip files or text."""
        suffix = suffix.lower()
        match suffix:
            case ".json":
                yield from self._json(old, new, name)
            case ".parquet" | ".lance" | ".safetensors" | ".npy":
                yield from self._arrays(old, new, name, suffix)
            case ".pdf":
                yield _apart_from_notes(figures.pdf_contents, old, new, name)
            case ".png":
                yield _apart_from_notes(figures.png_contents, old, new, name)
            case ".svg":
                yield from self._svg(old, new, name)
            case ".gz" | ".bz2" | ".xz":
                yield from self._compressed(old, new, name, suffix)
            case ".tar" | ".tgz":
                yield from self._archives(old, new, name)
            case _ if archive_comparison.is_zip(old) and archive_comparison.is_zip(new):
                yield from self._archives(old, new, name)
            case _:
                yield from self._texts(old, new, name)

    def _json(self, old: Path, new: Path, name: str) -> Iterator[Observation]:
        """Yield what differs between the values of two JSON files, or between their lines if either does not parse."""
        try:
            was = json.loads(old.read_bytes())
            now = json.loads(new.read_bytes())
        except ValueError:  # The file may hold one document on each line.
            yield from self._texts(old, new, name)
        else:
            yield from self.values.observe(was, now, name, name)

    def _arrays(self, old: Path, new: Path, name: str, suffix: str) -> Iterator[Observation]:
        """Yield what differs between the arrays, the tensors or the columns of two files, taken in order."""
        pairs = zip_longest(arrays.read(old, suffix), arrays.read(new, suffix), fillvalue=("its end", None))
        for (old_label, was), (new_label, now) in pairs:
            if old_label != new_label:
                yield Divergence(f"{name} has {new_label} in place of {old_label}")
            else:
                yield from self.values.observe(was, now, f"{name}, {old_label}", name)

    def _texts(self, old: Path, new: Path, name: str) -> Iterator[Observation]:
        """Yield what differs between two files line by line, or a bare divergence if either file is not text."""
        if not (_is_text(old) and _is_text(new)):
            yield _other_bytes(name)
            return
        is_compressed = PurePosixPath(name).suffix.lower() in archive_comparison.DECOMPRESSORS
        kind = TextKind.of(PurePosixPath(name).stem if is_compressed else name)
        with _open_text(old) as old_lines, _open_text(new) as new_lines:
            yield from self._text_comparison(name, kind).observe(old_lines, new_lines)

    def _svg(self, old: Path, new: Path, name: str) -> Iterator[Observation]:
        """Yield what differs between two SVG files, setting aside the notes on their saving and their random ids."""
        was = figures.svg_contents(old.read_bytes().decode()).splitlines(keepends=True)
        now = figures.svg_contents(new.read_bytes().decode()).splitlines(keepends=True)
        yield SetAside(NOTES, name)
        yield from self._text_comparison(name, TextKind.DATA).observe(was, now)

    def _text_comparison(self, name: str, kind: TextKind) -> TextComparison:
        return TextComparison(name, kind, self.values.tolerance, self.values.occasions)

    def _compressed(self, old: Path, new: Path, name: str, suffix: str) -> Iterator[Observation]:
        """Yield what differs between the contents of two .gz, .bz2 or .xz files, setting aside how they were packed."""
        yield SetAside(PACKING, name)
        inner_suffix = PurePosixPath(PurePosixPath(name).stem).suffix
        open_old = partial(archive_comparison.DECOMPRESSORS[suffix], old)
        open_new = partial(archive_comparison.DECOMPRESSORS[suffix], new)
        yield from self._unpacked(open_old, open_new, partial(self.observe, name=name, suffix=inner_suffix))

    def _archives(self, old: Path, new: Path, name: str) -> Iterator[Observation]:
        """Yield what differs in the names and contents of the members of two zip or tar files, packing aside."""
        yield SetAside(PACKING, name)
        with archive_comparison.members(old) as old_members, archive_comparison.members(new) as new_members:
            pairing = Pairing(old_members, new_members, self.values.occasions)
            yield from pairing.observe(f"{name}/")
            is_office_file = "[Content_Types].xml" in old_members or "META-INF/manifest.xml" in old_members
            for was, now in pairing.pairs.items():
                compare = partial(self.observe, name=f"{name}/{was}")
                if is_office_file and was.endswith(".xml"):
                    compare = partial(_office_part, name=name, part=was)
                yield from self._unpacked(old_members[was], new_members[now], compare)

    def _unpacked(
        self,
        open_old: archive_comparison.Opener,
        open_new: archive_comparison.Opener,
        compare: Callable[[Path, Path], Iterator[Observation]],
    ) -> Iterator[Observation]:
        """Unpack two members into temporary files, and yield what `compare` finds if their bytes differ."""
        self.scratch.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(prefix="unpacked-", dir=self.scratch) as folder:
            old = Path(folder, "old")
            new = Path(folder, "new")
            archive_comparison.unpack(open_old, old)
            archive_comparison.unpack(open_new, new)
            if not filecmp.cmp(old, new, shallow=False):
                yield from compare(old, new)


def _office_part(old: Path, new: Path, name: str, part: str) -> Iterator[Observation]:
    """Compare one XML part of two Office files exactly, apart from the notes on when they were saved.

    A spreadsheet stores a date as a number of days, so a tolerance would hide a difference of some seconds.
    """
    if part in figures.OFFICE_PROPERTIES:
        yield _apart_from_notes(figures.office_properties, old, new, name)
    else:
        was = old.read_bytes().decode()
        now = new.read_bytes().decode()
        yield Divergence(f"{name}/{part} {texts.quoted_difference(was, now)}")


def _apart_from_notes(contents: Callable[[bytes], object], old: Path, new: Path, name: str) -> Observation:
    """Compare two files by what `contents` keeps of each, which leaves out the notes on how they were saved."""
    if contents(old.read_bytes()) == contents(new.read_bytes()):
        return SetAside(NOTES, name)
    return Divergence(f"{name} has other contents")


def _other_bytes(name: str) -> Divergence:
    """Return the divergence for a file of which nothing more can be said than that the bytes differ."""
    return Divergence(f"{name} has other bytes")


def _is_text(file: Path) -> bool:
    """Tell whether a file looks like text, in that the first 8 KiB hold no unusual control characters."""
    with file.open("rb") as stream:
        return not _CONTROL_BYTES.search(stream.read(8192))


def _open_text(file: Path) -> IO[str]:
    """Open a text in any encoding that agrees with ASCII. A carriage return stays where it is."""
    return file.open(encoding="utf-8", errors="surrogateescape", newline="\n")

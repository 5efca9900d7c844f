"""Turning bytes into text. Every reader does so here, so that all files are decoded by the same rules."""

import codecs
import functools
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple, TextIO

from arno.documents.document_types import Remark, Unreadable, codec_named, ignore

_WESTERN = "cp1252"
# Beside Unicode, these are the encodings that a guess chooses from. Rarer ones would mostly be chosen by mistake.
_GUESSABLE = (
    *("utf-8", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258", "cp874"),
    *("mac-roman", "iso8859-2", "iso8859-5", "iso8859-7", "koi8-r", "koi8-u", "cp866", "cp850"),
    *("cp932", "euc_jis_2004", "cp949", "gb18030", "big5hkscs"),
)
_WESTERN_ODDS = 3  # Another encoding must fit this much better, since a few accents fit many encodings alike.
_CHANCE_FIT = 0.01  # chardet gives about this much confidence to any encoding that merely decodes.
_FEWEST_TO_DOUBT = 3  # With fewer bytes beyond ASCII than this, the user's choice of encoding is never doubted.
_SAMPLE_BYTES = 200_000
_PIECE = 2**20
_BAD = "\udfff"  # No decoder gives this character, so it can stand for bytes that do not decode.
_MARK_BAD = "arno-mark"
codecs.register_error(_MARK_BAD, lambda error: (_BAD, error.end))


class _Fit(NamedTuple):
    """How well a file fits an encoding."""

    beyond_ascii: int  # the characters beyond ASCII that were decoded
    faults: int  # the places at which bytes could not be decoded
    line: int  # the line of the first fault


@dataclass(frozen=True)
class Decoder:
    """Decodes files. Whatever had to be guessed or mended is said to `remark`."""

    chosen: str | None = None  # the user's encoding for files that are not Unicode and do not declare their own
    remark: Remark = ignore

    def text(self, data: bytes, declared: str | None = None) -> str:
        """Return `data` as `opened` decodes it. Raise Unreadable if the data is no text."""
        with self.opened(io.BytesIO(data), declared) as stream:
            text = stream.read()
        if "\0" in text:
            raise Unreadable("damaged", "It holds NUL characters, so it is not text. Save it as UTF-8.")
        return text

    @contextmanager
    def opened(self, file: BinaryIO, declared: str | None = None) -> Iterator[TextIO]:
        """Give a file as a stream of text with uniform line endings. The file stays open afterwards.

        Unicode is recognised, even with a few stray bytes. Any other file is read in the encoding that it has
        `declared`, or else in the chosen one, or else in the one that chardet finds likeliest. Raise Unreadable if the
        file does not fit the chosen encoding.
        """
        with _wrapped(file, *self._settle(file, codec_named(declared))) as stream:
            yield stream

    def _settle(self, file: BinaryIO, declared: str | None) -> tuple[str, str]:
        """Return the encoding to read a file in, and the name of the handler for bytes that do not fit it."""
        chosen = codec_named(self.chosen)
        named = [name for name in (declared, chosen) if name]
        unicode = _form_of_unicode(file, named)
        fit = _fit(file, unicode)
        legacy = (name for name in named if not name.startswith(("utf-8", "utf-16", "utf-32", "ascii")))
        if not fit.faults:
            if fit.beyond_ascii:
                return unicode, "replace"
            # These encodings write all their letters with the bytes of ASCII.
            disguised = (name for name in legacy if name.startswith(("iso2022", "utf-7", "hz")))
            fitting = (name for name in disguised if not _fit(file, name).faults)
            return next(fitting, unicode), "replace"
        if unicode != "utf-8" or fit.beyond_ascii >= fit.faults or chosen == "utf-8":
            places = f"line {fit.line}" if fit.faults == 1 else f"{fit.faults:,} places, the first in line {fit.line}"
            self.remark(f"It was read as {unicode.upper().removesuffix('-SIG')}, with stray bytes in {places}.")
            handler = _mending(next(legacy, _WESTERN)) if unicode.startswith("utf-8") else "replace"
            return unicode, handler
        for name in legacy:
            if not (fit := _fit(file, name)).faults:
                if name != declared and (rival := _rival(file, name)):
                    self.remark(
                        f"It was read as {self.chosen}, as --encoding says, though Arno would have guessed {rival}. "
                        "If its letters come out wrong, save it as UTF-8."
                    )
                return name, "strict"
            if name == chosen:
                detail = (
                    f"Line {fit.line} is neither UTF-8 nor {self.chosen}. Save it as UTF-8, or give another --encoding."
                )
                raise Unreadable("damaged", detail, f"Line {fit.line}")
        guess = _likeliest(file)
        self.remark(
            f"It is not UTF-8, and was read as {guess}. If its letters come out wrong, save it as UTF-8, "
            "or give --encoding if all such files share one."
        )
        return guess, "replace"


@contextmanager
def _wrapped(file: BinaryIO, encoding: str, errors: str) -> Iterator[TextIO]:
    """Give a file from its start as text in this encoding, and leave the file open afterwards."""
    file.seek(0)
    stream = io.TextIOWrapper(file, encoding, errors)
    try:
        yield stream
    finally:
        stream.detach()


def _form_of_unicode(file: BinaryIO, named: list[str]) -> str:
    """Return the form of Unicode that a file's first bytes show, or that is `named` and may apply, or else UTF-8."""
    file.seek(0)
    start = file.read(4096)
    form: str = json.detect_encoding(start)
    if form == "utf-8" and b"\0" in start:
        form = next((name for name in named if name.startswith(("utf-16", "utf-32"))), form)
        form += "-le" if form in ("utf-16", "utf-32") else ""
    is_unmarked = form.endswith(("-le", "-be"))
    return "utf-8" if is_unmarked and _fit(file, form).faults else form


def _fit(file: BinaryIO, encoding: str) -> _Fit:
    """Go through a whole file, and return how well it fits an encoding."""
    beyond_ascii = 0
    faults = 0
    line = 1
    with _wrapped(file, encoding, _MARK_BAD) as stream:
        while piece := stream.read(_PIECE):
            if not faults:
                line += piece.partition(_BAD)[0].count("\n")
            faults += piece.count(_BAD)
            beyond_ascii += len(piece) - len(piece.encode("ascii", "ignore"))
    return _Fit(beyond_ascii - faults, faults, line)


@functools.cache
def _mending(encoding: str) -> str:
    """Register a handler that reads the stray bytes within UTF-8 in `encoding`, and return the handler's name."""

    def mend(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeDecodeError)
        stray = error.object[error.start : error.end]
        is_cut_character = error.reason == "unexpected end of data" or stray in (b"\xc2", b"\xc3") or len(stray) > 1
        return "\ufffd" if is_cut_character else stray.decode(encoding, "replace"), error.end

    codecs.register_error(f"arno-mend-{encoding}", mend)
    return f"arno-mend-{encoding}"


def _sample(file: BinaryIO) -> bytes:
    """Return the first of a file's lines that are not ASCII."""
    sample = b""
    file.seek(0)
    while len(sample) < _SAMPLE_BYTES and (line := file.readline(_SAMPLE_BYTES)):
        if not line.isascii():
            sample += line
    return sample


def _rival(file: BinaryIO, chosen: str) -> str | None:
    """Return the encoding that would have been guessed for a file, if that gives other letters than `chosen` does.

    Almost any bytes decode in an encoding of single bytes, so a wrong choice raises no error. A file with only one or
    two bytes beyond ASCII gives no ground to doubt the user's choice, and has no rival.
    """
    sample = _sample(file)
    if len(re.findall(rb"[\x80-\xff]", sample)) < _FEWEST_TO_DOUBT:
        return None
    guess = _likeliest(file)
    return guess if sample.decode(guess, "replace") != sample.decode(chosen, "replace") else None


def _likeliest(file: BinaryIO) -> str:
    """Return the encoding that chardet finds likeliest for those of a file's lines that are not ASCII."""
    import chardet

    sample = _sample(file)
    guesses = chardet.detect_all(sample, ignore_threshold=True, compat_names=False, include_encodings=_GUESSABLE)
    fits = {guess["encoding"]: guess["confidence"] for guess in guesses}
    best = guesses[0]["encoding"] or _WESTERN
    # Mac Roman has its accents where Windows has only rare signs, so there the two are not mistaken for each other.
    odds = 1 if best == "mac-roman" and re.search(rb"[\x80-\x9f]", sample) else _WESTERN_ODDS
    if _WESTERN in fits and odds * max(fits[_WESTERN], _CHANCE_FIT) >= guesses[0]["confidence"]:
        return _WESTERN
    return best

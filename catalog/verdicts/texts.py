"""This module compares two texts line by line."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import zip_longest
from pathlib import PurePosixPath
from typing import NamedTuple

from arno.catalog.verdicts import dates, progress, timings
from arno.catalog.verdicts.assessments import Divergence, Observation, SetAside
from arno.catalog.verdicts.occasions import Occasions
from arno.catalog.verdicts.value_comparison import FOLDERS, ROUNDING, are_close

DATES = "the date of the run"
TIMINGS = "timings"
PROGRESS = "progress bars"

_LONGEST_QUOTE = 300
_QUOTED_BEFORE = 40
_DATA_SUFFIXES = {".csv", ".tsv", ".tab", ".psv", ".dat", ".json", ".jsonl", ".ndjson", ".svg"}
_LOG_NAME = re.compile(r"\.(log|out|err)$|(^|[._-])(log|stdout|stderr)(\.txt)?$", re.IGNORECASE)
# The parts of a version, of a name and of a time of day are not numbers.
_NUMBER = re.compile(
    r"(?<![\w.])(?<!\d\d:\d\d:)(-?(?:\d+\.\d*[eE][-+]?\d+|\d+[eE][-+]\d+|\d+\.\d+|\d+))(?!\.?\d|[dDeE][-+]?\d)"
)


class TextKind(Enum):
    """A text's kind says what the text is for, which decides what may be set aside in it."""

    DATA = auto()  # No date and no timing is set aside.
    DOCUMENT = auto()  # The date on which the text says that it was made is set aside.
    LOG = auto()  # The time of the run, timings and progress bars are set aside.

    @classmethod
    def of(cls, name: str) -> "TextKind":
        """Return the kind of text that a file's name suggests. What is neither data nor a log is a document."""
        path = PurePosixPath(name)
        if path.suffix.lower() in _DATA_SUFFIXES:
            return cls.DATA
        return cls.LOG if _LOG_NAME.search(path.name) else cls.DOCUMENT


class _Line(NamedTuple):
    number: int
    text: str


class TextComparison:
    """This compares the recorded and the new form of the file `name`, and holds one line of each at a time."""

    def __init__(self, name: str, kind: TextKind, tolerance: float, occasions: Occasions) -> None:
        self.name = name
        self.kind = kind
        self.tolerance = tolerance
        self.occasions = occasions
        self._has_redrawn_lines = False

    def observe(self, recorded: Iterable[str], rerun: Iterable[str]) -> Iterator[Observation]:
        """Yield what differs between two texts, whose lines still have their endings.

        The comparison stops at the first divergence.
        """
        for old, new in zip_longest(self._lines(recorded), self._lines(rerun)):
            if old and new and old.text == new.text:
                continue
            reasons = self._reasons(old.text, new.text) if old and new else None
            if reasons is None:
                yield Divergence(f"{self.name}, {_described(old, new)}")
                return
            yield from (SetAside(reason, self.name) for reason in reasons)
        if self._has_redrawn_lines:
            yield SetAside(PROGRESS, self.name)

    def _lines(self, lines: Iterable[str]) -> Iterator[_Line]:
        """Yield a text's lines with their numbers. Of a log, yield only the lasting text, and note any redrawn line."""
        for number, line in enumerate(lines, 1):
            if self.kind is TextKind.LOG:
                self._has_redrawn_lines |= "\r" in line.rstrip()
                yield from (_Line(number, text) for text in progress.lasting_text(line))
            else:
                yield _Line(number, line)

    def _reasons(self, old: str, new: str) -> list[str] | None:
        """Return what has to be set aside for two lines to agree, or None if they differ in more than that."""
        reasons = []
        pair = (old, new)
        for reason, remove in (
            (FOLDERS, self._without_folders),
            (DATES, self._without_dates),
            (TIMINGS, self._without_timings),
        ):
            plainer = remove(*pair)
            if plainer != pair:
                reasons.append(reason)
                pair = plainer
            if pair[0] == pair[1]:
                return reasons
        return [*reasons, ROUNDING] if self._agree_within_tolerance(*pair) else None

    def _without_folders(self, old: str, new: str) -> tuple[str, str]:
        """Return both lines, with fixed names in place of the folders that Arno made for each run."""
        return self.occasions[0].without_folders(old), self.occasions[1].without_folders(new)

    def _without_dates(self, old: str, new: str) -> tuple[str, str]:
        """Return both lines, with a mark in place of each date of the run that this kind of text may set aside."""
        if self.kind is TextKind.DATA:
            return old, new
        return dates.without_clock_readings(old, new, self.occasions, only_announced=self.kind is TextKind.DOCUMENT)

    def _without_timings(self, old: str, new: str) -> tuple[str, str]:
        """Return both lines with a mark in place of each timing if the text is a log, and otherwise unchanged."""
        return timings.without_timings(old, new, self.occasions) if self.kind is TextKind.LOG else (old, new)

    def _agree_within_tolerance(self, old: str, new: str) -> bool:
        """Tell whether two lines differ only in floating-point numbers that are close to each other."""
        old_parts = _NUMBER.split(old)
        new_parts = _NUMBER.split(new)
        if old_parts[::2] != new_parts[::2]:
            return False
        return all(self._numbers_agree(*pair) for pair in zip(old_parts[1::2], new_parts[1::2], strict=True))

    def _numbers_agree(self, old: str, new: str) -> bool:
        """Tell whether two numbers are close. Whole numbers may be counts or codes, so they must be the same."""
        if old == new:
            return True
        if old.lstrip("-").isdigit() and new.lstrip("-").isdigit():
            return False
        return are_close(float(old), float(new), self.tolerance)


def quoted_difference(old: str, new: str) -> str:
    """Return the words that quote two texts. Long ones are quoted from a little before their first difference."""
    if old.rstrip("\r\n") != new.rstrip("\r\n"):
        old = old.rstrip("\r\n")
        new = new.rstrip("\r\n")
    start = 0
    if max(len(old), len(new)) > _LONGEST_QUOTE:
        differing = (place for place, pair in enumerate(zip_longest(old, new)) if pair[0] != pair[1])
        start = max(0, next(differing, 0) - _QUOTED_BEFORE)
    return f"was {_quoted(old, start)}, and is {_quoted(new, start)}"


def _described(old: _Line | None, new: _Line | None) -> str:
    """Return the words that say where and how two lines differ, or that only one of the texts has the line."""
    if old and new:
        place = f"line {old.number}" if old.number == new.number else f"line {old.number} (now {new.number})"
        return f"{place} {quoted_difference(old.text, new.text)}"
    only = old or new
    assert only
    return f"line {only.number} is only in the {'record' if old else 'rerun'}: {_quoted(only.text.rstrip(), 0)}"


def _quoted(line: str, start: int) -> str:
    """Return a line in quotes from the position `start`, cut if it is long, with an ellipsis at each cut."""
    before = "…" if start else ""
    after = "…" if len(line) > start + _LONGEST_QUOTE else ""
    return repr(before + line[start : start + _LONGEST_QUOTE] + after)

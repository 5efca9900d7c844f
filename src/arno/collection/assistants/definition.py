"""What one version of an assistant is."""

import time
from collections.abc import Iterable
from datetime import datetime

from arno.errors import Refused
from arno.patterns import Choice
from arno.values import Value

PART = "assistant"  # The value of this part of an assistant's release is its definition.


class Embargo(Value):
    """Documents that are kept from students until a time."""

    pattern: str
    until: str  # In ISO 8601, with the offset from UTC.

    @classmethod
    def parse(cls, text: str) -> "Embargo":
        """Read `PATTERN=DATE`. A date with no time or zone is the start of that day on this machine."""
        pattern, _, when = (part.strip() for part in text.rpartition("="))
        try:
            until = datetime.fromisoformat(when).astimezone()
        except ValueError:
            until = None
        if not (pattern and until):
            raise Refused(
                f"--hide takes PATTERN=DATE, as in solutions/=2027-03-01 or 'exam.pdf=2027-03-01 14:00', not {text!r}."
            )
        Choice(include=[pattern]).takes("")  # This refuses a pattern that cannot be read.
        return cls(pattern=pattern, until=until.isoformat(timespec="seconds"))

    @property
    def ends(self) -> float:
        return datetime.fromisoformat(self.until).timestamp()


class Assistant(Value):
    collections: tuple[str, ...]  # Their names. The newest version of each is searched.
    title: str | None = None
    service: str | None = None  # With none, it answers by quoting.
    instructions: str = ""
    hints_only: bool = False
    hide: tuple[Embargo, ...] = ()
    students: tuple[str, ...] = ()  # Groups or people. With none, it is for all who may read its collections.
    teachers: tuple[str, ...] = ()
    questions_per_day: int = 50
    keep_days: float = 30
    questions: str | None = None  # Where the teacher's sheet is.
    no_worse: bool = True

    def patterns_in_force(self) -> tuple[str, ...]:
        """Return the patterns of the documents that are hidden now."""
        return tuple(embargo.pattern for embargo in self.hide if embargo.ends > time.time())


def matching(patterns: Iterable[str], paths: Iterable[str]) -> set[str]:
    """Return the paths that any of the patterns names. A pattern cannot undo another, as one with `!` could."""
    choices = [Choice(include=[pattern]) for pattern in patterns]
    return {path for path in paths if any(choice.takes(path) for choice in choices)} if choices else set()

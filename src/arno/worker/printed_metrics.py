"""Taking a step's metrics from the lines that its program prints, by regular expressions with named groups."""

import re
from collections.abc import Sequence
from contextlib import suppress

from arno.errors import Refused
from arno.worker.job import Job

_LONGEST_LINE = 10_000  # bytes. Only the start of a longer line is searched.
_LINE_END = re.compile(rb"([\r\n])")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_PUNCTUATION = ",;:.%)]}|"  # A group such as (?P<loss>\S+) also takes whatever closes the number.
_EXAMPLE = r"'val loss (?P<val_loss>\S+)'"
_NO_ROWS = "printed no line in which a pattern for its metrics found a number."


def compiled(patterns: Sequence[str]) -> list[re.Pattern[str]]:
    """Compile the patterns of metrics. Refuse one that is no regular expression, or that names no metric."""
    found = []
    for text in patterns:
        try:
            pattern = re.compile(text)
        except re.error as error:
            raise Refused(f"The pattern {text} for metrics is not a regular expression: {error}.") from None
        if not pattern.groupindex:
            raise Refused(f"The pattern {text} names no metric. Give each number a named group, as in {_EXAMPLE}.")
        found.append(pattern)
    return found


def numbers_in(line: str, patterns: Sequence[re.Pattern[str]]) -> dict[str, float]:
    """Return the numbers that the patterns' named groups find in a line. A group that holds no number is left out."""
    plain = _COLOURS.sub("", line)
    row = {}
    for match in filter(None, (pattern.search(plain) for pattern in patterns)):
        for name, text in match.groupdict().items():
            with suppress(ValueError):
                row[name] = float((text or "").rstrip(_PUNCTUATION))
    return row


class PrintedMetrics:
    """Listens to a program's output and errors, and emits a row of metrics for each line that has any."""

    def __init__(self, job: Job, patterns: Sequence[str]) -> None:
        self.job = job
        self.patterns = compiled(patterns)
        self.has_rows = False
        self._unfinished = [b"", b""]  # each stream's line so far
        self._overwritten: list[dict[str, float]] = [{}, {}]  # each stream's last row, if a progress bar drew it

    def hear(self, stream: int, data: bytes) -> None:
        """Take the next bytes of one stream. A progress bar that is drawn again with the same numbers adds no row."""
        *parts, rest = _LINE_END.split(self._unfinished[stream] + data)
        self._unfinished[stream] = rest[:_LONGEST_LINE]
        for line, ending in zip(parts[::2], parts[1::2], strict=True):
            row = numbers_in(line[:_LONGEST_LINE].decode(errors="replace"), self.patterns)
            if row and row != self._overwritten[stream]:
                self.job.emit("metrics", row)
                self.has_rows = True
            self._overwritten[stream] = row if ending == b"\r" else {}

    def finish(self) -> None:
        """Take the last lines of a program that has succeeded, and warn if none of its lines gave a row.

        This is not for a program that was cut short, whose last line may end in half a number.
        """
        for stream in (0, 1):
            self.hear(stream, b"\n")
        if not self.has_rows:
            self.job.warn(_NO_ROWS)

"""The lines that a live run's calls and its detached driver print, as `arno logs --follow` shows them."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from arno import labels
from arno.catalog import run_texts
from arno.catalog.archive import Archive
from arno.catalog.calls import attempts_with_logs, labelled_calls
from arno.namespace import withheld
from arno.namespace.history import Attempt, Call, Run
from arno.namespace.layout import AttemptFolder


@dataclass(frozen=True)
class WantedCalls:
    """Which of a run's calls the user has asked for."""

    step: str | None
    item: int | None
    only_failed: bool

    @property
    def is_whole_run(self) -> bool:
        return not (self.step or self.only_failed or self.item is not None)

    def includes(self, call: Call, label: str) -> bool:
        """Tell whether a call is among those that were asked for."""
        if self.only_failed and call.state != "failed":
            return False
        return self.item in (None, call.item) and (not self.step or labels.fits(self.step, call.name, label))


class LiveLogs:
    """Remembers how much of each log has been shown."""

    def __init__(self, archive: Archive, wanted: WantedCalls) -> None:
        self.archive = archive
        self.wanted = wanted
        self._offsets: defaultdict[str, int] = defaultdict(int)  # by the address of each attempt
        self._exhausted: set[str] = set()  # the attempts that have ended, and whose logs have been shown whole
        self._driver_log = b""

    def look(self, run: Run, is_over: bool) -> list[str]:
        """Return the lines that are new since the last look. Each line of a call starts with the call's label."""
        lines = self._of_driver(run, is_over) if self.wanted.is_whole_run else []
        pairs = [pair for pair in labelled_calls(self.archive, run.id) if self.wanted.includes(*pair)]
        attempts_of_calls = attempts_with_logs(self.archive, run.id, [call for call, _ in pairs])
        unread = {
            attempt.address: (label, attempt)
            for (_, label), attempts in zip(pairs, attempts_of_calls, strict=True)
            for attempt in attempts
            if attempt.address not in self._exhausted
        }
        held = withheld.now(self.archive.storage)
        for address, (label, _) in unread.items():
            held.refuse_address(address, label)  # Another run may have made the attempt.
        for found in self.archive.storage.each(lambda pair: self._of_attempt(*pair, is_over), list(unread.values())):
            lines += found
        return lines

    def _of_attempt(self, label: str, attempt: Attempt, is_over: bool) -> list[str]:
        """Return the new lines of one attempt's log. A line that is still being written waits for the next look."""
        has_ended = is_over or attempt.state != "live"
        data = b""
        with suppress(FileNotFoundError):
            data = self.archive.storage.read(AttemptFolder(attempt.address).log, self._offsets[attempt.address])
        if has_ended:
            self._exhausted.add(attempt.address)
        else:
            data = _whole_lines(data)
        self._offsets[attempt.address] += len(data)
        name = label if attempt.number == 1 else f"{label}, attempt {attempt.number}"
        return [f"{name} │ {line}" for line in _as_shown(data)]

    def _of_driver(self, run: Run, is_over: bool) -> list[str]:
        """Return the new lines of the log of the run's detached driver."""
        log = run_texts.driver_log_of(self.archive, run)
        if not is_over:
            log = _whole_lines(log)
        if not log:  # There is none yet, or it is being moved to the restricted zone.
            return []
        # Only the end of a long log is stored, so the place to go on from is found by what was shown last.
        if log.startswith(self._driver_log):
            news = log[len(self._driver_log) :]
        else:
            news = log.rpartition(self._driver_log[-1000:])[2]
        self._driver_log = log
        return _as_shown(news)


def _whole_lines(data: bytes) -> bytes:
    """Return the data up to the end of its last whole line."""
    return data[: data.rfind(b"\n") + 1]


def _as_shown(data: bytes) -> list[str]:
    """Return the lines as a terminal would leave them, where a progress bar has overwritten its earlier states."""
    lines = data.decode(errors="replace").split("\n")
    return [shown for line in lines if (shown := line.rstrip().rpartition("\r")[2])]

"""Equal calls within one run. Each is a call of its own, as in plain Python, until they prove to give the same."""

import time
from collections import defaultdict
from dataclasses import dataclass, field

from arno.catalog.archive import Archive
from arno.encoding import fingerprint
from arno.namespace.history import Record
from arno.ref import Ref

# A later call waits this long for the first two, in case they agree and it need not run.
WAITING_SECONDS = 20.0
# Two draws of a coin often agree by chance, and two results of this size do not.
_BEYOND_CHANCE_BYTES = 1000


@dataclass
class _Series:
    given_out: int = 0
    free: list[int] = field(default_factory=list)  # The numbers of calls that failed, which the flow may try again.
    first_two: dict[int, Ref | None] = field(default_factory=dict)
    began: float = 0


@dataclass(frozen=True)
class Replicate:
    """The place of a call among its equals."""

    series: str
    number: int

    def key(self, first_key: str) -> str:
        """Return this replicate's key: `first_key` for the first of the equal calls, and a derived key for the rest."""
        return first_key if self.number == 1 else fingerprint("replicate", [first_key, self.number])


class Replicates:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self._series: defaultdict[str, _Series] = defaultdict(_Series)

    def next_of(self, first_key: str) -> Replicate:
        """Number a new call among the equal calls that have `first_key`. A failed call's number is used again."""
        series = self._series[first_key]
        if series.free:
            return Replicate(first_key, series.free.pop())
        series.given_out += 1
        if series.given_out == 2:
            series.began = time.monotonic()
        return Replicate(first_key, series.given_out)

    def ended(self, replicate: Replicate, output: Ref | None) -> None:
        """Note the `output` of a call that has ended. None means that the call failed, and frees its number."""
        series = self._series[replicate.series]
        if not output:
            series.free.append(replicate.number)
        if replicate.number <= 2:
            series.first_two[replicate.number] = output

    def should_wait(self, replicate: Replicate) -> bool:
        """Tell whether a third or later call should still wait to see if the first two agree."""
        series = self._series[replicate.series]
        return replicate.number > 2 and len(series.first_two) < 2 and time.monotonic() < series.began + WAITING_SECONDS

    def shared_result(self, replicate: Replicate) -> Record | None:
        """Return the record that may stand for a later call, if the first two show that it would give the same."""
        outputs = self._series[replicate.series].first_two
        first, second = outputs.get(1), outputs.get(2)
        if replicate.number <= 2 or not first or not second or first.digest != second.digest:
            return None
        record = self.archive.record(first, trusted=True)
        if record.outcome.unkeyed or not record.outcome.observed:
            return None
        size = sum(file.size for file in self.archive.artifacts.files(first))
        return record if size >= _BEYOND_CHANCE_BYTES or not record.outcome.observed.drew_random else None

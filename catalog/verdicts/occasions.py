"""An occasion says when and where a run's calls ran. A date or a path is set aside only if that accounts for it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from arno.namespace.history import Attempt

_PARENTS = r"(?:/[^/\s'\"=,;:]+){0,40}"
_WORKING_FOLDER = re.compile(_PARENTS + r"/scratch/(?P<name>[\w.-]+)-[a-z0-9_]{8}(?![\w-])")
_OUTPUT_FOLDER = re.compile(_PARENTS + r"/steps/(?P<name>\w+/\d+/\d+)/out\b")


@dataclass(frozen=True)
class Occasion:
    """An occasion holds the periods, jobs and attempts of one run's calls."""

    periods: tuple[tuple[float, float], ...] = ()  # Some call ran in each period. They are in order and do not overlap.
    jobs: frozenset[str] = frozenset()
    attempts: frozenset[str] = frozenset()  # Each is the key, generation and number that end an attempt's address.

    @classmethod
    def of(cls, attempts: Iterable[Attempt]) -> "Occasion":
        """Return the occasion of a run's attempts, with the periods of overlapping attempts merged."""
        in_order = sorted(attempts, key=lambda attempt: attempt.started or attempt.submitted)
        periods: list[tuple[float, float]] = []
        for attempt in in_order:
            start = attempt.started or attempt.submitted
            end = max(start, attempt.ended or start)
            if periods and start <= periods[-1][1]:
                start, earlier_end = periods.pop()
                end = max(end, earlier_end)
            periods.append((start, end))
        return cls(
            periods=tuple(periods),
            jobs=frozenset(attempt.job for attempt in in_order),
            attempts=frozenset(attempt.address.rpartition("/steps/")[2] for attempt in in_order),
        )

    @cached_property
    def seconds(self) -> float:
        """Return for how many seconds at least one call was running."""
        return sum(end - start for start, end in self.periods)

    def without_folders(self, text: str) -> str:
        """Replace the folders that Arno made for these calls by names that are the same in every run."""

        def working_folder(match: re.Match[str]) -> str:
            return "<working folder>" if match["name"] in self.jobs else match[0]

        def output_folder(match: re.Match[str]) -> str:
            return "<output folder>" if match["name"] in self.attempts else match[0]

        if "/scratch/" in text:
            text = _WORKING_FOLDER.sub(working_folder, text)
        if "/steps/" in text:
            text = _OUTPUT_FOLDER.sub(output_folder, text)
        return text


Occasions = tuple[Occasion, Occasion]  # The recorded run's occasion comes first, and then the rerun's.

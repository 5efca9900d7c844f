"""This module matches the names of a rerun's files with the recorded ones, though a name may hold its run's date."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from arno.catalog.verdicts import dates
from arno.catalog.verdicts.assessments import Divergence, Observation, SetAside
from arno.catalog.verdicts.occasions import Occasions

DATED_NAMES = "the date of the run in the name"


class Pairing:
    """A pairing matches recorded names with new ones. Names that differ only in their runs' dates pair up in order."""

    def __init__(self, recorded: Collection[str], rerun: Collection[str], occasions: Occasions) -> None:
        self.pairs = {name: name for name in recorded if name in rerun}  # This maps a recorded name to the new one.
        candidates = defaultdict(list)
        for name in sorted(name for name in rerun if name not in recorded):
            candidates[dates.without_any_date(name)].append(name)
        self.only_recorded = []
        for name in sorted(name for name in recorded if name not in rerun):
            alike = candidates[dates.without_any_date(name)]
            if alike and _differ_by_the_clock(name, alike[0], occasions):
                self.pairs[name] = alike.pop(0)
            else:
                self.only_recorded.append(name)
        self.only_rerun = sorted(name for alike in candidates.values() for name in alike)

    def observe(self, prefix: str = "") -> Iterator[Observation]:
        """Yield what differs in the names alone. `prefix` names the archive that holds the files."""
        yield from (Divergence(f"{prefix}{name} is only in the record") for name in self.only_recorded)
        yield from (Divergence(f"{prefix}{name} is only in the rerun") for name in self.only_rerun)
        yield from (SetAside(DATED_NAMES, prefix + old) for old, new in self.pairs.items() if old != new)


def _differ_by_the_clock(old: str, new: str, occasions: Occasions) -> bool:
    """Tell whether two names differ only in dates that tell when the recorded run and the rerun took place."""
    old, new = dates.without_clock_readings(old, new, occasions)
    return old == new

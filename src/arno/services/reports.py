"""Reading the reports of a service's callers."""

import time

from arno.namespace.services import CallerReport, ServiceFolder
from arno.namespace.storage import Stat, Storage

KEPT_HOURS = 24
_SILENT_SECONDS = 10  # A caller that has requests open reports every second.


class Reports:
    """The latest report of each caller. A file is read again only when it has changed."""

    def __init__(self, storage: Storage, folder: ServiceFolder) -> None:
        self._storage = storage
        self._folder = folder
        self._known: dict[str, tuple[Stat, CallerReport]] = {}
        self._heard: dict[str, float] = {}  # When each was seen to change, since the callers' clocks may differ.
        self._has_looked = False

    def refresh(self) -> list[CallerReport]:
        """Read the reports that have changed, and return them all."""
        files = {name: stat for name, stat in self._storage.walk(self._folder.callers).items() if name[0] != "."}
        self._known = {name: known for name, known in self._known.items() if name in files}
        self._heard = {name: when for name, when in self._heard.items() if name in files}
        for name, stat in files.items():
            is_known = name in self._known and self._known[name][0] == stat
            if not is_known and (report := CallerReport.find(self._storage, f"{self._folder.callers}/{name}")):
                self._known[name] = stat, report
                if self._has_looked:
                    self._heard[name] = time.monotonic()
        self._has_looked = True
        return [report for _, report in self._known.values()]

    def open_requests(self, model_id: str) -> int:
        """Return how many requests for a model are open at the callers that are still reporting."""
        recent = (name for name, when in self._heard.items() if time.monotonic() - when < _SILENT_SECONDS)
        return sum(self._known[name][1].demand.get(model_id, 0) for name in recent)

    def delete_old(self) -> None:
        """Delete the reports of the callers that ended more than a day ago."""
        for name, (stat, _) in self._known.items():
            if stat.modified < time.time() - 3600 * (KEPT_HOURS + 1):
                self._storage.remove(f"{self._folder.callers}/{name}")

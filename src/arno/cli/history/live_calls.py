"""How the calls of a live run are getting on, as `arno show --follow` tells it."""

import time
from contextlib import suppress
from typing import Any

from arno.catalog.archive import Archive
from arno.cli.printing import run_view
from arno.errors import Damaged
from arno.namespace.history import Run
from arno.namespace.jobs import Status
from arno.namespace.layout import AttemptFolder

_PROGRESS_SECONDS = 10
_MOST_METRICS = 6


class LiveCalls:
    """Remembers what has been said of each row of a run's table, and says only what has changed."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self._said: dict[tuple[str, int], tuple[str, str, float]] = {}  # The state, the progress and when.

    def look(self, run: Run, is_over: bool) -> list[str]:
        """Return a line for each call whose state has changed, and now and then for each whose numbers have."""
        if is_over:  # The whole run is printed next.
            return []
        lines = []
        for steps in run_view.grouped(run_view.steps_of(self.archive, run)):
            place = steps[0]["key"], steps[0]["started"]
            state = _state_of(steps)
            said_state, said_progress, said_at = self._said.get(place, ("", "", 0.0))
            if state == said_state and said_progress and time.monotonic() - said_at < _PROGRESS_SECONDS:
                continue
            progress = self._progress_of(steps[0]) if len(steps) == 1 else ""
            if (state, progress) != (said_state, said_progress):
                self._said[place] = state, progress, time.monotonic()
                lines.append(f"{time.strftime('%H:%M:%S')}  {run_view.title(steps)}: {state}  {progress}".rstrip())
        return lines

    def _progress_of(self, step: dict[str, Any]) -> str:
        """Return how far a running call has come, with its latest metrics, or "" if it has reported neither."""
        if step["state"] != "running" or not step["attempts"]:
            return ""
        last = self.archive.index.attempts(step["key"], step["generation"])[-1]
        status = None
        with suppress(Damaged, PermissionError):
            status = Status.find(self.archive.storage, AttemptFolder(last.address).status)
        if not status:
            return ""
        parts = [f"{name} {number:.6g}" for name, number in list(status.metrics.items())[:_MOST_METRICS]]
        if progress := status.progress:
            total = f"/{progress.total:,g}" if progress.total else ""
            parts.insert(0, f"{progress.done:,g}{total} {progress.message}".strip())
        return ", ".join(parts)


def _state_of(steps: list[dict[str, Any]]) -> str:
    """Return the state of a row of calls in a few words, as in "queued on xe9640" or "30 done, 2 running"."""
    step = steps[0]
    if len(steps) > 1 or step["state"] != "running":
        return run_view.tally(steps, "state")
    if not step["attempts"] or step["attempts"][-1]["state"] != "live":
        return "waiting"
    attempt = step["attempts"][-1]
    again = f", attempt {attempt['number']}" if attempt["number"] > 1 else ""
    return f"{'running' if attempt['started'] else 'queued'} on {attempt['target']}{again}"

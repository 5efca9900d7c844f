"""What the terminal shows while a flow runs: Arno's notices, the flow's own logging, and progress."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from arno.engine.prefect import internals
from arno.engine.prefect.summaries import PREFECT
from arno.engine.runs.page import RELAYED
from arno.namespace.jobs import Progress
from arno.text import printable

_PLAIN_SECONDS = 15


class _Terminal(Console):
    def on_broken_pipe(self) -> None:
        """Stop printing, since the reader has gone, as `head` does. The run goes on, and is recorded."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class _Notices(logging.Handler):
    def __init__(self, console: Console, shows_relayed: bool) -> None:
        super().__init__()
        self.shows_relayed = shows_relayed
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        """Print a log record, unless the command shows that text itself or the record is Prefect's routine news."""
        if getattr(record, "is_shown_by_command", False):
            return
        if not self.shows_relayed and record.name == "prefect.task_runs" and RELAYED in record.getMessage():
            return
        # Prefect's account of each state stays in its UI.
        if not record.pathname.startswith(PREFECT) or record.name.startswith(("prefect.runner", "prefect.events")):
            style = "yellow" if record.levelno >= logging.WARNING else ""
            self.console.print(Text(printable(record.getMessage()), style), soft_wrap=True)


@contextmanager
def _without_lost_events() -> Iterator[None]:
    """Keep Prefect from printing each event and batch of logs that it loses in an outage. Its warning is enough."""

    def is_kept(record: logging.LogRecord) -> bool:
        return "failed to process item" not in str(record.msg)

    services = logging.getLogger(internals.SERVICES_LOGGER)
    raises = logging.raiseExceptions
    services.addFilter(is_kept)
    logging.raiseExceptions = False
    try:
        yield
    finally:
        logging.raiseExceptions = raises
        services.removeFilter(is_kept)


@contextmanager
def display(is_detached: bool = False) -> Iterator[Callable[[str, str, Progress | None], None]]:
    """Show logging on the terminal, and yield the function that a run reports its progress to.

    On a terminal, progress is shown as bars. Anywhere else, it is a line now and then. A detached driver leaves out
    what the calls print, since `arno logs` has that from their own logs.
    """
    console = _Terminal(stderr=True)
    root = logging.getLogger()
    handlers = root.handlers
    root.handlers = [_Notices(console, shows_relayed=not is_detached)]
    logging.getLogger("arno").setLevel(logging.INFO)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
        bars.TimeElapsedColumn(),
    )
    board = bars.Progress(*columns, console=console, transient=True, refresh_per_second=2, redirect_stdout=False)
    shown: dict[str, Any] = {}  # For each job, its bar on a terminal, and elsewhere the time when its next line is due.

    def report(job: str, step: str, progress: Progress | None) -> None:
        if not progress:
            if job in shown and console.is_terminal:
                board.remove_task(shown.pop(job))
            return
        total = f"/{progress.total:,g}" if progress.total else ""
        note = printable(f"{progress.done:,g}{total} {progress.message}").strip()
        if console.is_terminal:
            if job not in shown:
                shown[job] = board.add_task(step, total=None, note=note)
            board.update(shown[job], completed=progress.done, total=progress.total, note=note)
        elif progress.done and time.monotonic() >= shown.setdefault(job, time.monotonic() + _PLAIN_SECONDS / 5):
            shown[job] = time.monotonic() + _PLAIN_SECONDS
            console.print(Text(f"{step}: {note}"), soft_wrap=True)

    try:
        if console.is_terminal:
            board.start()
        with _without_lost_events():
            yield report
    finally:
        if console.is_terminal:
            board.stop()
        root.handlers = handlers

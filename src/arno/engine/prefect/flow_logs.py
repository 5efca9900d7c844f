"""Keeping what the flow of a restricted run logs out of Prefect. It is stored with the run's result instead.

A line that quotes a parameter is held back until the run has ended, since the run may yet become restricted.
"""

import logging

from prefect.logging.handlers import APILogHandler
from prefect.logging.loggers import get_logger

from arno.engine.prefect.summaries import PREFECT
from arno.engine.runs import active_run as runs

# The `extra` of Arno's own log records, which hold no restricted text.
ARNOS_OWN = {"is_arnos_own": True}
_MOST_HELD_RECORDS = 10_000


def guard() -> None:
    """Make Prefect's log handler pass over the records of restricted runs. This may be called any number of times."""
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        for handler in get_logger(name).handlers:
            if isinstance(handler, APILogHandler):
                handler.addFilter(_may_reach_prefect)


def release(records: list[logging.LogRecord]) -> None:
    """Send Prefect the records that were held back, each under the time at which it was logged."""
    handler = APILogHandler()
    for record in records:
        handler.emit(record)


def _may_reach_prefect(record: logging.LogRecord) -> bool:
    """Tell whether a log record may go to Prefect now. One that may not is kept for the run's result, or held back."""
    if getattr(record, "is_arnos_own", False) or getattr(record, "is_shown_by_command", False):
        return True
    concerned = runs.concerned()
    restricted_runs = [run for run in concerned if run.is_restricted]
    if not record.pathname.startswith(PREFECT) or record.levelno >= logging.WARNING:
        for run in restricted_runs:
            run.keep_logged(record.getMessage())
    if restricted_runs:
        return False
    for run in concerned:
        if not run.page.shows_parameters and run.parameter_texts.occur_in(record.getMessage()):
            if len(run.page.held_records) < _MOST_HELD_RECORDS:
                run.page.held_records.append(record)
            elif len(run.page.held_records) == _MOST_HELD_RECORDS:
                run.page.warn("The flow has logged its parameters too often for Prefect to be sent all those lines.")
            return False
    return True

"""Keeping what the flow of a restricted run logs out of Prefect. It is stored with the run's result instead."""

import logging

from prefect.logging.handlers import APILogHandler
from prefect.logging.loggers import get_logger

from arno.engine.prefect.summaries import PREFECT
from arno.engine.runs import active_run as runs

# The `extra` of Arno's own log records, which hold no restricted text.
ARNOS_OWN = {"is_arnos_own": True}


def guard() -> None:
    """Make Prefect's log handler pass over the records of restricted runs. This may be called any number of times."""
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        for handler in get_logger(name).handlers:
            if isinstance(handler, APILogHandler):
                handler.addFilter(_may_reach_prefect)


def _may_reach_prefect(record: logging.LogRecord) -> bool:
    if getattr(record, "is_arnos_own", False) or getattr(record, "is_shown_by_command", False):
        return True
    restricted_runs = [run for run in runs.concerned() if run.is_restricted]
    if not record.pathname.startswith(PREFECT) or record.levelno >= logging.WARNING:
        for run in restricted_runs:
            run.keep_logged(record.getMessage())
    return not restricted_runs

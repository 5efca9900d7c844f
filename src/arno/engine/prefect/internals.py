"""All that Arno uses of Prefect's private names and of its tables, where Prefect offers no public way.

`tests/unit/test_prefect_internals.py` checks each against the installed Prefect, and `pyproject.toml` allows only the
versions that have been tested.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from uuid import UUID

from arno.errors import ArnoError

# This logger reports each event and each batch of logs that Prefect loses while its server is away.
SERVICES_LOGGER = "prefect._internal.concurrency"


class AdjustableRunner:
    """A mixin for Prefect's `Runner`, with a working folder and a message for cancelled runs that one can choose.

    It does not derive from that class, which every run would then have to import.
    """

    _process_manager: Any

    def __init__(self, working_folder: Path, cancel_message: str, **options: Any) -> None:
        super().__init__(**options)
        self.working_folder = working_folder
        self.cancel_message = cancel_message
        self._tmp_dir = working_folder

    def running_flow_runs(self) -> set[UUID]:
        return self._process_manager.flow_run_ids()

    async def _cancel_run(self, flow_run: Any, state_msg: str | None = None) -> None:
        await super()._cancel_run(flow_run, state_msg or self.cancel_message)  # type: ignore[misc]


def parameter_schema(deployment: Any) -> Any:
    """Return the schema from which the UI makes a deployment's form. A change to it is deployed."""
    return deployment._parameter_openapi_schema


def most_workers(task_runner: Any, unlimited: int) -> int:
    """Return the `max_workers` that a task runner was made with, or `unlimited` if it has none."""
    return getattr(task_runner, "_max_workers", unlimited)


def is_suspension_requested(context: Any) -> bool:
    """Tell whether Prefect has heard that the flow run of a context, or one that called it, is to be suspended."""
    return context.flow_run_suspension_request.is_requested()


def purge_database(database: str, pages: Sequence[str], rewrite: bool) -> None:
    """Delete the events and logs of some flow runs straight from the SQLite database of a private server.

    Events quote failures and artifacts, and no API deletes them. SQLite keeps deleted rows in its file, so with
    `rewrite` the file is written anew and its journal is emptied.
    """
    of_page = "SELECT event_id FROM event_resources WHERE resource_id = 'prefect.flow-run.' || ?"
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        with connection:
            for table, column in (("events", "id"), ("event_resources", "event_id")):
                connection.executemany(f"DELETE FROM {table} WHERE {column} IN ({of_page})", zip(pages))
            connection.executemany("DELETE FROM log WHERE flow_run_id = ?", zip(pages))
        if rewrite:
            connection.execute("VACUUM")
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise ArnoError(f"{database} is in use, and its journal could not be emptied.")

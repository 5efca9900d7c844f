"""These helpers search everything outside the restricted zone for a planted word."""

import json

import sqlalchemy as sa
from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

from arno.catalog import schema
from support.lab import holders


def in_prefect(word):
    """Return a phrase for each kind of Prefect's objects that holds `word`, whatever its case."""
    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=20)
    with get_client(sync_client=True) as client:

        def newest(kind, sort):
            return client.request("POST", f"/{kind}/filter", json={"limit": 200, "sort": sort}).json()

        objects = {
            "logs": client.request("POST", "/logs/filter", json={"logs": {"text": {"query": word}}}).json(),
            "artifacts": newest("artifacts", "CREATED_DESC"),
            "flow runs": newest("flow_runs", "EXPECTED_START_TIME_DESC"),
            "task runs": newest("task_runs", "EXPECTED_START_TIME_DESC"),
        }
    return [f"Prefect's {kind}" for kind, rows in objects.items() if word.lower() in json.dumps(rows).lower()]


def in_catalog(lab, word):
    """Return a phrase for each table of the catalog that holds `word`, whatever its case."""
    tables = schema.metadata.tables.values()

    def read_tables(connection):
        return {table.name: connection.execute(sa.select(table)).all() for table in tables}

    rows = lab.workspace.index.read(read_tables)
    texts = {name: str(list(map(tuple, found))).lower() for name, found in rows.items()}
    return [f"the catalog's {name}" for name, text in texts.items() if word.lower() in text]


def outside_the_zone(lab, word):
    """Return each place with a word in it, in Prefect, the catalog and the user's home, bar the restricted zone."""
    zone = lab.home / "namespace/restricted"
    named = [path for path in lab.home.rglob("*") if word.lower() in path.name.lower()]
    files = [str(path) for path in [*holders(lab.home, word), *named] if not path.is_relative_to(zone)]
    return [*files, *in_catalog(lab, word), *in_prefect(word)]

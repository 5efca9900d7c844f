"""This module has a flow that spreads a word, and helpers that search the places where the word may be left."""

import asyncio
import contextvars
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from prefect import get_client
from prefect.events.clients import get_events_subscriber
from prefect.events.filters import EventFilter, EventNameFilter

from arno.catalog import schema
from support.lab import holders, opened

FLOW = """
    import prefect
    from prefect.artifacts import create_markdown_artifact
    @step
    def read(ctx, data):
        text = " ".join(file.read_text() for file in sorted(ctx.path(data).iterdir()))
        print(text)
        (ctx.out / "copy").write_text(text)
        ctx.checkpoint(ctx.out)
        return text
    @step
    def echo(text, fail=False):
        assert not fail, text
        return text
    @flow
    def inner(text):
        prefect.get_run_logger().info(text)
    @flow
    def main(folder: str = "notes", fail: bool = False):
        before = publish("before", {"it": echo("harmless")})
        made = read(source(folder))
        text = (made / "copy").path().read_text()
        create_markdown_artifact(text, key=ARTIFACT_KEY)
        inner(text)
        return text, before, publish("after", {"echo": echo(text, fail), "raw": source(folder)}, {"said": text})
"""


def artifact_key():
    """Return a key for a Prefect artifact that is unique to this test, as each test has a folder of its own."""
    return f"said-{os.stat('.').st_ino}"


@pytest.fixture
def word(lab):
    """Write the flow, and return a word that it will read in notes/patient.txt and that no other test has used."""
    word = f"PLANTED{os.urandom(4).hex()}"
    lab.write("notes/patient.txt", word)
    lab.write("notes/other.txt", "ordinary")
    lab.code(FLOW.replace("ARTIFACT_KEY", repr(artifact_key())))
    return word


def in_prefect(word):
    """Return which of Prefect's `logs`, `artifacts` and `flow_runs` hold `word`."""
    with get_client(sync_client=True) as client:

        def rows(kind, offset=0):
            """Return all of Prefect's objects of one kind from `offset` on, reading them a page at a time."""
            page = client.request("POST", f"/{kind}/filter", json={"offset": offset, "limit": 200}).json()
            return page + rows(kind, offset + 200) if page else []

        logs = client.request("POST", "/logs/filter", json={"logs": {"text": {"query": word}}}).json()
        places = ["logs"] if logs else []
        places += [kind for kind in ("artifacts", "flow_runs") if word in json.dumps(rows(kind))]
        return places


def with_artifact_event(action):
    """Call `action`, and return its result and Prefect's first event since then about the flow's artifact."""
    key = artifact_key()
    listening = threading.Event()

    async def first():
        only = EventFilter(event=EventNameFilter(prefix=["prefect.artifact-collection."]))
        async with get_events_subscriber(filter=only) as events:
            listening.set()
            async for event in events:
                if event.payload["key"] == key:
                    return event

    with ThreadPoolExecutor() as pool:
        event = pool.submit(contextvars.copy_context().run, asyncio.run, asyncio.wait_for(first(), 200))
        assert listening.wait(60)
        return action(), event.result()


def everywhere(lab, word):
    """Return each place that holds `word`: in the storage, the catalog, the user's home and Prefect."""
    workspace = lab.workspace
    addresses = []
    for level in workspace.site.zones:
        root = workspace.root(level)
        addresses += [f"{root}/{name}" for name in workspace.storage.walk(root)]

    def read_tables(connection):
        return [connection.execute(sa.select(table)).all() for table in schema.metadata.tables.values()]

    tables = workspace.index.read(read_tables)
    found = [address for address in addresses if word.encode() in opened(workspace.storage.read(address))]
    if word in str([list(map(tuple, rows)) for rows in tables]):
        found.append("catalog")
    return found + holders(lab.home, word) + in_prefect(word)

"""A flow that spreads a word, and the places where it may be left."""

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
    """One for each test, which has a folder of its own."""
    return f"said-{os.stat('.').st_ino}"


@pytest.fixture
def word(lab):
    """A word that no other test has told the shared Prefect, planted in notes/patient.txt."""
    lab.write("notes/patient.txt", word := f"PLANTED{os.urandom(4).hex()}")
    lab.write("notes/other.txt", "ordinary")
    lab.code(FLOW.replace("ARTIFACT_KEY", repr(artifact_key())))
    return word


def in_prefect(word):
    with get_client(sync_client=True) as client:

        def rows(kind, offset=0):
            page = client.request("POST", f"/{kind}/filter", json={"offset": offset, "limit": 200}).json()
            return page + rows(kind, offset + 200) if page else []

        logs = client.request("POST", "/logs/filter", json={"logs": {"text": {"query": word}}}).json()
        return ["logs"] * bool(logs) + [kind for kind in ("artifacts", "flow_runs") if word in json.dumps(rows(kind))]


def with_artifact_event(action):
    """What the action gives, and the first event that Prefect makes meanwhile about the flow's artifact."""
    key, listening = artifact_key(), threading.Event()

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
    space = lab.workspace
    stored = [
        at
        for level in space.site.zones
        for at in (f"{space.root(level)}/{name}" for name in space.storage.walk(space.root(level)))
    ]
    rows = space.index.read(lambda c: [c.execute(sa.select(table)).all() for table in schema.metadata.tables.values()])
    found = [at for at in stored if word.encode() in opened(space.storage.read(at))]
    return (
        found
        + ["catalog"] * (word in str([list(map(tuple, each)) for each in rows]))
        + holders(lab.home, word)
        + in_prefect(word)
    )

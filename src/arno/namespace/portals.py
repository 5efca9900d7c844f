"""What a portal leaves in the namespace: its address, the runs that it asks for, and its record of what was read."""

import getpass
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from arno import host
from arno.encoding import Json, fingerprint
from arno.errors import ArnoError
from arno.namespace.documents import Document
from arno.namespace.storage import Storage
from arno.values import Level, highest

REQUEST_KEY = "arno-request-"  # with a request's id, the idempotency key of its flow run in Prefect


class Event(Document):
    """One search, read or tool call."""

    type_name = "event"
    time: float
    user: str
    token: str | None  # the name of the site's token that it came with
    conversation: str | None
    route: str  # page, api or mcp
    tool: str
    outcome: str  # ok, or the kind of refusal
    release: str | None = None
    run: str | None = None
    query: str | None = None
    digests: tuple[str, ...] = ()


class Request(Document):
    """A portal's signed word that someone asked for a run. The run takes its id."""

    type_name = "request"
    id: str
    user: str
    time: float
    conversation: str | None
    deployment: str
    deployment_id: str
    parameters: dict[str, Json]


class Address(Document):
    type_name = "portal"
    url: str
    process: str


def report_path(label: str) -> str:
    return f"/reports/{label.replace('@', '/')}"


def record(storage: Storage, event: Event, level: Level) -> None:
    """In the zone of what was read, and never in the public one."""
    hour, name = time.strftime("%Y-%m-%d/%H", time.gmtime(event.time)), f"{event.time:.6f}-{secrets.token_hex(4)}"
    event.save(storage, f"{storage.access.root(highest(['internal', level]))}/audit/{hour}/{name}.json")


def request_at(storage: Storage, request_id: str) -> str:
    return f"{storage.access.root('internal')}/requests/{request_id}.json"


def _own_address(storage: Storage) -> str:
    """One on loopback is of use only to this user on this machine."""
    name = fingerprint("portal", [getpass.getuser(), socket.gethostname()])[:16]
    return f"{storage.access.root('internal')}/portals/{name}.json"


@contextmanager
def announced(storage: Storage, url: str) -> Iterator[None]:
    """While it lasts, the pages of this user's runs link to the portal."""
    own = Address(url=url, process=host.process_token(os.getpid()) or "0:0")
    with suppress(ArnoError, OSError):  # one who may only read can serve all the same
        own.save(storage, _own_address(storage))
    try:
        yield
    finally:
        with suppress(ArnoError, OSError):
            if Address.find(storage, _own_address(storage)) == own:
                storage.remove(_own_address(storage))


def running(storage: Storage) -> str | None:
    with suppress(ArnoError, OSError):
        if (found := Address.find(storage, _own_address(storage))) and host.is_alive(found.process):
            return found.url
    return None

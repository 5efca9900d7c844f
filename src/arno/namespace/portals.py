"""What a portal leaves in the namespace: its address, and the runs that it asks for, as `detach` does too."""

import getpass
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from arno.encoding import Json, fingerprint
from arno.errors import ArnoError, Damaged
from arno.namespace.audit import Event
from arno.namespace.documents import StoredDocument
from arno.namespace.storage import Storage
from arno.system import host
from arno.system.waiting import pauses
from arno.values import Level

REQUEST_KEY = "arno-request-"  # This and a request's id make the idempotency key of its flow run in Prefect.
_SHOWING_SECONDS = 5
FOR_SERVICES = "services"  # The role of the portal that a service starts at a site that has none.


class RunRequest(StoredDocument):
    """A statement that a user asked for a run, signed by a portal or by that user. The run takes the request's id."""

    type_name = "request"
    id: str
    user: str
    time: float
    conversation: str | None
    tool: str | None = None  # The tool that the user named. A portal names none.
    deployment: str
    deployment_id: str
    parameters: dict[str, Json]  # These include the deployment's own parameters.
    is_own: bool = False  # Whether the user signed the request, as opposed to a portal.

    @property
    def event(self) -> Event:
        """The audit event that says that the user asked for this run."""
        asked: dict[str, Any] = {"detail": self.deployment, "run": self.id, "conversation": self.conversation}
        return Event(time=self.time, user=self.user, action="start", what=self.id, tool=self.tool, **asked)


class PortalAddress(StoredDocument):
    type_name = "portal"
    url: str
    process: str


def report_path(label: str) -> str:
    """Return the path at which a portal serves the report of the release `name@version`."""
    return f"/reports/{label.replace('@', '/')}"


def request_at(storage: Storage, request_id: str, level: Level = "internal") -> str:
    """Return the address of a request for a run, in the zone of `level`."""
    return f"{storage.access.root(level)}/requests/{request_id}.json"


def find_request(storage: Storage, request_id: str) -> str:
    """Return the address of a request for a run, in whichever zone it is.

    Wait up to a few seconds for a request that was just written, and then raise `Damaged`.
    """
    addresses = [request_at(storage, request_id, level) for level in storage.access.zones if level != "public"]
    for _ in pauses(_SHOWING_SECONDS):
        for address in addresses:
            with suppress(PermissionError):
                if storage.stat(address):
                    return address
    raise Damaged(f"The request {request_id} is in no zone that this account can read.")


def folder(storage: Storage) -> str:
    """Return the folder of the portals' addresses and of their open sessions."""
    return f"{storage.access.root('internal')}/portals"


def _own_address(storage: Storage, role: str) -> str:
    """Return where a portal's URL is stored. A URL on loopback is of use only to this user on this machine."""
    name = fingerprint("portal", [getpass.getuser(), socket.gethostname(), *filter(None, [role])])[:16]
    return f"{folder(storage)}/{name}.json"


@contextmanager
def announced(storage: Storage, url: str, role: str = "") -> Iterator[None]:
    """Store a portal's URL while the block runs, so that the pages of this user's runs link to the portal.

    A failure to store or remove the URL is ignored.
    """
    own = PortalAddress(url=url, process=host.process_token(os.getpid()) or "0:0")
    with suppress(ArnoError, OSError):  # Someone who may only read can serve a portal all the same.
        own.save(storage, _own_address(storage, role))
    try:
        yield
    finally:
        with suppress(ArnoError, OSError):
            if PortalAddress.find(storage, _own_address(storage, role)) == own:
                storage.remove(_own_address(storage, role))


def running(storage: Storage, role: str = "") -> str | None:
    """Return the URL of this user's portal on this machine, or None if no such portal is running."""
    with suppress(ArnoError, OSError):
        found = PortalAddress.find(storage, _own_address(storage, role))
        if found and host.is_alive(found.process):
            return found.url
    return None

"""The way from this machine to one replica: directly, or through its target's login node or API server."""

import http.client
import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from arno.errors import ArnoError
from arno.namespace.services import ReplicaEntry
from arno.system import sockets
from arno.system.threads import start_thread

log = logging.getLogger("arno")
_DIRECT_SECONDS = 2
_RELAYED_SECONDS = 20
_DOWN_SECONDS = 2
# This passes bytes between a connection and a replica, for a machine that cannot reach the replica's node.
RelayTo = Callable[[ReplicaEntry, socket.socket], None]


@dataclass(eq=False)
class Route:
    """Where a request can be sent, with all that the audit trail is to say of that place."""

    tls: ssl.SSLContext
    authorization: str | None
    url: str | None = None  # This ends before `/v1`, and is None until the place has been reached.
    model_id: str = ""
    label: str = ""
    digest: str | None = None
    replica: str | None = None
    target: str | None = None
    reason: str = ""
    is_retiring: bool = False
    open_requests: int = 0
    down_until: float = 0

    @property
    def is_usable(self) -> bool:
        return bool(self.url) and time.monotonic() >= self.down_until

    def rest(self) -> None:
        """Send nothing this way for a moment, since a request has just failed to get through."""
        self.down_until = time.monotonic() + _DOWN_SECONDS

    @property
    def headers(self) -> dict[str, str]:
        """The headers that tell a client which model answered, and where."""
        facts = {"model": self.label, "digest": self.digest, "replica": self.replica, "target": self.target}
        return {f"x-arno-{name}": fact.encode("ascii", "replace").decode() for name, fact in facts.items() if fact}


class ReplicaRoute(Route):
    """The route to one attempt of a replica. It finds its `url` in the background, and must be closed."""

    def __init__(self, entry: ReplicaEntry, digest: str, token: str, relay_to: RelayTo | None) -> None:
        assert entry.endpoint
        tls = ssl.create_default_context(cadata=entry.endpoint.certificate)
        tls.check_hostname = False  # The replica's own certificate is the only one that is trusted.
        super().__init__(tls, f"Bearer {token}", model_id=entry.model, label=entry.label, digest=digest)
        self.replica = entry.id
        self.target = entry.target
        self.reason = entry.reason
        self._entry = entry
        self._endpoint = entry.endpoint
        self._relay_to = relay_to
        self._listener: socket.socket | None = None
        self._is_closed = threading.Event()
        start_thread(self._find)

    def close(self) -> None:
        """Take no more connections for the relay. Those that are open go on to their ends."""
        self._is_closed.set()
        if self._listener:
            with suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)
            self._listener.close()

    def _find(self) -> None:
        """Try the replica's addresses and then the relay, until one answers or the route is closed."""
        pause = 0.25
        while not self._is_closed.is_set():
            if any(self._try(host, self._endpoint.port, _DIRECT_SECONDS) for host in self._endpoint.hosts):
                return
            if self._relay_to and self._try("127.0.0.1", self._relay_port(), _RELAYED_SECONDS):
                return
            if pause == 8:
                log.warning("Replica %s on %s cannot be reached from this machine.", self.replica, self.target)
            self._is_closed.wait(pause)
            pause = min(2 * pause, 30)
        self.close()

    def _try(self, host: str, port: int, seconds: float) -> bool:
        """Tell whether the replica answers this caller at an address. If it does, that becomes the route's `url`."""
        connection = http.client.HTTPSConnection(host, port, timeout=seconds, context=self.tls)
        with suppress(OSError, http.client.HTTPException), closing(connection):
            connection.request("GET", "/ready", headers={"Authorization": str(self.authorization)})
            if connection.getresponse().status == 200:
                self.url = f"https://{host}:{port}"
        return bool(self.url)

    def _relay_port(self) -> int:
        """Return the port on loopback that leads to the replica. Other users gain nothing there without a token."""
        if not self._listener:
            self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
            self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            start_thread(partial(sockets.accept_each, self._listener, self._relay))
        return self._listener.getsockname()[1]

    def _relay(self, connection: socket.socket) -> None:
        assert self._relay_to
        try:
            self._relay_to(self._entry, connection)
        except ArnoError as error:
            log.warning("Replica %s cannot be reached through %s: %s", self.replica, self.target, error)


def through_backends(backend_of: Callable[[str], object]) -> RelayTo:
    """Return a relay that goes through the backend of the replica's target, if that backend offers one."""
    from arno.backends.protocol import JobId, Relay

    def relay(entry: ReplicaEntry, connection: socket.socket) -> None:
        backend = backend_of(str(entry.target))
        if isinstance(backend, Relay) and entry.endpoint and entry.job:
            backend.relay(JobId(entry.job, entry.handle), entry.endpoint.hosts[-1], entry.endpoint.port, connection)

    return relay

"""A process's own connection to a service, which all its clients of that service share."""

import os
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import httpx

from arno.namespace.audit import ServedRequest
from arno.namespace.services import ServiceFolder, UnsignedRequests
from arno.namespace.storage import Storage
from arno.services import routes
from arno.services.request_log import RequestLog
from arno.services.router import REFRESH_SECONDS, Router
from arno.services.routes import Route
from arno.site.site_file import Site
from arno.system.threads import start_thread
from arno.values import Level

_LINGERING_SECONDS = 120  # A connection that no client holds is kept this long for the next.
_callers: dict[tuple[int, str], "DirectCaller"] = {}
_lock = threading.Lock()


class DirectCaller:
    """A router with the thread that refreshes it, and the record of its requests. Get one with `held`."""

    def __init__(self, storage: Storage, folder: str) -> None:
        relay = routes.through_backends(cache(_backend_of))
        self.router = Router(storage, ServiceFolder(address=folder), keyring=None, relay_to=relay)
        self.log = RequestLog(self._leave_unsigned)
        self._storage = storage
        self._transports: dict[Route, httpx.HTTPTransport] = {}
        self._holders = 0
        self._released = time.monotonic()
        self._refreshing = threading.Lock()

    @classmethod
    def held(cls, storage: Storage, folder: str) -> "DirectCaller":
        """Return this process's connection to the service in a folder. The caller must `release` it."""
        key = (os.getpid(), storage.uri(folder))
        with _lock:
            if key not in _callers:
                made = cls(storage, folder)
                _callers[key] = made
                start_thread(lambda: made._keep_fresh(key))
            caller = _callers[key]
            caller._holders += 1
        try:
            caller._refresh()
        except BaseException:
            caller._holders -= 1
            raise
        return caller

    def release(self) -> None:
        """Let go of the connection, and store its report and its requests, since the process may be about to end."""
        with _lock:
            self._holders -= 1
            self._released = time.monotonic()
        self.router.report()
        self.log.flush()

    def transport_for(self, route: Route) -> httpx.HTTPTransport:
        """Return the pool of connections to a route's replica, which is made at first use."""
        with _lock:
            if route not in self._transports:
                limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
                self._transports[route] = httpx.HTTPTransport(verify=route.tls, limits=limits)
            return self._transports[route]

    def _refresh(self) -> None:
        with self._refreshing:
            self.router.refresh()

    def _keep_fresh(self, key: tuple[int, str]) -> None:
        """Refresh the router, store the requests and close unused pools, until no client has held this for a while."""
        while True:
            time.sleep(REFRESH_SECONDS)
            with _lock:
                is_over = not self._holders and time.monotonic() - self._released > _LINGERING_SECONDS
                for route in list(self._transports):
                    if is_over or not (route.open_requests or self.router.has(route)):
                        self._transports.pop(route).close()
                if is_over:
                    del _callers[key]
                    self.router.close()
                    return
            with suppress(Exception):  # Whatever the fault, this thread must live to try again.
                self._refresh()
                self.log.flush()

    def _leave_unsigned(self, service: str, level: Level, requests: Sequence[ServedRequest]) -> None:
        """Store requests for the service's driver to add to the audit trail, since a step has no signing key."""
        address = f"{self.router.folder.unsigned}/{secrets.token_hex(8)}.json"
        UnsignedRequests(requests=tuple(requests)).save(self._storage, address)


def _backend_of(target: str) -> object:
    """Return a target's backend, or None on a machine that has no site file with that target."""
    from arno import backends

    settings = Site.load().targets.get(target)
    return settings and backends.connect(target, settings)

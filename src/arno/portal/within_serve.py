"""The portal as `arno serve` runs it for a site that has none: in a thread, and with only its reports open."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from arno.portal import app
from arno.portal.readers import Tokens
from arno.portal.visits import Service
from arno.site.portal_settings import Portal
from arno.site.site_file import Site

_OPEN_PATHS = ("/reports/", "/static/")


@contextmanager
def running(site: Site, listener: socket.socket, password: str | None, url: str | None = None) -> Iterator[None]:
    """Serve the reports to those who know Prefect's `password`. `url` is their address behind a proxy."""
    # The default settings clear the portal for nothing restricted, whatever the site allows its own portal.
    service = Service(site.model_copy(update={"portal": Portal()}))
    portal = app.build(service, Tokens.of_password(password), url, only=_OPEN_PATHS)
    config = uvicorn.Config(
        portal,
        log_config=None,
        access_log=False,
        timeout_keep_alive=app.KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(5)

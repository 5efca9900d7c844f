"""The stored reports of releases: within the portal, and alone for an `arno serve` that has no portal beside it."""

import base64
import hmac
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, PlainTextResponse, Response

from arno.catalog.archive import Archive
from arno.errors import Withdrawn
from arno.namespace import layout, releases, withheld
from arno.namespace.history import Release
from arno.portal import refusals
from arno.portal.library import Library
from arno.portal.refusals import NotFound

# A report is not signed, so whoever may write the zone could have put a script in it.
_HEADERS = {
    "Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",  # or a withdrawal would not reach it
}


def report(library: Library, release: Release) -> Response:
    if library.is_being_withdrawn(release):
        raise Withdrawn(f"{release.label} was withdrawn.")
    if withheld.now(library.storage).covers_run(release.run):  # A report shows the whole of its run.
        raise Withdrawn(f"The run that published {release.label} used data that was withdrawn.")
    try:
        page = library.storage.read(layout.report(releases.locate(library.storage, release.label)))
    except FileNotFoundError:
        raise NotFound(f"There is no report of {release.label}.") from None
    return HTMLResponse(page, headers=_HEADERS)


def _unrestricted(library: Library, label: str) -> Release:
    """Return a release, or refuse in the same words whether it is restricted or does not exist."""
    with suppress(NotFound):
        release = library.named(label)
        if "restricted" not in (release.sensitivity, library.newest(release.name).sensitivity):
            return release
    raise NotFound("There is no such report, or it is restricted. To save a restricted one: arno show NAME --html")


@contextmanager
def serving(archive: Archive, address: tuple[str, int], password: str | None) -> Iterator[int]:
    """Gives the port. `password` is `USER:PASSWORD`, for HTTP's basic authentication."""
    app, library = FastAPI(openapi_url=None), Library(archive)
    expected = b"Basic " + base64.b64encode((password or "").encode())

    @app.get("/reports/{name}/{version}")
    def one(request: Request, name: str, version: str) -> Response:
        if password and not hmac.compare_digest(request.headers.get("Authorization", "").encode(), expected):
            asking = {"WWW-Authenticate": 'Basic realm="Arno reports", charset="UTF-8"'}
            return PlainTextResponse("Sign in as in the Prefect UI. The colon ends the user name.", 401, asking)
        try:
            return report(library, _unrestricted(library, f"{name}@{version}"))
        except refusals.FAILURES as error:
            return PlainTextResponse(refusals.words_for(error), refusals.kind_of(error)[0], _HEADERS)

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=2))
    with socket.create_server(address) as listener:
        port = listener.getsockname()[1]
        (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
        try:
            yield port
        finally:
            server.should_exit = True
            thread.join(5)

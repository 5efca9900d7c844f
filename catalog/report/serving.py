"""The stored reports of a project's releases, over HTTP."""

import base64
import hmac
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from arno.errors import ArnoError, Refused, Withdrawn
from arno.namespace import layout, releases
from arno.namespace.storage import Storage

# A report is not signed, so whoever may write the zone could have put a script in it.
_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def path_of(label: str) -> str:
    return f"/reports/{label.replace('@', '/')}"


def _report(storage: Storage, path: str) -> tuple[HTTPStatus, bytes | str]:
    """A page, or the words that say why there is none."""
    if not (named := re.fullmatch(r"/reports/([\w.-]+)/(\d{1,9})", path, re.ASCII)):
        return HTTPStatus.NOT_FOUND, "The report of a release such as papers@3 is at /reports/papers/3."
    label = f"{named[1]}@{named[2]}"
    try:
        if releases.load(storage, label).sensitivity == "restricted":
            return HTTPStatus.FORBIDDEN, f"The report of {label} is restricted. To save it: arno show {label} --html"
        return HTTPStatus.OK, storage.read(layout.report(releases.locate(storage, label)))
    except Withdrawn:
        return HTTPStatus.GONE, f"{label} was withdrawn."
    except (Refused, FileNotFoundError):
        return HTTPStatus.NOT_FOUND, f"There is no report of {label}."
    except (ArnoError, OSError):
        return HTTPStatus.SERVICE_UNAVAILABLE, f"The report of {label} cannot be read now. See: arno site check"


@contextmanager
def serving(storage: Storage, address: tuple[str, int], password: str | None) -> Iterator[int]:
    """Gives the port. `password` is `USER:PASSWORD`, for HTTP's basic authentication."""
    expected = b"Basic " + base64.b64encode((password or "").encode())

    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_GET(self) -> None:
            body: bytes | str
            if password and not hmac.compare_digest(self.headers.get("Authorization", "").encode(), expected):
                status, body = HTTPStatus.UNAUTHORIZED, "Sign in as in the Prefect UI. The colon ends the user name."
            else:
                status, body = _report(storage, self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", f"text/{'plain' if isinstance(body, str) else 'html'}; charset=utf-8")
            self.send_header("Content-Security-Policy", _POLICY)
            self.send_header("Cache-Control", "no-store")  # or a withdrawal would not reach it
            if status is HTTPStatus.UNAUTHORIZED:
                self.send_header("WWW-Authenticate", 'Basic realm="Arno reports", charset="UTF-8"')
            self.end_headers()
            self.wfile.write(body.encode() if isinstance(body, str) else body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(address, Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()

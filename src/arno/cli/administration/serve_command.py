"""`arno serve` runs the built-in flows and the scheduled collections as Prefect deployments."""

import argparse
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from arno import flows
from arno.cli.printing import output
from arno.engine.prefect import deployments, private_server, schedules
from arno.engine.runs import flow_names
from arno.engine.workspace import Workspace
from arno.errors import Refused
from arno.flows.rerun_flow import rerun
from arno.portal import within_serve
from arno.services import drivers
from arno.system import transport

_LOOPBACK = "127.0.0.1"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="the collections to keep indexed")
    parser.add_argument("--flow", action="append", default=[], metavar="FILE.py:FLOW", help="serve this flow too")
    parser.add_argument("--limit", type=int, default=4, help="how many runs at once (4)")
    parser.add_argument(
        "--leave-jobs", action="store_true", help="on TERM, leave the runs for the next start to take up"
    )
    parser.add_argument(
        "--reports", metavar="[HOST:]PORT", help="with no portal, where to serve the reports (on loopback)"
    )
    parser.add_argument("--reports-url", metavar="URL", help="the address that readers reach them at, behind a proxy")


def serve(arguments: argparse.Namespace) -> None:
    """Serve the installed flows, the flows given with --flow and any scheduled collections as Prefect deployments.

    Meanwhile, take up again any service that has lost its driver.
    """
    if arguments.limit < 1:
        raise Refused("--limit must be at least 1.")
    collections = schedules.load(Path(arguments.file), flows.index.fn) if arguments.file else {}
    installed = [*map(flow_names.find_flow, flow_names.installed_flows()), rerun]
    own = list(map(flow_names.find_flow, arguments.flow))

    def announce(url: str, reports: str, names: list[str]) -> None:
        if arguments.json:
            output.document({"url": url, "reports": reports, "deployments": names})
        print(f"Serving {', '.join(names)}\nStart them at {url}, under Deployments", file=sys.stderr)
        print(f"A run's page links to its reports, which are served at {reports}", file=sys.stderr)

    reports = partial(_reports, arguments)
    limit = arguments.limit
    leaves_jobs = arguments.leave_jobs
    site = arguments.site
    with drivers.watching(Workspace(site)):
        deployments.serve(site, installed, own, flows.index, collections, limit, leaves_jobs, reports, announce)


@contextmanager
def _reports(arguments: argparse.Namespace, password: str | None) -> Iterator[str]:
    """Yield the URL of the reports, and serve the reports meanwhile unless the site's portal does.

    --reports or --reports-url has them served here even if the site has a portal. `password` is Prefect's, and guards
    the reports too. Beyond loopback, refuse to serve without a password and a TLS proxy.
    """
    if arguments.site.portal.url and not (arguments.reports or arguments.reports_url):
        yield arguments.site.portal.url
        return
    name, _, port = (arguments.reports or "").rpartition(":")
    name = name or _LOOPBACK
    if arguments.reports and not (port.isdecimal() and int(port) < 2**16):
        raise Refused(f"--reports takes PORT or HOST:PORT, not {arguments.reports!r}.")
    if name not in (_LOOPBACK, "localhost") and not password:
        raise Refused("Prefect has no password, so the reports are served only on loopback. Put a proxy before them.")
    if arguments.reports_url and not re.fullmatch(r"https?://[\w.:/~%-]+", arguments.reports_url):
        raise Refused("--reports-url takes an address with no password or query, as in https://reports.example.org")
    is_behind_tls = (arguments.reports_url or "").startswith("https://")
    if transport.is_exposed(arguments.reports_url) or not (transport.is_loopback(name) or is_behind_tls):
        raise Refused(
            "Beyond loopback, the reports' password would cross the network as plain HTTP. "
            "Put a TLS proxy before them, and give its https:// address with --reports-url."
        )
    url = arguments.reports_url and arguments.reports_url.rstrip("/")
    with (
        _listen(name, port, arguments.site.project) as listener,
        within_serve.running(arguments.site, listener, password, url),
    ):
        shown = socket.getfqdn() if name == "0.0.0.0" else name
        yield url or f"http://{shown}:{listener.getsockname()[1]}"


def _listen(host: str, port: str, project: str) -> socket.socket:
    """Return a socket that listens at `port`, and save the port in a file. Refuse if the port cannot be had.

    With an empty `port`, take the project's last one if that is free, so that earlier runs' links still open, and
    otherwise any.
    """
    remembered = private_server.folder() / f"reports-{project}.port"
    earlier = [int(remembered.read_text() or 0)] if remembered.exists() else []
    for wanted in [int(port)] if port else [*earlier, 0]:
        try:
            listener = socket.create_server((host, wanted))
        except OSError as error:
            cause = error.strerror
        else:
            remembered.write_text(str(listener.getsockname()[1]))
            return listener
    raise Refused(f"The reports cannot be served at {host}:{wanted}: {cause}.")

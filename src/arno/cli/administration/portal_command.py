"""`arno portal` serves the collections, releases and runs to browsers and agents."""

import argparse
import fnmatch
import logging
import os
import socket
import sys
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

import uvicorn

from arno.cli.printing import output
from arno.errors import ArnoError, Refused
from arno.namespace import portals, services
from arno.portal import app, collections, tools
from arno.portal.readers import TOKEN_VARIABLE, PortalReader, Tokens
from arno.portal.visits import Service, Visit
from arno.services import drivers
from arno.site.portal_settings import DEFAULT_PORT, OWNER, Portal, public_address
from arno.site.site_file import Site
from arno.system import host as host_facts
from arno.system import transport
from arno.system.threads import start_thread

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_MOST_COLLECTIONS_WARMED = 4
_LOOK_SECONDS = 3  # How often --while-serving looks whether any service still runs.


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, help="where to listen (8400, or a free port if that is taken)")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen at (127.0.0.1)")
    parser.add_argument("--url", help="the address that readers reach it at, in place of the site's portal.url")
    parser.add_argument("--stdio", action="store_true", help="serve the MCP tools to the program that starts this one")
    parser.add_argument("--while-serving", action="store_true", help=argparse.SUPPRESS)  # as a service starts it


def portal(arguments: argparse.Namespace) -> None:
    """Serve the portal over HTTP until interrupted, or with --stdio serve the portal's tools over MCP.

    Beyond loopback, refuse to start with no token or readers configured, or if secrets would travel as plain HTTP.
    While the portal is served over HTTP, its address is stored in the namespace, for runs to link to.
    """
    # Readers' queries are small and many, and a pool of threads for each would only contend.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(asctime)s %(message)s")
    service = Service(_without_absent_secrets(arguments.site) if arguments.while_serving else arguments.site)
    try:
        url = public_address(arguments.url) if arguments.url else service.settings.url
    except ValueError as error:
        raise Refused(f"--url: {error}") from None
    owner = PortalReader.known(service.workspace.user, [OWNER], OWNER)
    if arguments.stdio:
        base = url or portals.running(service.workspace.storage) or ""
        tools.mcp(lambda _, route: Visit(service, owner, route, base, conversation=tools.conversation_of(None))).run()
        return

    tokens = Tokens(service.settings, owner.name)
    if arguments.host not in _LOOPBACK and tokens.is_made_up:
        if not service.settings.tokens and not service.settings.readers:
            raise Refused(f"Beyond loopback, the portal needs {TOKEN_VARIABLE}, or [portal] in the site file.")
        tokens.is_made_up = False  # This keeps the token from being printed, since the output may be logged.
    _require_tls_beyond_loopback(service.settings, arguments.host, url)
    if arguments.while_serving:
        _serve_while_there_are_services(service, tokens)
        return
    with _listen(arguments.host, arguments.port) as listener:
        host = socket.getfqdn() if arguments.host in ("0.0.0.0", "::") else arguments.host
        host_in_url = f"[{host}]" if ":" in host else host
        port = listener.getsockname()[1]
        address = url or f"http://{host_in_url}:{port}"
        _warn_of_mistakes(service, tokens, arguments.host)
        application = app.build(service, tokens, url)
        threading.Thread(target=_warm, args=[Visit(service, owner, "api")], daemon=True).start()
        link = f"{address}/?token={tokens.own}" if tokens.is_made_up else f"{address}/"
        if arguments.json:
            output.document({"url": address, "link": link, "port": port})
        print(f"The portal is at {link}", flush=True)
        if tokens.own and not tokens.is_made_up and os.environ.get(TOKEN_VARIABLE):
            print(f"To sign in, add ?token= and the value of {TOKEN_VARIABLE}.", file=sys.stderr)
        with portals.announced(service.workspace.storage, address), suppress(KeyboardInterrupt):
            _server_of(application).run([listener])


def _without_absent_secrets(site: Site) -> Site:
    """Return the site with no provider to sign in at, and only those of the portal's tokens that this user has."""
    tokens = {name: token for name, token in site.portal.tokens.items() if os.environ.get(token.variable, "").strip()}
    return site.model_copy(update={"portal": site.portal.model_copy(update={"oidc": None, "tokens": tokens})})


def _server_of(application: Any) -> uvicorn.Server:
    """Return a server for the portal. It logs no requests, since a request's address holds the reader's query."""
    config = uvicorn.Config(
        application,
        log_level="warning",
        access_log=False,
        timeout_keep_alive=app.KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=10,
    )
    return uvicorn.Server(config)


def _serve_while_there_are_services(service: Service, tokens: Tokens) -> None:
    """Serve the portal on loopback for a site that has none, at the same port each time, until no service runs."""
    workspace = service.workspace
    remembered = drivers.own_file(workspace, "gateway.port")
    try:
        listener = _listen("127.0.0.1", int(remembered.read_text()))
    except (FileNotFoundError, Refused):
        listener = _listen("127.0.0.1", None, usual=DEFAULT_PORT + 1)
    port = listener.getsockname()[1]
    remembered.write_text(str(port))
    server = _server_of(app.build(service, tokens, None))

    def end_with_the_last_service(announcement: ExitStack) -> None:
        while not server.should_exit:
            time.sleep(_LOOK_SECONDS)
            # Under this lock, a service that starts either is seen here or finds no portal.
            with suppress(ArnoError, OSError), host_facts.locked(drivers.own_file(workspace, "gateway.lock")):
                if all(plan.is_stopped or plan.within_run for plan in services.plans(workspace.storage).values()):
                    announcement.close()
                    server.should_exit = True

    with listener, drivers.watching(workspace, only_own=True), ExitStack() as announcement:
        announcement.enter_context(
            portals.announced(workspace.storage, f"http://127.0.0.1:{port}", portals.FOR_SERVICES)
        )
        start_thread(lambda: end_with_the_last_service(announcement))
        server.run([listener])


def _require_tls_beyond_loopback(settings: Portal, host: str, url: str | None) -> None:
    """Refuse to let tokens, sessions or restricted text cross a network in the clear."""
    has_secrets = settings.tokens or settings.oidc or os.environ.get(TOKEN_VARIABLE) or transport.is_loopback(host)
    is_plain = transport.is_exposed(url) or not (transport.is_loopback(host) or (url or "").startswith("https://"))
    if is_plain and (has_secrets or settings.clearance == "restricted"):
        raise Refused(
            "Beyond loopback, the portal's tokens and texts would cross the network as plain HTTP. "
            "Put a TLS proxy before it, and give that proxy's https:// address as portal.url or --url."
        )


def _warn_of_mistakes(service: Service, tokens: Tokens, host: str) -> None:
    """Warn of a short token beyond loopback, and of each entry in `portal.readers` that matches no release."""
    if host not in _LOOPBACK and tokens.own and len(tokens.own) < 16:
        output.warning(f"{TOKEN_VARIABLE} is short enough to guess. Make one with: openssl rand -hex 24")
    with suppress(ArnoError, OSError):  # the storage may come up later
        names = service.library.names()
        for pattern in service.settings.readers:
            if not fnmatch.filter(names, pattern):
                output.warning(f"portal.readers names {pattern}, and there is no such release yet.")


def _listen(host: str, port: int | None, usual: int = DEFAULT_PORT) -> socket.socket:
    """Return a listening socket. With no port given, take the usual one or else any. Refuse a given one that fails."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, usual if port is None else port), family=family)
    except (OSError, OverflowError) as error:
        if port is None:
            return _listen(host, 0)
        raise Refused(f"The portal cannot listen at {host}:{port}: {error}. Give another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _warm(visit: Visit) -> None:
    """Search the first collections once, so that the first reader does not wait for the libraries and the model.

    Any error is ignored.
    """
    with suppress(Exception):  # a reader will be told
        for each in collections.list_collections(visit)["collections"][:_MOST_COLLECTIONS_WARMED]:
            collections.search(visit, each["name"], "Arno")

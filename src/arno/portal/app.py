"""The portal as one ASGI application."""

import hashlib
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from typing import Any
from urllib.parse import urlsplit

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse, Response
from mcp.server.transport_security import TransportSecuritySettings
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.sessions import SessionMiddleware
from starlette.routing import Route

from arno.errors import Refused
from arno.namespace import releases
from arno.portal import pages, refusals, rendering, sign_in, tools
from arno.portal.assistants import assistant_routes
from arno.portal.gateway import model_pages
from arno.portal.gateway.api import Gateway, GatewayFirst
from arno.portal.readers import PortalReader, Tokens
from arno.portal.refusals import Forbidden, NotFound, NotSignedIn
from arno.portal.visits import Service, Visit
from arno.site.portal_settings import ANYONE
from arno.version import __version__

MOST_BODY_BYTES = 200_000
# A request fails if the portal closes an idle connection just as it is used again. So the portal outwaits its clients
# and proxies, which keep one for up to a minute.
KEEP_ALIVE_SECONDS = 75
_LOOPBACK_ORIGIN = re.compile(r"http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "media-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",  # Otherwise a withdrawal would not reach a cached copy.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build(service: Service, tokens: Tokens, url: str | None, only: tuple[str, ...] = ()) -> FastAPI:
    """Return the portal that readers reach at `url`. With `only`, it serves just the paths with these prefixes."""
    prefix = urlsplit(url or "").path

    def base(request: Any) -> str:
        return url or f"{request.url.scheme}://{request.url.netloc}"

    def visit_of(request: Any, route: str) -> Visit:
        address = request.client.host if request.client else ""
        try:
            reader = sign_in.reader_of(request, tokens)
        except NotSignedIn:
            service.admit(PortalReader(), address)  # so that tokens cannot be guessed at speed
            raise
        return Visit(
            service, reader, route, base=base(request), address=address, conversation=tools.conversation_of(request)
        )

    gateway = Gateway(service, tokens, url)
    agents = tools.mcp(visit_of)
    # Each request stands alone, so any copy of the portal can answer it. `Mcp` checks the origin, and not the
    # host's name, which a proxy may change.
    open_to_all = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    mcp_app = agents.streamable_http_app(json_response=True, stateless_http=True, transport_security=open_to_all)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with agents.session_manager.run(), nullcontext() if only else gateway.running():
            yield

    about: dict[str, Any] = {"title": "Arno", "version": __version__, "description": tools.INSTRUCTIONS}
    app = FastAPI(**about, root_path=prefix, docs_url=None, redoc_url=None, lifespan=lifespan, redirect_slashes=False)
    app.state.prefix = prefix
    app.state.base = base
    app.state.service = service
    app.state.tokens = tokens
    app.state.gateway = gateway
    for router in (tools.api(visit_of), pages.routes(visit_of), sign_in.routes(service.settings), rendering.assets()):
        app.include_router(router)
    app.include_router(model_pages.routes(visit_of, gateway))
    app.include_router(assistant_routes.routes(visit_of, tokens))

    class Mcp:
        async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
            if is_from_another_site(Request(scope).headers, url):
                raise Forbidden("MCP takes no requests from the pages of other sites.")
            if not visit_of(Request(scope), "mcp").reader.is_known and ANYONE not in service.settings.groups:
                raise NotSignedIn("Send a token as Authorization: Bearer TOKEN.")
            await mcp_app.routes[0].endpoint(scope, receive, send)

    app.router.routes += [Route(path, Mcp(), methods=["POST"]) for path in ("/mcp", "/mcp/")]

    @app.get("/healthz", include_in_schema=False)
    def health() -> Response:
        releases.names(service.workspace.storage)
        return JSONResponse({"ok": True})

    @app.get("/metrics", include_in_schema=False)
    def metrics() -> Response:
        return Response(generate_latest(service.metrics), media_type=CONTENT_TYPE_LATEST)

    for kind in (*refusals.FAILURES, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _refusal)
    key = tokens.session_key()
    app.add_middleware(_Guard, only=only)
    app.add_middleware(
        SessionMiddleware,
        secret_key=key,
        session_cookie=f"arno-{hashlib.sha256(key.encode()).hexdigest()[:8]}",  # a browser shares cookies among ports
        max_age=None,  # closing the browser drops the cookie
        path=prefix or "/",
        https_only=(url or "").startswith("https://"),
    )
    if not only:
        app.add_middleware(GatewayFirst, gateway=gateway, prefix=prefix)
    app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    app.openapi()["security"] = [{"token": []}]
    return app


def is_from_another_site(headers: Mapping[str, str], url: str | None) -> bool:
    """Tell whether a request's `Origin` is another than that of the portal at `url`. Programs send no `Origin`.

    A portal with no `url` is on loopback. Its `Host` alone proves nothing, since any site's name can lead there.
    """
    if (origin := headers.get("origin")) is None:
        return False
    if url:
        own = urlsplit(url.lower())
        usual_port = ":443" if own.scheme == "https" else ":80"
        return origin != f"{own.scheme}://{own.netloc.removesuffix(usual_port)}"
    return not (_LOOPBACK_ORIGIN.fullmatch(origin) and origin == f"http://{headers.get('host')}")


def _refusal(request: Request, error: Exception) -> Response:
    """Return the response to an error: JSON for the API, MCP and the health check, and otherwise a page."""
    status = refusals.kind_of(error)[0]
    if isinstance(error, RequestValidationError):
        status = 400
        faults = [f"{each['loc'][-1]}: {each['msg']}." for each in error.errors()[:5]]
        error = Refused(" ".join(faults))
    elif isinstance(error, HTTPException):
        status = error.status_code
        message = f"{error.detail}."
        error = NotFound(message) if status == 404 else Refused(message)
    headers = dict(_HEADERS)
    if status == 401:
        headers["WWW-Authenticate"] = request.app.state.tokens.challenge
    elif status == 429:
        headers["Retry-After"] = "60"
    if sign_in.local_path(request).startswith(("/api/", "/mcp", "/healthz")):
        return JSONResponse({"error": refusals.words_for(error)}, status, headers)
    return rendering.refusal(request, error, status, headers)


class _Guard:
    """The middleware that adds the headers, refuses large bodies and closed paths, and takes a token from a link."""

    def __init__(self, app: Any, only: tuple[str, ...]) -> None:
        self.app = app
        self.only = only

    def _is_closed(self, scope: Any) -> bool:
        """Tell whether a request's path lies outside the prefixes in `only`. With no prefixes, every path is open."""
        if not self.only:
            return False
        # The router goes by this path too. The path of `Request.url` could be bent by the Host header.
        prefix = scope["app"].state.prefix
        path = scope["path"]
        if path.startswith(f"{prefix}/"):
            path = path.removeprefix(prefix)
        return not path.startswith(self.only)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        received = 0

        async def bounded() -> Any:
            """Receive the next message of the request, and refuse once the body has grown too large."""
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MOST_BODY_BYTES:
                raise HTTPException(413, f"A request may have {MOST_BODY_BYTES:,} bytes")
            return message

        async def with_headers(message: Any) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] == "http" and self._is_closed(scope):
            await PlainTextResponse("Nothing is served at this address.", 404)(scope, receive, with_headers)
        elif scope["type"] == "http" and b"token=" in scope["query_string"] and "token" in Request(scope).query_params:
            response = await run_in_threadpool(_by_link, Request(scope))
            await response(scope, receive, with_headers)
        else:
            await self.app(scope, bounded, with_headers)


def _by_link(request: Request) -> Response:
    """Sign a reader in by the token in a link, within the rate limit, and return a redirect or a refusal."""
    try:
        request.app.state.service.admit(PortalReader(), request.client.host if request.client else "")
        return sign_in.by_link(request, request.app.state.tokens)
    except Refused as error:
        return _refusal(request, error)

"""Signing in, by the owner's link or by OpenID Connect. A session is a signed cookie, so the portal keeps none."""

import logging
import time
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request
from fastapi.responses import RedirectResponse, Response

from arno import tls
from arno.errors import ArnoError
from arno.portal.readers import Reader, Tokens, secret_in
from arno.portal.refusals import NotSignedIn
from arno.portal_settings import ANYONE, OWNER, SIGNED_IN, Portal

SESSION_SECONDS = 8 * 3600
log = logging.getLogger("arno")


def reader_of(request: Any, tokens: Tokens) -> Reader:
    """By a bearer token, or else by the session. A cookie alone changes nothing, so no other site can act with it."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and token.strip():
        return tokens.reader(token.strip(), request.headers)
    if scheme and not token and scheme.lower() != "bearer":
        raise NotSignedIn("Send the token as Authorization: Bearer TOKEN.")
    session = request.session
    if request.method in ("GET", "HEAD") and session.get("until", 0) > time.time():
        return Reader.known(session["name"], session["groups"], session.get("token"))
    return Reader()


def remember(request: Request, reader: Reader) -> None:
    request.session.clear()
    until = time.time() + SESSION_SECONDS
    request.session.update(name=reader.name, groups=sorted(reader.groups), token=reader.token, until=until)


def by_link(request: Request, tokens: Tokens) -> Response:
    """The token moves from the address, which is copied and logged, into the session."""
    remember(request, tokens.reader(request.query_params["token"], {}))
    rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    return RedirectResponse(request.app.state.prefix + own_path(local_path(request)) + f"?{rest}" * bool(rest), 303)


def local_path(request: Request) -> str:
    """Without the prefix, which a proxy may or may not have taken off."""
    path, prefix = request.url.path, request.app.state.prefix
    return path.removeprefix(prefix) or "/" if f"{path}/".startswith(f"{prefix}/") else path


def own_path(path: str) -> str:
    """Never the address of another site."""
    return path if path.startswith("/") and not path.startswith(("//", "/\\")) and path.isprintable() else "/"


def routes(settings: Portal) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.post("/sign-out")
    def sign_out(request: Request) -> Response:
        request.session.clear()
        return RedirectResponse(f"{request.app.state.prefix}/", 303)

    if not (oidc := settings.oidc):
        return router
    from authlib.integrations.base_client import OAuthError
    from authlib.integrations.starlette_client import OAuth

    provider = OAuth().register(
        "campus",
        client_id=oidc.client_id,
        client_secret=secret_in(oidc.secret_variable, "the secret of the portal at its provider"),
        server_metadata_url=f"{oidc.issuer}/.well-known/openid-configuration",
        client_kwargs={"scope": " ".join(oidc.scopes), "code_challenge_method": "S256", "verify": tls.authorities()},
    )

    @router.get("/sign-in")
    async def sign_in(request: Request, to: str = "/") -> Response:
        request.session.clear()
        request.session["to"] = own_path(to)[:1500]
        try:
            return await provider.authorize_redirect(request, f"{request.app.state.base(request)}/signed-in")
        except Exception as error:
            raise ArnoError(f"The provider at {oidc.issuer} cannot be used: {error!r}") from None

    @router.get("/signed-in")
    async def signed_in(request: Request) -> Response:
        try:
            token = await provider.authorize_access_token(request)
            claims = dict(token["userinfo"])
            if not {oidc.user_claim, oidc.groups_claim} <= claims.keys():  # some providers give them only when asked
                more = await provider.userinfo(token=token)
                claims = dict(more) | claims if more["sub"] == claims["sub"] else claims
        except Exception as error:
            log.warning("A sign-in failed: %s", error.error if isinstance(error, OAuthError) else type(error).__name__)
            raise NotSignedIn("The sign-in did not succeed. Try again, with cookies allowed.") from None
        groups = claims.get(oidc.groups_claim) or []
        # Only those that matter, as a cookie is small.
        groups = (settings.groups - {ANYONE, SIGNED_IN, OWNER}) & {
            *map(str, groups if isinstance(groups, list) else [groups])
        }
        is_vouched_for = oidc.user_claim != "email" or claims.get("email_verified") is not False
        to = request.session.get("to", "/")
        remember(request, Reader.known(str((is_vouched_for and claims.get(oidc.user_claim)) or claims["sub"]), groups))
        return RedirectResponse(request.app.state.prefix + to, 303)

    return router

"""Signing in, by the owner's link or by OpenID Connect. A signed cookie names the reader and their session."""

import base64
import logging
import time
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from starlette.concurrency import run_in_threadpool

from arno.collection.search.messages import Message
from arno.errors import ArnoError
from arno.portal import claimed_groups, pending_sign_ins
from arno.portal.pending_sign_ins import PendingSignIn
from arno.portal.readers import PortalReader, Tokens, secret_in
from arno.portal.refusals import NotSignedIn
from arno.site.portal_settings import ANYONE, OWNER, SIGNED_IN, Portal
from arno.system import tls

_CLOCKS_DIFFER_SECONDS = 120  # between the portal and its provider
_SIGN_IN_SECONDS = 3600  # for a reader to sign in at the provider
log = logging.getLogger("arno")


def reader_of(request: Any, tokens: Tokens) -> PortalReader:
    """Return who sent a request, by its token or else by its session.

    A session counts only for requests that change nothing, and for the portal's own forms, so that no other site can
    act with its cookie.
    """
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and token.strip():
        return tokens.reader(token.strip(), request.headers)
    if scheme.lower() == "basic" and tokens.takes_basic:
        return tokens.reader(_decoded(token), request.headers)
    if scheme and not token and scheme.lower() != "bearer":
        raise NotSignedIn("Send the token as Authorization: Bearer TOKEN.")
    session = request.session
    is_own_request = request.method in ("GET", "HEAD") or request.scope.get("has_form_token")
    if is_own_request and request.app.state.service.sessions.is_open(session.get("id", "")):
        return PortalReader.known(session["name"], session["groups"], session.get("token"))
    return tokens.visitor


def _decoded(credentials: str) -> str:
    """Return the text of base64-encoded credentials, or raise `NotSignedIn` if they cannot be decoded."""
    try:
        return base64.b64decode(credentials).decode()
    except ValueError:
        raise NotSignedIn("The user name and password cannot be read.") from None


def remember(request: Request, reader: PortalReader) -> None:
    """End the request's session, and open a new one for a reader who has just signed in."""
    forget(request)
    session = request.app.state.service.sessions.open()
    request.session.update(id=session, name=reader.name, groups=sorted(reader.groups), token=reader.token)


def forget(request: Request) -> None:
    """End the request's session. If that fails, the cookie stays, so that the reader can sign out again."""
    request.app.state.service.sessions.end(request.session.get("id", ""))
    request.session.clear()


def by_link(request: Request, tokens: Tokens) -> Response:
    """Sign a reader in by the token in a link, and redirect without it, since addresses are copied and logged."""
    remember(request, tokens.reader(request.query_params["token"], {}))
    rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    address = request.app.state.prefix + own_path(local_path(request))
    return RedirectResponse(f"{address}?{rest}" if rest else address, 303)


def local_path(request: Request) -> str:
    """Return a request's path without the portal's prefix, which a proxy may or may not have taken off."""
    path = request.url.path
    prefix = request.app.state.prefix
    if f"{path}/".startswith(f"{prefix}/"):
        return path.removeprefix(prefix) or "/"
    return path


def own_path(path: str) -> str:
    """Return the path, or "/" if a browser could take it for the address of another site."""
    return path if path.startswith("/") and not path.startswith(("//", "/\\")) and path.isprintable() else "/"


class NoSignInPending(Exception):
    """The provider answers a request that this browser did not make, or made long ago."""


class EarlierSignIn(Exception):
    """The provider vouches for someone who signed in before the portal asked."""


def _require_fresh(claims: dict[str, Any], asked: float) -> None:
    """Raise `EarlierSignIn` if the provider says that the reader signed in before `asked`, allowing for clock drift."""
    if claims.get("auth_time", asked) < asked - _CLOCKS_DIFFER_SECONDS:
        raise EarlierSignIn


def routes(settings: Portal) -> APIRouter:
    """Return the route for signing out and, if the portal has an OpenID Connect provider, the routes for signing in."""
    router = APIRouter(include_in_schema=False)

    def sign_out_here(request: Request) -> Response:
        forget(request)
        return pending_sign_ins.drop_all(request, RedirectResponse(f"{request.app.state.prefix}/", 303))

    if not (oidc := settings.oidc):
        router.post("/sign-out")(sign_out_here)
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

    @router.post("/sign-out")
    async def sign_out(request: Request) -> Response:
        is_from_provider = "id" in request.session and not request.session["token"]
        home = await run_in_threadpool(sign_out_here, request)
        try:
            metadata = await provider.load_server_metadata() if is_from_provider else {}
        except Exception as error:
            log.warning("A reader could not be signed out at the provider: %s", type(error).__name__)
            return home
        if not (endpoint := metadata.get("end_session_endpoint")):
            return home
        separator = "&" if "?" in endpoint else "?"
        address = f"{endpoint}{separator}{urlencode({'client_id': oidc.client_id})}"
        # The pages' policy lets no form lead to another site, even by a redirect.
        onward = HTMLResponse("<!doctype html>", headers={"Refresh": f"0; url={address}"})
        return pending_sign_ins.drop_all(request, onward)

    async def is_signed_in(request: Request) -> bool:
        return await run_in_threadpool(request.app.state.service.sessions.is_open, request.session.get("id", ""))

    def callback_address(request: Request) -> str:
        return f"{request.app.state.base(request)}/signed-in"

    @router.get("/sign-in")
    async def sign_in(request: Request, to: str = "/") -> Response:
        to = own_path(to)[:1500]
        if await is_signed_in(request):  # The reader has done so in another tab.
            return RedirectResponse(request.app.state.prefix + to, 303)
        try:
            # The provider's own session may be that of the last person at this browser.
            asking = await provider.create_authorization_url(
                callback_address(request), prompt="login", max_age=_CLOCKS_DIFFER_SECONDS
            )
        except Exception as error:
            raise ArnoError(f"The provider at {oidc.issuer} cannot be used: {error!r}") from None
        response = RedirectResponse(asking["url"], 302)
        pending = PendingSignIn(to=to, asked=time.time(), nonce=asking["nonce"], code_verifier=asking["code_verifier"])
        pending_sign_ins.keep(request, response, asking["state"], pending)
        return response

    @router.get("/signed-in")
    async def signed_in(request: Request, state: str = "") -> Response:
        pending = pending_sign_ins.find(request, state)
        if not pending and await is_signed_in(request):  # The reader has gone back to a sign-in that is complete.
            return RedirectResponse(f"{request.app.state.prefix}/", 303)
        try:
            if not pending or time.time() - pending.asked > _SIGN_IN_SECONDS:
                raise NoSignInPending
            proofs = {"nonce": pending.nonce, "code_verifier": pending.code_verifier}
            await provider.save_authorize_data(request, state=state, redirect_uri=callback_address(request), **proofs)
            token = await provider.authorize_access_token(request)
            claims = dict(token["userinfo"])
            _require_fresh(claims, pending.asked)
            if not {oidc.user_claim, oidc.groups_claim} <= claims.keys():  # some providers give them only when asked
                more = await provider.userinfo(token=token)
                if more["sub"] == claims["sub"]:
                    claims = dict(more) | claims
        except Exception as error:
            log.warning("A sign-in failed: %s", error.error if isinstance(error, OAuthError) else type(error).__name__)
            raise NotSignedIn(Message("The sign-in did not succeed. Try again, with cookies allowed.")) from None
        # Keep only the groups that the settings, a rollout or an assistant name, since a cookie is small.
        of_assistants = await run_in_threadpool(request.app.state.service.assistants.groups)
        named = settings.groups | request.app.state.gateway.groups_on_trial() | of_assistants
        groups = claimed_groups.groups_among(named - {ANYONE, SIGNED_IN, OWNER}, claims, oidc)
        is_vouched_for = oidc.user_claim != "email" or claims.get("email_verified") is not False
        name = str((is_vouched_for and claims.get(oidc.user_claim)) or claims["sub"])
        await run_in_threadpool(remember, request, PortalReader.known(name, groups))
        response = RedirectResponse(request.app.state.prefix + pending.to, 303)
        pending_sign_ins.drop(request, response, state)
        return response

    return router

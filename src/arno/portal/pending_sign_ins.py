"""The sign-ins that a browser has begun at the provider. Each has a signed cookie, so that two tabs do not collide."""

from dataclasses import asdict, dataclass

from fastapi import Request
from fastapi.responses import Response
from itsdangerous import BadData, URLSafeSerializer

_PREFIX = "arno-sign-in-"
_MOST_BYTES = 4000  # of all such cookies. A proxy refuses a request whose headers are much longer.


@dataclass(frozen=True)
class PendingSignIn:
    """What the portal must remember while the reader is at the provider."""

    to: str  # the page that the reader asked for
    asked: float
    nonce: str
    code_verifier: str


def keep(request: Request, response: Response, state: str, pending: PendingSignIn) -> None:
    """Have the browser keep a sign-in under its `state`. The oldest ones are dropped if there are too many."""
    value = _serializer(request, state).dumps(asdict(pending))
    is_secure = request.app.state.base(request).startswith("https://")
    response.set_cookie(_PREFIX + state, value, path=request.app.state.prefix or "/", httponly=True, secure=is_secure)
    size = len(value)
    for other in reversed(_states(request)):  # A browser sends its older cookies first.
        size += len(_PREFIX + other + request.cookies[_PREFIX + other])
        if size > _MOST_BYTES:
            drop(request, response, other)


def find(request: Request, state: str) -> PendingSignIn | None:
    """Return the sign-in that has a state, or None if this browser began no such sign-in."""
    try:
        return PendingSignIn(**_serializer(request, state).loads(request.cookies.get(_PREFIX + state, "")))
    except BadData:
        return None


def destination(request: Request) -> str:
    """Return the page that the reader wanted when beginning the sign-in which the provider answers in a request.

    Some providers refuse without naming the sign-in, so the latest is taken. With none, this is the home page.
    """
    states = [request.query_params.get("state", ""), *reversed(_states(request))]
    return next((pending.to for state in states if (pending := find(request, state))), "/")


def drop(request: Request, response: Response, state: str) -> None:
    """Have the browser forget one sign-in."""
    response.delete_cookie(_PREFIX + state, path=request.app.state.prefix or "/")


def drop_all(request: Request, response: Response) -> Response:
    """Have the browser forget every sign-in that it has begun, and return the response."""
    for state in _states(request):
        drop(request, response, state)
    return response


def _states(request: Request) -> list[str]:
    """Return the state of each sign-in that the browser has a cookie for."""
    states = (name.removeprefix(_PREFIX) for name in request.cookies if name.startswith(_PREFIX))
    return [state for state in states if state.isascii() and state.isalnum()]


def _serializer(request: Request, state: str) -> URLSafeSerializer:
    """Return what signs the cookie of one sign-in. Its signature holds for no other state."""
    return URLSafeSerializer(request.app.state.tokens.session_key(), salt=f"sign-in {state}")

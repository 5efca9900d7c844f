"""Who is calling the API, and whether the site lets them use a service."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from starlette.concurrency import run_in_threadpool

from arno.portal.gateway.api_errors import ApiError
from arno.portal.readers import PortalReader, Tokens
from arno.portal.refusals import NotSignedIn, TooOften
from arno.portal.visits import Service
from arno.services import keys
from arno.services.keys import ServiceKey
from arno.site.portal_settings import OWNER, Portal, ServiceAccess

_MOST_REMEMBERED = 50_000
_USUAL_LIMITS = ServiceAccess(groups=())


@dataclass(frozen=True)
class ApiCaller:
    """The reader who sent a request to the API, with what their key allows."""

    reader: PortalReader
    only: str | None = None  # The one service that a member of the project has made the caller's key for.
    is_cleared: bool = True  # Whether the caller's groups count for restricted models.


def access_to(settings: Portal, service: str) -> ServiceAccess | None:
    """Return what the site says of a service. Its own table goes before those with patterns."""
    patterned = (access for pattern, access in settings.services.items() if fnmatchcase(service, pattern))
    return settings.services.get(service) or next(patterned, None)


def may_use(settings: Portal, caller: ApiCaller, service: str) -> bool:
    """Tell whether a caller may use a service: by a key that was made for it, as the owner, or by a group."""
    if caller.only:
        return caller.only == service
    access = access_to(settings, service)
    return OWNER in caller.reader.groups or bool(access and not caller.reader.groups.isdisjoint(access.groups))


def limits_of(settings: Portal, caller: ApiCaller, service: str) -> ServiceAccess | None:
    """Return the limits on a caller's use of a service. The owner has none."""
    return None if OWNER in caller.reader.groups else access_to(settings, service) or _USUAL_LIMITS


class Doorkeeper:
    """Knows callers by their keys, or by the portal's tokens. A key is read from the storage only the first time."""

    def __init__(self, shared: Service, tokens: Tokens) -> None:
        self._shared = shared
        self._tokens = tokens
        self._known: dict[str, tuple[ServiceKey, ApiCaller]] = {}
        self._revoked: set[str] = set()

    def refresh(self) -> None:
        """Read which keys have been revoked. That is needless until some key has been used."""
        if self._known:
            self._revoked = keys.revoked(self._shared.workspace.storage)

    async def caller_of(self, headers: Mapping[str, str], address: str) -> ApiCaller:
        """Return who sent a request, or raise `ApiError`. Anthropic's clients send the key in a header of its own."""
        scheme, _, given = headers.get("authorization", "").partition(" ")
        secret = (given if scheme.lower() == "bearer" else headers.get("x-api-key", "")).strip()
        digest = keys.digest(secret)
        try:
            if secret and not secret.startswith(keys.PREFIX):
                return ApiCaller(self._tokens.reader(secret, headers))
            if secret and digest not in self._known:
                await run_in_threadpool(self._look_up, digest)
            key, caller = self._known[digest]
        except (NotSignedIn, KeyError):
            raise self._unknown(address, has_sent_one=bool(secret)) from None
        if digest in self._revoked or key.expires < time.time():
            raise ApiError(401, "This key has expired or was revoked. Get a new one.")
        return caller

    def _look_up(self, digest: str) -> None:
        """Read the key with this digest from the storage and remember its caller. An unknown key leaves nothing."""
        if found := keys.find(self._shared.workspace, digest):
            key, is_cleared = found
            if len(self._known) >= _MOST_REMEMBERED:
                self._known = {}
            reader = PortalReader.known(key.user, key.groups, key.id)
            self._known[digest] = (key, ApiCaller(reader, only=key.service, is_cleared=is_cleared))

    def _unknown(self, address: str, has_sent_one: bool) -> ApiError:
        """Return the refusal of a missing or unknown key, and count the try against its address's rate limit."""
        try:
            self._shared.admit(PortalReader(), address)
        except TooOften as error:
            return ApiError(429, str(error), retry_seconds=60)
        fault = "The portal does not know this key." if has_sent_one else "Send a key as Authorization: Bearer KEY."
        return ApiError(401, f"{fault} The portal's page Models gives one, and so does: arno service key NAME")

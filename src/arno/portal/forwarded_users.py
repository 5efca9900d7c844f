"""The person whom Open WebUI names in a request, by plain headers or by a JWT."""

from collections.abc import Mapping
from urllib.parse import unquote

import jwt

from arno.portal.refusals import NotSignedIn

_CLOCKS_DIFFER_SECONDS = 120  # between the portal and Open WebUI
_LONGEST_NAME = 200


def user_in(headers: Mapping[str, str], jwt_secret: str | None) -> str:
    """Return the email address or the name of the person whom the headers name, or "" if they name nobody.

    The request has come with a token whose holder is believed. With `jwt_secret`, only a JWT that is signed with that
    secret counts. Raise `NotSignedIn` for a JWT that cannot be accepted.
    """
    if signed := headers.get("x-openwebui-user-jwt"):
        named = _user_of_jwt(signed, jwt_secret)
    elif jwt_secret:
        named = ""
    else:
        named = headers.get("x-openwebui-user-email") or unquote(headers.get("x-openwebui-user-name", ""))
    return named.strip()[:_LONGEST_NAME]


def _user_of_jwt(signed: str, secret: str | None) -> str:
    """Return the person whom a JWT names. Its signature and its times are checked if there is a `secret`."""
    try:
        if secret:
            claims = jwt.decode(signed, secret, ["HS256"], issuer="open-webui", leeway=_CLOCKS_DIFFER_SECONDS)
        else:
            claims = jwt.decode(signed, options={"verify_signature": False})
    except jwt.PyJWTError as error:
        raise NotSignedIn(f"The JWT that names Open WebUI's user is not accepted: {type(error).__name__}.") from None
    named = str(claims.get("email") or claims.get("name") or "")
    return named.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair, and a record cannot.

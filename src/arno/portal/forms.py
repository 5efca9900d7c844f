"""Forms that change something. Each carries a token of its session, so that no other site can post it."""

import hashlib
import hmac
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, Request


def token_of(request: Request) -> str:
    """Return the token for the forms of a request's session. Only the holder of the session's cookie can know it."""
    return hashlib.sha256(f"form {request.session.get('id', '')}".encode()).hexdigest()


async def _posted(request: Request) -> dict[str, str]:
    """Return a form's fields. If it has its session's token, the session counts for this request."""
    fields = dict(parse_qsl((await request.body()).decode(errors="replace")))
    request.scope["has_form_token"] = hmac.compare_digest(
        fields.pop("form_token", "").encode(), token_of(request).encode()
    )
    return fields


PostedForm = Annotated[dict[str, str], Depends(_posted)]

"""The API's refusals, in the form that OpenAI's clients read."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

Send = Callable[[dict[str, Any]], Awaitable[None]]
# For each status, the outcome in the audit trail, and the error's type for the client.
_KINDS = {
    401: ("not signed in", "authentication_error"),
    403: ("forbidden", "permission_error"),
    404: ("not found", "not_found_error"),
    410: ("withdrawn", "not_found_error"),
    429: ("too often", "rate_limit_error"),
}


def outcome_of(status: int) -> str:
    """Return what the audit trail calls an answer with this status."""
    if status in _KINDS:
        return _KINDS[status][0]
    if status < 400:
        return "ok"
    return "refused" if status < 500 else "failed"


class ApiError(Exception):
    """A refusal or a failure, with its HTTP status and any time after which the client should try again."""

    def __init__(self, status: int, message: str, retry_seconds: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_seconds = retry_seconds

    @property
    def body(self) -> bytes:
        if self.status in _KINDS:
            kind = _KINDS[self.status][1]
        else:
            kind = "invalid_request_error" if self.status < 500 else "server_error"
        return json.dumps({"error": {"message": str(self), "type": kind, "param": None, "code": None}}).encode()

    async def send(self, send: Send) -> None:
        headers = {"retry-after": str(max(1, round(self.retry_seconds)))} if self.retry_seconds else {}
        if self.status == 401:
            headers["www-authenticate"] = "Bearer"
        await send_whole(send, self.status, self.body, headers)


def start_of(status: int, headers: Mapping[str, str]) -> dict[str, Any]:
    """Return the ASGI message that starts a response."""
    usual = {"content-type": "application/json", "cache-control": "no-store", "x-content-type-options": "nosniff"}
    pairs = [(name.encode(), text.encode()) for name, text in (usual | dict(headers)).items()]
    return {"type": "http.response.start", "status": status, "headers": pairs}


async def send_whole(send: Send, status: int, body: bytes, headers: Mapping[str, str] = {}) -> None:
    await send(start_of(status, {**headers, "content-length": str(len(body))}))
    await send({"type": "http.response.body", "body": body})

"""The only way in to a runtime. It admits the service's callers, and passes on the API's paths and no others."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import web

from arno.services import API_PATHS
from arno.services.replica_side import Registration
from arno.tasks.service.dialects import BadRequest
from arno.tasks.service.runtimes import Launch

_IDLE_SECONDS = 1.5
_UNDELAYED_CHUNKS = 8
_GATHERING_SECONDS = 0.05
_ADDRESS_FIELDS = ("url", "path", "image", "video", "audio", "image_url", "video_url", "audio_url", "file_url")
_PROMPT_FIELDS = ("messages", "input", "system", "instructions", "prompt")


def refusal(status: int, message: str) -> web.Response:
    """Return an error in the form that OpenAI's clients expect."""
    kind = "invalid_request_error" if status < 500 else "server_error"
    return web.json_response({"error": {"message": message, "type": kind}}, status=status)


async def _gathered(stream: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """Yield a stream's first chunks and its end at once, and what lies between at most twenty times a second.

    No reader sees the difference, and each chunk wakes programs that may share their cores with the runtime.
    """
    count = 0
    async for chunk in stream.iter_any():
        yield chunk
        count += 1
        if count >= _UNDELAYED_CHUNKS:
            with suppress(TimeoutError):
                await asyncio.wait_for(stream.wait_eof(), _GATHERING_SECONDS)


def _other_than_openai(error: bytes) -> str | None:
    """Return the words of an error that OpenAI's clients would not find, or None if it has their form."""
    with suppress(ValueError, AttributeError):
        body = json.loads(error)
        if isinstance(body.get("error"), dict):
            return None
        return str(body.get("error") or body.get("detail") or body)
    return error.decode(errors="replace") or "The runtime gave no reason."


def _require_messages(request: dict[str, Any]) -> None:
    """Raise BadRequest unless the request has a list of one or more messages, each with a role."""
    messages = request.get("messages")
    have_roles = isinstance(messages, list) and all(isinstance(each, dict) and "role" in each for each in messages)
    if not (messages and have_roles):
        raise BadRequest('messages must be a list, as in [{"role": "user", "content": "Hello"}].')


def _refuse_addresses(request: dict[str, Any]) -> None:
    """Refuse a picture or a recording that is given by an address, which the runtime would fetch from where it runs."""
    pending = [(name, request.get(name)) for name in _PROMPT_FIELDS]
    while pending:
        name, given = pending.pop()
        if isinstance(given, list):
            pending += [(name, each) for each in given]
        elif isinstance(given, dict):
            pending += [(field, each) for field, each in given.items() if not _is_models_own(given, field)]
        elif name in _ADDRESS_FIELDS and isinstance(given, str) and not given.startswith("data:"):
            raise BadRequest("Send a picture or a recording within the request, as a data: URL.")


def _is_models_own(part: dict[str, Any], field: str) -> bool:
    """Tell whether a field repeats a model's own calls of tools or citations, whose addresses no runtime fetches."""
    if field == "input":
        return part.get("type") == "tool_use"
    return field in ("tool_calls", "action", "operation", "annotations")


class Front:
    """Stands between a replica's callers and its runtime, and notes whether the runtime is busy and is answering."""

    def __init__(self, launch: Launch, session: aiohttp.ClientSession, registration: Registration) -> None:
        self.launch = launch
        self.session = session
        self.registration = registration
        self.open_requests = 0
        self.last_request = 0.0
        self.last_progress = time.monotonic()  # When the runtime last gave any part of a good answer.
        self.is_suspect = False  # A request has failed since then.
        self.is_closing = False

    @property
    def is_idle(self) -> bool:
        return not self.open_requests and time.monotonic() - self.last_request > _IDLE_SECONDS

    def note_progress(self) -> None:
        self.last_progress = time.monotonic()
        self.is_suspect = False

    def post(self, path: str, body: bytes) -> Any:
        """Check and adapt a request, and return the context manager that sends it to the runtime.

        Raise BadRequest if the request may not be passed on.
        """
        request = json.loads(body)
        if path in ("/v1/chat/completions", "/v1/messages"):
            _require_messages(request)
        _refuse_addresses(request)
        if self.launch.adapt:
            body = json.dumps(self.launch.adapt(path, request)).encode()
        return self.session.post(path, data=body)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Answer one caller's request, by refusing it or by passing it on to the runtime."""
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (self.registration.knows(token) or await asyncio.to_thread(self.registration.admits, token)):
            return refusal(401, "A replica answers only its service's own callers. Use the portal's /v1.")
        if self.is_closing:
            return refusal(503, "This replica is ending.")
        if request.path == "/ready":
            return web.Response()
        if request.method != "POST" or request.path not in API_PATHS:
            return refusal(404, "A replica has no such path.")
        self.open_requests += 1
        try:
            return await self._pass_on(request, await request.content.read())
        finally:
            self.open_requests -= 1
            self.last_request = time.monotonic()

    async def _pass_on(self, request: web.BaseRequest, body: bytes) -> web.StreamResponse:
        """Pass a request to the runtime, and its answer back. If the caller leaves, the runtime's connection closes."""
        try:
            asking = self.post(request.path, body)
        except BadRequest as error:
            return refusal(400, str(error))
        except (ValueError, TypeError, AttributeError):
            return refusal(400, "The request does not have the form that this API takes.")
        reply = None
        try:
            async with asking as answer:
                headers = {"Content-Type": answer.headers.get("Content-Type", "application/json")}
                if answer.status in (404, 405, 501):
                    return refusal(404, f"This model's runtime, {self.launch.name}, does not have {request.path}.")
                if answer.status >= 400 or answer.content_type != "text/event-stream":
                    whole = await answer.read()
                    self._note_status(answer.status)
                    if answer.status >= 400 and (said := _other_than_openai(whole)):
                        return refusal(answer.status, said)
                    return web.Response(body=whole, status=answer.status, headers=headers)
                reply = web.StreamResponse(headers=headers)
                async for chunk in _gathered(answer.content):
                    if not reply.prepared:  # Until now the caller could still be told to try another replica.
                        await reply.prepare(request)
                    await reply.write(chunk)
                    self._note_status(500 if b'{"error"' in chunk else 200)
                return reply
        except (aiohttp.ClientError, ConnectionError):
            self.is_suspect = True
            if reply is not None and reply.prepared and request.transport:
                request.transport.abort()  # A stream that was cut must not seem whole.
            return refusal(502, "The runtime did not answer.")

    def _note_status(self, status: int) -> None:
        """Count a good answer as progress and a server's error as suspect. A caller's mistake counts as neither."""
        if status < 400:
            self.note_progress()
        elif status >= 500:
            self.is_suspect = True

"""Each assistant as a model of the API, so that a chat program such as Open WebUI can use it as it is."""

import json
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from arno.portal import refusals
from arno.portal.assistants import asking
from arno.portal.assistants.conversations import ShownAnswer
from arno.portal.assistants.directory import OpenAssistant
from arno.portal.gateway import api_errors, offers
from arno.portal.gateway.admission import ApiCaller
from arno.portal.gateway.api_errors import ApiError, Send
from arno.portal.gateway.api_request import ApiRequest
from arno.portal.visits import Service, Visit

_SOURCES = "\n\n---\n"
_CHORE = "### Task:"  # Open WebUI starts its request for a chat's title or tags with these words.
_MARKDOWN_SIGN = re.compile(r"[\\`*_\[\]<>!$#|~&]")


def _is_allowed(assistant: OpenAssistant, caller: ApiCaller) -> bool:
    """Tell whether a caller's key reaches an assistant. The caller's groups are checked by `asking.may_use`."""
    is_cleared = caller.is_cleared or assistant.rollout.sensitivity != "restricted"
    return caller.only in (None, assistant.name) and is_cleared


def names_for(shared: Service, caller: ApiCaller) -> list[str]:
    """Return the names of the assistants that a caller may use."""
    allowed = (each for each in shared.assistants.all().values() if _is_allowed(each, caller))
    return [each.name for each in allowed if asking.may_use(shared, each, caller.reader)]


async def answer(shared: Service, assistant: OpenAssistant, request: ApiRequest, send: Send) -> None:
    """Answer the last message of a chat. The client keeps the conversation, so nothing of it is stored."""
    if not _is_allowed(assistant, request.caller):
        raise offers.no_such_model(request.model)
    if request.path != "/v1/chat/completions":
        raise ApiError(400, "An assistant answers at /v1/chat/completions.")
    question, earlier = _question_in(request.body.get("messages"))
    visit = Visit(shared, request.caller.reader, "api", base=request.base)
    parts = asking.in_threads(asking.ask(visit, assistant.name, question, request.conversation, earlier))
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(request.time), "model": assistant.name}
    async with aclosing(parts):  # type: ignore[type-var]
        try:
            await anext(parts)
            if request.body.get("stream"):
                return await _stream(parts, head | {"object": "chat.completion.chunk"}, send)
            *_, whole = [part async for part in parts]
        except refusals.FAILURES as error:
            raise _as_api_error(error) from None
    assert isinstance(whole, ShownAnswer)
    message = {"role": "assistant", "content": whole.text + _sources(whole)}
    body = head | {"object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
    await api_errors.send_whole(send, 200, json.dumps(body | _facts(whole)).encode())


async def _stream(parts: AsyncIterator[str | ShownAnswer], head: dict[str, Any], send: Send) -> None:
    """Send an answer's parts as the events of a streamed chat completion. Each event has the fields of `head`."""

    async def event(data: str) -> None:
        await send({"type": "http.response.body", "body": f"data: {data}\n\n".encode(), "more_body": True})

    def chunk(delta: dict[str, str], ending: str | None = None) -> dict[str, Any]:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": ending}]}

    await send(api_errors.start_of(200, {"content-type": "text/event-stream", "x-accel-buffering": "no"}))
    await event(json.dumps(chunk({"role": "assistant", "content": ""})))
    try:
        async for part in parts:
            await event(json.dumps(chunk({"content": part if isinstance(part, str) else _sources(part)})))
            if isinstance(part, ShownAnswer):
                await event(json.dumps(chunk({}, "stop") | _facts(part)))
        await event("[DONE]")
    except refusals.FAILURES as error:
        await event(_as_api_error(error).body.decode())
    await send({"type": "http.response.body", "body": b""})


def _as_api_error(error: BaseException) -> ApiError:
    if isinstance(error, asking.Unavailable):
        return ApiError(503, "The assistant's model is not answering just now.", retry_seconds=30)
    return ApiError(refusals.kind_of(error)[0], refusals.words_for(error))


def _question_in(messages: Any) -> tuple[str, list[str]]:
    """Return a chat's last question and the earlier ones. System messages are ignored: only a teacher instructs."""
    if not (isinstance(messages, list) and messages and all(isinstance(each, dict) for each in messages)):
        raise ApiError(400, 'messages must be a list, as in [{"role": "user", "content": "Hello"}].')
    if messages[-1].get("role") != "user":
        raise ApiError(400, "The last message must be the user's.")
    *earlier, question = (_text_of(message) for message in messages if message.get("role") == "user")
    if question.startswith(_CHORE):
        raise ApiError(
            400, "An assistant answers questions about its documents. Give the chat program's chores to another model."
        )
    return question, earlier


def _text_of(message: dict[str, Any]) -> str:
    """Return a message's text, whether it is one string or a list of parts. Raise `ApiError` for anything else."""
    content = message.get("content") or ""
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        return "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise ApiError(400, "An assistant takes only text.")
    return content


def _sources(answer: ShownAnswer) -> str:
    """Return the list of an answer's sources in Markdown, with any markup in their titles and quotations escaped."""

    def plain(text: str) -> str:
        return _MARKDOWN_SIGN.sub(r"\\\g<0>", " ".join(text.split()))

    lines = []
    for each in answer.citations:
        title = ", ".join(filter(None, (each.title, each.label)))
        lines.append(f"{each.number}. [{plain(title)}](<{each.link}>): “{plain(each.quote)}”")
    return _SOURCES + "\n".join(lines) if lines else ""


def _facts(answer: ShownAnswer) -> dict[str, Any]:
    """Return the fields that a program can read in place of the list of sources."""
    fields = {"number", "source", "title", "label", "quote", "link"}
    return {
        "arno": {"found": answer.found, "citations": [each.model_dump(include=fields) for each in answer.citations]}
    }

"""The routes under `/v1`. They are plain ASGI, ahead of the portal's pages, since each token passes through them."""

import asyncio
import hmac
import json
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from typing import Any

import aiohttp
from starlette.concurrency import run_in_threadpool

from arno.namespace.audit import Event, ServedRequest, Unrecorded
from arno.portal.gateway import admission, answer_limits, api_errors, assistant_models, offers
from arno.portal.gateway.admission import ApiCaller
from arno.portal.gateway.api_errors import ApiError, Send
from arno.portal.gateway.api_request import ApiRequest
from arno.portal.gateway.exchange import Exchange
from arno.portal.gateway.offers import Offer
from arno.portal.gateway.upkeep import GatewayState
from arno.portal.readers import Tokens
from arno.portal.refusals import FAILURES
from arno.portal.visits import Service
from arno.services import API_PATHS, MOST_REQUEST_BYTES

_BYTES_A_TOKEN = 3  # This gives a high guess at a prompt's tokens.
_FRESH_SECONDS = 0.2
_ONWARD_HEADERS = ("anthropic-version", "anthropic-beta")


class Gateway:
    """The handler of the requests under `/v1`. It answers only while `running`."""

    def __init__(self, shared: Service, tokens: Tokens, url: str | None) -> None:
        self.shared = shared
        self._url = url
        self.state = GatewayState(shared, tokens)
        self._secret = tokens.session_key().encode()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep the connections to the replicas open, and the gateway's state current, while the block runs."""
        timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=3 * self.shared.site.serving.stall_seconds)
        options: dict[str, Any] = {"cookie_jar": aiohttp.DummyCookieJar(), "skip_auto_headers": ["Accept-Encoding"]}
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=timeout, **options
        ) as session:
            self._session = session
            with self.state.kept_current():
                yield

    async def handle(self, path: str, scope: Any, receive: Any, send: Send) -> None:
        """Answer one ASGI request. `path` is its path without the portal's prefix."""
        headers = {name.decode("latin-1"): text.decode("latin-1") for name, text in scope["headers"]}
        try:
            caller = await self.state.doorkeeper.caller_of(headers, (scope.get("client") or [""])[0])
            if scope["method"] == "GET" and f"{path}/".startswith("/v1/models/"):
                await api_errors.send_whole(send, 200, await self._models(caller, path.removeprefix("/v1/models")[1:]))
            elif scope["method"] == "POST" and path in API_PATHS:
                request = self._parsed(caller, path, headers, await _body_of(receive))
                await _unless_the_client_leaves(receive, self._answer(request, send))
            else:
                raise ApiError(404, f"The API has GET /v1/models, and POST at {', '.join(API_PATHS)}.")
        except ApiError as error:
            await error.send(send)
        except FAILURES:
            await ApiError(503, "The portal cannot reach its storage just now.", retry_seconds=10).send(send)

    def usable(self, caller: ApiCaller) -> list[tuple[Offer, str]]:
        """Return each model that a caller may use, by its name in the API, with what offers it."""
        allowed = (
            offer for offer in self.state.offers.all() if admission.may_use(self.shared.settings, caller, offer.name)
        )
        return [(offer, name) for offer in allowed for name in offer.names_for(caller)]

    def groups_on_trial(self) -> set[str]:
        """Return the groups whose conversations go to a candidate."""
        return {offer.plan.group for offer in self.state.offers.services.values() if offer.plan.group}

    async def _models(self, caller: ApiCaller, only: str) -> bytes:
        """Return the JSON list of the models that a caller may use, or of the one model that `only` names."""
        await run_in_threadpool(self.state.refresh, _FRESH_SECONDS)
        owner = self.shared.site.project
        names = [name for _, name in self.usable(caller)]
        names += await run_in_threadpool(assistant_models.names_for, self.shared, caller)
        models = {name: {"id": name, "object": "model", "created": 0, "owned_by": owner} for name in names}
        if only and only not in models:
            raise offers.no_such_model(only)
        return json.dumps(models[only] if only else {"object": "list", "data": list(models.values())}).encode()

    def _parsed(self, caller: ApiCaller, path: str, headers: Mapping[str, str], raw: bytes) -> ApiRequest:
        """Return a request with its body parsed and its conversation named. Raise `ApiError` if it names no model."""
        try:
            body = json.loads(raw)
        except (ValueError, RecursionError) as error:
            raise ApiError(400, f"The request is not JSON in UTF-8: {error}") from None
        if not (isinstance(body, dict) and isinstance(body.get("model"), str)):
            raise ApiError(400, 'The request must be a JSON object that names a "model". /v1/models lists them.')
        base = self._url or f"http://{headers.get('host', '')}"
        named = headers.get("x-arno-conversation") or headers.get("x-openwebui-chat-id")
        conversation = named[:200] if named else self._conversation_of(caller, body)
        return ApiRequest(caller, path, headers, raw, body, conversation, time.time(), base)

    def _conversation_of(self, caller: ApiCaller, body: dict[str, Any]) -> str:
        """Return an id that all the turns of a chat share: a keyed hash of the caller and the first question."""
        turns = body.get("messages") or body.get("input")
        first_question = turns
        if isinstance(turns, list):
            questions = (turn for turn in turns if isinstance(turn, dict) and turn.get("role") == "user")
            first_question = next(questions, None)
        opening = f"{caller.reader.name} {first_question}"
        return hmac.digest(self._secret, opening.encode(errors="replace"), "sha256").hex()[:16]

    async def _offer_for(self, request: ApiRequest) -> Offer:
        """Return the service or the server that a request names. Raise `ApiError` if there is none."""
        name = request.model.partition(":")[0]
        offer = self.state.offers.find(name)
        if not (offer and offer.names_for(request.caller)):  # It may have been started a moment ago.
            await run_in_threadpool(self.state.refresh, _FRESH_SECONDS)
            offer = self.state.offers.find(name)
        if not offer:
            raise offers.no_such_model(request.model)
        return offer

    async def _answer(self, request: ApiRequest, send: Send) -> None:
        """Answer a request for a model, and record it however it ends."""
        if not self.state.offers.find(request.model.partition(":")[0]):
            assistant = (await run_in_threadpool(self.shared.assistants.all)).get(request.model)
            if assistant:
                return await assistant_models.answer(self.shared, assistant, request, send)
        offer = await self._offer_for(request)
        if self.state.requests.is_full:
            raise ApiError(503, "The audit trail cannot be written just now.", retry_seconds=30)
        settings = self.shared.settings
        exchange = None
        reservation = None
        outcome = "left"  # The client has gone, unless something else is found.
        guess = 0
        with ExitStack() as held:
            try:
                if not admission.may_use(settings, request.caller, offer.name):
                    raise offers.no_such_model(request.model)
                choices = offer.choices(request.caller, request.model, request.path, request.conversation)
                context = choices[0].context
                guess = min(len(request.raw) // _BYTES_A_TOKEN, _most_prompt_tokens(request, context))
                changes: dict[str, Any] = {}
                if limits := admission.limits_of(settings, request.caller, offer.name):
                    wanted = answer_limits.most_tokens(request.path, request.body, context)
                    quota = self.state.quotas.reserved(offer.name, request.caller.reader.name, limits, guess, wanted)
                    reservation = held.enter_context(quota)
                    if reservation.answer_tokens < wanted:
                        changes |= answer_limits.lowered(request.path, request.body, context, reservation.answer_tokens)
                await self._record_beforehand(request, offer)
                exchange = Exchange(self._session, offer, choices, send)
                await self._pass_on(request, offer, exchange, changes)
                outcome = "failed" if exchange.is_cut else api_errors.outcome_of(exchange.status)
            except ApiError as error:
                outcome = api_errors.outcome_of(error.status)
                raise
            finally:
                spent = self._record(request, offer, exchange, outcome, guess)
                if reservation:
                    reservation.spent = spent

    async def _pass_on(self, request: ApiRequest, offer: Offer, exchange: Exchange, changes: dict[str, Any]) -> None:
        """Send a request on with its own bytes, unless it needs another name, a limit, or the counts of a stream."""
        body = request.body
        if (upstream := offer.name_upstream(request.model)) != request.model:
            changes["model"] = upstream
        options = body.get("stream_options") or {}
        is_chat_stream = request.path == "/v1/chat/completions" and body.get("stream") and isinstance(options, dict)
        if is_chat_stream and not options.get("include_usage"):
            changes["stream_options"] = options | {"include_usage": True}
        headers = {name: request.headers[name] for name in _ONWARD_HEADERS if name in request.headers}
        await exchange.run(
            request.path,
            json.dumps(body | changes).encode() if changes else request.raw,
            headers | {"content-type": "application/json"},
            hides_usage="stream_options" in changes,
            wait_seconds=self.shared.site.serving.wait_seconds,
        )

    async def _record_beforehand(self, request: ApiRequest, offer: Offer) -> None:
        """Where no use may go unrecorded, store an event now, since a crash could lose the one that follows."""
        if offer.level != "restricted" and not self.shared.site.require_audit:
            return
        reader = request.caller.reader
        facts: dict[str, Any] = {"token": reader.token, "conversation": request.conversation, "route": "api"}
        event = Event(time=request.time, user=reader.name, action="read", what=offer.name, tool=request.path, **facts)
        try:
            await run_in_threadpool(self.shared.workspace.trail.record_read, event, offer.level)
        except Unrecorded:
            raise ApiError(
                503, "Each use of this model is recorded, and this could not be.", retry_seconds=30
            ) from None

    def _record(self, request: ApiRequest, offer: Offer, exchange: Exchange | None, outcome: str, guess: int) -> int:
        """Add a request to the audit trail and the metrics, and return its tokens.

        `guess` stands for the tokens of the prompt if a model worked on the request and did not count them.
        """
        served: dict[str, Any] = {}
        if exchange and (route := exchange.route):
            usage = exchange.reader.usage()
            was_worked_on = outcome in ("ok", "left") or exchange.is_cut
            served = {"model": route.label, "digest": route.digest, "replica": route.replica, "target": route.target}
            served["reason"] = exchange.reason
            served["prompt_tokens"] = usage.prompt or (guess if was_worked_on else 0)
            served["answer_tokens"] = usage.answer
        reader = request.caller.reader
        entry = ServedRequest(
            time=request.time,
            user=reader.name,
            service=offer.name,
            path=request.path,
            outcome=outcome,
            token=reader.token,
            conversation=request.conversation,
            **served,
        )
        self.state.requests.add(entry, offer.level)
        self.state.metrics.count(entry, offer.level, exchange.first_token_seconds if exchange else None)
        return entry.prompt_tokens + entry.answer_tokens


def _most_prompt_tokens(request: ApiRequest, context: int) -> int:
    """Return the most tokens that a request's prompt can have: one context, or one for each text to embed."""
    texts = request.body.get("input")
    return context * len(texts) if request.path == "/v1/embeddings" and isinstance(texts, list) else context


async def _body_of(receive: Any) -> bytes:
    """Return the whole body of an ASGI request. Raise `ApiError` as soon as it is too large."""
    chunks = []
    size = 0
    while True:
        message = await receive()
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size > MOST_REQUEST_BYTES:
            raise ApiError(413, f"A request may have {MOST_REQUEST_BYTES:,} bytes.")
        if not message.get("more_body"):
            return b"".join(chunks)


async def _unless_the_client_leaves(receive: Any, answering: Any) -> None:
    """Await `answering`, and cancel it if the client disconnects. The replica then stops generating."""
    answer = asyncio.ensure_future(answering)
    leaving = asyncio.ensure_future(receive())
    leaving.add_done_callback(lambda _: answer.cancel())
    try:
        await answer
    except asyncio.CancelledError:
        if not leaving.done():
            raise
    finally:
        leaving.cancel()


class GatewayFirst:
    """The middleware that gives the gateway the requests under `/v1`."""

    def __init__(self, app: Any, gateway: Gateway, prefix: str) -> None:
        self.app = app
        self.gateway = gateway
        self.prefix = prefix

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        path = scope.get("path", "")
        if path.startswith(f"{self.prefix}/v1/"):
            path = path.removeprefix(self.prefix)
        if scope["type"] == "http" and path.startswith("/v1/"):
            await self.gateway.handle(path, scope, receive, send)
        else:
            await self.app(scope, receive, send)

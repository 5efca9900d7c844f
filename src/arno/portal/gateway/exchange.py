"""Passing one request to a replica, and its answer back. It goes to another only while the client has seen nothing."""

import asyncio
import time
from dataclasses import dataclass

import aiohttp

from arno.portal.gateway import api_errors
from arno.portal.gateway.api_errors import ApiError, Send
from arno.portal.gateway.offers import ModelChoice, Offer
from arno.services.routes import Route
from arno.services.usage_reading import UsageReader

_NOT_TAKEN = (401, 403, 503)  # The replica is ending, or does not know this portal yet.
_MOST_ERRORS = 2  # A request is given up after it has failed on so many routes, since it may itself be the cause.
_MOST_HELD_BYTES = 2**14
_COLD_RETRY_SECONDS = 15
_CUT = ApiError(502, "The model's replica was lost before its answer ended. Ask again.")


@dataclass
class _Failure:
    """A try that gave the client nothing, so that another route may be tried."""

    route: Route
    error: bytes | None = None  # The body of the route's error, if it sent one.
    was_taken: bool = True  # False if the runtime never saw the request.


class Exchange:
    """One request's way to a model and back, with the facts that the audit trail keeps of it."""

    def __init__(self, session: aiohttp.ClientSession, offer: Offer, choices: list[ModelChoice], send: Send) -> None:
        self._session = session
        self._offer = offer
        self._choices = choices
        self._send = send
        self._began = time.monotonic()
        self._failures: list[_Failure] = []
        self.route: Route | None = None  # The last one that was tried.
        self.reader = UsageReader(is_stream=False)
        self.status = 0  # Of the response, once that has begun.
        self.is_cut = False
        self.first_token_seconds: float | None = None

    @property
    def reason(self) -> str:
        """Why the request went where it did."""
        if not self.route:
            return ""
        of_model = next(choice.reason for choice in self._choices if choice.id == self.route.model_id)
        if any(each.route is not self.route for each in self._failures):
            return f"{of_model}; another replica had failed; {self.route.reason}"
        return f"{of_model}; {self.route.reason}"

    async def run(
        self, path: str, body: bytes, headers: dict[str, str], hides_usage: bool, wait_seconds: float
    ) -> None:
        """Send the answer to the client. Raise `ApiError` if no replica gives one."""
        model_ids = [choice.id for choice in self._choices]
        tried: set[Route] = set()
        deadline = time.monotonic() + wait_seconds
        with self._offer.asking(model_ids[0]):
            while len({each.route for each in self._failures if each.was_taken}) < _MOST_ERRORS:
                if route := self._offer.choose(model_ids, tried):
                    self.route = route
                    route.open_requests += 1
                    try:
                        failure = await self._try(route, path, body, headers, hides_usage)
                    finally:
                        route.open_requests -= 1
                    if not failure:
                        return self._tally_answer(route)
                    self._failures.append(failure)
                    if failure.error or not self._offer.may_start_cold:
                        tried.add(route)
                    is_first_on_route = all(each.route is not route for each in self._failures[:-1])
                    if failure.was_taken and is_first_on_route:  # The wait for another replica starts afresh.
                        deadline = time.monotonic() + wait_seconds
                elif tried or time.monotonic() > deadline:
                    break
                else:
                    await asyncio.sleep(0.05)
        raise self._given_up()

    async def _try(
        self, route: Route, path: str, body: bytes, headers: dict[str, str], hides_usage: bool
    ) -> _Failure | None:
        """Ask one route. Return its failure, or None once the client has been answered, well or badly."""
        if route.authorization:
            headers = headers | {"authorization": route.authorization}
        try:
            async with self._session.post(
                f"{route.url}{path}", data=body, headers=headers, ssl=route.tls, allow_redirects=False
            ) as answer:
                if answer.status in _NOT_TAKEN or 300 <= answer.status < 400:
                    route.rest()
                    return _Failure(route, was_taken=False)
                if answer.status == 502:
                    route.rest()
                    return _Failure(route)
                kind = answer.headers.get("content-type", "application/json")
                onward = route.headers | {"content-type": kind}
                self.reader = UsageReader(answer.status < 400 and kind.startswith("text/event-stream"), hides_usage)
                if self.reader.is_stream:
                    return await self._stream(route, answer, onward)
                whole = await answer.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            route.rest()
            if not self.status:
                return _Failure(route, was_taken=not isinstance(error, aiohttp.ClientConnectorError))
            self.is_cut = True
            await self._send({"type": "http.response.body", "body": b"data: " + _CUT.body + b"\n\n"})
            return None
        if answer.status >= 400 and route.authorization:
            whole = whole.replace(route.authorization.removeprefix("Bearer ").encode(), b"[key]")
        if answer.status >= 500:
            return _Failure(route, whole or b"?")
        if "retry-after" in answer.headers:
            onward["retry-after"] = answer.headers["retry-after"]
        self.status = answer.status
        await api_errors.send_whole(self._send, answer.status, self.reader.passed(whole), onward)
        return None

    async def _stream(self, route: Route, answer: aiohttp.ClientResponse, headers: dict[str, str]) -> _Failure | None:
        """Pass a stream on as it comes.

        The events before the first token are held, so that a failure can be retried.
        """
        reader = self.reader
        held = b""
        async for chunk in answer.content.iter_any():
            held += reader.passed(chunk)
            if not self.status:
                if reader.has_error and not reader.has_text:
                    return _Failure(route, held)
                if not reader.has_text and len(held) < _MOST_HELD_BYTES:
                    continue
                await self._begin_stream(headers)
            if held:
                await self._send({"type": "http.response.body", "body": held, "more_body": True})
                held = b""
        if not self.status:
            await self._begin_stream(headers)
        self.is_cut = reader.has_error
        await self._send({"type": "http.response.body", "body": held + reader.rest()})
        return None

    async def _begin_stream(self, headers: dict[str, str]) -> None:
        self.status = 200
        self.first_token_seconds = time.monotonic() - self._began
        # The added header tells nginx to pass each piece on at once.
        await self._send(api_errors.start_of(200, headers | {"x-accel-buffering": "no"}))

    def _tally_answer(self, route: Route) -> None:
        """Count the answer. A model that failed where another then did well has that counted against it."""
        usage = self.reader.usage()
        self._offer.tally(route.model_id, self.is_cut, self.first_token_seconds, usage.prompt + usage.answer)
        if self.status < 400:
            for model_id in {failure.route.model_id for failure in self._failures} - {route.model_id}:
                self._offer.tally(model_id, has_failed=True)

    def _given_up(self) -> ApiError:
        """Return the error for a request that nothing answered.

        The failure counts against the model that was tried last, or against the main one if none was tried.
        """
        self._offer.tally(self._failures[-1].route.model_id if self._failures else self._main_id(), has_failed=True)
        self.reader = UsageReader(is_stream=False)
        if said := next((failure.error for failure in reversed(self._failures) if failure.error), None):
            return ApiError(500, f"The model failed on this request: {said[:500].decode(errors='replace').strip()}")
        if not self._offer.may_start_cold:
            return ApiError(502, f"The server behind {self._offer.name} does not answer the portal.")
        return ApiError(503, f"{self._offer.name} is starting. Try again in a moment.", _COLD_RETRY_SECONDS)

    def _main_id(self) -> str:
        return next(choice.id for choice in self._choices if not choice.is_candidate)

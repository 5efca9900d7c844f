"""Calling a service from a step or a command, with no portal and no key."""

import getpass
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import httpx

from arno.errors import ArnoError, Refused
from arno.namespace import artifacts
from arno.namespace.audit import ServedRequest
from arno.namespace.services import ServedModel
from arno.services.direct_caller import DirectCaller
from arno.services.routes import Route
from arno.services.usage_reading import UsageReader
from arno.system.waiting import pauses

_COLD_START_SECONDS = 3600


class ServiceTransport(httpx.BaseTransport):
    """Sends an HTTP client's requests to the replicas of one model of a service, and waits while there is none.

    The model is known by its `revision`, since a step's key holds that. A step never gets another model's answers.
    """

    def __init__(
        self, folder: str, revision: str, user: str | None = None, patience: float = _COLD_START_SECONDS
    ) -> None:
        self._revision = revision
        self._user = user or getpass.getuser()
        self._patience = patience
        self._caller = DirectCaller.held(artifacts.current().storage, folder)
        self._router = self._caller.router

    def close(self) -> None:
        self._caller.release()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        """Try the model's replicas in turn until one takes the request, and raise once `patience` has run out."""
        request.read()
        tried: list[Route] = []
        with ExitStack() as held:
            model = self._model()
            held.enter_context(self._router.asking(model.id))
            for _ in pauses(self._patience, longest=0.25):
                if not (route := self._router.choose([self._model().id], tried)):
                    tried.clear()
                    continue
                tried.append(route)
                if response := self._send(request, route, held):
                    return response
        raise ArnoError(f"The service {self._router.plan.name} has no replica that answers. See: arno service list")

    def _model(self) -> ServedModel:
        """Return the model that this transport is for, and refuse if the service no longer serves it."""
        plan = self._router.plan
        for model in (plan.main, plan.candidate):
            if model and model.revision == self._revision and not plan.is_stopped:
                return model
        raise Refused(f"The service {plan.name} no longer has the model that this work began with. {plan.news}")

    def _send(self, request: httpx.Request, route: Route, held: ExitStack) -> httpx.Response | None:
        """Send a request one way, and return the response, or None if the replica did not take the request.

        The response takes over what `held` holds, until it is closed.
        """
        headers = {"Authorization": str(route.authorization), "Content-Type": "application/json"}
        url = f"{route.url}{request.url.path}"
        onward = httpx.Request(
            request.method, url, headers=headers, content=request.content, extensions=request.extensions
        )
        began = time.time()
        route.open_requests += 1
        with ExitStack() as counted:
            counted.callback(_one_less, route)
            try:
                response = self._caller.transport_for(route).handle_request(onward)
            except (httpx.NetworkError, httpx.ConnectTimeout, httpx.RemoteProtocolError):
                route.rest()
                return None
            if response.status_code in (502, 503):
                response.close()
                route.rest()
                return None
            reader = UsageReader(is_stream="event-stream" in response.headers.get("content-type", ""))
            conversation = request.headers.get("x-arno-conversation") or os.environ.get("ARNO_CONVERSATION")
            held.callback(self._record, route, request.url.path, began, response.status_code, reader, conversation)
            held.push(counted.pop_all())
        response.headers.update(route.headers)
        response.stream = _Watched(response.stream, reader, held.pop_all())
        return response

    def _record(
        self, route: Route, path: str, began: float, status: int, reader: UsageReader, conversation: str | None
    ) -> None:
        """Note a request that has ended, for the audit trail and for the service's objective."""
        plan = self._router.plan
        usage = reader.usage()
        facts: dict[str, Any] = {"model": route.label, "digest": route.digest, "replica": route.replica}
        entry = ServedRequest(
            time=began,
            user=self._user,
            service=plan.name,
            path=path,
            outcome="ok" if status < 400 else "refused" if status < 500 else "failed",
            conversation=conversation,
            target=route.target,
            reason=f"the caller named this model; {route.reason}",
            prompt_tokens=usage.prompt,
            answer_tokens=usage.answer,
            **facts,
        )
        self._caller.log.add(entry, plan.sensitivity)
        self._router.tally(route.model_id, has_failed=status >= 500, tokens=usage.prompt + usage.answer)


def _one_less(route: Route) -> None:
    route.open_requests -= 1


class _Watched(httpx.SyncByteStream):
    """A response's body, which is shown to a `UsageReader` as it passes. Closing it closes `held` too."""

    def __init__(self, stream: Any, reader: UsageReader, held: ExitStack) -> None:
        self._stream = stream
        self._reader = reader
        self._held = held

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._stream:
            yield self._reader.passed(chunk)
        yield self._reader.rest()

    def close(self) -> None:
        with self._held:
            self._stream.close()

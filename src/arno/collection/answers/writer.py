"""`Writer`: the client that has a chat model write an answer."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import httpx

from arno.errors import ArnoError, Refused
from arno.models.inference_server import PATIENCE_SECONDS, InferenceServer

MOST_TOKENS = 600
_CHARACTERS_IN_A_TOKEN = 4  # for a server that does not count


class Draft:
    """The text that a model is writing, which comes in pieces as the draft is iterated.

    `route` has the response's `X-Arno-*` headers. `is_cut_short` tells whether the model ran into the limit of tokens.
    """

    def __init__(self, response: httpx.Response, title: str, prompt_characters: int) -> None:
        self.route = {name: value for name, value in response.headers.items() if name.startswith("x-arno-")}
        self.is_cut_short = False
        self._response = response
        self._title = title
        self._characters = prompt_characters
        self._counted_tokens: int | None = None

    @property
    def tokens(self) -> int:
        """The tokens read and written, by the server's count, or by an estimate while the server has given none."""
        return self._counted_tokens or self._characters // _CHARACTERS_IN_A_TOKEN

    def __iter__(self) -> Iterator[str]:
        is_finished = False
        for line in self._response.iter_lines():
            field, _, value = line.partition(":")
            if field != "data" or value.strip() == "[DONE]":
                continue
            event = self._parsed(value)
            self._counted_tokens = (event.get("usage") or {}).get("total_tokens") or self._counted_tokens
            for choice in event.get("choices") or ():
                if reason := choice.get("finish_reason"):
                    is_finished = True
                    self.is_cut_short = reason == "length"
                if piece := (choice.get("delta") or {}).get("content"):
                    self._characters += len(piece)
                    yield piece
        if not is_finished:
            raise ArnoError(f"{self._title} broke off its answer. Ask again.")

    def _parsed(self, data: str) -> dict[str, Any]:
        """Return one event of the stream. The text of an error is not passed on, since it may quote the passages."""
        try:
            event = json.loads(data)
        except ValueError:
            event = None
        if not isinstance(event, dict) or event.get("error"):
            raise ArnoError(f"{self._title} failed while it wrote its answer. See its log.")
        return event


class Writer:
    """A chat model that writes answers. Threads may share it, and its owner closes it.

    `server` is what `server_named` or `of_service` gives. The caller checks that it is cleared for the passages. A
    service records each request under `user` and `conversation`, and `patience` is how many seconds to wait for one of
    its replicas.
    """

    def __init__(
        self,
        server: dict[str, Any],
        user: str | None = None,
        conversation: str | None = None,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        self._model = server["model"]
        self._key = ""
        self._headers = {}
        if "folder" in server:
            from arno.services.step_client import ServiceTransport

            self._title = f"The service {server['name']}"
            transport = ServiceTransport(server["folder"], server["revision"], user, patience)
            self._client = httpx.Client(base_url=server["url"], timeout=300, transport=transport, trust_env=False)
            if conversation:
                self._headers = {"X-Arno-Conversation": conversation}
        else:
            site_server = InferenceServer(server)
            self._title = site_server.title
            self._key = site_server.key
            self._client = site_server.client()

    @contextmanager
    def drafting(self, messages: Sequence[dict[str, str]]) -> Iterator[Draft]:
        """Send a chat's messages, and give the model's draft. Leaving the block stops the model."""
        body = {"model": self._model, "messages": list(messages), "temperature": 0, "max_tokens": MOST_TOKENS}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        try:
            with self._client.stream("POST", "chat/completions", json=body, headers=self._headers) as response:
                if not response.is_success:
                    raise self._failure(response)
                yield Draft(response, self._title, sum(len(message["content"]) for message in messages))
        except httpx.TransportError as error:
            raise ArnoError(f"{self._title} does not answer ({type(error).__name__}).") from None

    def _failure(self, response: httpx.Response) -> ArnoError:
        """Return the error for a response that is no answer, with the server's own words and without its key."""
        response.read()
        said = response.text.replace(self._key, "[key]") if self._key else response.text
        kind = Refused if response.is_client_error else ArnoError
        return kind(f"{self._title} refused with status {response.status_code}: {said.strip()[:300]}")

    def close(self) -> None:
        """Close the connections, and for a service write the record of the requests."""
        self._client.close()

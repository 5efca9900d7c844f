"""Leaving a request's stop string out of its answer, as OpenAI's API does and transformers does not."""

from collections.abc import Callable, Sequence
from typing import Any

import torch


def generate_without_stop(generate: Callable[..., Any], tokenizer: Any, options: dict[str, Any]) -> Any:
    """Call a model's `generate`, and return and stream only the tokens before the first of its `stop_strings`."""
    given = options.get("stop_strings") or []
    stops = [given] if isinstance(given, str) else list(given)
    if not stops:
        return generate(**options)
    if options.get("streamer"):
        options = options | {"streamer": _StreamUntilStop(options["streamer"], tokenizer, stops)}
    [whole] = generate(**options).tolist()
    start = options["input_ids"].shape[-1]
    return torch.tensor([whole[:start] + _before_stop(tokenizer, whole[start:], stops)])


def _before_stop(tokenizer: Any, tokens: list[int], stops: Sequence[str]) -> list[int]:
    """Return the tokens of the text before the first stop string, which may start within a token."""
    text = tokenizer.decode(tokens)
    end = min((text.index(stop) for stop in stops if stop in text), default=len(text))
    kept = list(tokens)
    while len(tokenizer.decode(kept)) > end:
        kept.pop()
    rest = text[len(tokenizer.decode(kept)) : end]
    return kept + tokenizer.encode(rest, add_special_tokens=False)


class _StreamUntilStop:
    """A streamer that holds back the tokens which may be the start of a stop string."""

    def __init__(self, streamer: Any, tokenizer: Any, stops: Sequence[str]) -> None:
        self.streamer = streamer
        self.tokenizer = tokenizer
        self.stops = stops
        self.beginnings = tuple(stop[:length] for stop in stops for length in range(1, len(stop)))
        self.has_prompt = False
        self.tokens: list[int] = []
        self.sent = 0

    def put(self, value: Any) -> None:
        if not self.has_prompt:
            self.has_prompt = True
            self.streamer.put(value)
            return
        self.tokens += value.tolist()
        text = self.tokenizer.decode(self.tokens)
        may_be_stopping = text.endswith((*self.beginnings, "\N{REPLACEMENT CHARACTER}"))
        if not (may_be_stopping or any(stop in text for stop in self.stops)):
            self._send(self.tokens)

    def end(self) -> None:
        self._send(_before_stop(self.tokenizer, self.tokens, self.stops))
        self.streamer.end()

    def _send(self, tokens: list[int]) -> None:
        if tokens[self.sent :]:
            self.streamer.put(torch.tensor(tokens[self.sent :]))
            self.sent = len(tokens)

"""Holding `generate` to a grammar, with llguidance."""

from typing import Any

import numpy as np
import torch
from llguidance import LLMatcher


class Constraint:
    """For one batch. `mask` is its logits processor, and `advance` its stopping criterion.

    What the grammar leaves no choice in is not asked of the model: `opening` joins the prompt, and a row ends as soon
    as the rest of its answer is forced.
    """

    def __init__(self, fresh: LLMatcher, rows: int) -> None:
        first = fresh.deep_copy()
        self.opening: list[int] = first.compute_ff_tokens()
        first.consume_tokens(self.opening)
        self.matchers = [first.deep_copy() for _ in range(rows)]
        self.written = [list(self.opening) for _ in range(rows)]
        self.ended = [False] * rows

    def mask(self, ids: Any, scores: Any) -> Any:
        allowed = np.ones(scores.shape, bool)
        for row, matcher in enumerate(self.matchers):
            if not self.ended[row]:
                bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
                allowed[row] = np.unpackbits(bits, count=scores.shape[1], bitorder="little")
        return scores.masked_fill(torch.from_numpy(~allowed).to(scores.device), -torch.inf)

    def advance(self, ids: Any, scores: Any, **_: Any) -> Any:
        for row, token in enumerate(ids[:, -1].tolist()):
            if self.ended[row]:
                continue
            (matcher := self.matchers[row]).consume_token(token)
            self.written[row].append(token)
            if rest := [] if matcher.is_stopped() else matcher.compute_ff_tokens():
                (ahead := matcher.deep_copy()).consume_tokens(rest)
                if ahead.is_stopped():
                    self.matchers[row], matcher = ahead, ahead
                    self.written[row] += rest
            self.ended[row] = matcher.is_stopped()
        return torch.tensor(self.ended, device=ids.device)

    def is_whole(self, row: int) -> bool:
        return self.ended[row] and not self.matchers[row].is_error()

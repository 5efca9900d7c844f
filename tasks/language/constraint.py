"""Holding `generate` to a grammar, with llguidance."""

from typing import Any

import numpy as np
import torch
from llguidance import LLMatcher


class Constraint:
    """A constraint that holds one batch of `generate` to a grammar.

    `mask` is the logits processor, and `advance` is the stopping criterion.

    The model is not asked for tokens that the grammar leaves no choice in: `opening` joins the prompt, and a row ends
    as soon as the rest of its answer is forced.
    """

    def __init__(self, fresh: LLMatcher, rows: int) -> None:
        first = fresh.deep_copy()
        self.opening: list[int] = first.compute_ff_tokens()
        first.consume_tokens(self.opening)
        self.matchers = [first.deep_copy() for _ in range(rows)]
        self.written = [list(self.opening) for _ in range(rows)]
        self.ended = [False] * rows

    def mask(self, ids: Any, scores: Any) -> Any:
        """Return the scores with minus infinity for each token that the grammar does not allow next."""
        allowed = np.ones(scores.shape, bool)
        for row, matcher in enumerate(self.matchers):
            if not self.ended[row]:
                bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
                allowed[row] = np.unpackbits(bits, count=scores.shape[1], bitorder="little")
        return scores.masked_fill(torch.from_numpy(~allowed).to(scores.device), -torch.inf)

    def advance(self, ids: Any, scores: Any, **_: Any) -> Any:
        """Give each row's newest token to the row's matcher, and return which rows have ended."""
        for row, token in enumerate(ids[:, -1].tolist()):
            if self.ended[row]:
                continue
            matcher = self.matchers[row]
            matcher.consume_token(token)
            self.written[row].append(token)
            forced = [] if matcher.is_stopped() else matcher.compute_ff_tokens()
            if forced:
                ahead = matcher.deep_copy()
                ahead.consume_tokens(forced)
                if ahead.is_stopped():  # The forced tokens finish the answer, so the model need not write them.
                    matcher = ahead
                    self.matchers[row] = ahead
                    self.written[row] += forced
            self.ended[row] = matcher.is_stopped()
        return torch.tensor(self.ended, device=ids.device)

    def is_whole(self, row: int) -> bool:
        """Tell whether a row's answer has ended without breaking the grammar."""
        return self.ended[row] and not self.matchers[row].is_error()

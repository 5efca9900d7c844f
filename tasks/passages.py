"""Cutting a text into passages that fit a model's window, with nothing lost."""

import re
from collections.abc import Iterator
from typing import Any

_CHARACTERS_A_TOKEN = 12  # more than nearly any text has, so that a window's worth is tokenised and not the whole


def cut(text: str, tokenizer: Any, limit: int) -> Iterator[tuple[str, int]]:
    """Passages of at most `limit` tokens, with their lengths. They end at a sentence if they can, else at a word."""

    def offsets(piece: str) -> list[tuple[int, int]]:
        return tokenizer(piece, add_special_tokens=False, return_offsets_mapping=True, verbose=False)["offset_mapping"]

    start = 0
    while start < len(text):
        span = limit * _CHARACTERS_A_TOKEN
        while len(tokens := offsets(text[start : start + span])) <= limit and start + span < len(text):
            span *= 2
        piece = text[start : start + span]
        # A piece can tokenise longer alone than within the text, so each cut is checked.
        while len(tokens) > limit and len(piece) > 1:
            piece = piece[: _boundary(piece, max(1, min(tokens[limit][0], len(piece) - 1)))].rstrip() or piece[0]
            tokens = offsets(piece)
        yield piece, len(tokens)
        start += len(piece)
        while start < len(text) and text[start].isspace():
            start += 1


def _boundary(piece: str, end: int) -> int:
    for pattern in (r"\n\s*\n", r"(?<=[.!?])\s|(?<=[。！？])", r"\n", r"\s"):  # noqa: RUF001
        places = [match.start() for match in re.finditer(pattern, piece[: end + 1]) if end // 2 < match.start() <= end]
        if places:
            return places[-1]
    return end

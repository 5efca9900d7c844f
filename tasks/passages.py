"""Cutting a text into passages that fit a model's window, with nothing lost."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from arno import Refused
from arno.retrieval import models

_CHARACTERS_A_TOKEN = 6  # more than most texts have, so that a window's worth is tokenised and not the whole


def limit(model: Any, chunk_tokens: int | None) -> int:
    """The most tokens in a passage: by default what the model's window holds beside its prompt."""
    window = model.max_seq_length - len(model.tokenizer(models.prompt(model, "document"))["input_ids"])
    if chunk_tokens is not None and not 0 <= chunk_tokens <= window:
        raise Refused(
            f"chunk_tokens is {chunk_tokens}; give 0 to keep documents whole, or at most {window} for this model."
        )
    return chunk_tokens or window


def tokenizer_of(model: Any) -> Any:
    """Without its wrapper, which costs more than the work. It is good until the model next encodes."""
    tokenizer = model.tokenizer.backend_tokenizer
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def of(
    pages: Sequence[tuple[int | None, str]], tokenizer: Any, most: int, whole: bool
) -> Iterator[tuple[int | None, str, int]]:
    """A document's passages, each with its page and its length. Of a `whole` one, only a window's worth counts."""
    if whole:
        text = "\n\n".join(text for _, text in pages)
        yield pages[0][0] if len(pages) == 1 else None, text, next(cut(text, tokenizer, most))[1]
    else:
        yield from ((page, *piece) for page, text in pages for piece in cut(text, tokenizer, most))


def cut(text: str, tokenizer: Any, limit: int) -> Iterator[tuple[str, int]]:
    """Passages of at most `limit` tokens, with their lengths. They end at a sentence if they can, else at a word."""

    def offsets(piece: str) -> list[tuple[int, int]]:
        return tokenizer.encode(piece, add_special_tokens=False).offsets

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

"""Cutting a text into passages that fit a model's window, with nothing lost."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from arno import Ref, Refused
from arno.documents import Document, Mark
from arno.models import embedding_models

_CHARACTERS_A_TOKEN = 6  # more than most texts have, so that a window's worth is tokenised and not the whole


class Passage(NamedTuple):
    """A piece of a document's text that is embedded as one."""

    passage: int  # its number within the document
    page: int | None
    labels: str | None  # as JSON, the offset in the text from which each printed page or time holds
    text: str
    tokens: int


class Cutter:
    """A cutter of documents into passages of at most `chunk_tokens` tokens.

    By default that is as many tokens as the model's window holds beside the model's prompt.
    """

    def __init__(self, model: Ref, chunk_tokens: int | None) -> None:
        loaded = embedding_models.kept(model)
        self.tokenizer = loaded.tokenizer
        self.is_whole = chunk_tokens == 0
        window = loaded.window - len(self.tokenizer.encode(loaded.prompts["document"]))
        if chunk_tokens is not None and not 0 <= chunk_tokens <= window:
            raise Refused(
                f"chunk_tokens is {chunk_tokens}; give 0 to keep documents whole, or at most {window} for this model."
            )
        self.limit = chunk_tokens or window

    def passages(self, document: Document) -> Iterator[Passage]:
        """Yield a document's numbered passages, cut page by page, or the whole document as one if `is_whole` is set."""
        if self.is_whole:
            yield self._whole(document)
            return
        number = 0
        marks = _by_page(document.marks)
        for page, text in document.pages:
            start = 0
            for piece, tokens in cut(text, self.tokenizer, self.limit):
                start = text.index(piece, start)
                labels = _labels(marks.get(page, []), start, start + len(piece))
                yield Passage(passage=number, page=page, labels=labels, text=piece, tokens=tokens)
                number += 1
                start += len(piece)

    def _whole(self, document: Document) -> Passage:
        """Return a whole document as one passage, whose length counts only what fits the model's window."""
        marks = _by_page(document.marks)
        joined = []
        start = 0
        for page, text in document.pages:
            its_number = [(0, str(page))] if page else []
            joined += [(start + offset, label) for offset, label in marks.get(page, its_number)]
            start += len(text) + 2
        page = document.pages[0][0] if len(document.pages) == 1 else None
        _, tokens = next(cut(document.text, self.tokenizer, self.limit))
        return Passage(passage=0, page=page, labels=_labels(joined, 0, start), text=document.text, tokens=tokens)


def _by_page(marks: Sequence[Mark]) -> dict[int | None, list[tuple[int, str]]]:
    """Group a document's marks by page, as pairs of an offset and a label."""
    found: dict[int | None, list[tuple[int, str]]] = {}
    for page, offset, label in marks:
        found.setdefault(page, []).append((offset, label))
    return found


def _labels(marks: list[tuple[int, str]], start: int, end: int) -> str | None:
    """Return as JSON the marks in force from `start` to `end`, with offsets from `start`, or None with no marks."""
    first = bisect_right(marks, start, key=itemgetter(0))
    last = bisect_right(marks, end - 1, key=itemgetter(0))
    within = [(max(0, offset - start), label) for offset, label in marks[max(0, first - 1) : last]]
    return json.dumps(within, ensure_ascii=False) if within else None


def cut(text: str, tokenizer: Any, limit: int) -> Iterator[tuple[str, int]]:
    """Yield passages of at most `limit` tokens, with their lengths. Each ends at a sentence, or else at a word."""

    def offsets(piece: str) -> list[tuple[int, int]]:
        """Return where each token of a piece starts and ends."""
        return tokenizer.encode(piece, add_special_tokens=False).offsets

    start = 0
    while start < len(text):
        span = limit * _CHARACTERS_A_TOKEN
        tokens = offsets(text[start : start + span])
        while len(tokens) <= limit and start + span < len(text):
            span *= 2
            tokens = offsets(text[start : start + span])
        piece = text[start : start + span]
        # A piece can tokenise longer alone than within the text, so each cut is checked.
        while len(tokens) > limit and len(piece) > 1:
            latest_end = max(1, min(tokens[limit][0], len(piece) - 1))
            piece = piece[: _boundary(piece, latest_end)].rstrip() or piece[0]
            tokens = offsets(piece)
        yield piece, len(tokens)
        start += len(piece)
        while start < len(text) and text[start].isspace():
            start += 1


def _boundary(piece: str, end: int) -> int:
    """Return where to cut a piece, at `end` or before: at a paragraph, or else a sentence, a line or a word."""
    for pattern in (r"\n\s*\n", r"(?<=[.!?])\s|(?<=[。！？])", r"\n", r"\s"):  # noqa: RUF001
        places = [match.start() for match in re.finditer(pattern, piece[: end + 1]) if end // 2 < match.start() <= end]
        if places:
            return places[-1]
    return end

"""Cutting a model's draft into statements while it is being written."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import regex

from arno.collection.answers.sentences import CODE_OR_FORMULA, LIST_MARK, prose_of, sentence_spans, unmarked

# Arno numbers the citations itself, so a model's own numbers are dropped. An index, as in `a[1] + 2`, is kept.
_OWN_CITATION = r"(?:[ \t]+|(?<=[.!?,;:\]])|^|(?=\S+(?:[.!?]|$)))\[\d{1,2}(?:, ?\d{1,2})*\](?=[\s.!?,;:\[]|$)"
_CODE_OR_CITATION = regex.compile(
    rf"(?P<kept>{CODE_OR_FORMULA.pattern}|(?<=\b\p{{L}})\[\d+\]|(?<=\p{{L}})\[\d+\](?= [^\p{{Lu}}]))|{_OWN_CITATION}"
)
_THINKING = regex.compile(r"(?s)^\s*<think>.*?(?:</think>|\Z)")
_UNCLOSED = regex.compile(r"(?:`|\$(?!\d)|\\\()[^\n]*\Z")  # inline code or a formula that is still being written
_SETTLED_CHARACTERS = 12  # A sentence is taken to have ended once so many characters follow it.


@dataclass(frozen=True)
class Statement:
    """A sentence, an item of a list or a block of code.

    `gap` is the white space before it. `lead_in` is the heading, or the words that end with a colon, that it follows.
    """

    text: str
    gap: str = " "
    lead_in: str = ""
    is_last: bool = False

    @property
    def claim(self) -> str:
        """What the statement asserts, in plain words and with its lead-in."""
        parts = (prose_of(unmarked(part)).replace("**", "") for part in (self.lead_in, self.text))
        return " ".join(" ".join(parts).split()) if prose_of(self.text) else ""


def statements_in(pieces: Iterable[str]) -> Iterator[Statement]:
    """Yield each statement of a text that comes in pieces, as soon as the statement is whole."""
    lead_in = ""
    is_lead_in_used = False
    for gap, text, is_last in _sentences_in(pieces):
        if not regex.search(r"[\p{L}\p{N}]", text):
            continue
        if text.rstrip("*").endswith(":") or text.startswith("#"):
            lead_in = text
            is_lead_in_used = False
            continue
        if is_lead_in_used and not LIST_MARK.match(text):
            lead_in = ""
        is_lead_in_used = True
        yield Statement(text, gap, lead_in, is_last)


def _sentences_in(pieces: Iterable[str]) -> Iterator[tuple[str, str, bool]]:
    """Yield each sentence of a text that comes in pieces, with the space before it and whether it is the last."""
    written = ""
    given = 0
    for piece in pieces:
        written += piece
        text = _cleaned(written)
        unclosed = _UNCLOSED.search(CODE_OR_FORMULA.sub(lambda code: "X" * len(code[0]), text))
        settled = (unclosed.start() if unclosed else len(text)) - _SETTLED_CHARACTERS
        for gap, start, end in _with_gaps(text)[given:-1]:
            if end <= settled:
                given += 1
                yield gap, text[start:end], False
    text = _cleaned(written)
    for gap, start, end in _with_gaps(text)[given:]:
        yield gap, text[start:end], end == len(text.rstrip())


def _cleaned(written: str) -> str:
    """Return a draft without the model's reasoning and its own numbers of citations."""
    return _CODE_OR_CITATION.sub(lambda found: found["kept"] or "", _THINKING.sub("", written))


def _with_gaps(text: str) -> list[tuple[str, int, int]]:
    """Return the white space before each sentence, with the sentence's start and end."""
    spans = sentence_spans(text)
    ends = [0, *(end for _, end in spans)]
    return [(text[before:start], start, end) for before, (start, end) in zip(ends, spans, strict=False)]

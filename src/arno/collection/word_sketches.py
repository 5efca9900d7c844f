"""Finding a cited place again in a text that has been corrected since.

A link carries a sketch of the words around its place, with one character for each word. That is enough to recognise
them, and too little to read them, so a link holds none of its document's text.
"""

import string
import zlib
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache

from arno.collection.search import words
from arno.collection.search.hits import Hit

_ALPHABET = string.ascii_letters + string.digits
_BEFORE = 8  # words
_AFTER = 14
_CHARACTERS = 400  # Those words are looked for within so many characters on each side.
_ANCHOR = 3  # So many words in a row must be unchanged.
_FEWEST = 5  # A sketch of fewer words is not trusted.
_SHARE = 0.7  # This share of a sketch's words must still be there.


def sketch_of(text: str, start: int) -> str:
    """Return the sketch of the words before and after an offset in a text, with a dot between the two parts."""
    before = words.in_order(text[max(0, start - _CHARACTERS) : start])[-_BEFORE:]
    after = words.in_order(text[start : start + _CHARACTERS])[:_AFTER]
    return f"{_sketched(before)}.{_sketched(after)}"


def find(sketch: str, passages: Sequence[Hit], expected: int) -> tuple[Hit, int] | None:
    """Return the passage and the offset that a sketch describes, or None if too few of its words are there.

    Of two places that fit equally, the one nearer to the passage number `expected` is taken.
    """
    before, _, after = sketch.partition(".")
    wanted = before + after
    if len(wanted) < _FEWEST:
        return None
    located = [(word, hit, span[0]) for hit in passages for word, span in words.located(hit.text)]
    whole = _sketched(word for word, _, _ in located)
    found = []
    for origin in _possible_origins(wanted, whole):
        first = max(0, origin - _BEFORE)
        window = whole[first : origin + len(wanted) + _BEFORE]
        blocks = SequenceMatcher(None, wanted, window, autojunk=False).get_matching_blocks()[:-1]
        shared = sum(block.size for block in blocks)
        if shared >= max(_FEWEST, _SHARE * len(wanted)):
            # The cited word itself may be the one that was corrected, so its place follows from its neighbours'.
            nearest = min(blocks, key=lambda block: max(block.a - len(before), len(before) - block.a - block.size + 1))
            place = first + nearest.b + len(before) - nearest.a
            _, hit, offset = located[max(0, min(place, len(located) - 1))]
            found.append(((-shared, abs(hit.passage - expected)), hit, offset))
    if not found:
        return None
    _, hit, offset = min(found, key=lambda each: each[0])
    return hit, offset


def _sketched(some_words: Iterable[str]) -> str:
    """Return one character for each word. Case and accents make no difference."""
    return "".join(map(_character_of, some_words))


@lru_cache(maxsize=50_000)
def _character_of(word: str) -> str:
    """Return the character that stands for a word in a sketch."""
    checksum = zlib.crc32(words.folded(word).encode(errors="replace"))
    return _ALPHABET[checksum % len(_ALPHABET)]


def _possible_origins(wanted: str, whole: str) -> list[int]:
    """Return each place in `whole` at which `wanted` would start, if a few of its characters in a row lie there."""
    origins = set()
    for position in range(len(wanted) - _ANCHOR + 1):
        anchor = wanted[position : position + _ANCHOR]
        place = whole.find(anchor)
        while place >= 0:
            origins.add(place - position)
            place = whole.find(anchor, place + 1)
    return sorted(origins)

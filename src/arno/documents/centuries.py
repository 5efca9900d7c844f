"""The centuries that a date names, and the part of each that is meant: sec. XIX, fine '800, early 19th century."""

import re
from typing import NamedTuple

_WORD = re.compile(r"\b(?:century|centuries|cent|sec|secc|secolo|secoli)\b")
_ROMAN = "i ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi xvii xviii xix xx xxi".split()  # noqa: SIM905
_ORDINAL = re.compile(rf"\b({'|'.join(_ROMAN)})\b|\b([12]?\d)(?:st|nd|rd|th|º|°)|\bsecc?\. ?([12]?\d)\b")
# Italian names a century by its hundreds, so the Ottocento, or '800, is the 19th.
_HUNDREDS = ("due", "tre", "quattro", "cinque", "sei", "sette", "otto", "nove")
_ITALIAN = re.compile(rf"\b({'|'.join(_HUNDREDS)})(?:cento\b|-(?=\w+cento\b))|'([2-9])00\b")
_ARTICLE = re.compile(r"\bi (?=primi|secoli|secc)")  # This "i" is no numeral.
_TENS = ("dieci", "venti", "trenta", "quaranta", "cinquanta", "sessanta", "settanta", "ottanta", "novanta")
_DECADE = re.compile(rf"\b({'|'.join(_TENS)})\b|\b([1-9])0\b(?!°)")
_RANKS = (
    "first|1st|prim[oa]|i|1",
    "second|2nd|second[oa]|ii|2",
    "third|3rd|terz[oa]|iii|3",
    "fourth|4th|quart[oa]|iv|4",
)
_DIVISIONS = {"half|met[àa]": 2, "third|terzo": 3, "quarter|quarto": 4, "decade|decennio": 10}
_SEPARATOR = re.compile(r"[-\u2010-\u2015\u2212/]|\b(?:to|and|or|al?|ed?|o)\b")


def _parts() -> dict[re.Pattern[str], tuple[int, int]]:
    """Map the words for each part of a century to its first and last year, from 1 to 100. Longer phrases come first."""
    parts = {}
    for division, count in _DIVISIONS.items():
        length = 100 / count
        for rank, words in [*enumerate(_RANKS[:count]), (count - 1, "last|latter|ultim[oa]")]:
            phrase = rf"(?:{words})[.º°ªa]?[ -](?:{division})"
            parts[phrase] = (round(rank * length) + 1, round((rank + 1) * length))
    parts[r"primo(?= (?:\w+cento|'\d00))"] = (1, 50)
    parts[r"secondo(?= (?:\w+cento|'\d00))"] = (51, 100)
    parts[r"early|beginning|start|inizio?|primi|principio|in(?=\.)"] = (1, 33)
    parts[r"mid|middle|met[àa]|med(?=\.)"] = (34, 67)
    parts[r"late|end|fine|tardo|ultimi|ex(?=\.)"] = (68, 100)
    return {re.compile(rf"\b(?:{phrase})\b"): years for phrase, years in parts.items()}


_PARTS = _parts()
_MARKED_PART = re.compile(r"<(\d+):(\d+)>")


class Century(NamedTuple):
    """A century by its number, such as 19, with the first and the last of its years that are meant."""

    number: int
    first: int
    last: int


def names_a_part(text: str) -> bool:
    """Tell whether a text in lower case has words such as "late" or "seconda metà"."""
    return any(phrase.search(text) for phrase in _PARTS)


def named_in(text: str) -> list[Century]:
    """Return the centuries that a text in lower case names, in order. A part that is not understood counts as whole."""
    has_ordinals = bool(_WORD.search(text))
    decades = _decades(text)
    text = _ARTICLE.sub("", text)
    for phrase, (first, last) in _PARTS.items():
        text = phrase.sub(f"<{first}:{last}>", text)
    text = _ITALIAN.sub(lambda match: f"'{match[2] or _HUNDREDS.index(match[1]) + 2}00{_dash(match[0])}", text)
    found = []
    parts: list[tuple[int, int]] = []  # those that await their century, as "mid" does in "mid-19th"
    for clause in _SEPARATOR.split(text):
        parts += [(int(first), int(last)) for first, last in _MARKED_PART.findall(clause)]
        numbers = _numbers(clause, has_ordinals)
        found += [_narrowed(number, parts if len(numbers) == 1 else []) for number in numbers]
        if numbers:
            parts = []
    if len(found) != 1:
        return found
    number = found[0].number
    # With one century, every part belongs to it, even one that follows a dash.
    parts = [(int(first), int(last)) for first, last in _MARKED_PART.findall(text)]
    return [_narrowed(number, decades or parts)]


def _dash(name: str) -> str:
    """Return the dash that ends a shortened name, as in Otto-Novecento, or else ""."""
    return "-" if name.endswith("-") else ""


def _numbers(clause: str, has_ordinals: bool) -> list[int]:
    """Return the numbers of the centuries in a clause. An ordinal counts only with `has_ordinals`."""
    numbers = [int(hundreds) + 11 for _, hundreds in _ITALIAN.findall(clause)]
    if has_ordinals:
        for roman, ordinal, plain in _ORDINAL.findall(clause):
            numbers.append(_ROMAN.index(roman) + 1 if roman else int(ordinal or plain))
    return numbers


def _decades(text: str) -> list[tuple[int, int]]:
    """Return the first and the last year, within its century, of each decade that is named as in "anni '20"."""
    after_the_word = _ORDINAL.sub("", text.partition("anni ")[2])
    tens = [int(digit) if digit else _TENS.index(word) + 1 for word, digit in _DECADE.findall(after_the_word)]
    return [(10 * ten, 10 * ten + 9) for ten in tens]


def _narrowed(number: int, parts: list[tuple[int, int]]) -> Century:
    """Return a century with the years that cover all of `parts`, or with all its years if there are no parts."""
    before = 100 * (number - 1)
    first = min((first for first, _ in parts), default=1)
    last = max((last for _, last in parts), default=100)
    return Century(number, before + first, before + last)

"""The years that a vague date or a span stands for, as catalogues write them: ca. 1850, [185-?], 1850-55."""

import re
from typing import NamedTuple

_DASH = r"[-\u2010-\u2015\u2212]"
_YEAR = re.compile(r"(?<!\d)[12]\d{3}(?!\d)")
_EARLY_YEARS = re.compile(
    rf"\W*(?:(?:circa|ca|c)\W*)?([1-9]\d\d)(?:\s*{_DASH}\s*([1-9]\d\d\d?))?\W*(?:(?:circa|ca)\W*)?"
)
_BEFORE_CHRIST = re.compile(r"(?<![a-z])(?:b\.? ?c\.?(?: ?e\.?)?|a\. ?c\.?|ac)(?![a-z])")
_AFTER_CHRIST = re.compile(r"(?<![a-z])(?:a\.? ?d|c\.? ?e|d\.? ?c)(?![a-z])")
_CORRECTION = re.compile(r"\b(?:i\. ?e\.|recte|ma)\s*(?=\d{4})")
_UNKNOWN_DIGITS = re.compile(r"(?<![\d./-])([12]\d\d(?=[-?ux_]|\.\])|[12]\d(?=[-?ux_.]{2}))[-?ux_.]+(?![\w-])")
_DECADE = re.compile(r"['\u2019]?s\b")
_SHORT_END = re.compile(rf"[?\]]*\s*({_DASH}+|/)\s*\[?(\d\d?)(?![-/.:]?\d)(?!\s*[a-z]{{3}})")
_JOINS_A_SPAN = re.compile(rf"{_DASH}|/|\.\.|\b(?:to|until|and|or|al?|ed?|o)\b|^\W*[,;]\W*$")
_CENTURY = re.compile(r"\b(?:century|centuries|cent|sec|secc|secolo|secoli)\b")
_ROMAN = "i ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi xvii xviii xix xx xxi".split()  # noqa: SIM905
_ORDINAL = re.compile(rf"\b(?:({'|'.join(_ROMAN)})\b|([12]?\d)(?:st|nd|rd|th|º|°))")
_LONGEST_SHORT_SPAN = 30  # years, for a span such as 1898-02 that passes into another century


class Years(NamedTuple):
    """The first and the last year of a span. They are equal for a single year."""

    first: int
    last: int


def named_in(text: str, may_have_month: bool) -> Years | None:
    """Return the years that a text names, or None if it names none. Years before Christ are negative.

    With `may_have_month`, the 02 of 1901/02 is not taken for the end of a span, since it may be February.
    """
    text = _CORRECTION.split(text.lower())[-1]
    if _BEFORE_CHRIST.search(text):
        return _before_christ(text)
    if found := list(_YEAR.finditer(text)):
        return _of_whole_years(text, found, may_have_month)
    if partial := _UNKNOWN_DIGITS.search(text):
        return Years(int(partial[1].ljust(4, "0")), int(partial[1].ljust(4, "9")))
    if centuries := _centuries(text):
        return Years(100 * min(centuries) - 99, 100 * max(centuries))
    if early := _EARLY_YEARS.fullmatch(_AFTER_CHRIST.sub("", text)):
        first = int(early[1])
        return Years(first, max(first, int(early[2] or first)))
    return None


def _of_whole_years(text: str, found: list[re.Match[str]], may_have_month: bool) -> Years:
    """Return the span that starts at the first year in `found`. A later year in a remark does not end it."""
    first = int(found[0][0])
    last = first
    end = found[0]
    for later in found[1:]:
        between = text[end.end() : later.start()]
        if "(" in between or not _JOINS_A_SPAN.search(between) or int(later[0]) < last:
            break
        last = int(later[0])
        end = later
    if _DECADE.match(text, end.end()) and last % 10 == 0:
        is_century = last % 100 == 0 and last < 2000  # as in "the 1800s"
        last += 99 if is_century else 9
    elif len(found) == 1 and (short := _SHORT_END.match(text, end.end())):
        may_be_month = may_have_month and short[1] in ("-", "/") and 1 <= int(short[2]) <= 12
        if not may_be_month:
            last = _completed(first, short[2])
    return Years(first, last)


def _completed(first: int, digits: str) -> int:
    """Return the year that ends a span such as 1850-55, or `first` if the digits cannot end one."""
    last = int(str(first)[: -len(digits)] + digits)
    if last < first and len(digits) == 2 and last + 100 - first <= _LONGEST_SHORT_SPAN:
        return last + 100
    return max(first, last)


def _centuries(text: str) -> list[int]:
    """Return the numbers of the centuries that a text names, as in "sec. XIX" or "18th-19th century"."""
    if not _CENTURY.search(text):
        return []
    return [_ROMAN.index(roman) + 1 if roman else int(digits) for roman, digits in _ORDINAL.findall(text)]


def _before_christ(text: str) -> Years | None:
    """Return the years of a date that starts before Christ, such as "44 BC" or "27 a.C. - 14 d.C.", or None."""
    ends_after_christ = bool(_AFTER_CHRIST.search(_BEFORE_CHRIST.sub("", text)))
    if centuries := _centuries(text):
        last = 100 * centuries[-1] if ends_after_christ else 99 - 100 * centuries[-1]
        return Years(-100 * centuries[0], last)
    # A number that a word follows is the day of a month.
    numbers = [int(digits) for digits in re.findall(r"(?<!\d)\d{1,4}(?!\d| +(?!bce|circa|and)[a-z]{3})", text)]
    if not numbers:
        return None
    last = numbers[-1] if ends_after_christ else -numbers[-1]
    return Years(-numbers[0], max(-numbers[0], last))

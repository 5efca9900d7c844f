"""The years that a vague date or a span stands for, as catalogues write them: ca. 1850, [185-?], 1850-55."""

import itertools
import re
from typing import NamedTuple

from arno.documents import centuries

_DASH = r"[-\u2010-\u2015\u2212]"
_YEAR = re.compile(r"(?<!\d)[12]\d{3}(?!\d)")
_EARLY_YEARS = re.compile(
    rf"\W*(?:(?:circa|ca|c)\W*)?([1-9]\d\d)(?:\s*{_DASH}\s*([1-9]\d\d\d?))?\W*(?:(?:circa|ca)\W*)?"
)
_BEFORE_CHRIST = re.compile(r"(?<![a-z])(?:b\.? ?c\.?(?: ?e\.?)?|a\. ?c\.?|ac|avanti cristo|before christ)(?![a-z])")
_AFTER_CHRIST = re.compile(r"(?<![a-z])(?:a\.? ?d|c\.? ?e|d\.? ?c|dopo cristo)(?![a-z])")
_CORRECTION = re.compile(r"\b(?:i\. ?e\.|recte|ma)\s*(?=\d{4})")
_UNKNOWN_DIGITS = re.compile(r"(?<![\d./-])([12]\d\d(?=[-?ux_]|\.\])|[12]\d(?=[-?ux_.]{2}))[-?ux_.]+(?![\w-])")
_DECADE = re.compile(r"['\u2019]?s\b")
_SHORT_END = re.compile(rf"[?\]]*\s*({_DASH}+|/)\s*\[?(\d\d?)(?![-/.:]?\d)(?!\s*[a-z]{{3}})")
_JOINS_A_SPAN = re.compile(rf"{_DASH}|/|\.\.|\b(?:to|until|and|or|al?|ed?|o)\b|^\W*[,;]\W*$")
_REMARK = re.compile(r"(?<=[\d\]?.]) *\(.*?\)")
_AFTER = re.compile(r"\b(?:not before|non prima|after|later|post|dopo|posteriore|oltre|apr[èe]s|nach)\b|>")
_BEFORE = re.compile(
    r"\b(?:not after|not? later|non dopo|non oltre|before|earlier|prior|ante|anteriore|pre|avanti?|vor|entro"
    r"|prima(?= d|\W*$))\b|<"
)
_BOUND = re.compile(f"(?P<after>{_AFTER.pattern})|{_BEFORE.pattern}")
_NO_START = re.compile(rf"\W*(?:by|until|till|up to|[fs]ino al?)\b|\[?(?:{_DASH}|\.\.+) ?\d{{4}}\]?$")
_ROMAN_YEAR = re.compile(r"\bm(?:(?:\. ?)?[mdclxvi]){2,}\b")
_WELL_FORMED_ROMAN = re.compile(r"mm?(?:cm|cd|d?c{0,4})(?:xc|xl|l?x{0,4})(?:ix|iv|v?i{0,4})")
_ROMAN_DIGITS = {"m": 1000, "d": 500, "c": 100, "l": 50, "x": 10, "v": 5, "i": 1}
_LONGEST_SHORT_SPAN = 30  # years, for a span such as 1898-02 that passes into another century


class Years(NamedTuple):
    """The first and the last year of a span. They are equal for a single year."""

    first: int
    last: int


def named_in(text: str, may_have_month: bool) -> Years | None:
    """Return the years that a text names, or None if it names none. Years before Christ are negative.

    A date with an open end, such as "after 1850", gives None too, since any year for it would be made up.
    With `may_have_month`, the 02 of 1901/02 is not taken for the end of a span, since it may be February.
    """
    text = _CORRECTION.split(text.lower())[-1]
    text = re.sub(r"[\u2018\u2019]", "'", text)
    if not _YEAR.search(text):
        text = _ROMAN_YEAR.sub(_in_digits, text)
    bounds = _bounds(text)
    if bounds == ["after", "before"] and len(ends := _YEAR.findall(text)) == 2:
        return Years(int(min(ends)), int(max(ends)))
    if bounds or _NO_START.match(text):
        return None
    if _BEFORE_CHRIST.search(text):
        return _before_christ(text)
    if found := list(_YEAR.finditer(text)):
        span = _of_whole_years(text, found, may_have_month)
        is_round = span.first % 100 == 0 and span.first < 2000 and span.last - span.first in (0, 100)
        # "Fine 1800" may be the end of that year, or of the century that began then.
        return None if is_round and centuries.names_a_part(text) else span
    if partial := _UNKNOWN_DIGITS.search(text):
        return Years(int(partial[1].ljust(4, "0")), int(partial[1].ljust(4, "9")))
    if named := centuries.named_in(text):
        return Years(min(century.first for century in named), max(century.last for century in named))
    if early := _EARLY_YEARS.fullmatch(_AFTER_CHRIST.sub("", text)):
        first = int(early[1])
        return Years(first, max(first, int(early[2] or first)))
    return None


def _bounds(text: str) -> list[str]:
    """Return "after" or "before" for each word that makes a date a mere bound. Words in a remark do not count."""
    bare = _BEFORE_CHRIST.sub("", _AFTER_CHRIST.sub("", _REMARK.sub(_if_only_a_bound, text)))
    return ["after" if bound["after"] else "before" for bound in _BOUND.finditer(bare)]


def _if_only_a_bound(remark: re.Match[str]) -> str:
    """Return a remark such as "(or later)", which qualifies the date, and "" for a longer one."""
    is_short = len(remark[0].split()) <= 2 and not _YEAR.search(remark[0])
    return remark[0] if is_short else ""


def _in_digits(numeral: re.Match[str]) -> str:
    """Return a year such as MDCCCXC in digits. A word that only looks like one, such as "mix", is left as it is."""
    letters = re.sub(r"\W", "", numeral[0])
    values = [_ROMAN_DIGITS[letter] for letter in letters]
    year = sum(-value if value < following else value for value, following in itertools.pairwise([*values, 0]))
    return str(year) if _WELL_FORMED_ROMAN.fullmatch(letters) and 1100 <= year < 2100 else numeral[0]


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


def _before_christ(text: str) -> Years | None:
    """Return the years of a date that starts before Christ, such as "44 BC" or "27 a.C. - 14 d.C.", or None."""
    ends_after_christ = bool(_AFTER_CHRIST.search(_BEFORE_CHRIST.sub("", text)))
    if named := centuries.named_in(_BEFORE_CHRIST.sub("", text)):
        last = 100 * named[-1].number if ends_after_christ else 99 - 100 * named[-1].number
        return Years(-100 * named[0].number, last)
    # A number that a word follows is the day of a month.
    numbers = [int(digits) for digits in re.findall(r"(?<!\d)\d{1,4}(?!\d| +(?!bce|circa|and)[a-z]{3})", text)]
    if not numbers:
        return None
    last = numbers[-1] if ends_after_christ else -numbers[-1]
    return Years(-numbers[0], max(-numbers[0], last))

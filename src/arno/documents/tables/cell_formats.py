"""A workbook's numbers and dates as their cells show them.

The marks of decimals and of thousands are the English ones, since a workbook does not record those of its viewer.
"""

import datetime
import decimal
import functools
import operator
import re
from typing import Any, Self

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|(?i:general)|.', re.S)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?[\d.]+)\]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
_DIGITS = ("0", "#", "?")
_EXACT = decimal.Context(prec=400, rounding=decimal.ROUND_HALF_UP)


class Quantity(str):
    """The text that a cell shows for an amount, such as 12.50 or 15%, with the number that the cell holds."""

    number: float

    @classmethod
    def of(cls, text: str, number: float) -> Self:
        quantity = cls(text)
        quantity.number = number
        return quantity


def held(cell: Any) -> Any:
    """Return the number behind a Quantity, and any other cell as it is."""
    return cell.number if isinstance(cell, Quantity) else cell


def shown(value: Any, code: str) -> Any:
    """Return a cell's value under the number format `code`.

    A code such as 00184 or AB-12 becomes text, and an amount becomes a Quantity. A date keeps only the parts that are
    shown. A value is returned unchanged if its format adds nothing, or is that of a fraction or an exponent.
    """
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        sign = "-" if value < datetime.timedelta() else ""
        return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, datetime.date):
        return _date(value, _sections(code)[0])
    if isinstance(value, float):
        value = float(f"{value:.15g}")  # A spreadsheet keeps so many digits.
    if type(value) not in (int, float) or code == "General":
        return value
    tokens, has_own_sign = _section_for(value, _sections(code))
    if {"E", "e", "/", "@"}.intersection(tokens) or not any(_is_number(token) for token in tokens):
        return value
    text, is_code = _written(abs(value), tokens)
    if value < 0 and not has_own_sign and re.search(r"[1-9]", text):
        text = f"-{text}"
    if text == str(value):
        return value
    return text if is_code else Quantity.of(text, value)


@functools.lru_cache(1024)
def _sections(code: str) -> list[list[str]]:
    """Split a number format at its semicolons, and each section into tokens."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _is_number(token: str) -> bool:
    """Tell whether a token stands for a digit or for the whole number."""
    return token in _DIGITS or token.lower() == "general"


def _date(value: datetime.date, tokens: list[str]) -> Any:
    """Return a date without the parts that its format hides. A year alone is a number, and a month is ISO text."""
    letters = {token.lower() for token in tokens}
    if "y" not in letters or not letters.isdisjoint("hs"):
        return value
    if "d" in letters:
        return datetime.datetime(value.year, value.month, value.day)
    return f"{value.year}-{value.month:02}" if "m" in letters else value.year


def _section_for(value: float, sections: list[list[str]]) -> tuple[list[str], bool]:
    """Return the section of a format that applies to a number, and whether that section writes the sign itself."""
    conditions = [next(filter(None, map(_CONDITION.fullmatch, section)), None) for section in sections]
    if any(conditions):
        for section, condition in zip(sections, conditions, strict=True):
            if not condition or _COMPARISONS[condition[1]](value, float(condition[2])):
                return section, value < 0 and "-" in "".join(map(_literal, section))
    if value < 0 and len(sections) > 1 and "@" not in sections[1]:
        return sections[1], True
    if value == 0 and len(sections) > 2:
        return sections[2], False
    return sections[0], False


def _written(size: float, tokens: list[str]) -> tuple[str, bool]:
    """Return a number that is not negative as a section writes it, and whether that text is a code and no amount."""
    places = [at for at, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        plain = f"{size:.15g}"
        return "".join(plain if _is_number(token) else _literal(token) for token in tokens).strip(), False
    point = tokens.index(".") if "." in tokens else len(tokens)
    whole_places = [at for at in places if at < point]
    decimals = [tokens[at] for at in places if at > point]
    commas = [at for at, token in enumerate(tokens) if token == "," and at > places[0]]
    thousands = sum(at > places[-1] for at in commas)  # Each comma after the digits divides by a thousand.
    scaled = decimal.Decimal(str(size)).scaleb(2 * tokens.count("%") - 3 * thousands)
    rounded = scaled.quantize(decimal.Decimal(1).scaleb(-len(decimals)), context=_EXACT)
    whole, _, fraction = f"{rounded:f}".partition(".")
    least_digits = sum(tokens[at] == "0" for at in whole_places)
    whole = whole.lstrip("0").zfill(least_digits)
    if len(commas) > thousands:
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)

    parts = ["" if at in places or at in commas else _literal(token) for at, token in enumerate(tokens)]
    for at in reversed(whole_places[1:]):
        parts[at] = whole[-1:]
        whole = whole[:-1]
    if point < len(tokens):
        fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
        parts[point] = f".{fraction}" if fraction else ""
    first = whole_places[0] if whole_places else point
    parts[first] = whole + parts[first]
    is_split = any(_literal(token) for token in tokens[places[0] : places[-1]] if token not in (*_DIGITS, ",", "."))
    return "".join(parts).strip(), is_split or (least_digits > 1 and not decimals)


def _literal(token: str) -> str:
    """Return the text that a token shows as it is. A colour, a condition and padding show nothing."""
    if token.startswith("[$"):  # a currency, with its locale after a dash
        return token[2:-1].partition("-")[0]
    if len(token) > 1 and token[0] in "[_*":
        return ""
    return token[1] if len(token) == 2 and token[0] == "\\" else token.strip('"')

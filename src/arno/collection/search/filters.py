"""Turning the values, ranges and patterns that a reader gives in `where` into conditions on the index."""

import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date
from fnmatch import translate
from typing import Any

from arno.collection.search.messages import Message
from arno.errors import Refused, choices

MAX_VALUES = 10_000
_NUMBER = r"-?\d+(?:\.\d+)?"
_DATE = r"\d{4}(?:-\d\d){0,2}"


class AllOf(tuple[Any, ...]):
    """Several filters on one field that must all hold. Of the values in a plain list, any one is enough."""


class TypedName(str):
    """A name as a reader types it. It selects each value that has words which start with the words typed."""


def field_name(field: str) -> str:
    """Return a field's name in the form in which names are compared: in NFC, stripped and case-folded."""
    return unicodedata.normalize("NFC", field).strip().casefold()


def known_field(field: object, known: Collection[str]) -> str:
    """Return a field's normalized name. Raise Refused, with suggestions, unless the name is among `known`."""
    name = field_name(str(field))
    if name not in known:
        guess = choices(name, known)
        listed = f" The fields are: {', '.join(sorted(known)[:50])}." if guess.startswith("Did") else ""
        raise Refused(Message("No document has the field {field}. {advice}", field=field, advice=guess + listed))
    return name


def as_text(value: Any) -> str:
    """Return a value as the text that filters compare: a string or a date plainly, and anything else as JSON."""
    return str(value) if isinstance(value, str | date) else json.dumps(value)


def wanted_texts(field: str, value: Any) -> list[str]:
    """Return the value or values that `where` gives for a field, as texts in NFC.

    Raise Refused if there are too many values, or if one cannot be written as text.
    """
    values = value if isinstance(value, list | tuple | set | range) else [value]
    if len(values) > MAX_VALUES:
        raise Refused(f"where gives {len(values):,} values for {field}, and the limit is {MAX_VALUES:,}.")
    try:
        return [unicodedata.normalize("NFC", as_text(each)) for each in values]
    except TypeError:
        raise Refused(f"where takes text, numbers and dates, and {field} is given something else.") from None


def accepted(wanted: list[str], present: Mapping[str, Any]) -> list[str]:
    """Return the values of a field that the wanted texts select.

    A text that is itself one of the values is taken literally, even if it looks like a pattern or a range.
    """
    found = [text for text in wanted if text in present]
    for test in filter(None, (_test(text) for text in wanted if text not in present)):
        found += filter(test, present)
    return found


def named(typed: TypedName, present: Iterable[str]) -> list[str]:
    """Return the values of a field that a typed name selects, whatever their case, accents and order of words."""
    from arno.collection.search import words

    starts = [f" {words.folded(word)}" for word in words.in_order(typed)]
    found = []
    for value in present if starts else ():
        spaced = "".join(f" {word}" for word in words.in_order(words.folded(value)))
        if all(start in spaced for start in starts):
            found.append(value)
    return found


def range_starts(value: Any) -> list[str]:
    """Return the start of each range among the values that `where` gives for a field. An open start is empty."""
    if isinstance(value, range):
        return [str(value.start)] if value and value.step == 1 else []
    if isinstance(value, list | tuple | set):
        return [start for each in value for start in range_starts(each)]
    return [value.partition("..")[0].strip()] if isinstance(value, str) and ".." in value else []


def _test(text: str) -> Callable[[str], Any] | None:
    """Return a test of values for a text that is a pattern, a folder or a range. Return None for any other text."""
    if "*" in text:
        return re.compile(translate(re.sub(r"[\[?]", r"[\g<0>]", text))).match
    if text.endswith("/"):  # a folder
        return lambda value: value.startswith(text)
    if re.fullmatch(r"-?\d+\.\d*0|\d{4}-\d\d", text):  # a number as it was typed, or a month
        text = f"{text}..{text}"
    low, dots, high = (part.strip() for part in text.partition(".."))
    ends = [end for end in (low, high) if end]
    if not dots or not ends:
        return None
    are_numbers = all(re.fullmatch(_NUMBER, end) for end in ends)
    are_dates = all(re.fullmatch(_DATE, end) for end in ends)
    if not (are_numbers or are_dates):
        if any(re.match(r"\d+[/.-]\d+[/.-]\d+$", end) for end in ends):
            raise Refused(Message("{text} is not a range. Write its dates as 1966-11-04.", text=text))
        return None
    if low and high:
        is_backwards = float(low) > float(high) if are_numbers else low[: len(high)] > high
        if is_backwards:
            raise Refused(Message("The range {text} ends before it starts.", text=text))

    def is_within(value: str) -> bool:
        if are_numbers and re.fullmatch(rf"{_NUMBER}(e[-+]?\d+)?", value):
            return float(low or "-inf") <= float(value) <= float(high or "inf")
        # 1966-11 as the end of a range takes in the whole month.
        return bool(are_dates and re.match(rf"{_DATE}(T|$)", value) and low <= value and value[: len(high)] <= high)

    return is_within


def quoted(text: str) -> str:
    """Return text as an SQL string literal."""
    return "'" + text.replace("'", "''") + "'"

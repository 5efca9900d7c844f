"""The columns of a table of calls, and conditions on them such as `re > 500 and converged`."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from arno.catalog.calls import Row
from arno.errors import Refused, choices
from arno.labels import leaves

FIELDS = ("run", "step", "label", "state", "target", "started", "seconds")
SECTIONS = ("arguments", "value", "metrics")
ABSENT: Any = object()
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_CONDITION = re.compile(r"\s*(not\s+)?([^<>=!]+?)\s*(?:(<=|>=|!=|==|=|<|>)\s*(.*?))?\s*", re.S)
_AND = re.compile(r"""\s+and\s+(?=(?:[^"']|"[^"]*"|'[^']*')*$)""")
_FORM = "Write conditions such as re>500, state=failed, converged or 'not converged', and join them with 'and'."


def cells(row: Row) -> Iterator[tuple[str, str, Any]]:
    """The section, the column and the encoded value of each of a call's own cells.

    A name that the row has already is given with its section, as in `metrics.step`.
    """
    taken = {*FIELDS, "digest", "uri"}
    for section in SECTIONS:
        for name, value in leaves({section: row[section]}) if row[section] not in (None, {}) else ():
            bare = name.removeprefix(f"{section}.")
            yield section, name if bare in taken else bare, value
            taken.add(bare)


def reader(column: str) -> Callable[[Row], Any]:
    """Gives a row's value in a column, or `ABSENT`."""
    if column in FIELDS:
        return operator.itemgetter(column)
    head, _, rest = column.partition(".")
    places = [(section, column) for section in SECTIONS] + [(head, rest)] * (head in SECTIONS)

    def read(row: Row) -> Any:
        for section, name in places:
            if (found := _member(row[section], name)) is not ABSENT:
                return float(found["$float"]) if type(found) is dict and "$float" in found else found
        return ABSENT

    return read


def _member(data: Any, name: str) -> Any:
    if not name:
        return ABSENT if data is None else data
    if type(data) is not dict:
        return ABSENT
    if name in data:
        return data[name]
    head, _, rest = name.partition(".")
    return _member(data[head], rest) if rest and head in data else ABSENT


class Filter:
    """Conditions that a row must all meet. A call that lacks a column meets none on it."""

    def __init__(self, conditions: Iterable[str], other_columns: Iterable[str] = ()) -> None:
        self.tests = [_parse(part) for text in conditions for part in _AND.split(text)]
        self.unseen = {*(column for column, _, _ in self.tests), *other_columns}

    def __call__(self, rows: list[Row]) -> list[Row]:
        self.unseen -= {name for name in self.unseen if any(cell is not ABSENT for cell in map(reader(name), rows))}
        for column, holds, wanted in self.tests:
            read = reader(column)
            rows = [row for row in rows if (value := read(row)) is not ABSENT and holds(value) == wanted]
        return rows


def unknown(column: str, rows: Sequence[Row]) -> Refused:
    known = {*FIELDS, *(name for row in rows for _, name, _ in cells(row))}
    return Refused(f"No call has a column {column}. {choices(column, known)}")


def _parse(condition: str) -> tuple[str, Callable[[Any], bool], bool]:
    """Its column, its test, and what that must give."""
    if not (match := _CONDITION.fullmatch(condition)) or re.search(r"\sor\s[^\"']*$", condition):
        raise Refused(f"{condition!r} is not a condition. {_FORM}")
    negation, column, sign, text = match.groups()
    return column, _test(condition, sign, text) if sign else bool, not negation


def _test(condition: str, sign: str, text: str) -> Callable[[Any], bool]:
    compare, is_order = _COMPARISONS[sign], sign[0] in "<>"
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    word, number = text[1:-1] if is_quoted else text, None
    with suppress(ValueError):
        number = int(text) if text.lstrip("-").isdecimal() else float(text)
    if not is_quoted and (not text or text[0] in "<>=!"):
        raise Refused(f"{condition!r} is not a condition. {_FORM}")

    def holds(value: Any) -> bool:
        if type(value) in (int, float):
            if number is None and is_order:
                raise Refused(f"In {condition!r}, {text} is not a number, and the column holds numbers.")
            return sign == "!=" if number is None else compare(value, number)
        if isinstance(value, str):
            return not (is_order and number is not None) and compare(value, word)
        if value is None or isinstance(value, bool):
            return not is_order and compare(str(value).lower(), word.lower().replace("null", "none"))
        return sign == "!="

    return holds


def ordered(rows: list[Row], columns: Sequence[str]) -> list[Row]:
    """A `-` before a column gives the highest first. Numbers come before texts, and what has neither comes last."""
    for column in reversed(columns):
        read, is_falling = reader(column.removeprefix("-")), column.startswith("-")
        numbers, texts, rest = list[Row](), list[Row](), list[Row]()
        for row in rows:
            value = read(row)
            is_number = isinstance(value, int | float) and value == value  # which NaN is not
            (numbers if is_number else texts if isinstance(value, str) else rest).append(row)
        rows = [*sorted(numbers, key=read, reverse=is_falling), *sorted(texts, key=read, reverse=is_falling), *rest]
    return rows

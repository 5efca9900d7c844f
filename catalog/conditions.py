"""The columns of a table of calls, and conditions on them such as `re > 500 and converged`."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, get_args

from arno.catalog.calls import Row
from arno.errors import Refused, choices
from arno.labels import leaves
from arno.namespace.history import CallState

FIELDS = ("run", "step", "label", "state", "target", "started", "seconds")
SECTIONS = ("arguments", "value", "metrics")
_TEXT_FIELDS = ("step", "label", "state", "target")
_HEADINGS = {name: name for name in FIELDS} | {"call": "label", "time": "seconds"}  # as a printed table has them
_OWN_FIRST = "<number>"  # No column can start like this. It marks a text field that is compared with a number.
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
    """Yield the section, the name and the encoded value of each of a call's arguments, results and metrics."""
    for section in SECTIONS:
        if row[section] not in (None, {}):
            for name, value in leaves({section: row[section]}):
                yield section, name.removeprefix(f"{section}."), value


def meanings(column: str) -> list[tuple[str, str]]:
    """Return the sections and names that a column may stand for. The first that any row has holds for all rows."""
    head, _, rest = column.partition(".")
    if column in FIELDS:
        return [("", column)]
    name = column.removeprefix(_OWN_FIRST)
    found = [(section, name) for section in SECTIONS]
    if head in SECTIONS:
        found.append((head, rest))
    if field := _HEADINGS.get(name.lower()):
        found.append(("", field))
    return found


def reader(section: str, name: str) -> Callable[[Row], Any]:
    """Return a function that gives a row's value in one column, or `ABSENT` if the row has none."""

    def read(row: Row) -> Any:
        found = _member(row[section], name)
        return float(found["$float"]) if type(found) is dict and "$float" in found else found

    return read if section else operator.itemgetter(name)


def _member(data: Any, name: str) -> Any:
    """Return the member of nested dicts that a dotted name leads to, or `ABSENT`."""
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
        self.columns = {*(column for column, _, _ in self.tests), *other_columns}
        self.meaning: dict[str, tuple[str, str]] = {}  # the section and name of each column that some row has had
        self.must_start_again = False  # a column has come to mean something else than it did for earlier rows

    def __call__(self, rows: list[Row]) -> list[Row]:
        """Return the rows of one batch that meet the conditions, and note what each column stands for."""
        for column in self.columns:
            for meaning in takewhile(lambda each: each != self.meaning.get(column), meanings(column)):  # noqa: B023
                if any(cell is not ABSENT for cell in map(reader(*meaning), rows)):
                    self.must_start_again |= column in self.meaning
                    self.meaning[column] = meaning
                    break
        for column, holds, wanted in self.tests:
            if column not in self.meaning:
                return []
            read = reader(*self.meaning[column])
            rows = [row for row in rows if (value := read(row)) is not ABSENT and holds(value) == wanted]
        return rows

    def ordered(self, rows: list[Row], columns: Sequence[str]) -> list[Row]:
        """Return the rows sorted by some columns. A `-` before a column gives the highest first."""
        if not rows:
            return rows
        for column in reversed(columns):
            read = reader(*self.meaning[column.removeprefix("-")])
            rows = _sorted(rows, read, is_falling=column.startswith("-"))
        return rows


def unknown(column: str, rows: Sequence[Row]) -> Refused:
    """Return the error for a column that no row has, with the columns that the user may have meant."""
    known = {*FIELDS, *(name for row in rows for _, name, _ in cells(row))}
    return Refused(f"No call has a column {column}. {choices(column, known)}")


def _parse(condition: str) -> tuple[str, Callable[[Any], bool], bool]:
    """Return a condition's column, the test of that column's value, and the answer that the test must give.

    Refuse a malformed condition, one that uses `or`, and an unknown state.
    """
    match = _CONDITION.fullmatch(condition)
    if not match or re.search(r"\sor\s[^\"']*$", condition):
        raise Refused(f"{condition!r} is not a condition. {_FORM}")
    negation, column, sign, text = match.groups()
    if column in _TEXT_FIELDS and sign and _number(text) is not None:
        column = _OWN_FIRST + column  # `step = 5` is about a metric of that name, and not about the step's name.
    if column == "state" and sign:
        states = [*get_args(CallState), "interrupted"]
        if text.strip("\"'") not in states:
            raise Refused(f"{text} is not a state. {choices(text, states)}")
    test: Callable[[Any], bool] = _test(condition, sign, text) if sign else bool
    return column, test, not negation


def _number(text: str) -> float | None:
    """Return the number that a text spells, or None if it spells none."""
    with suppress(ValueError):
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    return None


def _test(condition: str, sign: str, text: str) -> Callable[[Any], bool]:
    """Return a function that compares a value with `text`, as a number or as a word, according to the value's type.

    Refuse a `text` that is empty or starts with another sign, unless quoted. `condition` is only for the message.
    """
    compare = _COMPARISONS[sign]
    is_order = sign[0] in "<>"
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    word = text[1:-1] if is_quoted else text
    number = _number(text)
    if not is_quoted and (not text or text[0] in "<>=!"):
        raise Refused(f"{condition!r} is not a condition. {_FORM}")

    def holds(value: Any) -> bool:
        if type(value) in (int, float):
            if number is None and is_order:
                raise Refused(f"In {condition!r}, {text} is not a number, and the column holds numbers.")
            # A table shows six digits, and a number that is copied from there finds its row.
            is_as_shown = not is_order and value % 1 and float(f"{value:.6g}") == number
            return sign == "!=" if number is None else compare(number if is_as_shown else value, number)
        if isinstance(value, str):
            return not (is_order and number is not None) and compare(value, word)
        if value is None or isinstance(value, bool):
            return not is_order and compare(str(value).lower(), word.lower().replace("null", "none"))
        return sign == "!="

    return holds


def _sorted(rows: list[Row], read: Callable[[Row], Any], is_falling: bool) -> list[Row]:
    """Return the rows sorted by one value. Numbers come before texts, and rows that have neither come last."""
    numbers: list[Row] = []
    texts: list[Row] = []
    rest: list[Row] = []
    for row in rows:
        value = read(row)
        if isinstance(value, int | float) and value == value:  # NaN does not equal itself.
            numbers.append(row)
        elif isinstance(value, str):
            texts.append(row)
        else:
            rest.append(row)
    return [*sorted(numbers, key=read, reverse=is_falling), *sorted(texts, key=read, reverse=is_falling), *rest]

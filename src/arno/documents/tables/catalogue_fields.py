"""A catalogue's cells as metadata that is the same however the sheet was saved."""

import datetime
import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from arno.documents import facts
from arno.documents.tables import rows
from arno.documents.tables.cell_formats import held
from arno.documents.tables.rows import Row, folded
from arno.documents.unicode import nfc
from arno.errors import some
from arno.values import counted

_ENGLISH = ("title", "author", "date", "year")
_ITALIAN = dict(zip(("titolo", "autore", "data", "anno"), _ENGLISH, strict=True))
_TRUTHS = {"true": True, "false": False, "VERO": True, "FALSO": False}
# A semicolon within brackets is part of a name, as in the qualifier of "Rossi, Mario <1900-1980 ; pittore>".
_BETWEEN_AUTHORS = re.compile(r"\||;(?![^(<]*[)>])")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_FRACTION = re.compile(r"\d+[.,]\d+")
_SERIAL_DAY = re.compile(r"\d{5}")  # a spreadsheet's count of days, from 1900 or from 1904
_NUMERIC_DATE = r"\d{1,4}[-/.]\d{1,4}[-/.]\d{1,4}"
_DATE = re.compile(
    rf"(?P<day>{_NUMERIC_DATE}|\w+\W+\w+\W+\d{{4}})"
    r"(?:[ T](?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:\.0+)?)? ?(?P<half>[AP]M)?)?"
)


def of_rows(table: Sequence[Row], without: str) -> tuple[list[dict[str, Any]], list[str]]:
    """Return each row's fields, except the column `without`, and a problem for each column with ambiguous values."""
    cells: dict[str, list[tuple[int, Any]]] = defaultdict(list)
    without = folded(without)
    for index, row in enumerate(table):
        for header, value in row.cells.items():
            if value != "" and folded(header) != without:
                cells[header].append((index, _uniform(value)))
    fields: list[dict[str, Any]] = [{} for _ in table]
    dates: dict[str, list[dict[str, Any]]] = {meaning: [{} for _ in table] for meaning in ("date", "year")}
    problems = []
    for header in sorted(cells, key=_precedence):
        column = _Column(nfc(header), [value for _, value in cells[header]], table[0].decimal_marks)
        fields_of = functools.cache(column.fields)
        date_fields_of = functools.cache(column.date_fields)
        for index, value in cells[header]:
            fields[index] |= fields_of(value)
            if column.meaning in dates:
                dates[column.meaning][index] = date_fields_of(value)
        for kind, unsettled, fix in (
            ("dates", column.unsettled_dates, "Write them as YYYY-MM-DD."),
            ("numbers", column.unsettled_numbers, "Save them as numbers in XLSX, or with no mark of thousands."),
        ):
            if unsettled:
                index, value = next(cell for cell in cells[header] if cell[1] in unsettled)
                problems.append(
                    f"The column {header} has {kind} that can be read in more than one way, such as {value} in "
                    f"{table[index].place}. They are kept as written. {fix}"
                )
    for own, of_date, of_year in zip(fields, dates["date"], dates["year"], strict=True):
        own.update(facts.united(of_date, of_year))
    return fields, problems + _without_a_year(fields)


def _without_a_year(fields: list[dict[str, Any]]) -> list[str]:
    """Return one problem that names the dates which gave no year, or no problem if every date gave one."""
    dates = [own["date_as_written"] for own in fields if "date_as_written" in own and "year" not in own]
    if not dates:
        return []
    examples = some((f'"{date}"' for date in dict.fromkeys(dates)), 10)
    return [
        f"The catalogue's date gives no year in {counted(len(dates), 'row')}: {examples}. "
        "To find such a file by year, write a year or a span, such as 1850-1870."
    ]


def _precedence(header: str) -> bool:
    """Rank columns, of which the later wins: an English header comes after an Italian one with the same meaning."""
    return folded(header) in _ENGLISH


def _uniform(value: Any) -> str | float:
    """Return a cell as CSV would hold it. A fraction stays a number, since its text might be read as thousands."""
    value = held(value)
    if isinstance(value, float) and not value.is_integer():
        return float(f"{value:.15g}")
    text = value if isinstance(value, str) else rows.as_text(rows.as_json(value))
    return nfc(text)


class _Column:
    """One column of a catalogue. All its values are read with the same order of day and month, and decimal mark."""

    def __init__(self, header: str, values: list[str | float], decimal_marks: str) -> None:
        self._header = header
        self._name = folded(header)
        self.meaning = _ITALIAN.get(self._name, self._name)
        texts = {value for value in values if isinstance(value, str) and self.meaning not in ("title", "author")}
        self._decimal_marks = _decimal_mark(texts) or decimal_marks
        self.unsettled_numbers = {
            text for text in filter(_GROUPED.fullmatch, texts) if rows.number_in(text, self._decimal_marks) == text
        }
        fractions = [rows.number_in(text, self._decimal_marks) for text in filter(_FRACTION.fullmatch, texts)]
        self._holds_codes = len(set(fractions)) < len(fractions)  # as the shelf marks 12.1 and 12.10
        shaped = list(filter(None, map(_DATE.fullmatch, texts)))
        self._order = facts.order_of(texts if self.meaning == "date" else (match["day"] for match in shaped))
        self._dates: dict[str, str] = {}
        for match in shaped:
            if iso := _iso(match, self._order):
                self._dates[match[0]] = iso
        numeric = [match for match in shaped if match[0] not in self._dates and re.match(_NUMERIC_DATE, match[0])]
        self.unsettled_dates = {match[0] for match in numeric if _may_be_a_date(match["day"])}
        codes = len(numeric) - len(self.unsettled_dates)
        if self.meaning == "date":
            self.unsettled_dates |= set(filter(_SERIAL_DAY.fullmatch, texts))
        elif codes >= len(self._dates) + len(self.unsettled_dates):  # shelf marks, such as 40.17.1203
            self._dates = {}
            self.unsettled_dates = set()

    def fields(self, value: str | float) -> dict[str, Any]:
        """Return the metadata that one of this column's values gives, apart from its `date_fields`."""
        if self.meaning in ("title", "author"):
            text = rows.as_text(value)
            meant = _authors(text) if self.meaning == "author" else {"title": text}
            return meant if self._name in _ENGLISH else {self._header: meant.get(self.meaning, text)} | meant
        return {} if self._name in _ENGLISH else {self._header: self._typed(value)}

    def date_fields(self, value: str | float) -> dict[str, Any]:
        """Return the date and the years that a value gives, in a column of dates or of years."""
        text = rows.as_text(self._typed(value))
        return facts.dated(text, self._order) if self.meaning == "date" else facts.of_year(text)

    def _typed(self, value: str | float) -> Any:
        """Return a value as the ISO date, truth value or number that it stands for, or else as it is."""
        if not isinstance(value, str):
            return value
        if value in self._dates:
            return self._dates[value]
        truth = _TRUTHS.get(value, _TRUTHS.get(value.lower()))
        if truth is not None:
            return truth
        is_number = value[-1:].isdigit() and not self._holds_codes
        number = rows.number_in(value, self._decimal_marks) if is_number else value
        return int(number) if isinstance(number, float) and number.is_integer() else number


def _authors(cell: str) -> dict[str, Any]:
    """Return the metadata for a cell of authors, whom semicolons or bars separate. A comma is part of a name."""
    return facts.stated(None, None, _BETWEEN_AUTHORS.split(cell))


def _decimal_mark(texts: set[str]) -> str | None:
    """Return the decimal mark of the numbers in which it cannot mark thousands, or None unless there is just one."""
    fraction = re.compile(r"-?\d+([.,])(\d\d?|\d{4,})")
    marks = {match[1] for match in map(fraction.fullmatch, texts) if match}
    return marks.pop() if len(marks) == 1 else None


def _may_be_a_date(text: str) -> bool:
    """Tell whether a text would be a date if the order of day and month, or the century, were known."""
    short_year = re.fullmatch(r"(\d\d?[-/]\d\d?[-/]|\d\d\.\d\d\.)(\d\d)", text)
    return bool(facts.days(f"{short_year[1]}20{short_year[2]}" if short_year else text))


def _iso(match: re.Match[str], order: facts.Order | None) -> str | None:
    """Return a match of `_DATE` in ISO form, with any time but midnight, or None if it is uncertain or impossible."""
    day = facts.dated(match["day"], order).get("date")
    if not day or not match["hour"]:
        return day
    hour = int(match["hour"])
    if match["half"]:
        hour %= 12
        if match["half"] == "PM":
            hour += 12
    try:
        time = datetime.time(hour, int(match["minute"]), int(match["second"] or 0))
    except ValueError:
        return None
    return f"{day}T{time}".removesuffix("T00:00:00")

"""A document's title, authors, date and year, in one form whatever the format."""

import datetime
import re
from collections.abc import Iterable
from typing import Any, Literal

Order = Literal["day first", "month first"]

_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
)


def _month_numbers() -> dict[str, int]:
    """Map each month's name, and its first three and four letters, to the month's number."""
    numbers = {}
    for names in _MONTH_NAMES:
        for number, name in enumerate(names.split(), 1):
            for spelling in (name, name[:3], name[:4]):
                numbers[spelling] = number
    return numbers


_MONTHS = _month_numbers()
_WORDED = (
    re.compile(r"(?P<day>\d\d?)(?:st|nd|rd|th|º)?\W+(?P<month>[a-z]+)\W+(?P<year>\d{4})\W*"),
    re.compile(r"(?P<month>[a-z]+)\W+(?P<day>\d\d?)(?:st|nd|rd|th)?\W+(?P<year>\d{4})\W*"),
)
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})(?!\d)")


def stated(title: str | None, date: str | None, authors: Iterable[str] = ()) -> dict[str, Any]:
    """Return the metadata for the title, date and authors that a file states, without those that are blank."""
    title = " ".join((title or "").split())
    names = list(dict.fromkeys(filter(None, (" ".join(author.split()) for author in authors))))
    metadata: dict[str, Any] = {}
    if title:
        metadata["title"] = title
    if names:
        metadata["author"] = names if len(names) > 1 else names[0]
    return metadata | dated(date or "")


def days(text: str) -> dict[Order, datetime.date]:
    """Return the day that a date such as 01/02/2024 stands for, in each order of day and month that is valid."""
    if not (match := _YEAR_LAST.match(text.strip())):
        return {}
    first, second, year = map(int, match.groups())
    readings: dict[Order, datetime.date | None] = {
        "day first": _day(year, second, first),
        "month first": _day(year, first, second),
    }
    return {order: day for order, day in readings.items() if day}


def is_ambiguous(text: str) -> bool:
    """Tell whether a date gives two different days, depending on whether the day or the month comes first."""
    return len(set(days(text).values())) > 1


def order_of(column: Iterable[str]) -> Order | None:
    """Return the order of day and month that a column's dates prove, or None if they prove neither or both."""
    orders = {order for readings in map(days, column) if len(readings) == 1 for order in readings}
    return orders.pop() if len(orders) == 1 else None


def dated(text: str, order: Order | None = None) -> dict[str, Any]:
    """Return as much of `date` and `year` as is certain. With no `order`, 01/02/2024 has a year and no date."""
    text = text.strip()
    if match := re.fullmatch(r"([12]\d{3})(-(0[1-9]|1[0-2]))?", text):
        return {"date": text, "year": int(match[1])}
    if match := re.match(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)", text) or re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text):
        possible = [_day(*map(int, match.groups()))]
    elif readings := days(text):
        possible = [readings[order]] if order and order in readings else [*readings.values()]
    else:
        worded = filter(None, (form.fullmatch(text.lower()) for form in _WORDED))
        possible = [_day(int(each["year"]), _MONTHS.get(each["month"], 0), int(each["day"])) for each in worded]
    certain = {day for day in possible if day}
    if len(certain) == 1:
        return {"date": min(certain).isoformat(), "year": min(certain).year}
    years = set(re.findall(r"(?<!\d)[12]\d{3}(?!\d)", text))
    return {"year": int(years.pop())} if len(years) == 1 else {}


def _day(year: int, month: int, day: int) -> datetime.date | None:
    """Return the date with this year, month and day, or None if the calendar has no such day."""
    try:
        return datetime.date(year, month, day)
    except ValueError:
        return None

"""A document's title, authors, date and year, in one form whatever the format."""

import datetime
import re
from collections.abc import Iterable
from typing import Any, Literal

from arno.documents import years

Order = Literal["day first", "month first"]
DATE_FIELDS = ("date", "year", "last_year", "date_as_written")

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
    re.compile(r"(?P<day>\d\d?)(?:st|nd|rd|th|º)?\W+(?P<month>[a-z]+)\W+(?P<year>\d{4})\.?"),
    re.compile(r"(?P<month>[a-z]+)\W+(?P<day>\d\d?)(?:st|nd|rd|th)?\W+(?P<year>\d{4})\.?"),
)
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})(?!\d)")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d{4})(\d\d)(\d\d)")
_MONTH_AND_YEAR = re.compile(r"([a-z]+)[ .,]+([12]\d{3})")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+")
_TIME = re.compile(
    r"(?<=\d)(t|,? +)\d\d?[:.]\d\d([:.,]\d+)* ?([ap]m)? ?(z|[a-z]{3,4})? ?([-+]\d\d(:?\d\d)?)?$|(?<=\d)z$"
)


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
    """Return the metadata for a date, which has as many of `DATE_FIELDS` as apply, and is empty for a blank text.

    `date` is the day, month or year in ISO form, if the text says exactly that. Any other text is kept as
    `date_as_written`. `year` is the first year, and `last_year` ends a span. With no `order`, 01/02/2024 has no `date`.
    """
    text = text.strip()
    if not text:
        return {}
    bare = _TIME.sub("", _WEEKDAY.sub("", text.lower()))
    if date := _exact(bare, order):
        return {"date": date, "year": int(date[:4])}
    return _vague(text, years.named_in(bare, may_have_month=True))


def of_year(text: str) -> dict[str, Any]:
    """Return the metadata for a text that is meant to be a year, as `dated` does. Here 1901-02 is a span of years."""
    text = text.strip()
    if whole := re.fullmatch(r"(-?\d{1,4})([.,]0+)?", text):
        return {"year": int(whole[1])}
    span = years.named_in(text, may_have_month=False)
    if span and span.last > span.first and re.fullmatch(r"\d{4}[-/]\d\d?", text):
        return _vague(text, span)
    return dated(text)


def united(of_a_date: dict[str, Any], of_a_year: dict[str, Any]) -> dict[str, Any]:
    """Return the metadata of a record that may have both a date and a year. Where they differ, the year holds."""
    if "year" not in of_a_year:
        return of_a_year | of_a_date
    both = of_a_date | of_a_year
    if both.get("last_year", both["year"]) <= both["year"]:
        both.pop("last_year", None)
    return both


def has_year(text: str) -> bool:
    """Tell whether a text gives a year."""
    return "year" in dated(text)


def _exact(text: str, order: Order | None) -> str | None:
    """Return the day, month or year in ISO form, if a text in lower case says just that and is not ambiguous."""
    if re.fullmatch(r"[12]\d{3}(-(0[1-9]|1[0-2]))?", text):
        return text
    if (match := _MONTH_AND_YEAR.fullmatch(text)) and match[1] in _MONTHS:
        return f"{match[2]}-{_MONTHS[match[1]]:02}"
    if match := _YEAR_FIRST.fullmatch(text):
        possible = [_day(*map(int, filter(None, match.groups())))]
    elif _YEAR_LAST.fullmatch(text):
        readings = days(text)
        possible = [readings[order]] if order and order in readings else [*readings.values()]
    else:
        worded = filter(None, (form.fullmatch(text) for form in _WORDED))
        possible = [_day(int(each["year"]), _MONTHS.get(each["month"], 0), int(each["day"])) for each in worded]
    certain = {day for day in possible if day}
    return certain.pop().isoformat() if len(certain) == 1 else None


def _vague(text: str, span: years.Years | None) -> dict[str, Any]:
    """Return the metadata for a text that is no exact date, given the years that it names."""
    metadata: dict[str, Any] = {}
    if span:
        metadata["year"] = span.first
    if span and span.last > span.first:
        metadata["last_year"] = span.last
    return metadata | {"date_as_written": text}


def _day(year: int, month: int, day: int) -> datetime.date | None:
    """Return the date with this year, month and day, or None if the calendar has no such day."""
    try:
        return datetime.date(year, month, day)
    except ValueError:
        return None

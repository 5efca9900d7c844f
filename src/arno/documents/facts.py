"""A document's title, date and year, in one form whatever the format."""

import datetime
import re
from typing import Any

_WORDED = ("%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y", "%d %m %Y")


def stated(title: str | None, date: str | None) -> dict[str, Any]:
    title = " ".join((title or "").split())
    return ({"title": title} if title else {}) | dated(date or "")


def dated(text: str) -> dict[str, Any]:
    """As much of `date` and `year` as is certain: 01/02/2024 has a year and no date."""
    text = text.strip()
    if match := re.fullmatch(r"([12]\d{3})(-(0[1-9]|1[0-2]))?", text):
        return {"date": text, "year": int(match[1])}
    if match := re.match(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)", text) or re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text):
        readings = [(f"{match[3]} {match[2]} {match[1]}", _WORDED[-1])]
    elif match := re.match(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})(?!\d)", text):
        readings = [(f"{match[day]} {match[3 - day]} {match[3]}", _WORDED[-1]) for day in (1, 2)]
    else:
        readings = [(" ".join(re.findall(r"\w+", text[:40])), form) for form in _WORDED[:-1]]
    days = {day for reading in readings if (day := _day(*reading))}
    if len(days) == 1:
        return {"date": min(days).isoformat(), "year": min(days).year}
    years = set(re.findall(r"(?<!\d)[12]\d{3}(?!\d)", text))
    return {"year": int(years.pop())} if len(years) == 1 else {}


def _day(text: str, form: str) -> datetime.date | None:
    try:
        return datetime.datetime.strptime(text, form).date()
    except ValueError:
        return None

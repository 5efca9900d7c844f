"""This module finds the dates and times of day that a program took from the clock.

No pattern can tell a date in the data from a reading of the clock. So two dates that differ are set aside only if
the first lies in the time when the recorded calls ran, and the second in the time when those of the rerun did.
"""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from arno.catalog.verdicts.occasions import Occasion, Occasions

_SKEW_SECONDS = 60  # The clocks of two machines may differ by this much.
_DAY = 86_400
_ALL_OFFSETS = range(-12 * 3600, 14 * 3600 + 1, 1800)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

_YEAR = r"(?P<year>20\d\d)"
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_WEEKDAY = r"(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?,? )?"
# A comma before the milliseconds is that of Python's logging. Anywhere else it starts the next field of a row.
_FRACTION = r"(?:\.\d+|,\d{3}(?=[] :|]))?"
_ZONE = r"(?P<zone>Z| ?[+-]\d\d:?\d\d)?"
_TIME = rf"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d){_FRACTION})?(?: ?(?P<half>[AP]M))?{_ZONE}"
_TIME_IN_A_NAME = r"(?P<hour>\d\d)[-_]?(?P<minute>\d\d)(?:[-_]?(?P<second>\d\d))?"
_ISO_DATE = rf"{_YEAR}[-/_.](?P<month>\d\d)[-/_.](?P<day>\d\d)"
# Where two forms overlap in a text, the earlier one is taken.
_FORMS = [
    re.compile(rf"(?<!\d)(?<!\d\.){form}(?!\d)")
    for form in (
        rf"{_ISO_DATE}(?:[T_ -]|,? at | - ){_TIME}",  # 2027-01-01 03:04:05,678
        rf"{_ISO_DATE}[T_/-]{_TIME_IN_A_NAME}",  # 2027-01-01/03-04-05
        _ISO_DATE,
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)[T_-]?{_TIME_IN_A_NAME}",  # 20270101_030405
        rf"{_WEEKDAY}{_MONTH_NAME} +(?P<day>\d\d?) {_TIME}(?:(?: [A-Z]{{3,5}})? {_YEAR})?",  # Fri Jan  1 03:04:05 2027
        rf"{_WEEKDAY}{_MONTH_NAME} (?P<day>\d\d?), {_YEAR}(?:,? (?:at )?{_TIME})?",  # January 1, 2027
        rf"{_WEEKDAY}(?P<day>\d\d?)[ -]{_MONTH_NAME}[ -]{_YEAR}(?:,? (?:at )?{_TIME})?",  # 1 Jan 2027 03:04
        rf"(?P<month>\d\d)[/.](?P<day>\d\d)[/.]{_YEAR}(?:,? {_TIME})?",  # 01/31/2027, and 31/01/2027 too
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)(?!\.\d)",
        rf"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d){_FRACTION}",
        r"(?P<epoch>[12]\d{9})(?:\.\d+)?",
    )
]
# This matches what comes before a date that tells when a document was made, or that is a part of a path.
_ANNOUNCEMENT = re.compile(
    r"(?:\b(?:generated|created|written|produced|compiled|exported)\b[^\t|,;]{0,40}"
    r"|\b(?:started|finished|run) (?:on|at):? |(?:date|time)[:=] *['\"]?|/[\w.-]*)$",
    re.IGNORECASE,
)


def without_clock_readings(old: str, new: str, occasions: Occasions, only_announced: bool = False) -> tuple[str, str]:
    """Return both texts, with a mark in place of each pair of dates that tell when the two runs took place.

    With `only_announced`, a date must also follow words such as "generated on", or be a part of a path. Texts with
    different numbers of dates are returned unchanged.
    """
    old_dates = _dates_in(old)
    new_dates = _dates_in(new)
    if len(old_dates) != len(new_dates):
        return old, new
    for was, now in zip(reversed(old_dates), reversed(new_dates), strict=True):
        if was[0] == now[0] or (only_announced and not _is_announced(was)):
            continue
        if _are_clock_readings(was, now, occasions):
            old = f"{old[: was.start()]}<date>{old[was.end() :]}"
            new = f"{new[: now.start()]}<date>{new[now.end() :]}"
    return old, new


def without_any_date(text: str) -> str:
    """Return the text with a mark in place of every date, to find the names that may be two forms of one."""
    for date in reversed(_dates_in(text)):
        text = f"{text[: date.start()]}<date>{text[date.end() :]}"
    return text


def _dates_in(text: str) -> list[re.Match[str]]:
    """Return a match for each date or time of day in a text, from left to right and without overlaps."""
    found: list[re.Match[str]] = []
    taken: set[int] = set()
    for form in _FORMS:
        for match in form.finditer(text):
            places = range(*match.span())
            if taken.isdisjoint(places):
                found.append(match)
                taken.update(places)
    return sorted(found, key=lambda match: match.start())


def _is_announced(date: re.Match[str]) -> bool:
    """Tell whether a date follows words such as "generated on", or is a part of a path."""
    return bool(_ANNOUNCEMENT.search(date.string, max(0, date.start() - 200), date.start()))


def _are_clock_readings(was: re.Match[str], now: re.Match[str], occasions: Occasions) -> bool:
    """Tell whether the date `was` falls within the recorded run and `now` within the rerun, in some time zone."""
    recorded, rerun = occasions
    if _is_during(was, recorded) and _is_during(now, rerun):
        return True
    # A target may keep another time zone than this machine. Too many bare days and times would fit some zone.
    if not all(date.groupdict().get("day") and date.groupdict().get("hour") for date in (was, now)):
        return False
    return any(_is_during(was, recorded, offset) and _is_during(now, rerun, offset) for offset in _ALL_OFFSETS)


def _is_during(date: re.Match[str], occasion: Occasion, offset: int | None = None) -> bool:
    """Tell whether a clock showed this date while one of the occasion's calls ran.

    The clock is `offset` seconds ahead of UTC, unless the date states its own zone. With neither, both UTC and the
    local time are tried.
    """
    fields = {name: text for name, text in date.groupdict().items() if text}
    stated = _stated_offset(fields)
    given = offset if stated is None else stated
    for start, end in occasion.periods:
        offsets = {0, time.localtime(start).tm_gmtoff} if given is None else {given}
        for shift in offsets:
            if _is_between(fields, start + shift - _SKEW_SECONDS, end + shift + _SKEW_SECONDS):
                return True
    return False


def _stated_offset(fields: dict[str, str]) -> int | None:
    """Return the offset from UTC that a date itself states, in seconds, or None if it states none."""
    if "epoch" in fields or fields.get("zone") == "Z":
        return 0
    if "zone" not in fields:
        return None
    zone = fields["zone"].strip()
    seconds = int(zone[1:3]) * 3600 + int(zone[-2:]) * 60
    return -seconds if zone.startswith("-") else seconds


def _is_between(fields: dict[str, str], earliest: float, latest: float) -> bool:
    """Tell whether the fields of a date, read as UTC and allowing for their precision, may mean a time in a period."""
    if "epoch" in fields:
        return earliest <= int(fields["epoch"]) <= latest
    hour = int(fields.get("hour", 0))
    if "half" in fields:
        hour = hour % 12 + (12 if fields["half"] == "PM" else 0)
    since_midnight = hour * 3600 + int(fields.get("minute", 0)) * 60 + int(fields.get("second", 0))
    precision = 60 if "hour" in fields else _DAY
    midnights = _midnights(fields, earliest, latest)
    return any(earliest - precision < midnight + since_midnight <= latest for midnight in midnights)


def _midnights(fields: dict[str, str], earliest: float, latest: float) -> Iterator[float]:
    """Yield the start of each day that the fields may mean. A missing year or day is taken from the period."""
    if "day" not in fields:
        yield from range(int(earliest // _DAY) * _DAY, int(latest) + 1, _DAY)
        return
    month = _MONTHS.index(fields["month"]) + 1 if fields["month"] in _MONTHS else int(fields["month"])
    day = int(fields["day"])
    years = {int(fields["year"])} if "year" in fields else {time.gmtime(earliest).tm_year, time.gmtime(latest).tm_year}
    for year in years:
        readings = {(month, day), (day, month)} if _may_start_with_the_day(fields) else {(month, day)}
        for month_and_day in readings:
            with suppress(ValueError):  # the digits are no date
                yield datetime(year, *month_and_day, tzinfo=UTC).timestamp()


def _may_start_with_the_day(fields: dict[str, str]) -> bool:
    """Tell whether a date starts with a month in digits, as 01/02/2027 does, so that the month may be the day."""
    return next(iter(fields)) == "month" and fields["month"].isdigit()

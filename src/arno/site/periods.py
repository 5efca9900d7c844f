"""The time for which a key or an approver counts."""

import math
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated

from pydantic import Field, Strict, model_validator

from arno.values import Settings

DayOrTime = Annotated[datetime, Strict()] | Annotated[date, Strict()]


def _moment(given: datetime | date, is_end: bool) -> float:
    """Return a date or a time as Unix time, in UTC unless it has a zone. With `is_end`, a date means the day's end."""
    if not isinstance(given, datetime):
        given = datetime.combine(given + timedelta(days=is_end), time())
    return (given if given.tzinfo else given.replace(tzinfo=UTC)).timestamp()


def in_utc(moment: float) -> str:
    """Format a Unix time as in `2026-01-31 14:05 UTC`."""
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M} UTC"


class Period(Settings):
    since: DayOrTime | None = Field(default=None, description="its first day in UTC, or an exact time, without quotes")
    until: DayOrTime | None = Field(default=None, description="its last day in UTC, or an exact time, without quotes")

    @model_validator(mode="after")
    def _in_order(self) -> "Period":
        """Refuse a period whose `until` does not come after its `since`."""
        if self.end <= self.start:
            raise ValueError("until must come after since")
        return self

    @property
    def start(self) -> float:
        """The Unix time at which the period begins, or minus infinity if there is no `since`."""
        return _moment(self.since, is_end=False) if self.since else -math.inf

    @property
    def end(self) -> float:
        """The Unix time at which the period is over, or infinity if there is no `until`."""
        return _moment(self.until, is_end=True) if self.until else math.inf

    def holds(self, moment: float) -> bool:
        """Tell whether a Unix time lies in the period, which includes the start and excludes the end."""
        return self.start <= moment < self.end

    def __str__(self) -> str:
        return " ".join(f"{word} {given}" for word, given in (("from", self.since), ("until", self.until)) if given)

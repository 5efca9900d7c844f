"""The time for which a key or an approver counts."""

import math
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated

from pydantic import Field, Strict, model_validator

from arno.values import Settings

DayOrTime = Annotated[datetime, Strict()] | Annotated[date, Strict()]


def _moment(given: datetime | date, is_end: bool) -> float:
    if not isinstance(given, datetime):
        given = datetime.combine(given + timedelta(days=is_end), time())
    return (given if given.tzinfo else given.replace(tzinfo=UTC)).timestamp()


def in_utc(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M} UTC"


class Period(Settings):
    since: DayOrTime | None = Field(default=None, description="its first day in UTC, or an exact time, without quotes")
    until: DayOrTime | None = Field(default=None, description="its last day in UTC, or an exact time, without quotes")

    @model_validator(mode="after")
    def _in_order(self) -> "Period":
        if self.end <= self.start:
            raise ValueError("until must come after since")
        return self

    @property
    def start(self) -> float:
        return _moment(self.since, is_end=False) if self.since else -math.inf

    @property
    def end(self) -> float:
        return _moment(self.until, is_end=True) if self.until else math.inf

    def holds(self, moment: float) -> bool:
        return self.start <= moment < self.end

    def __str__(self) -> str:
        return " ".join(f"{word} {given}" for word, given in (("from", self.since), ("until", self.until)) if given)

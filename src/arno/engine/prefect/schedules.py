"""The file of collections that `arno serve` keeps indexed."""

import asyncio
import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from prefect.client.schemas.schedules import CronSchedule
from pydantic import ConfigDict, Field, ValidationError, create_model, field_validator

from arno.engine.flow_parameters import declared
from arno.errors import Refused, choices
from arno.site.site_file import read_toml
from arno.values import Settings, as_name, explain

_LEAST_WAIT = timedelta(seconds=10)  # Prefect accepts no shorter wait for an event.


class ScheduledCollection(Settings):
    cron: str
    timezone: str
    notify: str | None = Field(default=None, pattern=r"^[a-z0-9-]+/[a-z0-9-]+$")
    overdue_hours: float | None = Field(default=None, ge=_LEAST_WAIT.total_seconds() / 3600, le=100_000)
    parameters: dict[str, Any]

    def firings(self, start: datetime, count: int) -> list[datetime]:
        """Return the first `count` times from `start` at which the schedule fires, as Prefect's server reckons them."""
        from prefect.server.schemas import schedules

        schedule: Any = schedules.CronSchedule(cron=self.cron, timezone=self.timezone)
        return asyncio.run(schedule.get_dates(n=count, start=start))

    @property
    def overdue(self) -> timedelta:
        """How long the collection may go without an update before a notice is sent.

        By default this is the longest gap between two firings, plus half of that gap or an hour, whichever is more.
        """
        if self.overdue_hours:
            return timedelta(hours=self.overdue_hours)
        # A fixed year, so that the answer is the same at each start. A weekend is found from the hours of one week.
        start = datetime(2001, 1, 1, tzinfo=UTC)
        hours = (start + timedelta(hours=number) for number in range(7 * 24))
        spans = [*pairwise(self.firings(start, 100)), *((hour, self.firings(hour, 1)[0]) for hour in hours)]
        gap = max(timedelta(seconds=later.timestamp() - earlier.timestamp()) for earlier, later in spans)
        return gap + max(gap / 2, timedelta(hours=1))

    @field_validator("cron")
    @classmethod
    def _cron(cls, cron: str) -> str:
        """Return a cron expression that Prefect accepts, or raise ValueError with an example."""
        try:
            return CronSchedule(cron=cron).cron
        except ValidationError:
            raise ValueError("give minute, hour, day, month and weekday, as in '30 2 * * *'") from None

    @field_validator("timezone")
    @classmethod
    def _zone(cls, name: str) -> str:
        """Return the name of a known time zone, or raise ValueError with an example."""
        try:
            return ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            raise ValueError("give a name from the time zone database, as in Europe/Rome") from None


def load(file: Path, flow: Callable[..., Any]) -> dict[str, ScheduledCollection]:
    """Read the file of collections. The keys of a table that are not about its schedule are parameters of `flow`."""
    data = read_toml(file, "The file of collections")
    if data.keys() != {"collections"} or not isinstance(data["collections"], dict):
        raise Refused(f"{file} must hold tables named [collections.NAME], and nothing else.")
    # A schedule that confirmed every removal would empty the index whenever a mount dropped.
    fields: Any = {name: kind for name, kind in declared(flow).items() if name not in ("name", "confirm_removals")}
    fields["source"] = Annotated[str, Field(min_length=1)], ...
    model = create_model("Parameters", __config__=ConfigDict(extra="forbid"), **fields)
    found: dict[str, ScheduledCollection] = {}
    own = ScheduledCollection.model_fields.keys() - {"parameters"}
    for name, table in data["collections"].items():
        if not isinstance(table, dict):
            raise Refused(f"In {file}, collections.{name} must be a table. {choices(name, own)}")
        try:
            given = model.model_validate({key: value for key, value in table.items() if key not in own})
            parameters = given.model_dump(exclude_unset=True) | {"name": as_name(name, "collection")}
            for key in ("source", "metadata"):
                if parameters.get(key) not in (None, "none") and "://" not in parameters[key]:
                    parameters[key] = str(file.absolute().parent / os.path.expanduser(parameters[key]))
            found[name] = ScheduledCollection(parameters=parameters, **{key: table[key] for key in own & table.keys()})
        except ValidationError as error:
            raise Refused(f"In {file}, collection {name}: {explain(error, [*own, *fields])}") from None
    return found

"""What is left of a project's budget on a target, and whether a step fits in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from arno.placement.load import Share
from arno.site.site_file import Budget


@dataclass(frozen=True)
class Rate:
    """The GPUs and cores that a job holds, and so the hours of each that it uses in an hour."""

    gpus: float
    cores: float

    @classmethod
    def of(cls, needs: Mapping[str, Any], nodes: int, has_gpus: bool) -> "Rate":
        """Return the rate of a recorded attempt."""
        nodes = max(1, nodes)
        cores = max(needs["cpus"], -(-(needs.get("ranks") or 1) // nodes))
        return cls(-(-needs["gpus"] // nodes) * nodes * has_gpus, cores * nodes)

    @classmethod
    def of_share(cls, share: Share) -> "Rate":
        """Return the rate of a job that takes this share of a target, counting all the job's nodes."""
        return cls(share.each.gpus * share.nodes, share.each.cpus * share.nodes)


def show_hours(hours: float) -> str:
    """Format a number of hours, with no unit: whole from 100 upwards, and otherwise to three significant digits."""
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}" if hours >= 0.001 or not hours else "<0.001"


@dataclass(frozen=True)
class Balance:
    """A project's budget on one target for one month, with how much of it has been used."""

    target: str
    month: str
    budget: Budget
    gpu_hours: float  # used so far
    core_hours: float

    def limits(self, rate: Rate = Rate(1, 1)) -> Iterator[tuple[str, float, float, float]]:
        """Yield the unit, the limit, the hours used and the rate, for each limit that applies to a job of this rate."""
        if self.budget.gpu_hours is not None and rate.gpus:
            yield "GPU-hours", self.budget.gpu_hours, self.gpu_hours, rate.gpus
        if self.budget.core_hours is not None:
            yield "core-hours", self.budget.core_hours, self.core_hours, rate.cores

    def affords(self, rate: Rate, minutes: float | None) -> bool:
        """Tell whether a call may start. A call of unknown length may start as long as any of the budget is left."""
        return all(
            used < limit and (not minutes or (limit - used) / (each * minutes / 60) + 1e-9 >= 1)
            for _, limit, used, each in self.limits(rate)
        )

    def after(self, rate: Rate, minutes: float) -> "Balance":
        """Return the balance once a job of this rate has run for so many minutes."""
        gpu_hours = self.gpu_hours + rate.gpus * minutes / 60
        core_hours = self.core_hours + rate.cores * minutes / 60
        return replace(self, gpu_hours=gpu_hours, core_hours=core_hours)

    def in_words(self, rate: Rate, minutes: float | None) -> str:
        """Return a clause that says how much of the budget is used, and how much a step of `minutes` would take.

        The clause is empty if no limit applies to a job of this rate.
        """
        parts = []
        for unit, limit, used, each in self.limits(rate):
            expected = f" (the step would take {show_hours(each * minutes / 60)})" if minutes else ""
            parts.append(f"{show_hours(used)} of its {show_hours(limit)} {unit}{expected}")
        return f"the project has used {' and '.join(parts)} there in {self.month}" if parts else ""

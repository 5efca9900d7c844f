"""What a withdrawal would erase or has erased, and how it tells its caller of its progress."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from arno.catalog.withdrawal.orders import Order
from arno.namespace import layout

log = logging.getLogger("arno")


@dataclass(frozen=True)
class WithdrawalListener:
    """Where a withdrawal's words go while it works. `display` gives the function that a run reports progress to."""

    say: Callable[[str], None] = log.info
    warn: Callable[[str], None] = log.warning
    display: Callable[[], AbstractContextManager[Any]] = nullcontext


@dataclass
class ProjectOutcome:
    """What a withdrawal would erase, or has erased, in one project."""

    project: str
    ids: list[str] = field(default_factory=list)
    artifacts: list[dict[str, Any]] = field(default_factory=list)
    releases: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    collections: list[dict[str, str | None]] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)  # The other machines that have deleted their copies, or are to.
    left: list[str] = field(default_factory=list)  # What keeps the withdrawal from being finished.
    limits: list[str] = field(default_factory=list)  # What lies beyond its reach.

    @property
    def is_empty(self) -> bool:
        """Whether the withdrawal reaches no artifact, release or run in this project, and has nothing left to do."""
        return not (self.artifacts or self.releases or self.runs or self.left)


@dataclass(frozen=True)
class WithdrawalOutcome:
    """What a withdrawal would erase, or has erased, in all the projects that it covers."""

    projects: list[ProjectOutcome]
    shared_files: list[str]
    limits: list[str]

    @property
    def left(self) -> list[str]:
        """A line for each thing, in any project, that keeps the withdrawal from being finished."""
        return [line for project in self.projects for line in project.left]


def still_stored(order: Order) -> ProjectOutcome:
    """Return what an order reaches that is still there to erase."""
    results = order.survey.results
    addresses = [address for address in sorted(order.found.addresses) if _is_stored(order, address)]
    return ProjectOutcome(
        project=order.archive.site.project,
        artifacts=[_describe_artifact(order, address) for address in addresses],
        releases=[release.label for release in order.found.releases.values() if not release.withdrawn],
        runs=[run.id for run in order.found.runs if not any(each.withdrawn for each in results[run.id].values())],
        ids=list(order.ids),
    )


def _is_stored(order: Order, address: str) -> bool:
    """Tell whether an address still holds anything to erase. An address that cannot be read gives False."""
    storage = order.archive.storage
    with suppress(OSError):  # The survey has reported that.
        if layout.is_code(address):
            return bool(storage.stat(address))
        return bool(set(storage.names(address)) - {"gone.json", "attempt.json"})
    return False


def _describe_artifact(order: Order, address: str) -> dict[str, Any]:
    """Return an artifact's row for the report: the name of the step or kind, the URI, and the files concerned."""
    name = None
    if attempt := order.survey.attempts.get(address):
        name = attempt.step
    elif layout.is_source(address):
        name = "source"
    elif layout.is_code(address):
        name = "code"
    return {"name": name, "uri": order.archive.storage.uri(address), "files": order.survey.holders.get(address, [])}

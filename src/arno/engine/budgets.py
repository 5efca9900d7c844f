"""A project's budgets as one run sees them, while it gives out work."""

import time
from dataclasses import replace

from arno.catalog import usage
from arno.engine.workspace import Workspace
from arno.placement.budget import Balance, Rate
from arno.placement.load import share
from arno.placement.policy import Request

_PAUSES_PER_READING = 20  # so that a large map spends a twentieth of its time on this, at most


class Budgets:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.balances: dict[str, Balance] = {}
        self.next_reading = 0.0

    def refresh(self) -> None:
        """When all that was given out is in the catalog."""
        if self.workspace.site.budgets and (start := time.monotonic()) >= self.next_reading:
            self.balances = {balance.target: balance for balance in usage.balances(self.workspace)}
            seconds = time.monotonic() - start
            self.next_reading = start + _PAUSES_PER_READING * seconds * (seconds > 0.05)

    def on(self, request: Request) -> Request:
        return replace(request, balances=tuple(self.balances.values())) if self.balances else request

    def affords(self, name: str, request: Request) -> bool:
        if name not in self.balances:
            return True
        return self.balances[name].affords(self._rate(name, request), request.needs.minutes)

    def take(self, name: str, request: Request) -> None:
        if name in self.balances:
            self.balances[name] = self.balances[name].after(self._rate(name, request), request.needs.minutes or 0)

    def _rate(self, name: str, request: Request) -> Rate:
        return Rate.of_share(share(request.needs, self.workspace.site.targets[name]))

"""A project's budgets as one run sees them, while it gives out work."""

import time
from dataclasses import replace

from arno.catalog import usage
from arno.engine.workspace import Workspace
from arno.placement.budget import Balance, Rate
from arno.placement.load import share
from arno.placement.policy import PlacementRequest

# A run may spend this long on reading the balances, and a twentieth of its time besides. Past that, the run goes by the
# last reading.
_FREE_SECONDS = 5
_SHARE_OF_TIME = 0.05


class Budgets:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.balances: dict[str, Balance] = {}
        self.began = time.monotonic()
        self.spent = 0.0

    def refresh(self) -> None:
        """Read the balances again, unless the site has no budgets or the run has spent too long on reading them.

        Call this only when all the work that was given out is in the catalog.
        """
        start = time.monotonic()
        if self.workspace.site.budgets and self.spent < _FREE_SECONDS + _SHARE_OF_TIME * (start - self.began):
            self.balances = {balance.target: balance for balance in usage.balances(self.workspace)}
            self.spent += time.monotonic() - start

    def on(self, request: PlacementRequest) -> PlacementRequest:
        """Return the request with the present balances of the budgets added."""
        return replace(request, balances=tuple(self.balances.values())) if self.balances else request

    def affords(self, name: str, request: PlacementRequest) -> bool:
        """Tell whether the budget for the target `name` can pay for a request. A target with no budget always can."""
        if name not in self.balances:
            return True
        return self.balances[name].affords(self._rate(name, request), request.needs.minutes)

    def take(self, name: str, request: PlacementRequest) -> None:
        """Subtract the expected cost of a request from the balance of the target `name`."""
        if name in self.balances:
            self.balances[name] = self.balances[name].after(self._rate(name, request), request.needs.minutes or 0)

    def _rate(self, name: str, request: PlacementRequest) -> Rate:
        """Return the GPU hours and core hours that a request would use in each hour on the target `name`."""
        return Rate.of_share(share(request.needs, self.workspace.site.targets[name]))

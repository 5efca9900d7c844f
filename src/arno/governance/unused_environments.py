"""The part of `arno gc` that takes built environments, and the packages that no kept result was made with."""

import time
from collections.abc import Callable, Iterator

from arno.catalog.gc import Garbage
from arno.catalog.retention import attempts_of_project
from arno.engine.errands import run_errand
from arno.engine.sweep import sweep_environments
from arno.engine.workspace import Workspace
from arno.errors import ArnoError
from arno.namespace import layout, packages, tombstones
from arno.needs import Needs
from arno.placement.policy import PlacementRequest
from arno.worker.environments import sweeping

_QUEUE_SECONDS = 120


class EnvironmentCollector:
    """One pass over a project's environments. All that it takes can be built or fetched again, so it marks nothing."""

    def __init__(self, workspace: Workspace, keep_seconds: float, deletes: bool, warn: Callable[[str], None]) -> None:
        self.workspace = workspace
        self.deletes = deletes
        self.warn = warn
        self.attempts = attempts_of_project(workspace)
        runs = workspace.index.runs()
        under_way = [run.started for run in runs if run.state == "running" and workspace.index.is_alive(run.id)]
        under_way += [attempt.submitted for attempt in self.attempts if attempt.state == "live"]
        self.is_busy = bool(under_way)
        self.used_before = min([time.time() - keep_seconds, *under_way])

    def collect(self) -> list[Garbage]:
        """Return what is not needed, after deleting it if that was asked for."""
        if not self.workspace.storage.names(f"{packages.root_of_packages(self.workspace.storage)}/packages"):
            return []
        return [*self._on_targets(), *self._packages()]

    def _garbage(self, location: str, name: str, size: int) -> Garbage:
        """Return a row for something that is not needed."""
        return Garbage(address=location, name=name, size=size, state="deleted" if self.deletes else "unneeded")

    def _on_targets(self) -> Iterator[Garbage]:
        """Yield this user's unused environments on this machine, after deleting them if that was asked for.

        When deleting, a job is also sent to sweep each other target that keeps built environments.
        """
        site = self.workspace.site
        found: dict[str, int] = {}
        for workdir in {target.workdir for target in site.targets.values() if target.here}:
            found |= sweeping.sweep(workdir, site.project, self.used_before, time.time(), self.deletes)
        yield from (self._garbage(folder, "environment", size) for folder, size in found.items())
        attempt_by_target = {
            attempt.target: attempt for attempt in self.attempts if attempt.lock and attempt.target in site.targets
        }
        for name, attempt in attempt_by_target.items():
            target = site.targets[name]
            if self.deletes and not target.here and (target.workdir or target.traits.keeps_home):
                swept = self._sweep(name, attempt.env)
                yield from (self._garbage(folder, f"environment on {name}", size) for folder, size in swept.items())

    def _sweep(self, target: str, env: str) -> dict[str, int]:
        """Have a target delete its unused environments, and return their sizes. Warn if it cannot be asked.

        The job that deletes them runs in the site's environment `env`.
        """
        request = PlacementRequest(Needs(minutes=5), "internal", env)
        try:
            arguments = {"used_before": self.used_before}
            end = run_errand(self.workspace, target, sweep_environments, arguments, request, _QUEUE_SECONDS)
            if end.delivery:
                return end.delivery.value
            fault = end.outcome.message if end.outcome else f"its job is {end.state.phase}"
        except ArnoError as error:
            fault = str(error)
        self.warn(f"The environments on {target} were not looked at: {fault}")
        return {}

    def _packages(self) -> list[Garbage]:
        """Return a row for the package files that no kept result needs, after deleting them if that was asked for.

        Deleting any also deletes all the recipes. Nothing is listed or deleted while a run is under way.
        """
        storage = self.workspace.storage
        root = packages.root_of_packages(storage)
        if self.is_busy:
            return []
        needed = self._needed_files()
        files = storage.walk(layout.package_file(root))
        unneeded = {
            name: stat for name, stat in files.items() if name not in needed and stat.modified < self.used_before
        }
        if unneeded and self.deletes:
            storage.remove(f"{root}/packages/recipes")  # A recipe says that all its files are there.
            storage.each(storage.remove, [layout.package_file(root, name) for name in unneeded])
        size = sum(stat.size for stat in unneeded.values())
        return [self._garbage(layout.package_file(root), f"{len(unneeded)} of the packages", size)] if unneeded else []

    def _needed_files(self) -> set[str]:
        """Return the SHA-256 of each file in the lock of a kept result, and of each wheel that no index has."""
        storage = self.workspace.storage
        in_use: set[str] = set()
        for attempt in self.attempts:
            if attempt.lock and attempt.lock not in in_use and not tombstones.find(storage, attempt.address):
                in_use.add(attempt.lock)
        needed: set[str] = set()
        for name in storage.names(f"{packages.root_of_packages(storage)}/packages/locks"):
            if not name.startswith("."):
                lock = packages.load_lock(storage, name.removesuffix(".json"))
                built = [wheel for package in lock.packages if package.is_built for wheel in package.wheels]
                needed.update(file.sha256 for file in (lock.files() if lock.digest in in_use else built))
        return needed

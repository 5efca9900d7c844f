"""Preparing the environments that Arno builds, while the scheduler goes on."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from arno.engine.keys.definitions import Definition
from arno.engine.runs.active_run import ActiveRun
from arno.engine.scheduler.board import ScheduledCall
from arno.errors import Refused, some
from arno.namespace.packages import Lock
from arno.system.threads import start_thread


@dataclass(frozen=True)
class Provision:
    """What a call's job is given, beyond the environment in the site file."""

    lock: Lock | None = None
    plan: str | None = None  # This is for the job's `bootstrap`. With none, the job runs in the site's environment.


class Provisioning:
    def __init__(self, run: ActiveRun, wake: Callable[[], None]) -> None:
        self.run = run
        self.wake = wake
        self._provisions: dict[Any, Future[Provision]] = {}
        # In a rerun, the recorded libraries that a target was found to lack, for a step that declares no packages.
        self._lacked: dict[tuple[Definition, str], dict[str, str]] = {}

    def is_ready(self, work: ScheduledCall, target: str) -> bool:
        """Tell whether all that a call's environment needs is in the namespace, and begin to fetch it if not.

        Raise the error of a preparation that has failed.
        """
        provision = self._provision(work, target)
        return provision.done() and bool(provision.result())

    def of(self, work: ScheduledCall, target: str) -> Provision:
        """Return what the job of a call that is ready is given."""
        return self._provision(work, target).result()

    def recorded_libraries(self, work: ScheduledCall, target: str) -> dict[str, str] | None:
        """In a rerun, return the recorded versions of the libraries that a call's worker is to check for.

        Return None outside a rerun, for a built-in step or one that declares packages, and once the target has been
        found to lack some.
        """
        replay = self.run.options.replay
        group = work.group
        if not replay or group.lock or group.definition.is_built_in or (group.definition, target) in self._lacked:
            return None
        return replay.libraries_of(work.name) or None

    def rebuild(self, work: ScheduledCall, lacked: Sequence[str]) -> str:
        """Arrange for a step's later attempts on a target to get the recorded versions of the `lacked` libraries.

        Return a message to follow the call's name.
        """
        assert self.run.options.replay
        recorded = self.run.options.replay.libraries_of(work.name)
        versions = {name: recorded[name] for name in lacked}
        self._lacked.setdefault((work.group.definition, work.attempt.target), versions)
        named = some([f"{name} {version}" for name, version in versions.items()], 5)
        return f"was recorded with {named}, so it starts again with that"

    def _provision(self, work: ScheduledCall, target: str) -> Future[Provision]:
        """Return the future of a call's provision on a target, and start preparing that unless it has been begun."""
        assert work.request
        env = work.request.env
        lock = work.group.lock
        note = self.run.workspace.environments.notes.of(target, env)
        lacked = self._lacked.get((work.group.definition, target))
        known = (lock and lock.digest, lacked and work.group.definition, note)
        if known in self._provisions:
            return self._provisions[known]
        future = self._provisions[known] = Future()
        if note.has_arno and not (lock or lacked):
            future.set_result(Provision())
            return future

        def prepare() -> None:
            try:
                future.set_result(
                    self._as_recorded(work, target, lacked) if lacked else self._planned(work, target, lock)
                )
            except Exception as error:
                future.set_exception(error)
            self.wake()

        start_thread(prepare)
        return future

    def _planned(self, work: ScheduledCall, target: str, lock: Lock | None) -> Provision:
        """Store what a target needs to build the environment of a lock, and return the provision."""
        assert work.request

        def say(news: str) -> None:
            work.task.say(f"{work.name}: {news}")

        return Provision(lock, self.run.workspace.environments.plan_for(lock, target, work.request.env, say))

    def _as_recorded(self, work: ScheduledCall, target: str, lacked: dict[str, str]) -> Provision:
        """Return a provision that lays recorded libraries over the target's own. Warn if they cannot be had."""
        from arno.environments import declarations

        replay = self.run.options.replay
        assert replay
        store = self.run.workspace.environments.locks
        try:
            # A bundle holds a lock of all the step's libraries.
            lock = store.kept(declarations.of_versions(replay.libraries_of(work.name)))
            declaration = declarations.of_versions(lacked)
            lock = lock or store.kept(declaration) or store.resolve(declaration, lambda news: None)
            return self._planned(work, target, lock)
        except Refused as error:
            work.task.warn(f"{work.name} runs with today's libraries, since the recorded ones cannot be had. {error}")
            return self._planned(work, target, None)

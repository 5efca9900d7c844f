"""The lock of each step of a run that declares packages."""

import inspect
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from arno.encoding import canonical
from arno.engine.keys.definitions import Definition
from arno.engine.step import Step
from arno.errors import Refused
from arno.namespace import packages
from arno.namespace.packages import Lock
from arno.needs import Needs

if TYPE_CHECKING:  # A worker imports this module, and has neither uv nor a database library.
    from arno.engine.runs.active_run import ActiveRun
    from arno.environments.declarations import Declaration

UPGRADE_VARIABLE = "ARNO_UPGRADE_PACKAGES"


class RunLocks:
    """Gives each step its lock: the recorded one in a rerun or a resumed run, and otherwise its declaration's."""

    def __init__(self, run: "ActiveRun") -> None:
        self.run = run
        self.digests: dict[str, str] = {}  # The run's start keeps these, by the step's id and its `packages`.
        self._locks: dict[str, Lock] = {}
        self._upgraded: dict[str, Lock] = {}
        self._lock = threading.RLock()

    def of(self, step: Step) -> Lock | None:
        """Return a step's lock, which may take resolving its packages. Return None if the step declares none."""
        if step.packages is None:
            return None
        definition = self.run.definitions.of(step)
        # A script that is named like a module in use is imported under another name.
        module, _, function = definition.id.rpartition(".")
        name = f"{module.removesuffix('_script')}.{function} {canonical(step.packages).decode()}"
        with self._lock:
            if name not in self._locks:
                try:
                    self._locks[name] = self._find(step, definition, name)
                except Refused as error:
                    raise Refused(f"The packages of {step.name} cannot be used. {error}") from None
                self.digests[name] = self._locks[name].digest
            return self._locks[name]

    def _find(self, step: Step, definition: Definition, name: str) -> Lock:
        """Return the lock that the run recorded for a step, or the one that its declaration has, or a new one.

        A run that upgrades its packages, and has no recorded lock, resolves the declaration anew. So does a rerun with
        the present libraries, whatever was recorded.
        """
        options = self.run.options
        store = self.run.workspace.environments.locks
        takes_present = bool(options.replay and options.replay.with_present_libraries)
        recorded = options.recorded.locks.get(name) if options.recorded else None
        if recorded and not takes_present:
            lock = packages.load_lock(store.storage, recorded)
            with suppress(Refused):  # The declaration only helps: it may name the index that has the lock's files.
                store.note_declaration(lock, self._declaration(step, definition))
            return lock

        def say(news: str) -> None:
            self.run.page.say(f"{step.name}: {news}")

        try:
            declaration = self._declaration(step, definition)
        except Refused as error:
            if not recorded:
                raise
            from arno.environments import declarations

            say(f"{error} It gets the newest version of each package that the run had.")
            declaration = declarations.of_names(packages.load_lock(store.storage, recorded))
        if takes_present or options.upgrades_packages or os.environ.get(UPGRADE_VARIABLE) == "1":
            if declaration.digest not in self._upgraded:
                upgraded = store.resolve(declaration, say, upgrades=True, is_chosen=not takes_present)
                self._upgraded[declaration.digest] = upgraded
            return self._upgraded[declaration.digest]
        return store.kept(declaration) or store.resolve(declaration, say)

    def _declaration(self, step: Step, definition: Definition) -> "Declaration":
        """Read what a step's `packages` say. Files are named from the folder that the step was written in."""
        from arno.environments import declarations

        folder = self.run.original_folder(definition) or definition.home.path.parent
        return declarations.read(step.packages or (), Path(folder))

    def obstacles(self, step: Step, env: str, needs: Needs) -> tuple[tuple[str, str], ...]:
        """Return each target that a step's packages cannot serve, with the reason."""
        lock = self.of(step)
        if not lock:
            return ()
        workspace = self.run.workspace
        found = ((name, workspace.environments.obstacle(lock, name, env, needs)) for name in workspace.site.targets)
        return tuple((name, reason) for name, reason in found if reason)


def steps_with_packages(flow: Callable[..., Any]) -> list[Step]:
    """Return the steps with packages that a flow names, itself or in the functions of its module that it names."""
    functions = [inspect.unwrap(flow)]
    steps = []
    for function in functions:
        for name in _names_in(function.__code__):
            value = function.__globals__.get(name)
            if isinstance(value, Step) and value.packages is not None and value not in steps:
                steps.append(value)
            is_beside = isinstance(value, FunctionType) and value.__globals__ is function.__globals__
            if is_beside and value not in functions:
                functions.append(value)
    return steps


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the global names and the attributes that some code uses, at any depth of nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)

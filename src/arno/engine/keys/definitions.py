"""A step's code as one run sees it."""

import hashlib
import inspect
import logging
import os
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arno.code import functions, snapshots, variables
from arno.code.notebooks import Notebook
from arno.code.reach import CodeReach
from arno.code.user_code import Module, UserCode, is_installed
from arno.encoding import Json, encode, fingerprint, identity
from arno.engine.keys import edits
from arno.engine.step import Step
from arno.errors import Refused
from arno.namespace import withdrawals
from arno.namespace.jobs import Function, Snapshot
from arno.namespace.sensitivity import of_place

if TYPE_CHECKING:  # a worker imports this module, and has no database library
    from arno.engine.workspace import Workspace

log = logging.getLogger("arno")


@dataclass(frozen=True, eq=False)
class Definition:
    home: Module
    function: Function
    files: tuple[Path, ...]
    imports: tuple[str, ...]
    digests: tuple[str, ...]  # of the code and the declared files; with a version, also of the code's earlier edits
    id: str  # the step's own `id`, or else `MODULE.FUNCTION`
    strings: tuple[str, ...] = ()  # the strings in the code that the step reaches, any of which may name a variable
    is_command: bool = False
    has_restricted_files: bool = False  # whether any of the step's declared files is restricted

    @property
    def is_built_in(self) -> bool:
        """Whether the step is Arno's own. Its version stands for all that it depends on, so it is not observed."""
        return _is_part_of_arno(self.home)

    @property
    def digest(self) -> str:
        """The digest of the step's code and declared files as they are now, not of an earlier edit."""
        return self.digests[0]


def _is_part_of_arno(module: Module) -> bool:
    return module.name.startswith("arno.")


def _kind(value: Any) -> str:
    """Return "step" for a step, "flow" for a flow, and "" for any other value."""
    if isinstance(value, Step):
        return "step"
    return "flow" if type(value).__name__ in ("ArnoFlow", "Flow") else ""


def _of_built_in(step: Step, home: Module, function: Function) -> Definition:
    """Define a built-in step that has a version and names its libraries, without the seconds of reading its code."""
    module, _, name = str(step.options.id).rpartition(".")
    digest = _digest(fingerprint("version", [module, name, step.version]), name, function, {})
    return Definition(home=home, function=function, files=(), imports=(), digests=(digest,), id=str(step.options.id))


def _digest(code: str, name: str, function: Function, files: Json, *more: Json) -> str:
    """Return the hash that identifies a definition, from a step's code, name, closure and declared files."""
    return fingerprint("definition", [code, name, identity(function.closure), files, *more])


class Definitions:
    """The definitions of one run's steps. Each step is analysed once, and its code is stored once."""

    def __init__(self, workspace: "Workspace", from_snapshot: bool = False) -> None:
        self.workspace = workspace
        self.storage = workspace.storage
        self.keyring = workspace.keyring
        self.project = UserCode()
        self.from_snapshot = from_snapshot
        self.declared: set[Path] = set()
        self._known: dict[Any, Definition] = {}
        self._snapshots: dict[tuple[Any, ...], Snapshot | None] = {}
        self._variables: dict[tuple[Definition, frozenset[str]], frozenset[str]] = {}
        self._flows: dict[Callable[..., Any], Notebook | None] = {}
        self._lock = threading.RLock()

    def of(self, step: Step) -> Definition:
        """Return a step's definition, analysing the code at first use. Raise Refused if the step cannot be sent."""
        with self._lock:
            body = inspect.unwrap(step.body)
            if home := self.project.home_of(body):
                function = functions.address(home, step.body)  # type: ignore[arg-type]
                live = body.__globals__
            else:
                try:
                    notebook = Notebook(step.body, _kind)
                except Refused as error:
                    raise Refused(f"Step {step.name} cannot be sent to a worker. {error}") from None
                home, live = notebook.module, notebook.bound
                function = Function(module=home.name, name=notebook.name)
            known = (step.body, home, step.files, step.version, step.options.id, function.model_dump_json())
            if known not in self._known:
                self._known[known] = self._analyse(step, home, function, live)
            return self._known[known]

    def _analyse(self, step: Step, home: Module, function: Function, live: Mapping[str, Any]) -> Definition:
        """Build a step's definition by following its code, reading its declared files and hashing both.

        The declared files are added to `self.declared`. A step with a version may have its history of edits stored.
        """
        if _is_part_of_arno(home) and step.options.preload and step.options.id and not step.files:
            return _of_built_in(step, home, function)
        reach = CodeReach(self.project, home, live, _kind)
        if function.ordinal is None:
            reach.add_name(function.name)
        else:
            modules = [value for kind, value in function.closure.values() if kind == "module"]
            reach.add_nested(functions.definitions(home, function.name)[function.ordinal], modules)
        paths = self.project.declared(home.path.parent, step.files, step.name)
        has_restricted_files = self._check_declared_files(step, home, paths)
        self.declared.update(paths)
        is_command = step.options.command is not None
        files = {}
        for path in paths:
            content = self.project.read(path)
            if is_command:  # Only what the command is seen to read counts.
                continue
            files[os.path.relpath(path, home.path.parent)] = [
                hashlib.sha256(content.data).hexdigest(),
                content.executable,
            ]
            with suppress(Refused):  # a declared script need not be valid for this Python
                script = Module("script", path, content.data)
                reach.libraries.update(loaded.partition(".")[0] for _, _, loaded in script.imports(script.tree))
        refs = encode(reach.refs(), f"The globals of step {step.name}")
        step_id = step.options.id or f"{home.name}.{function.name}"
        module, _, name = step_id.rpartition(".") if step.options.id else (home.name, ".", function.name)
        installed = is_installed(home.name, str(home.path))

        def digest(code: str, *more: Json) -> str:
            return _digest(code, name, function, files, *more)

        if step.version is None:
            digests = [digest(reach.digest(check=not installed))]
        else:
            named = fingerprint("version", [module, name, step.version])
            codes = [named] if step.options.id or installed else self._edits(step, home, function, reach)
            digests = [digest(code, *([identity(refs)] if refs else [])) for code in codes]
        if refs:  # Like the Refs in a closure, those in globals are inputs, and bring their sensitivity.
            function = function.model_copy(update={"closure": function.closure | {"<globals>": ["value", refs]}})
        return Definition(
            home=home,
            function=function,
            files=tuple(paths),
            imports=tuple(sorted(reach.libraries)),
            digests=tuple(digests),
            id=step_id,
            strings=() if is_command or _is_part_of_arno(home) else reach.strings(),
            is_command=is_command,
            has_restricted_files=has_restricted_files,
        )

    def variables_named(self, definition: Definition, known: Collection[str]) -> frozenset[str]:
        """Return the `known` variables that a step's code or its declared files name."""
        with self._lock:
            if (asked := (definition, frozenset(known))) not in self._variables:
                names = variables.named_in_texts(definition.strings, known)
                for path in definition.files:
                    names |= variables.named_in_file(path, self.project.read(path).data, known)
                self._variables[asked] = frozenset(names)
            return self._variables[asked]

    def variables_named_anywhere(self, known: Collection[str]) -> set[str]:
        """Return the `known` variables that are named in any file of the user's that the run has read so far."""
        with self._lock:
            contents = self.project.contents.items()
            return {name for path, each in contents for name in variables.named_in_file(path, each.data, known)}

    def sent_paths(self, definition: Definition) -> list[Path]:
        """Return the paths of a step's declared files, its module, and the user's modules that the module imports."""
        with self._lock:
            return [*definition.files, *(module.path for module in self.project.closure(definition.home))]

    def import_roots(self, definition: Definition) -> set[Path]:
        """Return the folders on `sys.path` from which a step's module and the user's other modules are imported."""
        with self._lock:
            return {module.root for module in self.project.closure(definition.home)}

    def _check_declared_files(self, step: Step, home: Module, paths: list[Path]) -> bool:
        """Refuse the files that may not go with a step's code, and tell whether any of the others is restricted.

        Only a step that itself lies in a restricted place, or a command, may declare restricted files.
        """
        if not paths:
            return False
        barred = withdrawals.Barred(self.storage, self.keyring)
        for path in paths:
            if hashlib.sha256(self.project.read(path).data).hexdigest() in barred:
                raise Refused(f"Step {step.name} declares {path}, whose contents were withdrawn. Take it out.")
        if not any(map(self._is_restricted, paths)):
            return False
        if step.options.command is None and not self.from_snapshot and not self._is_restricted(home.path):
            raise Refused(f"Step {step.name} declares a file from a restricted place. Pass it with source().")
        return True

    def _is_restricted(self, path: Path) -> bool:
        """Tell whether a local file is restricted, by the site's rules or by lying in a known restricted place."""
        ruled = of_place(str(path), self.workspace.site, self.storage.access)
        return ruled == "restricted" or self.workspace.restricted_places.holds(str(path))

    @property
    def has_restricted_files(self) -> bool:
        """Whether any step that has been analysed declares a restricted file."""
        with self._lock:
            return any(definition.has_restricted_files for definition in self._known.values())

    def _edits(self, step: Step, home: Module, function: Function, reach: CodeReach) -> list[str]:
        """Return the digests of a versioned step's present code and earlier edits, and store that history."""
        live = inspect.unwrap(step.body).__globals__
        notebook = live.get("__session__") or live.get("__vsc_ipynb_file__")  # a folder may hold several
        named = [function.name, step.version]
        place = [os.path.realpath(home.path), str(notebook or ""), function.ordinal, *named]
        code = fingerprint("versioned code", [reach.digest(check=False), *named])
        return edits.history(self.storage, self.keyring, code, None if self.from_snapshot else place)

    def snapshot(self, definition: Definition, root: str) -> Snapshot | None:
        """Store a step's code and declared files under `root`, once in a run, and return the snapshot.

        Return None if there is nothing to store.
        """
        with self._lock:
            if (known := (definition.home, definition.files, root)) not in self._snapshots:
                self._snapshots[known], _ = snapshots.store(
                    self.storage, root, self.project, definition.home, definition.files
                )
            return self._snapshots[known]

    def read_flow(self, body: Callable[..., Any]) -> tuple[Function | None, Module | None]:
        """Read a flow's modules and the files that its steps declare, so that a later edit does not reach the run.

        Return how to find the flow again, and the flow's module. Either is None if it cannot be told. A step that
        cannot be analysed is passed over here, and refused when it is called.
        """
        with self._lock:
            function = None
            live = inspect.unwrap(body).__globals__
            if home := self.project.home_of(inspect.unwrap(body)):
                with suppress(Refused):  # it runs all the same, but cannot be started again from the record
                    function = functions.address(home, body)  # type: ignore[arg-type]
            elif notebook := self._notebook_of(body):
                home, live = notebook.module, notebook.bound
                function = Function(module=home.name, name=notebook.name)
            else:
                return None, None
            for step in list(live.values()):
                if isinstance(step, Step) and step.files:
                    with suppress(Refused):  # it is refused if it is called
                        self.of(step)
            if not is_installed(home.name, str(home.path)):
                self.project.closure(home)
            return function, home

    def of_flow(self, body: Callable[..., Any], root: str) -> tuple[Function | None, Snapshot | None, Path | None]:
        """Store a flow, with every module and declared file that the run has used or is likely to.

        Return how to find the flow, the snapshot, and the folder at which the snapshot starts. All three are None if
        the flow's code cannot be recorded.
        """
        with self._lock:
            function, home = self.read_flow(body)
            if not home:
                return None, None, None
            snapshot, top = snapshots.store(self.storage, root, self.project, home, sorted(self.declared))
            return function, snapshot, top

    def _notebook_of(self, flow: Callable[..., Any]) -> Notebook | None:
        """Return a flow's notebook as it was when the run began, since the flow may change the notebook's globals.

        If the notebook cannot be recorded, log a warning once and return None.
        """
        if flow not in self._flows:
            self._flows[flow] = None
            try:
                notebook = Notebook(flow, _kind)
                if any(ref.subpath and ref.sensitivity == "restricted" for ref in notebook.refs):
                    raise Refused("A global names a restricted file. Keep the whole Ref there instead.")
                self._flows[flow] = notebook
            except Refused as error:
                log.warning("Flow %s runs, but cannot be resumed or rerun from its record. %s", flow.__name__, error)
        return self._flows[flow]

"""The code that a step can reach statically, and its hash."""

import ast
import hashlib
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from arno.code.statements import Statement, describe, is_main_guard, statements
from arno.code.syntax import parse_source
from arno.code.user_code import Module, UserCode, is_installed
from arno.code.variables import strings_in
from arno.encoding import canonical, encode, fingerprint, refs_in
from arno.errors import Refused
from arno.ref import Ref


class CodeReach:
    """The code that is found by following names from a step through the user's modules.

    It errs towards too much: whatever a module does as it is imported is always included, and a module that
    looks names up at run time is included whole.
    """

    def __init__(self, project: UserCode, home: Module, live: Mapping[str, Any], kind: Callable[[Any], str]) -> None:
        """`live` holds the home module's globals, and `kind` says whether an object is a `step` or a `flow`."""
        self.project = project
        self.home = home
        self.live = live
        self.kind = kind
        installed = is_installed(home.name, str(home.path))
        self.packages = _packages_of(home.name) if installed else ()
        self.reached: dict[Module, set[Statement]] = {}
        self.nested: list[str] = []
        self.libraries: set[str] = set()
        self._asked: set[tuple[Module, str]] = set()
        self._whole: set[Module] = set()
        self._bodies: dict[Module, list[Statement]] = {}
        self._load(home.name)
        self._touch(home)

    def add_name(self, name: str) -> None:
        """Add the statements that bind `name` in the step's own module, and all the code that they reach."""
        self._resolve(self.home, name)

    def add_nested(self, node: ast.stmt, modules: list[str]) -> None:
        """Add a nested function's definition, the code that it reaches, and the `modules` in its closure."""
        statement = describe(self.home, node)
        self.nested.append(statement.text)
        self._follow_uses(self.home, statement)
        for name in modules:
            self._follow(name)

    def digest(self, check: bool = True) -> str:
        """Return a hash of the code that was reached.

        With `check`, the values of plain globals count too, and Refused is raised if a global no longer has the literal
        value that the file gives it.
        """
        parts = {}
        for module, reached in self.reached.items():
            texts = [s.text for s in self._body(module) if s in reached]
            if module.path.suffix != ".py":
                texts.append(hashlib.sha256(module.source).hexdigest())
            if texts:  # the home module's name is left out, so that a script may be renamed
                parts["" if module == self.home else module.name] = [texts, self._values(module) if check else {}]
        return fingerprint("code", [parts, self.nested])

    def strings(self) -> tuple[str, ...]:
        """Return the strings that the reached code spells out."""
        texts = [*self.nested, *(statement.text for reached in self.reached.values() for statement in reached)]
        return tuple({string for text in texts for string in strings_in(parse_source(text))})

    def refs(self) -> list[Ref]:
        """Return the Refs that are held by the globals which the step reaches."""
        found: list[Ref] = []
        for module, reached in self.reached.items():
            live = self._globals(module)
            for name in sorted({name for statement in reached for name in statement.binds} & live.keys()):
                with suppress(Refused):
                    found += refs_in(encode(live[name], name))
        return found

    def _globals(self, module: Module) -> Mapping[str, Any]:
        """Return a module's globals in this process, which are empty if the module has not been imported."""
        return self.live if module == self.home else getattr(sys.modules.get(module.name), "__dict__", {})

    def _body(self, module: Module) -> list[Statement]:
        """Return the statements of a module up to its first call of a flow, where a worker stops importing it."""
        if module not in self._bodies:
            live, body = self._globals(module), []
            for statement in statements(module):
                if any(self.kind(live.get(call.partition(".")[0])) == "flow" for call in statement.calls) and not any(
                    self.kind(live.get(name)) == "flow" for name in statement.binds
                ):
                    break
                body.append(statement)
            self._bodies[module] = body
        return self._bodies[module]

    def _touch(self, module: Module) -> None:
        """Count a module as imported: load the modules that it imports, and include the statements with effects."""
        if module in self.reached:
            return
        self.reached[module] = set()
        for statement in self._body(module):
            if isinstance(statement.node, ast.Import | ast.ImportFrom):
                self._load(statement.imports[0][2] if statement.imports else "")
            if statement.acts or self._runs_own_code(module, statement):
                self._include(module, statement)

    def _load(self, dotted: str) -> None:
        """Count as imported each of the user's modules along a dotted name, as `import a.b.c` would import them."""
        for module, _ in self.project.along(dotted, self.packages) if dotted else ():
            self._touch(module)

    def _runs_own_code(self, module: Module, statement: Statement) -> bool:
        """Tell whether a statement calls the user's code and so may change something, as a decorator may."""
        if any(self.kind(self._globals(module).get(name)) for name in statement.binds):
            return False
        heads = {call.partition(".")[0] for call in statement.calls}
        return any(
            not other.imports
            or not isinstance(other.node, ast.Import | ast.ImportFrom)
            or any(self.project.along(other.imports[0][1], self.packages))
            for other in self._body(module)
            if other.binds & heads
        )

    def _include(self, module: Module, statement: Statement) -> None:
        """Add a statement of a module to the reached code, and follow what the statement uses, unless already added."""
        if statement not in self.reached[module]:
            self.reached[module].add(statement)
            self._follow_uses(module, statement)

    def _follow_uses(self, module: Module, statement: Statement) -> None:
        """Add the code that a statement imports or names, and note the libraries that it imports.

        A statement that looks names up dynamically brings in its whole module.
        """
        for alias, meaning, loaded in statement.imports:
            self._load(loaded)
            self.libraries.add(loaded.partition(".")[0])
            if not alias:
                self._follow(meaning)
        for chain in statement.uses:
            self._through_imports(statement, chain)
            self._resolve(module, chain)
        if statement.dynamic:
            self._include_whole(module)

    def _through_imports(self, statement: Statement, chain: str) -> None:
        """Follow the dotted name `chain` into another module, if an import in the statement may bind its first part."""
        head, dot, rest = chain.partition(".")
        for alias, meaning, _ in statement.imports:
            if alias == head:
                self._follow(meaning + dot + rest)
            elif alias == "*":
                self._follow(f"{meaning}.{chain}")

    def _resolve(self, module: Module, chain: str) -> None:
        """Include each statement of a module that may bind the first part of the dotted name `chain`.

        Where such a statement is an import, follow the name into the imported module.
        """
        if (module, chain) in self._asked or chain.count(".") > 20:  # import cycles can grow a name without end
            return
        self._asked.add((module, chain))
        head = chain.partition(".")[0]
        if head == "__dict__":
            self._include_whole(module)
        for statement in self._body(module):
            if head in statement.binds or any(alias == "*" for alias, _, _ in statement.imports):
                self._include(module, statement)
                self._through_imports(statement, chain)

    def _follow(self, dotted: str) -> None:
        """Include the code that a full dotted name stands for. A name that stands for a module brings in all of it."""
        for module, rest in self.project.along(dotted, self.packages):
            self._touch(module)
            if rest:
                self._resolve(module, ".".join(rest))
            else:
                self._include_whole(module)
        for module in [module for module in self.reached if module.name.startswith(f"{dotted}.")]:
            self._include_whole(module)

    def _include_whole(self, module: Module) -> None:
        """Include every statement of a module, and all that the module imports."""
        if module not in self._whole:
            self._whole.add(module)
            for statement in self._body(module):
                self._include(module, statement)
                for _, meaning, _ in statement.imports:
                    self._follow(meaning)

    def _values(self, module: Module) -> dict[str, str]:
        """Return a digest of the present value of each reached global that holds plain data, by the global's name.

        A global that the file sets once to a literal is left out, but raises Refused if its value has changed since.
        """
        values, live, reached = {}, self._globals(module), self.reached[module]
        for name in {name for statement in reached for name in statement.binds} & live.keys():
            touching = [s for s in reached if name in s.binds | s.rebinds or (s.acts and name in _heads(s))]
            if len(touching) == 1 and isinstance(node := touching[0].node, ast.Assign | ast.AnnAssign):
                with suppress(ValueError, TypeError):
                    if isinstance(node.targets[0] if isinstance(node, ast.Assign) else node.target, ast.Name):
                        _require_unchanged(module, name, ast.literal_eval(node.value or ast.Name("")), live[name])
                        continue
            with suppress(Refused):
                value = canonical(encode(live[name], name)).decode().replace(str(module.root), "")
                values[name] = fingerprint("global", value)
        return values


def _packages_of(module: str) -> tuple[str, ...]:
    """Return the installed packages through which the code of a step in this installed module is followed.

    That is the module's own package, unless a package above the module lists others in `__arno_packages__`.
    """
    own = module.rpartition(".")[0] or module
    package = own
    while package:
        if listed := getattr(sys.modules.get(package), "__dict__", {}).get("__arno_packages__"):
            return tuple(listed)
        package = package.rpartition(".")[0]
    return (own,)


def _heads(statement: Statement) -> set[str]:
    """Return the first part of each dotted name that a statement uses, such as `os` for `os.path.join`."""
    return {chain.partition(".")[0] for chain in statement.uses}


def _require_unchanged(module: Module, name: str, written: Any, live: Any) -> None:
    """Raise Refused if a global's `live` value differs from the literal that is `written` in the module's file.

    An empty dict, list or set is taken for a cache and may change, unless the `__main__` block names the global.
    """
    guards = (child for node in module.tree.body if is_main_guard(node) for child in ast.walk(node))
    is_cache = written in ({}, [], set()) and not any(isinstance(n, ast.Name) and n.id == name for n in guards)
    if written != live and not is_cache:
        raise Refused(
            f"The global {name} no longer has the value that {module.path.name} gives it, and a step runs from the "
            "file, in a process of its own. Pass the value as an argument, or reload the module if you edited it."
        )

"""Importing the user's modules in an environment that lacks some of the libraries that they import.

A flow's file imports what all its steps need, and each step's environment has only what that step needs. So an import
that fails is passed over, and the name that it would bind fails when it is used. A statement that uses such a name as
the module is imported is passed over too, but only if leaving it out can change nothing else.
"""

import ast
import builtins
import copy
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import CodeType, ModuleType
from typing import Any, NoReturn

from arno.code.syntax import parse_source
from arno.code.user_code import is_installed

_HELPER = "__arno_absent__"  # The rewritten module finds its `_Omissions` under this name.
_DECLARES_PACKAGES = re.compile(rb"\bpackages\s*=")
_IMMUTABLE = (bool, int, float, complex, str, bytes, type(None), range, frozenset)
# A call to one of these libraries changes at most its own settings, and those of the libraries that are listed with it.
# A call to any other may change anything, as `seed_everything(0)` and `load_dotenv()` do.
_ALSO_SETS_UP: dict[str, tuple[str, ...]] = {"seaborn": ("matplotlib",)} | dict.fromkeys(
    ("altair", "jax", "matplotlib", "numpy", "pandas", "plotly", "polars", "scipy", "sklearn", "torch"), ()
)
_Definition = ast.FunctionDef | ast.AsyncFunctionDef


class LibraryAbsent(ModuleNotFoundError):
    """Something was used that comes from a library which is not installed here."""


class SetUpAbsent(LibraryAbsent):
    """A line at a module's top level calls a missing library, and leaving the line out could change a result."""


class _Absent:
    """Stands for a name that was not bound for lack of a library. Any use of it raises `LibraryAbsent`."""

    def __init__(self, library: str) -> None:
        object.__setattr__(self, "_library", library)

    def _fail(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise LibraryAbsent(f"No module named {self._library!r}", name=self._library)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":  # Python and its tools look for these on any object.
            raise AttributeError(name)
        self._fail()

    __call__ = __bool__ = __iter__ = __len__ = __contains__ = __getitem__ = __setitem__ = __setattr__ = _fail
    __str__ = __format__ = __int__ = __float__ = __index__ = __fspath__ = __mro_entries__ = __instancecheck__ = _fail
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __or__ = __ror__ = __enter__ = __exit__ = _fail
    __add__ = __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _fail
    __hash__ = object.__hash__


def library_absent_behind(value: object) -> str | None:
    """Return the missing library for which a module's global was left unbound, or None for an ordinary value."""
    return value._library if type(value) is _Absent else None


class _Omissions:
    """Decides, as a rewritten module runs, whether a statement that lacks a library may be left out."""

    def __init__(self, statements: Sequence[ast.stmt], variables: dict[str, Any]) -> None:
        self.statements = statements
        self.variables = variables

    def leave_out(self, number: int) -> None:
        """Pass over the statement whose error is being handled, or raise that error again if the statement matters.

        `number` is the statement's position in the module. Each name that it would bind gets a stand-in that fails when
        used.
        """
        error = sys.exception()
        node = self.statements[number]
        assert isinstance(error, ModuleNotFoundError)
        is_import = isinstance(node, ast.Import | ast.ImportFrom)
        if not error.name:
            raise error
        if not is_import and not (isinstance(error, LibraryAbsent) and self._changes_nothing_else(node)):
            raise error
        if isinstance(node, ast.Expr) and _may_set_up_others(error.name):
            file = os.path.basename(self.variables.get("__file__", "the flow's file"))
            raise SetUpAbsent(
                f"Line {node.lineno} of {file} needs {error.name}, which is not installed here. It cannot be left out, "
                "since it may change how other libraries behave. Move it into the steps that need it.",
                name=error.name,
            ) from None
        for name in _bound_by(node):
            self.variables[name] = _Absent(error.name)
        # `import a.b` has imported `a`, if that is there.
        if isinstance(node, ast.Import) and not node.names[0].asname:
            package = node.names[0].name.partition(".")[0]
            if package in sys.modules:
                self.variables[package] = sys.modules[package]

    def annotation(self, evaluate: Callable[[], Any]) -> Any:
        """Return the value of a function's annotation, or `Any` if that comes from a missing library."""
        try:
            value = evaluate()
        except LibraryAbsent:
            return Any
        return Any if library_absent_behind(value) else value

    def _changes_nothing_else(self, node: ast.stmt) -> bool:
        """Tell whether a statement can only bind names, or act on a missing library, as `plt.style.use("x")` does."""
        targets = _targets_of(node)
        assigns_names = bool(targets) and all(isinstance(target, ast.Name) for target in targets)
        only_binds = assigns_names or isinstance(node, _Definition | ast.ClassDef)
        for name in _evaluated_names(node):
            value = self.variables.get(name, vars(builtins).get(name))
            if library_absent_behind(value) or type(value) in _IMMUTABLE or name not in self.variables:
                continue
            if not (only_binds and _is_from_library(value)):
                return False
        return True


def _may_set_up_others(missing: str) -> bool:
    """Tell whether a call to a missing library could change the behaviour of something that a step here can use."""
    others = _ALSO_SETS_UP.get(missing.partition(".")[0])
    return others is None or (_finder.is_for_steps and any(map(find_spec, others)))


def _is_from_library(value: Any) -> bool:
    """Tell whether a value is a module, a class or a function of Python's, of Arno's or of an installed library."""
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    module = sys.modules.get(name or "") if isinstance(value, ModuleType) or callable(value) else None
    file = getattr(module, "__file__", None)
    return module is not None and (not file or is_installed(module.__name__, file))


def _targets_of(node: ast.stmt) -> list[ast.expr]:
    """Return what an assignment assigns to, with tuples taken apart, or nothing for any other statement."""
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        return [each for target in targets for each in (target.elts if isinstance(target, ast.Tuple) else [target])]
    return []


def _bound_by(node: ast.stmt) -> list[str]:
    """Return the names that an import, a definition or an assignment binds."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, _Definition | ast.ClassDef):
        return [node.name]
    return [target.id for target in _targets_of(node) if isinstance(target, ast.Name)]


def _evaluated_names(node: ast.AST) -> Iterator[str]:
    """Yield the names that a statement reads as it runs. The body of a function is not run by defining it."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id != _HELPER:
        yield node.id
    children = [node.args, *node.decorator_list] if isinstance(node, _Definition) else ast.iter_child_nodes(node)
    for child in children:
        yield from _evaluated_names(child)


def _may_be_left_out(node: ast.stmt) -> bool:
    """Tell whether a statement is of a kind that either runs whole or does nothing."""
    if isinstance(node, ast.ImportFrom):
        return node.module != "__future__" and node.names[0].name != "*"
    if isinstance(node, ast.Expr):
        return not isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Import | _Definition | ast.ClassDef | ast.Assign | ast.AnnAssign)


def _one_import_each(node: ast.stmt) -> Iterator[ast.stmt]:
    """Yield `import a` and `import b` for `import a, b`, and any other statement as it is."""
    if not isinstance(node, ast.Import):
        yield node
        return
    for alias in node.names:
        single = copy.copy(node)
        single.names = [alias]
        yield single


def _guard_annotations(function: _Definition) -> None:
    """Rewrite the annotations of a function so that they do not fail for lack of a library."""

    def guarded(annotation: ast.expr) -> ast.expr:
        call: Any = parse_source(f"{_HELPER}.annotation(lambda: 0)").body[0]
        call.value.args[0].body = annotation
        return call.value

    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg) and argument.annotation and not isinstance(argument.annotation, ast.Starred):
            argument.annotation = guarded(argument.annotation)
    if function.returns:
        function.returns = guarded(function.returns)


def _lacks_a_library(tree: ast.Module) -> bool:
    """Tell whether a module imports, at its top level, a package that cannot be found."""
    names = [alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names]
    names += [str(node.module) for node in tree.body if isinstance(node, ast.ImportFrom) and not node.level]
    packages = {name.partition(".")[0] for name in names} - sys.modules.keys() - sys.stdlib_module_names
    return any(find_spec(package) is None for package in sorted(packages))


def compiled(source: bytes, file: str, variables: dict[str, Any]) -> CodeType:
    """Compile a module that is to run with the globals `variables`, to which this adds what the code needs.

    If `tolerate_in` covers the file and a library that it imports is missing, the statements are rewritten so that
    those which need the library can be left out. If `tolerate_in` was given `once_declared`, no module is rewritten
    before the first one whose source declares packages.
    """
    # `exec` would give the module the caller's built-ins. In a worker that came along with the step, those would
    # import the worker's private copies of libraries.
    variables["__builtins__"] = vars(builtins)
    if _DECLARES_PACKAGES.search(source):
        _finder.awaits_packages = False
    is_tolerated = _finder.covers(file) and not _finder.awaits_packages
    if not (is_tolerated and _lacks_a_library(tree := parse_source(source, file))):
        return compile(source, file, "exec", dont_inherit=True)
    statements = [single for node in tree.body for single in _one_import_each(node)]
    are_annotations_text = b"__future__ import annotations" in source
    tree.body = []
    for number, node in enumerate(statements):
        if isinstance(node, _Definition) and not are_annotations_text:
            _guard_annotations(node)
        if _may_be_left_out(node):
            guard: Any = parse_source(f"try: pass\nexcept ModuleNotFoundError: {_HELPER}.leave_out({number})").body[0]
            for part in ast.walk(guard):
                ast.copy_location(part, node)
            guard.body = [node]
            node = guard
        tree.body.append(node)
    variables[_HELPER] = _Omissions(statements, variables)
    return compile(tree, file, "exec", dont_inherit=True)


class _TolerantLoader(SourceFileLoader):
    """Loads one of the user's modules, even if it lacks libraries."""

    def exec_module(self, module: ModuleType) -> None:
        exec(compiled(self.get_data(self.path), self.path, vars(module)), vars(module))


class _TolerantFinder:
    """Finds modules as Python does, and has the user's own loaded even if they lack libraries."""

    folder: str | None = None
    awaits_packages = False
    is_for_steps = True  # Otherwise only the flow's own function runs in this process.

    def covers(self, file: str) -> bool:
        """Tell whether a file is one of the user's modules that may lack libraries."""
        return bool(self.folder and file.startswith(self.folder)) and not is_installed("", file)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        """Return how to load a module that is on the search path, or None if it is not there."""
        spec = PathFinder.find_spec(name, path, target)
        if spec and type(spec.loader) is SourceFileLoader and self.covers(str(spec.origin)):
            spec.loader = _TolerantLoader(name, str(spec.origin))
        return spec


_finder = _TolerantFinder()


def tolerate_in(folder: os.PathLike[str], once_declared: bool = False) -> None:
    """From now on, import the user's modules beneath `folder` even if they lack libraries.

    The driver gives `once_declared`, so that this begins with the first module that declares packages. Until then, a
    failed import is more likely a mistake, and is best reported at once.
    """
    _finder.folder = os.path.join(folder, "")
    _finder.awaits_packages = once_declared
    _finder.is_for_steps = not once_declared
    if _finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _finder)

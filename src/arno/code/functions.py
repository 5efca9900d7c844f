"""Naming a function in the driver, and finding it again in a copy of its module."""

import ast
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from arno.code import absent_libraries
from arno.code.statements import statements
from arno.code.user_code import Module
from arno.encoding import decode, encode
from arno.errors import Refused, choices
from arno.namespace.jobs import Function, Snapshot


class FlowCalled(BaseException):
    """This is raised to end the import of a script at the point where it would start its flow."""


# Set while a module is imported only for the sake of its definitions.
importing = False


def address(module: Module, function: FunctionType) -> Function:
    """Return what `load` needs to find a function of this module again in another process.

    For a nested function that includes the values in its closure. Refuse a function that a worker could not find.
    """
    inner = inspect.unwrap(function)
    on_import = {name for statement in statements(module) for name in statement.binds}
    for name in [inner.__name__, *inner.__globals__]:
        value = inner.__globals__.get(name)
        if name in on_import and (value is function or _body(value) is function):
            return Function(module=module.name, name=name)
    name, nodes = inner.__code__.co_qualname, definitions(module, inner.__code__.co_qualname)
    if inner is not function or not nodes:
        raise Refused(f"{name} cannot be found again by a worker. Define it with def, at the top level of its module.")
    closure = {}
    for variable, cell in zip(inner.__code__.co_freevars, inner.__closure__ or (), strict=True):
        value = cell.cell_contents
        what = f"{variable}, which {inner.__name__} takes from the function around it,"
        closure[variable] = ["module", value.__name__] if inspect.ismodule(value) else ["value", encode(value, what)]
    ordinal = min(range(len(nodes)), key=lambda n: abs(_first_line(nodes[n]) - inner.__code__.co_firstlineno))
    return Function(module=module.name, name=name, ordinal=ordinal, closure=closure)


def _body(value: Any) -> Any:
    """Return the function that a step or flow wraps, which is the attribute `body`, or None. No property is run."""
    return inspect.getattr_static(value, "body", None)


def _first_line(node: ast.FunctionDef) -> int:
    """Return the number of the line on which a function's definition starts, counting decorators."""
    return min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])


def definitions(module: Module, qualified: str) -> list[ast.FunctionDef]:
    """Return each `def` of a module that has this qualified name, in the order of the source."""

    def search(node: ast.AST, prefix: str) -> Iterator[ast.FunctionDef]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.FunctionDef) and prefix + child.name == qualified:
                yield child
            elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
                yield from search(child, f"{prefix}{child.name}.<locals>.")
            else:
                yield from search(child, f"{prefix}{child.name}." if isinstance(child, ast.ClassDef) else prefix)

    return list(search(module.tree, ""))


def import_file(name: str, file: Path) -> ModuleType:
    """Import a file for its definitions. A script with no main guard stops where it would start its flow.

    A file that is imported already is not run again. If another module has `name`, the file is imported as
    `NAME_script`.
    """
    global importing
    if "." in name:
        importlib.import_module(name.rpartition(".")[0])
    loaded = sys.modules.get(name)
    if loaded and getattr(loaded, "__file__", None) == str(file):
        return loaded
    if loaded:  # a script may be named like a library that is already in use
        name = f"{name}_script"
    spec = importlib.util.spec_from_file_location(name, file, loader=SourceFileLoader(name, str(file)))
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    importing = True
    try:
        with suppress(FlowCalled):
            exec(absent_libraries.compiled(file.read_bytes(), str(file), vars(module)), vars(module))
    finally:
        importing = False
    return module


def load(function: Function, snapshot: Snapshot | None, folder: Path) -> Any:
    """Find a function in a snapshot that has been unpacked into `folder`, or else in an installed module.

    A snapshot's folders are put first on `sys.path` for good, and its modules may be imported even if they lack
    libraries. Refuse if the module does not define the function.
    """
    if snapshot and snapshot.main:
        sys.path[:0] = [os.path.normpath(folder / root) for root in snapshot.roots]
        absent_libraries.tolerate_in(folder)
        module = import_file(function.module, folder / snapshot.main)
    else:
        try:
            module = importlib.import_module(function.module)
        except ModuleNotFoundError as error:
            if error.name != function.module or "." not in function.module:
                raise
            return _moved_step(function)
    if function.ordinal is None:
        if not hasattr(module, function.name):
            raise Refused(f"{function.module} does not define {function.name}. {choices(function.name, vars(module))}")
        return getattr(module, function.name)
    file = str(module.__file__)
    codes = _nested(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True))
    code = sorted((c for c in codes if c.co_qualname == function.name), key=lambda c: c.co_firstlineno)[
        function.ordinal
    ]
    cells = []
    for kind, value in (function.closure[name] for name in code.co_freevars):
        cells.append(CellType(importlib.import_module(value) if kind == "module" else decode(value)))
    return FunctionType(code, vars(module), closure=tuple(cells))


def _moved_step(function: Function) -> Any:
    """Return the step that a package now exports in place of a function whose recorded module is gone.

    Refuse unless the step's id is the recorded module and name.
    """
    package = function.module.rpartition(".")[0]
    recorded = f"{function.module}.{function.name}"
    step = getattr(importlib.import_module(package), function.name, None)
    if getattr(getattr(step, "options", None), "id", None) != recorded:
        raise Refused(
            f"{recorded} cannot be found: the {package} that is installed here has no module {function.module}, "
            "and exports no step with that id. Install the version that the run was made with."
        )
    return step


def _nested(code: CodeType) -> Iterator[CodeType]:
    """Yield the code objects of all that is defined within `code`, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)

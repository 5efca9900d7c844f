"""Writing an ordinary module from a function in a notebook, and from the present values of all that it uses."""

import __future__

import ast
import copy
import inspect
import linecache
import math
import os
import re
import symtable
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from types import FunctionType
from typing import Any

from arno.code.statements import chains
from arno.code.syntax import parse_source
from arno.code.user_code import Module
from arno.encoding import MAX_VALUE_BYTES, encode
from arno.errors import Refused
from arno.needs import Needs
from arno.ref import Ref
from arno.values import show_size

NAME = "__notebook__"
_SCALARS = (type(None), bool, int, float, str)
_SECRET = re.compile("TOKEN|SECRET|PASSWORD|_KEY$|AUTH_STRING")
_TO_A_FILE = "Define it with def or class in a cell with no %% magic, or import it from a file."


class Notebook:
    """A function of a notebook, rewritten as a module that a worker can import.

    `module` defines the function as `name`, and `bound` holds the live value of each global of that module.
    `kind` is a function that tells whether a value is a "step", a "flow" or neither.
    """

    def __init__(self, body: Callable[..., Any], kind: Callable[[Any], str]) -> None:
        self.live = inspect.unwrap(body).__globals__
        self.kind = kind
        self.name = body.__name__
        self.bound: dict[str, Any] = {}
        self.refs: list[Ref] = []
        self._texts: dict[str, str] = {}
        holder = self.live.get(self.name)
        is_body_of_flow = kind(holder) == "flow" and getattr(holder, "body", None) is body
        self._bind(self.name, holder if is_body_of_flow else body)
        parts: list[str] = []
        if self.live.get("annotations") is __future__.annotations:
            parts.append("from __future__ import annotations")
        parts.append("import arno as _arno")
        # The order must not depend on that of the cells, nor on which function was asked for, or keys would differ.
        order = sorted(
            self._texts, key=lambda name: (self._weight(name, at_once=False), self._weight(name, at_once=True), name)
        )
        parts += [self._texts[name] for name in order]
        self.module = Module(NAME, Path.cwd() / f"{NAME}.py", "\n\n".join(parts).encode() + b"\n")

    def _weight(self, start: str, at_once: bool) -> int:
        """Count the globals that `start` needs, directly or through others, including `start` itself.

        A global weighs more than each one that it needs, unless they form a cycle. So sorting by weight puts every
        definition before its uses. With `at_once`, what is read only in the body of a function does not count.
        """
        found = [start]
        for name in found:
            found += (_reads(self._texts[name], at_once) & self._texts.keys()).difference(found)
        return len(found)

    def _bind(self, name: str, value: Any) -> str:
        """Add the statements that define `name` as `value` and that define the globals which it uses. Return `name`.

        Do nothing if the name has this value already. Refuse a second value for one name, and a value that is too large
        or cannot be written as source.
        """
        if name in self.bound:
            if getattr(self.bound[name], "body", self.bound[name]) is not getattr(value, "body", value):
                raise Refused(f"It uses two different things named {name}. Run their cells again, or rename one.")
            return name
        self.bound[name] = value
        text = self._statement(name, value)
        self._texts[name] = text
        if len(text) > MAX_VALUE_BYTES:
            raise Refused(f"{name} is over {show_size(MAX_VALUE_BYTES)}. Save it to a file, and pass source(file).")
        inner = inspect.unwrap(value) if callable(value) else None
        scope = dict(self.live)
        if getattr(scope.get("open"), "__wrapped__", None) is open:  # IPython puts its own `open` among the globals.
            del scope["open"]
        if isinstance(inner, FunctionType) and inner.__globals__ is self.live:
            scope |= inspect.getclosurevars(inner).nonlocals
        reads = _reads(text, False)
        if "get_ipython" in reads:
            raise Refused(f"{name} has a % or ! line, which only IPython runs. Use plain Python, or ctx.run([...]).")
        for used in sorted(reads & scope.keys() - {name, "__name__"}):
            self._bind(used, scope[used])
        for head, *rest in (chain.split(".") for chain in chains(parse_source(text))):
            package = scope.get(head)
            if head in reads and inspect.ismodule(package):
                for length in range(1, len(rest) + 1):
                    dotted = ".".join([package.__name__, *rest[:length]])
                    spec = getattr(sys.modules.get(dotted), "__spec__", None)
                    if getattr(spec, "name", None) == dotted:
                        self._texts[dotted] = f"import {dotted} as _"  # The package may not import this submodule.
        return name

    def _statement(self, name: str, value: Any) -> str:
        """Return the source of a statement that gives `name` this value: an import, an assignment or a definition."""
        if inspect.ismodule(value):
            return f"import {value.__name__} as {name}"
        for node in (node for cell in self._cells() for node in _nodes(cell) if isinstance(node, ast.ImportFrom)):
            for alias in (alias for alias in node.names if (alias.asname or alias.name) in (name, "*")):
                original = alias.name if alias.asname else name
                if _same(getattr(sys.modules.get(node.module or ""), original, ...), value):
                    return f"from {node.module} import {original} as {name}"
        if not callable(value):
            refs_before = len(self.refs)
            text = self._literal(name, value)
            if len(self.refs) > refs_before:
                encode(value, name)  # A Ref counts as an input only within JSON, so any other value is refused.
            return f"{name} = {text}"
        own_name = getattr(value, "__name__", name)
        home = getattr(value, "__module__", None) or ""
        is_from_notebook = home == self.live.get("__name__")
        if not is_from_notebook and _same(getattr(sys.modules.get(home), own_name, ...), value):
            return f"from {home} import {own_name} as {name}"
        if self.kind(value) == "step":
            options = ", ".join(f"{key}={self._literal(name, each)}" for key, each in vars(value.options).items())
            holder = inspect.unwrap(value.body).__globals__.get(own_name)
            if is_from_notebook and own_name == name:
                return f"@_arno.step({options})\n{self._definition(name, value.body)}"
            if self.kind(holder) == "step" and holder.body is value.body:
                body = f"{self._bind(own_name, holder)}.body"
            else:
                body = self._bind(own_name, value.body)
            return f"{name} = _arno.step({body}, {options})"
        if not is_from_notebook or not isinstance(inspect.unwrap(value), FunctionType | type):
            raise _stays(name, value)
        if own_name != name and self.live.get(own_name) is value:
            return f"{name} = {own_name}"
        definition = self._definition(name, value)
        return f"{name} = {definition}" if own_name == "<lambda>" else definition

    def _cells(self) -> list[str]:
        """Return the cells that have been run, in order, as IPython translated them into Python."""
        return list(self.live.get("_ih", ()))

    def _definition(self, name: str, value: Any) -> str:
        """Return the source that defines a function or a class as `name`. For a lambda, return only the expression."""
        node = self._class(value) if isinstance(value, type) else _function(name, inspect.unwrap(value))
        node = copy.copy(node)
        if isinstance(node, ast.Lambda):
            return ast.unparse(node)
        if isinstance(value, FunctionType) and not hasattr(value, "__wrapped__"):
            node.decorator_list = []  # Whatever the decorators did, this value is the plain function.
        elif not isinstance(value, type):
            node.decorator_list = [each for each in node.decorator_list if not self._is_step(each)]
            if not node.decorator_list or node.name != name:
                raise Refused(f"{name} was wrapped after it was defined. Write the wrapper as an @decorator.")
        if any(isinstance(child, ast.Nonlocal) for child in node.body):
            raise Refused(f"{name} changes a variable of the function around it. Pass that as an argument.")
        node.name = name
        return ast.unparse(node)

    def _is_step(self, decorator: ast.expr) -> bool:
        """Whether a decorator is named `step`, with or without arguments, or is the notebook's alias of `step`."""
        spelt = ast.unparse(getattr(decorator, "func", decorator))
        return getattr(self.live.get(spelt), "__name__", spelt).rpartition(".")[2] == "step"

    def _class(self, value: type) -> Any:
        """Return the syntax node that defines a class, and refuse a class whose attributes have changed since.

        A class does not record its cell, but its methods do. Without a method, the last class of that name is taken.
        """
        name = value.__name__
        codes = [each.__code__ for each in vars(value).values() if isinstance(each, FunctionType)]
        cells = [_cell(code.co_filename) for code in codes if code.co_qualname.startswith(f"{value.__qualname__}.")]
        nodes = (node for cell in cells or self._cells() for node in _nodes(cell) if isinstance(node, ast.ClassDef))
        found = [node for node in nodes if node.name == name]
        if not found:
            raise Refused(f"The source of {name} cannot be found. {_TO_A_FILE}")
        written = {
            ast.unparse(target): line.value
            for line in ast.walk(found[-1])
            if isinstance(line, ast.Assign | ast.AnnAssign) and line.col_offset == found[-1].body[0].col_offset
            for target in (line.targets if isinstance(line, ast.Assign) else [line.target])
        }
        for field, live_value in vars(value).items():
            if type(live_value) not in _SCALARS or field[0] == "_":
                continue
            in_cell = written.get(field)
            if not in_cell or (type(in_cell) is ast.Constant and in_cell.value != live_value):
                raise Refused(f"{name}.{field} is not as its cell defines it. Set it there, and run that cell again.")
        return found[-1]

    def _literal(self, name: str, value: Any, depth: int = 0) -> str:
        """Return an expression that rebuilds a value, or refuse the value. `name` is the global that holds it."""

        def each(items: Any) -> list[str]:
            return [self._literal(name, item, depth + 1) + "," for item in items]

        form = type(value)
        if depth > 50:
            raise Refused(f"{name} contains itself, or is nested too deeply. Make it within the step.")
        may_be_secret = form is str and len(value) >= 8
        if may_be_secret and any(value == os.environ[variable] for variable in os.environ if _SECRET.search(variable)):
            raise Refused(f"{name} holds a secret from the environment. Read os.environ within the function.")
        if form in (*_SCALARS, bytes, range):
            return f"float('{value}')" if form is float and not math.isfinite(value) else repr(value)
        if form in (list, tuple):
            members = " ".join(each(value))
            return f"[{members}]" if form is list else f"({members})"
        if form in (set, frozenset):
            return f"{form.__name__}([{' '.join(sorted(each(value)))}])"
        if form is dict:
            pairs = zip(each(value), each(value.values()), strict=True)
            return "{" + " ".join(f"{key.removesuffix(',')}: {item}" for key, item in pairs) + "}"
        if form is Ref:
            self.refs.append(value)
            return f"_arno.Ref({value.address!r}, {value.digest!r}, {value.subpath!r})"
        if form is Needs:
            return f"_arno.Needs(**{value.model_dump(exclude_defaults=True)!r})"
        if form is FunctionType and value.__name__ == "<lambda>":
            if value.__globals__ is self.live and not value.__closure__:
                return self._definition(name, value)
        elif self.kind(value) or isinstance(value, FunctionType | type):
            return self._bind(value.__name__, value)
        raise _stays(name, value)


def _stays(name: str, value: Any) -> Refused:
    """Return the refusal of a value that cannot be written as source, and so cannot leave the notebook."""
    return Refused(
        f"It uses {name}, which holds a {type(value).__name__}. Make that within the function, "
        "or save it to a file and pass source(file) as an argument."
    )


def _same(found: Any, value: Any) -> bool:
    """Tell whether two values are one object, or one function or class before and after its module was reloaded."""

    def origin(each: Any) -> tuple[Any, ...]:
        code = getattr(each, "__code__", None)
        return type(each), each.__module__, each.__qualname__, getattr(code, "co_qualname", "")

    plain = all(isinstance(each, FunctionType | type) and "<" not in each.__qualname__ for each in (found, value))
    return found is value or (plain and origin(found) == origin(value))


def _cell(file: str) -> str:
    """Return the source of the cell that IPython compiled under this file name."""
    return "".join(linecache.getlines(file))


@lru_cache(maxsize=4096)
def _nodes(cell: str) -> tuple[ast.AST, ...]:
    """Return all the statements and lambdas of a cell, at any depth."""
    try:
        return tuple(node for node in ast.walk(parse_source(cell)) if isinstance(node, ast.stmt | ast.Lambda))
    except SyntaxError:  # Such a cell never ran.
        return ()


def _function(name: str, function: FunctionType) -> Any:
    """Return the syntax node that defines a function, from the cell that the function was compiled in."""
    code = function.__code__
    found = [
        node
        for node in _nodes(_cell(code.co_filename))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(each.lineno for each in [node, *getattr(node, "decorator_list", ())]) == code.co_firstlineno
    ]
    if len(found) != 1:
        raise Refused(f"The source of {name} cannot be found. {_TO_A_FILE}")
    return found[0]


@lru_cache(maxsize=512)
def _reads(text: str, at_once: bool) -> frozenset[str]:
    """Return the globals that a statement reads. With `at_once`, leave out those read only in functions' bodies."""

    def within(table: symtable.SymbolTable) -> Iterator[str]:
        is_function = isinstance(table, symtable.Function)
        if is_function and at_once:
            return
        for symbol in table.get_symbols():
            if (symbol.is_referenced() or symbol.is_declared_global()) and (symbol.is_global() or not is_function):
                yield symbol.get_name()
        for child in table.get_children():
            yield from within(child)

    return frozenset(within(symtable.symtable(text, NAME, "exec")))

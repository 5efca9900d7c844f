"""An ordinary module, written from what a function reaches in a notebook as it is now."""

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

from arno.code.project import Module
from arno.code.statements import chains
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
    """`module` defines the function as `name`, and `bound` holds the live value of each of its globals."""

    def __init__(self, body: Callable[..., Any], kind: Callable[[Any], str]) -> None:
        self.live, self.kind, self.name = inspect.unwrap(body).__globals__, kind, body.__name__
        self.bound: dict[str, Any] = {}
        self.refs: list[Ref] = []
        self._texts: dict[str, str] = {}
        holder = self.live.get(self.name)
        self._bind(self.name, holder if kind(holder) == "flow" and getattr(holder, "body", None) is body else body)
        lazy = self.live.get("annotations") is __future__.annotations
        # The order owes nothing to the cells' own, nor to which function was asked for, or keys would differ.
        order = sorted(self._texts, key=lambda n: (self._weight(n, False), self._weight(n, True), n))
        parts = ["from __future__ import annotations"] * lazy + ["import arno as _arno", *map(self._texts.get, order)]
        self.module = Module(NAME, Path.cwd() / f"{NAME}.py", "\n\n".join(map(str, parts)).encode() + b"\n")

    def _weight(self, start: str, at_once: bool) -> int:
        """How many globals it needs, which is more than any of those needs unless they form a cycle."""
        found = [start]
        for name in found:
            found += (_reads(self._texts[name], at_once) & self._texts.keys()).difference(found)
        return len(found)

    def _bind(self, name: str, value: Any) -> str:
        if name in self.bound:
            if getattr(self.bound[name], "body", self.bound[name]) is not getattr(value, "body", value):
                raise Refused(f"It uses two different things named {name}. Run their cells again, or rename one.")
            return name
        self.bound[name] = value
        self._texts[name] = text = self._statement(name, value)
        if len(text) > MAX_VALUE_BYTES:
            raise Refused(f"{name} is over {show_size(MAX_VALUE_BYTES)}. Save it to a file, and pass source(file).")
        inner = inspect.unwrap(value) if callable(value) else None
        scope = dict(self.live)
        if getattr(scope.get("open"), "__wrapped__", None) is open:  # IPython puts its own there
            del scope["open"]
        if isinstance(inner, FunctionType) and inner.__globals__ is self.live:
            scope |= inspect.getclosurevars(inner).nonlocals
        if "get_ipython" in (reads := _reads(text, False)):
            raise Refused(f"{name} has a % or ! line, which only IPython runs. Use plain Python, or ctx.run([...]).")
        for used in sorted(reads & scope.keys() - {name, "__name__"}):
            self._bind(used, scope[used])
        for head, *rest in (chain.split(".") for chain in chains(ast.parse(text))):
            if head in reads and inspect.ismodule(package := scope.get(head)):
                for full in (".".join([package.__name__, *rest[: n + 1]]) for n in range(len(rest))):
                    if getattr(getattr(sys.modules.get(full), "__spec__", None), "name", None) == full:
                        self._texts[full] = f"import {full} as _"  # its package may not import it
        return name

    def _statement(self, name: str, value: Any) -> str:
        if inspect.ismodule(value):
            return f"import {value.__name__} as {name}"
        for node in (node for cell in self._cells() for node in _nodes(cell) if isinstance(node, ast.ImportFrom)):
            for alias in (alias for alias in node.names if (alias.asname or alias.name) in (name, "*")):
                original = alias.name if alias.asname else name
                if _same(getattr(sys.modules.get(node.module or ""), original, ...), value):
                    return f"from {node.module} import {original} as {name}"
        if not callable(value):
            known, text = len(self.refs), self._literal(name, value)
            if len(self.refs) > known:
                encode(value, name)  # a Ref counts as an input only within JSON
            return f"{name} = {text}"
        own, home = getattr(value, "__name__", name), getattr(value, "__module__", None) or ""
        local = home == self.live.get("__name__")
        if not local and _same(getattr(sys.modules.get(home), own, ...), value):
            return f"from {home} import {own} as {name}"
        if self.kind(value) == "step":
            options = ", ".join(f"{key}={self._literal(name, each)}" for key, each in vars(value.options).items())
            holder = inspect.unwrap(value.body).__globals__.get(own)
            if local and own == name:
                return f"@_arno.step({options})\n{self._definition(name, value.body)}"
            held = self.kind(holder) == "step" and holder.body is value.body
            body = f"{self._bind(own, holder)}.body" if held else self._bind(own, value.body)
            return f"{name} = _arno.step({body}, {options})"
        if not local or not isinstance(inspect.unwrap(value), FunctionType | type):
            raise _stays(name, value)
        if own != name and self.live.get(own) is value:
            return f"{name} = {own}"
        return f"{name} = " * (own == "<lambda>") + self._definition(name, value)

    def _cells(self) -> list[str]:
        """What has been run, in order, as Python."""
        return list(self.live.get("_ih", ()))

    def _definition(self, name: str, value: Any) -> str:
        node = self._class(value) if isinstance(value, type) else _function(name, inspect.unwrap(value))
        node = copy.copy(node)
        if isinstance(node, ast.Lambda):
            return ast.unparse(node)
        if isinstance(value, FunctionType) and not hasattr(value, "__wrapped__"):
            node.decorator_list = []  # whatever they made of it, this is the plain function
        elif not isinstance(value, type):
            node.decorator_list = [each for each in node.decorator_list if not self._is_step(each)]
            if not node.decorator_list or node.name != name:
                raise Refused(f"{name} was wrapped after it was defined. Write the wrapper as an @decorator.")
        if any(isinstance(child, ast.Nonlocal) for child in node.body):
            raise Refused(f"{name} changes a variable of the function around it. Pass that as an argument.")
        node.name = name
        return ast.unparse(node)

    def _is_step(self, decorator: ast.expr) -> bool:
        spelt = ast.unparse(getattr(decorator, "func", decorator))
        return getattr(self.live.get(spelt), "__name__", spelt).rpartition(".")[2] == "step"

    def _class(self, value: type) -> Any:
        """A class does not say where it was defined: a method does, or else it is the last of its name."""
        name, codes = value.__name__, [each.__code__ for each in vars(value).values() if isinstance(each, FunctionType)]
        cells = [_cell(code.co_filename) for code in codes if code.co_qualname.startswith(f"{value.__qualname__}.")]
        nodes = (node for cell in cells or self._cells() for node in _nodes(cell) if isinstance(node, ast.ClassDef))
        if not (found := [node for node in nodes if node.name == name]):
            raise Refused(f"The source of {name} cannot be found. {_TO_A_FILE}")
        written = {
            ast.unparse(target): line.value
            for line in ast.walk(found[-1])
            if isinstance(line, ast.Assign | ast.AnnAssign) and line.col_offset == found[-1].body[0].col_offset
            for target in (line.targets if isinstance(line, ast.Assign) else [line.target])
        }
        for field, now in vars(value).items():
            was = written.get(field)
            if (
                type(now) in _SCALARS
                and field[0] != "_"
                and (not was or (type(was) is ast.Constant and was.value != now))
            ):
                raise Refused(f"{name}.{field} is not as its cell defines it. Set it there, and run that cell again.")
        return found[-1]

    def _literal(self, name: str, value: Any, depth: int = 0) -> str:
        def each(items: Any) -> list[str]:
            return [self._literal(name, item, depth + 1) + "," for item in items]

        form = type(value)
        if depth > 50:
            raise Refused(f"{name} contains itself, or is nested too deeply. Make it within the step.")
        if form is str and len(value) >= 8 and any(value == os.environ[v] for v in os.environ if _SECRET.search(v)):
            raise Refused(f"{name} holds a secret from the environment. Read os.environ within the function.")
        if form in (*_SCALARS, bytes, range):
            return f"float('{value}')" if form is float and not math.isfinite(value) else repr(value)
        if form in (list, tuple):
            return ("[{}]" if form is list else "({})").format(" ".join(each(value)))
        if form in (set, frozenset):
            return f"{form.__name__}([{' '.join(sorted(each(value)))}])"
        if form is dict:
            return (
                "{" + " ".join(f"{k[:-1]}: {v}" for k, v in zip(each(value), each(value.values()), strict=True)) + "}"
            )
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
    return Refused(
        f"It uses {name}, which holds a {type(value).__name__}. Make that within the function, "
        "or save it to a file and pass source(file) as an argument."
    )


def _same(found: Any, value: Any) -> bool:
    """Also true of a function or a class whose module has been reloaded since."""

    def origin(each: Any) -> tuple[Any, ...]:
        return type(each), each.__module__, each.__qualname__, getattr(getattr(each, "__code__", 0), "co_qualname", "")

    plain = all(isinstance(each, FunctionType | type) and "<" not in each.__qualname__ for each in (found, value))
    return found is value or (plain and origin(found) == origin(value))


def _cell(file: str) -> str:
    return "".join(linecache.getlines(file))


@lru_cache(maxsize=4096)
def _nodes(cell: str) -> tuple[ast.AST, ...]:
    try:
        return tuple(node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.stmt | ast.Lambda))
    except SyntaxError:  # it never ran
        return ()


def _function(name: str, function: FunctionType) -> Any:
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
    """The globals that a statement reads: all, or just those that it reads as it is defined."""

    def within(table: symtable.SymbolTable) -> Iterator[str]:
        function = isinstance(table, symtable.Function)
        if not (function and at_once):
            for each in table.get_symbols():
                if (each.is_referenced() or each.is_declared_global()) and (each.is_global() or not function):
                    yield each.get_name()
            for child in table.get_children():
                yield from within(child)

    return frozenset(within(symtable.symtable(text, NAME, "exec")))

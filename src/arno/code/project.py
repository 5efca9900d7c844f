"""Finding the user's own modules and files, each read once, so that a key and its snapshot agree."""

import ast
import glob
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import all_suffixes
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import FunctionType

from arno.errors import Refused
from arno.values import show_size

MAX_CODE_BYTES = 100_000_000
_STDLIB = tuple({sysconfig.get_path("stdlib") + "/", os.path.dirname(os.__file__) + "/"})


def is_installed(name: str, file: str) -> bool:
    libraries = "/site-packages/" in file or "/dist-packages/" in file
    return libraries or file.startswith(_STDLIB) or name.partition(".")[0] == "arno"


@dataclass(frozen=True)
class Content:
    data: bytes
    executable: bool


@dataclass(frozen=True)
class Module:
    name: str
    path: Path
    source: bytes

    @property
    def is_package(self) -> bool:
        return self.path.stem == "__init__"

    @property
    def root(self) -> Path:
        """The folder on sys.path that it is imported from."""
        return self.path.parents[self.name.count(".") + self.is_package]

    @cached_property
    def tree(self) -> ast.Module:
        try:
            return ast.parse(self.source if self.path.suffix == ".py" else b"", self.path)
        except SyntaxError as error:
            raise Refused(f"{self.path}, line {error.lineno}: {error.msg}") from None

    @cached_property
    def loads(self) -> set[str]:
        """The top-level packages that its own import brings in."""
        statements = (node for node in self.tree.body if isinstance(node, ast.Import | ast.ImportFrom))
        return {loaded.partition(".")[0] for node in statements for _, _, loaded in self.imports(node)}

    def imports(self, node: ast.AST) -> Iterator[tuple[str, str, str]]:
        """For each import within a node: the name that it binds, what that stands for, and what is loaded."""
        for child in ast.walk(node):
            if isinstance(child, ast.Import):
                for alias in child.names:
                    top = alias.name.partition(".")[0]
                    yield alias.asname or top, alias.name if alias.asname else top, alias.name
            elif isinstance(child, ast.ImportFrom):
                package = self.name if self.is_package else self.name.rpartition(".")[0]
                if child.level and child.level > len(package.split(".") if package else []):
                    continue  # it fails when it runs, and says why
                base = resolve_name("." * child.level + (child.module or ""), package)
                for alias in child.names:
                    full = base if alias.name == "*" else f"{base}.{alias.name}"
                    yield alias.asname or alias.name, full, full
            elif name := literal_import(child):
                yield "", name, name


def literal_import(node: ast.AST) -> str | None:
    match node:
        case ast.Call(
            ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"), [ast.Constant(str(name))]
        ) if name and not name.startswith("."):
            return name
    return None


class Project:
    def __init__(self) -> None:
        self.contents: dict[Path, Content] = {}
        self.modules: dict[str, Module | None] = {}

    def read(self, path: Path) -> Content:
        if path not in self.contents:
            if (size := path.stat().st_size + sum(len(c.data) for c in self.contents.values())) > MAX_CODE_BYTES:
                raise Refused(
                    f"With {path}, the run's code and declared files come to {show_size(size)}, and the limit is "
                    f"{show_size(MAX_CODE_BYTES)}. Pass data through source() instead of files=."
                )
            self.contents[path] = Content(path.read_bytes(), bool(path.stat().st_mode & 0o100))
        return self.contents[path]

    def home_of(self, function: FunctionType) -> Module | None:
        """The module that defines a function, whether it is installed, imported or run as a script."""
        file, spec = function.__globals__.get("__file__"), function.__globals__.get("__spec__")
        if not file or not os.path.isfile(file):
            return None
        path = Path(os.path.abspath(file))
        name = spec.name if spec else path.stem
        if (path.parent.name if path.stem == "__init__" else path.stem) != name.rpartition(".")[2] or (
            "." in name and path.parents[path.stem == "__init__"].name != name.split(".")[-2]
        ):
            name = path.stem.replace(".", "_")  # it was loaded by path, under a name that no import finds
        if is_installed(name, str(path)):
            return Module(name, path, path.read_bytes())
        known = self.modules.get(name)
        if known and known.path == path:
            return known
        module = Module(name, path, self.read(path).data)
        self.modules.setdefault(name, module)
        return module

    def find(self, name: str, packages: tuple[str, ...] = ()) -> Module | None:
        """One of the user's modules, or one of some installed `packages`. Nothing is imported to find it."""
        if any(f"{name}.".startswith(f"{package}.") for package in packages):
            path = _locate(name)
            return Module(name, path, path.read_bytes()) if path else None
        if name not in self.modules:
            path = None if name.partition(".")[0] == "arno" else _locate(name)
            own = path and not is_installed(name, str(path))
            self.modules[name] = Module(name, path, self.read(path).data) if path and own else None
        return self.modules[name]

    def along(self, dotted: str, packages: tuple[str, ...] = ()) -> Iterator[tuple[Module, list[str]]]:
        """Each module on the way to a dotted name, with the rest of that name."""
        parts = dotted.split(".")
        for length in range(1, len(parts) + 1):
            if module := self.find(".".join(parts[:length]), packages):
                yield module, parts[length:]

    def closure(self, start: Module) -> list[Module]:
        """A module, and the user's modules that it may import."""
        found = [start]
        for module in found:
            for dotted in [module.name, *(loaded for _, _, loaded in module.imports(module.tree))]:
                found += [each for each, _ in self.along(dotted) if each not in found]
        return found

    def declared(self, folder: Path, entries: Iterable[str], step: str, left_out: Iterable[Path] = ()) -> list[Path]:
        """The files that `files=` names: files, folders or patterns, from the folder of the step's module."""
        found: set[Path] = set()
        for entry in entries:
            exact = Path(os.path.abspath(folder / entry))
            matches = (
                [exact] if exact.exists() else [folder / m for m in glob.glob(entry, root_dir=folder, recursive=True)]
            )
            if not matches:
                raise Refused(f"Step {step} declares the file {entry}, which is not in {folder}.")
            for match in matches:
                inside = (p for p in match.rglob("*") if not {"__pycache__", ".git"} & set(p.relative_to(match).parts))
                found.update(Path(os.path.abspath(p)) for p in (match, *inside) if p.is_file())
        for place in left_out:
            found = {path for path in found if not path.is_relative_to(place)}
        for path in found:
            self.read(path)
        return sorted(found)


def _folders(package: str) -> list[str]:
    if loaded := sys.modules.get(package):
        return list(getattr(loaded, "__path__", []))
    parent, _, last = package.rpartition(".")
    if parent:
        return [path for folder in _folders(parent) if os.path.isdir(path := os.path.join(folder, last))]
    spec = find_spec(package)
    return list(spec.submodule_search_locations or []) if spec else []


def _locate(name: str) -> Path | None:
    parent, _, last = name.rpartition(".")
    files: list[str | None]
    if loaded := sys.modules.get(name):
        files = [getattr(loaded, "__file__", None)]
    elif parent:
        names = [f"{last}/__init__.py", *(last + suffix for suffix in all_suffixes())]
        files = [os.path.join(folder, file) for folder in _folders(parent) for file in names]
    else:
        files = [spec.origin if (spec := find_spec(name)) and spec.has_location else None]
    return next((Path(os.path.abspath(file)) for file in files if file and os.path.isfile(file)), None)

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

from arno.code.syntax import parse_source
from arno.errors import Refused
from arno.values import show_size

MAX_CODE_BYTES = 100_000_000
_STDLIB = tuple({sysconfig.get_path("stdlib") + "/", os.path.dirname(os.__file__) + "/"})


def is_installed(name: str, file: str) -> bool:
    """Tell whether a module belongs to a library, to Python or to Arno, as opposed to the user's own code."""
    is_in_library = "/site-packages/" in file or "/dist-packages/" in file
    return is_in_library or file.startswith(_STDLIB) or name.partition(".")[0] == "arno"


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
        """The folder on `sys.path` that the module is imported from."""
        depth = self.name.count(".") + (1 if self.is_package else 0)
        return self.path.parents[depth]

    @cached_property
    def tree(self) -> ast.Module:
        """The module's syntax tree, which is empty unless the file is `.py`. A syntax error raises Refused."""
        try:
            return parse_source(self.source if self.path.suffix == ".py" else b"", self.path)
        except SyntaxError as error:
            raise Refused(f"{self.path}, line {error.lineno}: {error.msg}") from None

    @cached_property
    def loads(self) -> set[str]:
        """The top-level packages that the import statements at the top level of this module bring in."""
        statements = (node for node in self.tree.body if isinstance(node, ast.Import | ast.ImportFrom))
        return {loaded.partition(".")[0] for node in statements for _, _, loaded in self.imports(node)}

    def imports(self, node: ast.AST) -> Iterator[tuple[str, str, str]]:
        """Yield three names for each import within a node: the name bound, what it stands for, and what is loaded.

        For example, `import os.path` gives `("os", "os", "os.path")`.
        """
        for child in ast.walk(node):
            if isinstance(child, ast.Import):
                for alias in child.names:
                    top = alias.name.partition(".")[0]
                    yield alias.asname or top, alias.name if alias.asname else top, alias.name
            elif isinstance(child, ast.ImportFrom):
                package = self.name if self.is_package else self.name.rpartition(".")[0]
                if child.level and child.level > len(package.split(".") if package else []):
                    continue  # Such an import fails when it runs, and says why.
                base = resolve_name("." * child.level + (child.module or ""), package)
                for alias in child.names:
                    full = base if alias.name == "*" else f"{base}.{alias.name}"
                    yield alias.asname or alias.name, full, full
            elif name := literal_import(child):
                yield "", name, name


def literal_import(node: ast.AST) -> str | None:
    """Return the module that a call such as `import_module("lab.train")` names, or None for any other node."""
    match node:
        case ast.Call(
            ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"), [ast.Constant(str(name))]
        ) if name and not name.startswith("."):
            return name
    return None


class UserCode:
    """Finds and reads the user's modules and files, and remembers each as it was first read."""

    def __init__(self) -> None:
        self.contents: dict[Path, Content] = {}
        self.modules: dict[str, Module | None] = {}

    def read(self, path: Path) -> Content:
        """Return a file's bytes and whether the file is executable, as they were when first read.

        Raise Refused if the files read so far would together pass `MAX_CODE_BYTES`.
        """
        if path not in self.contents:
            size = path.stat().st_size + sum(len(content.data) for content in self.contents.values())
            if size > MAX_CODE_BYTES:
                raise Refused(
                    f"With {path}, the run's code and declared files come to {show_size(size)}, and the limit is "
                    f"{show_size(MAX_CODE_BYTES)}. Pass data through source() instead of files=."
                )
            self.contents[path] = Content(path.read_bytes(), bool(path.stat().st_mode & 0o100))
        return self.contents[path]

    def home_of(self, function: FunctionType) -> Module | None:
        """Return the module that defines a function, be it installed, imported or a script. None if it has no file."""
        file = function.__globals__.get("__file__")
        spec = function.__globals__.get("__spec__")
        if not file or not os.path.isfile(file):
            return None
        path = Path(os.path.abspath(file))
        name = spec.name if spec else path.stem
        is_package = path.stem == "__init__"
        name_on_disk = path.parent.name if is_package else path.stem
        folder_above = path.parent.parent if is_package else path.parent
        name_parts = name.split(".")
        if name_on_disk != name_parts[-1] or (len(name_parts) > 1 and folder_above.name != name_parts[-2]):
            name = path.stem.replace(".", "_")  # The module was loaded by path, under a name that no import finds.
        if is_installed(name, str(path)):
            return Module(name, path, path.read_bytes())
        known = self.modules.get(name)
        if known and known.path == path:
            return known
        module = Module(name, path, self.read(path).data)
        self.modules.setdefault(name, module)
        return module

    def find(self, name: str, packages: tuple[str, ...] = ()) -> Module | None:
        """Return the module of this name if it is the user's own or is in one of `packages`. Nothing is imported."""
        if any(f"{name}.".startswith(f"{package}.") for package in packages):
            path = _locate(name)
            return Module(name, path, path.read_bytes()) if path else None
        if name not in self.modules:
            path = None if name.partition(".")[0] == "arno" else _locate(name)
            if path and not is_installed(name, str(path)):
                self.modules[name] = Module(name, path, self.read(path).data)
            else:
                self.modules[name] = None
        return self.modules[name]

    def along(self, dotted: str, packages: tuple[str, ...] = ()) -> Iterator[tuple[Module, list[str]]]:
        """Yield each module that `find` gives on the way to a dotted name, with the parts of the name that follow."""
        parts = dotted.split(".")
        for length in range(1, len(parts) + 1):
            if module := self.find(".".join(parts[:length]), packages):
                yield module, parts[length:]

    def closure(self, start: Module) -> list[Module]:
        """Return a module, followed by all the user's modules that it may import, directly or through others."""
        found = [start]
        for module in found:
            for dotted in [module.name, *(loaded for _, _, loaded in module.imports(module.tree))]:
                found += [each for each, _ in self.along(dotted) if each not in found]
        return found

    def declared(self, folder: Path, entries: Iterable[str], step: str, left_out: Iterable[Path] = ()) -> list[Path]:
        """Read and return the files that a step's `files=` names.

        Each entry is a file, a folder or a pattern, relative to `folder`, which holds the step's module. Files beneath
        the paths in `left_out` are dropped. An entry that matches nothing is refused, in a message that names `step`.
        """
        found: set[Path] = set()
        for entry in entries:
            exact = Path(os.path.abspath(folder / entry))
            if exact.exists():
                matches = [exact]
            else:
                matches = [folder / name for name in glob.glob(entry, root_dir=folder, recursive=True)]
            if not matches:
                raise Refused(f"Step {step} declares the file {entry}, which is not in {folder}.")
            for match in matches:
                inside = (
                    path
                    for path in match.rglob("*")
                    if {"__pycache__", ".git"}.isdisjoint(path.relative_to(match).parts)
                )
                found.update(Path(os.path.abspath(path)) for path in (match, *inside) if path.is_file())
        for place in left_out:
            found = {path for path in found if not path.is_relative_to(place)}
        for path in found:
            self.read(path)
        return sorted(found)


def _folders(package: str) -> list[str]:
    """Return the folders that hold a package's modules, without importing the package."""
    if loaded := sys.modules.get(package):
        return list(getattr(loaded, "__path__", []))
    parent, _, last = package.rpartition(".")
    if parent:
        candidates = (os.path.join(folder, last) for folder in _folders(parent))
        return [path for path in candidates if os.path.isdir(path)]
    spec = find_spec(package)
    return list(spec.submodule_search_locations or []) if spec else []


def _locate(name: str) -> Path | None:
    """Return the file of a module, without importing the module or its packages. None if there is no such file."""
    parent, _, last = name.rpartition(".")
    files: list[str | None]
    if loaded := sys.modules.get(name):
        files = [getattr(loaded, "__file__", None)]
    elif parent:
        names = [f"{last}/__init__.py", *(last + suffix for suffix in all_suffixes())]
        files = [os.path.join(folder, file) for folder in _folders(parent) for file in names]
    else:
        spec = find_spec(name)
        files = [spec.origin if spec and spec.has_location else None]
    return next((Path(os.path.abspath(file)) for file in files if file and os.path.isfile(file)), None)

"""Imports the worker that came along with a step, and keeps the worker's libraries apart from the step's.

A step may pin any version of pydantic or botocore, and Arno's worker runs in the step's own process. So the worker's
libraries are imported under the package `_arno_libraries`, and each module of Arno and of those libraries gets an
`__import__` that leads there. A step's own `import pydantic` finds what the step declared, or nothing.

Every Python of a built environment runs this file as it starts, so the file uses only the standard library.
"""

import builtins
import importlib
import os
import sys
from _thread import RLock
from collections.abc import Sequence
from importlib import machinery
from types import CodeType, ModuleType

PRIVATE_PACKAGE = "_arno_libraries"
_writing_bytecode = RLock()
_private_names: set[str] = set()


class CachingLoader(machinery.SourceFileLoader):
    """Keeps the bytecode of a library when it is first imported, although a step keeps none for its own files."""

    def get_code(self, fullname: str) -> CodeType | None:
        with _writing_bytecode:
            was_off = sys.dont_write_bytecode
            sys.dont_write_bytecode = False
            try:
                return super().get_code(fullname)
            finally:
                sys.dont_write_bytecode = was_off


class _PrivateLoader(CachingLoader):
    """Loads a module of the worker, whose own imports are to find the worker's libraries."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = _private_builtins
        super().exec_module(module)
        if module.__name__ == f"{PRIVATE_PACKAGE}.pydantic_core":
            _introduce_to_compiled_part(module)


def _introduce_to_compiled_part(core: ModuleType) -> None:
    """Have pydantic's compiled core look its own package up now, which it does by the usual name and only once."""
    steps_own = sys.modules.get("pydantic_core")
    sys.modules["pydantic_core"] = core
    try:
        schemas = core.core_schema
        one_field = schemas.typed_dict_schema({"name": schemas.typed_dict_field(schemas.int_schema())})
        core.SchemaSerializer(one_field).to_json({"name": 1})
    finally:
        del sys.modules["pydantic_core"]
        if steps_own:
            sys.modules["pydantic_core"] = steps_own


def _private_name(name: str) -> str:
    """Return the name under which the worker finds a module, which differs only for the worker's own libraries."""
    return f"{PRIVATE_PACKAGE}.{name}" if name.partition(".")[0] in _private_names else name


def _import_module(name: str, package: str | None = None) -> ModuleType:
    """Do what `importlib.import_module` does, for a module of the worker."""
    return importlib.import_module(_private_name(name), package and _private_name(package))


class _PrivateImportlib(ModuleType):
    """Stands for `importlib` in the modules of the worker."""

    import_module = staticmethod(_import_module)

    def __getattr__(self, name: str) -> object:
        return getattr(importlib, name)


def _import(
    name: str, globals: dict | None = None, locals: dict | None = None, fromlist: Sequence[str] = (), level: int = 0
) -> ModuleType:
    """Do what `__import__` does, for a module of the worker."""
    if level:
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(_private_name(name), globals, locals, fromlist)
    if module is importlib:
        return _private_importlib
    if module.__name__ == PRIVATE_PACKAGE:  # `import a.b` gives the package `a`.
        return sys.modules[_private_name(name.partition(".")[0])]
    return module


_private_importlib = _PrivateImportlib("importlib")
_private_builtins = vars(builtins) | {"__import__": _import}


class _WorkerFinder:
    """Finds Arno and its libraries in the worker's folder, before any other of those names."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def find_spec(self, name: str, path: object = None, target: object = None) -> machinery.ModuleSpec | None:
        """Return how to load one of the worker's two packages, or None for any other module."""
        if name not in ("arno", PRIVATE_PACKAGE):
            return None
        return machinery.PathFinder.find_spec(name, [self.folder])


def install(folder: str) -> None:
    """Make the worker in `folder` importable, and have the libraries of this environment keep their bytecode."""
    extensions = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)
    compiled = (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES)
    environment = os.path.dirname(sys.prefix) + "/"
    is_built = os.path.exists(environment + "about.json")

    def finder_for(path: str) -> machinery.FileFinder:
        if f"{path}/".startswith(f"{folder}/"):
            return machinery.FileFinder(path, extensions, (_PrivateLoader, machinery.SOURCE_SUFFIXES))
        if is_built and path.startswith(environment) and os.path.isdir(path):
            return machinery.FileFinder(path, extensions, (CachingLoader, machinery.SOURCE_SUFFIXES), compiled)
        raise ImportError(path)

    _private_names.update(name.partition(".")[0] for name in os.listdir(f"{folder}/{PRIVATE_PACKAGE}"))
    _private_names.difference_update(("__init__", "__pycache__"))
    sys.path_hooks.insert(0, finder_for)
    sys.path_importer_cache.clear()
    sys.meta_path.insert(0, _WorkerFinder(folder))

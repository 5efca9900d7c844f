"""The versions of installed libraries, read from folder names because `importlib.metadata` takes a second."""

import os
import re
import sys
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

Stamp = tuple[tuple[str, int], ...]


def stamp() -> Stamp:
    """Changes whenever something is installed or removed."""
    added = _python_path()
    folders = [path for path in sys.path if path.endswith("-packages") or path in added]
    return tuple((path, os.stat(path).st_mtime_ns) for path in dict.fromkeys(folders) if os.path.isdir(path))


def _python_path() -> list[str]:
    return [_AT_START.get(path) or os.path.abspath(path) for path in _named()]


def _named() -> list[str]:
    return list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))


# Python resolved relative entries as it started, and a step runs in another folder.
_AT_START = {path: os.path.abspath(path) for path in _named()}


@lru_cache(maxsize=2)
def _distributions(state: Stamp) -> dict[str, tuple[str, Path]]:
    found: dict[str, tuple[str, Path]] = {}
    for folder, _ in state:
        for entry in sorted(os.listdir(folder)):
            if match := re.fullmatch(r"([^-]+)-([^-]+)(-.*)?\.(dist|egg)-info", entry):
                found.setdefault(re.sub(r"[_.]+", "-", match[1]).lower(), (match[2], Path(folder, entry)))
    return found


@lru_cache(maxsize=2)
def _providers(state: Stamp) -> dict[str, set[str]]:
    providers: dict[str, set[str]] = {}
    for name, (_, info) in _distributions(state).items():
        listing = next((file for file in (info / "top_level.txt", info / "RECORD") if file.is_file()), None)
        modules = re.findall(r"(?m)^\w+", listing.read_text(errors="replace")) if listing else []
        for module in {*modules, name.replace("-", "_")}:
            providers.setdefault(module, set()).add(name)
    return providers


@lru_cache(maxsize=2)
def _versions(state: Stamp) -> dict[str, str]:
    versions = {name: version for name, (version, _) in _distributions(state).items()}
    return versions | {"python": "{}.{}".format(*sys.version_info)}


def installed() -> dict[str, str]:
    return dict(_versions(stamp()))


def providing(modules: Iterable[str]) -> dict[str, str]:
    """The versions of the libraries that these top-level modules belong to."""
    state = stamp()
    versions, providers = _versions(state), _providers(state)
    names = {name for module in modules for name in providers.get(module, ())} - {"arno"}
    return {name: versions[name] for name in sorted({*names, "python"})}


def loaded() -> set[str]:
    return {name.partition(".")[0] for name in list(sys.modules)}

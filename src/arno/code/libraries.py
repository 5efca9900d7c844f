"""The versions of installed libraries, read from folder names because `importlib.metadata` takes a second."""

import csv
import hashlib
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

Stamp = tuple[tuple[str, int], ...]


def stamp() -> Stamp:
    """Return the folders of packages with their times, which change whenever something is installed or removed."""
    added = _python_path()
    folders = [path for path in sys.path if path.endswith("-packages") or path in added]
    return tuple((path, os.stat(path).st_mtime_ns) for path in dict.fromkeys(folders) if os.path.isdir(path))


def _python_path() -> list[str]:
    """Return the entries of PYTHONPATH as absolute paths."""
    return [_AT_START.get(path) or os.path.abspath(path) for path in _named()]


def _named() -> list[str]:
    """Return the entries of PYTHONPATH as they are written."""
    return list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))


# Python resolved relative entries as it started, and a step runs in another folder.
_AT_START = {path: os.path.abspath(path) for path in _named()}


@lru_cache(maxsize=2)
def _distributions(state: Stamp) -> dict[str, tuple[str, Path]]:
    """Return the version and the metadata folder of each installed library, by the library's normalised name."""
    found: dict[str, tuple[str, Path]] = {}
    for folder, _ in state:
        for entry in sorted(os.listdir(folder)):
            if match := re.fullmatch(r"([^-]+)-([^-]+)(-.*)?\.(dist|egg)-info", entry):
                name = re.sub(r"[_.]+", "-", match[1]).lower()
                found.setdefault(name, (match[2], Path(folder, entry)))
    return found


@lru_cache(maxsize=2)
def _providers(state: Stamp) -> dict[str, set[str]]:
    """Return the libraries that provide each top-level module, by the module's name."""
    providers: dict[str, set[str]] = {}
    for name, (_, info) in _distributions(state).items():
        listing = next((file for file in (info / "top_level.txt", info / "RECORD") if file.is_file()), None)
        modules = re.findall(r"(?m)^\w+", listing.read_text(errors="replace")) if listing else []
        for module in {*modules, name.replace("-", "_")}:
            providers.setdefault(module, set()).add(name)
    return providers


@lru_cache(maxsize=2)
def _versions(state: Stamp) -> dict[str, str]:
    """Return the version of each installed library by name, and Python's own under "python"."""
    versions = {name: version for name, (version, _) in _distributions(state).items()}
    return versions | {"python": "{}.{}".format(*sys.version_info)}


def installed() -> dict[str, str]:
    """Return the version of each installed library, and of Python itself."""
    return dict(_versions(stamp()))


def providing(modules: Iterable[str]) -> dict[str, str]:
    """Return the versions of Python and of the libraries, other than Arno, that provide some top-level modules."""
    state = stamp()
    versions, providers = _versions(state), _providers(state)
    names = {name for module in modules for name in providers.get(module, ())} - {"arno"}
    return {name: versions[name] for name in sorted({*names, "python"})}


def loaded() -> set[str]:
    """Return the names of the top-level modules that this process has imported."""
    return {name.partition(".")[0] for name in list(sys.modules)}


def owners(inner_path: str) -> set[str] | None:
    """Return the libraries that a path within a folder of packages belongs to, or None if it is no library's code.

    The set is empty for code that no known library provides. Arno's own files and packages' metadata give None.
    """
    top = inner_path.partition("/")[0]
    if top.startswith("__editable__"):  # Such a file says where a package of the user's own lies.
        return None if re.search(r"_[._]arno[-_]", top) else set()
    if top.endswith(("-info", ".pth")) or top.startswith(("__pycache__", "_virtualenv", "_distutils_hack")):
        return None
    found = _providers(stamp()).get(re.split(r"\W", top)[0], set())
    return None if "arno" in found else found


def installed_at(name: str) -> float:
    """Return the time when a library was installed. Any file of the library that is newer has been edited."""
    return _installed_at(stamp(), name)


@lru_cache(maxsize=1024)
def _installed_at(state: Stamp, name: str) -> float:
    """Return when a library was installed: the time of its RECORD file, or else of its metadata folder."""
    info = _distributions(state)[name][1]
    return (info / "RECORD" if (info / "RECORD").is_file() else info).stat().st_mtime


def is_unindexed(name: str) -> bool:
    """Tell whether a library was installed from a folder, a file or a repository, and not from an index."""
    return _is_unindexed(stamp(), name)


@lru_cache(maxsize=1024)
def _is_unindexed(installation: Stamp, name: str) -> bool:
    """Tell whether a library's metadata names a place that it came from, unless conda installed it."""
    with suppress(KeyError, OSError):
        info = _distributions(installation)[name][1]
        return (info / "direct_url.json").exists() and (info / "INSTALLER").read_text().strip() != "conda"
    return False


def state(name: str) -> str | None:
    """Return a library's version, with a hash that tells two builds of that version apart. None if it is absent."""
    return _state(stamp(), name)


@lru_cache(maxsize=1024)
def _state(installation: Stamp, name: str) -> str | None:
    """Return a library's version and a short hash of its RECORD, if it has one. Return None if it is not installed."""
    if not (rows := _record_of(installation, name)):
        return _versions(installation).get(name)
    version = _versions(installation)[name]
    build = hashlib.sha256("".join(sorted(rows)).encode()).hexdigest()[:12]
    return f"{version} {build}"


def _record_of(installation: Stamp, name: str) -> list[str]:
    """Return the rows of a library's RECORD that are the same wherever and however it is installed."""
    with suppress(KeyError, OSError):
        text = (_distributions(installation)[name][1] / "RECORD").read_text(errors="replace")
        return [row for row in text.splitlines() if "sha256=" in row and "-info/" not in row and row[:3] != "../"]
    return []


class LibraryEdits:
    """Finds files of installed libraries that were changed afterwards. It looks at each library once."""

    def __init__(self) -> None:
        self._latest: dict[str, float] = {}

    def latest(self, name: str) -> float:
        """Return when a file of a library was last edited, or 0 if none was."""
        if name not in self._latest:
            installation = stamp()
            newest = 0.0
            for path, *_ in csv.reader(_record_of(installation, name)):
                with suppress(OSError):
                    packages_folder = _distributions(installation)[name][1].parent
                    newest = max(newest, os.stat(f"{packages_folder}/{path}").st_mtime)
            self._latest[name] = newest if newest and newest > installed_at(name) else 0
        return self._latest[name]

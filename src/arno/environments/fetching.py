"""Bringing the files of a lock into the namespace, once, so that no target needs an index."""

import tempfile
import time
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from arno.code import libraries
from arno.environments import conda_solving, selection
from arno.environments.declarations import Declaration, of_versions
from arno.environments.downloading import download
from arno.environments.indexes import Indexes
from arno.environments.lock_store import LockStore, Say
from arno.environments.resolving import Resolution
from arno.environments.selection import Selection
from arno.environments.worker_archive import COMPILED_LIBRARY, own_compiled_core
from arno.errors import Refused
from arno.namespace import layout, packages
from arno.namespace.packages import Lock, PackageFile, Platform, root_of_packages
from arno.system import host
from arno.values import Arch, counted, show_size
from arno.worker.environments.bootstrap import this_platform

_AT_ONCE = 8
_NEWS_SECONDS = 5


def fetch(store: LockStore, lock: Lock, chosen: Selection, arch: Arch, say: Say) -> None:
    """Put the files that were chosen from a lock into the namespace, unless they are there."""
    storage = store.storage
    files = [*chosen.wheels.values(), *(package.file for package in chosen.conda)]
    are_kept = storage.each(lambda file: packages.has_file(storage, file.sha256), files)
    missing = [file for file, is_kept in zip(files, are_kept, strict=True) if not is_kept]
    if not missing:
        return
    resolution = store.resolution_of(lock)
    unlocated = {file for file in missing if file.sha256 not in resolution.locations}
    lacks_wheels = not unlocated.isdisjoint(chosen.wheels.values())
    lacks_conda = any(package.file in unlocated for package in chosen.conda)
    from_index = [package for package in chosen.wheels if lacks_wheels and not package.is_built]
    resolution.locate(from_index, chosen.conda if lacks_conda else (), arch, chosen.python)
    _download_all(resolution, missing, arch, say)


def _download_all(resolution: Resolution, files: Sequence[PackageFile], arch: Arch, say: Say) -> None:
    """Download some files side by side into the namespace, and say now and then how far that has come."""
    started = said = time.monotonic()
    size = 0
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for done, file_size in enumerate(pool.map(lambda file: _download(resolution, file), files), 1):
            size += file_size
            if time.monotonic() - said > _NEWS_SECONDS:
                said = time.monotonic()
                say(f"Fetching packages for {arch}: {done} of {len(files)}, {show_size(size)} so far")
    took = time.monotonic() - started
    say(f"Fetched {counted(len(files), 'package')} for {arch}, {show_size(size)}, in {took:.1f} s")


def _download(resolution: Resolution, file: PackageFile) -> int:
    """Download one file into the namespace, and return its size. Refuse one that is not what the lock names."""
    storage = resolution.storage
    if packages.has_file(storage, file.sha256):  # Finding where the files are may have fetched it.
        return 0
    if file.sha256 not in resolution.locations:
        raise Refused(
            f"{file.name} is not in the namespace, and the index no longer has the file that was locked. "
            "To resolve the packages anew, add --upgrade-packages."
        )
    with tempfile.TemporaryDirectory(prefix="arno-wheels-") as folder:
        copy, sha256 = download(resolution.locations[file.sha256], Path(folder), resolution.indexes)
        if sha256 != file.sha256:
            raise Refused(f"{file.name}, as the index gives it, does not match the SHA-256 in the lock.")
        packages.keep_file(storage, copy, sha256)
        return copy.stat().st_size


def compiled_cores(store: LockStore, platform: Platform, pythons: Sequence[str], say: Say) -> dict[str, bytes]:
    """Return the compiled files of pydantic's core for some versions of Python on a platform, by their paths."""
    own = this_platform()
    found: dict[str, bytes] = {}
    for python in pythons:
        if (python, platform.arch) == (own["python"], own["arch"]):
            found |= own_compiled_core()
            continue
        declaration = of_versions({COMPILED_LIBRARY: libraries.installed()[COMPILED_LIBRARY]})
        lock = store.kept(declaration) or store.resolve(declaration, lambda news: None)
        chosen = selection.select(lock, platform.model_copy(update={"python": python}))
        fetch(store, lock, chosen, platform.arch, lambda news: say(f"{news}, for Arno's worker"))
        for wheel in chosen.wheels.values():
            with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(_local_copy(store, wheel, folder)) as archive:
                found |= {name: archive.read(name) for name in archive.namelist() if name.endswith(".so")}
    return found


def _local_copy(store: LockStore, file: PackageFile, folder: str) -> Path:
    """Copy a package from the namespace into a folder, and return the copy. Refuse a package that is damaged."""
    address = layout.package_file(root_of_packages(store.storage), file.sha256)
    copy = Path(folder, file.name)
    if store.storage.transfer(address, str(copy), 0) != file.sha256:
        store.storage.remove(address)
        raise Refused(f"The namespace's copy of {file.name} was damaged. Run the flow again, to fetch it anew.")
    return copy


def keep_micromamba(store: LockStore, arch: Arch) -> str:
    """Put a micromamba for an architecture into the namespace, and return its SHA-256."""
    with tempfile.TemporaryDirectory(prefix="arno-conda-") as folder:
        program = conda_solving.micromamba() if arch == host.arch() else _fetch_micromamba(store, arch, Path(folder))
        sha256 = store.storage.sha256(str(program), program.stat().st_size)
        if not packages.has_file(store.storage, sha256):
            packages.keep_file(store.storage, program, sha256)
    return sha256


def _fetch_micromamba(store: LockStore, arch: Arch, folder: Path) -> Path:
    """Download conda-forge's micromamba for another architecture than this machine's, and return the program."""
    solved = conda_solving.solve(["micromamba"], ["conda-forge"], arch, store.site)
    [(package, url)] = [(package, url) for package, url in solved.items() if package.name == "micromamba"]
    archive, sha256 = download(url, folder, Indexes(Declaration(folder), store.site.packages))
    if sha256 != package.file.sha256:
        raise Refused(f"{archive.name}, as conda-forge gives it, does not match its SHA-256.")
    conda_solving.unpack(archive, folder / "unpacked")
    return folder / "unpacked/bin/micromamba"

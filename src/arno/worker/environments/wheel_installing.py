"""Installing wheels in a virtual environment, several at a time."""

import multiprocessing
import os
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile

from arno.errors import Damaged
from arno.system import host

_MOST_PROCESSES = 8


def install_all(wheels: Sequence[Path], prefix: Path, packages: Path) -> Iterator[int]:
    """Install wheels under `prefix`, whose folder of packages is `packages`, and yield how many are done so far."""
    groups = sorted(_grouped(wheels), key=lambda group: sum(map(os.path.getsize, group)), reverse=True)
    processes = max(1, min(_MOST_PROCESSES, host.cores(), len(groups)))
    done = 0
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        for installation in as_completed([pool.submit(_install, group, prefix, packages) for group in groups]):
            done += installation.result()
            yield done


def _grouped(wheels: Sequence[Path]) -> list[list[Path]]:
    """Return the wheels in groups that can be installed side by side.

    Wheels that hold a file of the same name form one group, in order, so that the same one wins on every machine.
    """
    owners: dict[str, Path] = {}
    overlapping: set[Path] = set()
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/")]
        for name in names:
            if owners.setdefault(name, wheel) != wheel:
                overlapping |= {wheel, owners[name]}
    alone = [[wheel] for wheel in wheels if wheel not in overlapping]
    return [*alone, sorted(overlapping)] if overlapping else alone


class _SharedDestination(SchemeDictionaryDestination):
    """A destination in whose folders other processes are installing too."""

    def write_to_fs(self, *arguments: Any, **keywords: Any) -> Any:
        while True:
            try:
                return super().write_to_fs(*arguments, **keywords)
            except FileExistsError as error:  # Another process may have made the file's folder just now.
                if not os.path.isdir(error.filename or ""):
                    raise


def _install(wheels: Sequence[Path], prefix: Path, packages: Path) -> int:
    """Install some wheels one after another, and return how many they were."""
    warnings.simplefilter("ignore")  # Some wheels hold bytecode, which is passed over with a warning.
    for wheel in wheels:
        places = {"purelib": packages, "platlib": packages, "scripts": prefix / "bin", "data": prefix}
        places["headers"] = prefix / "include" / wheel.name.partition("-")[0]
        destination = _SharedDestination(
            {scheme: str(place) for scheme, place in places.items()},
            interpreter=str(prefix / "bin/python"),
            script_kind="posix",
            overwrite_existing=True,
        )
        try:
            with WheelFile.open(wheel) as source:
                installer.install(source, destination, {"INSTALLER": b"arno"})
        except (ValueError, installer.exceptions.InstallerError) as error:
            raise Damaged(f"{wheel.name} cannot be installed: {error}") from None
    return len(wheels)

"""Which of a lock's files a machine gets, or why the lock cannot serve it. These are pure functions."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from packaging import tags
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from arno.environments.conda_solving import OLDEST_GLIBC
from arno.errors import Refused
from arno.namespace.packages import CondaPackage, Lock, LockedPackage, PackageFile, Platform
from arno.worker.environments.bootstrap import numbers as numbers

OLDEST_PYTHON = "3.11"
ANY_GLIBC = "2.99"  # This is assumed of a target until a job shows that its C library is too old.
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_OLD_TAGS = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}
_LINUX_WHEEL = re.compile(r"-(py\d|cp3)[\w.]*-(none|abi3|cp3[1-9]\d)-(.*\.)?(any|(many)?linux\w*_(x86_64|aarch64))\.")


class Unservable(Refused):
    """A lock cannot serve a platform. The message is a phrase, to follow the name of a target."""


@dataclass(frozen=True)
class Selection:
    """The files of a lock that one platform gets."""

    wheels: dict[LockedPackage, PackageFile]
    conda: tuple[CondaPackage, ...]
    python: str  # The version that steps run in, which is conda's if the lock brings one.
    glibc: str  # The oldest C library that all the files run on.


def is_for_linux(wheel: str) -> bool:
    """Tell whether a wheel's name says that some target could use it."""
    return bool(_LINUX_WHEEL.search(wheel))


def allows_python(wanted: SpecifierSet, python: str) -> bool:
    """Tell whether a requirement allows some release of a version of Python, such as `3.11`."""
    return any(wanted.contains(f"{python}.{release}") for release in range(30))


def python_among(packages: Iterable[CondaPackage]) -> str | None:
    """Return the version of Python that some conda packages bring, as in `3.12`, or None if they bring none."""
    versions = (package.version for package in packages if package.name == "python")
    return next((".".join(version.split(".")[:2]) for version in versions), None)


def may_apply(marker: str | None) -> bool:
    """Tell whether a package's condition holds on any target, as opposed to only on Windows or macOS."""
    return any(_applies(marker, f"3.{minor}", arch) for minor in range(11, 21) for arch in _MACHINES)


@lru_cache(maxsize=4096)
def _applies(marker: str | None, python: str, arch: str) -> bool:
    """Tell whether a package's condition holds on Linux with a version of Python and an architecture."""
    if not marker:
        return True
    facts = {"python_version": python, "platform_machine": _MACHINES[arch], "extra": ""}
    facts |= dict.fromkeys(("python_full_version", "implementation_version"), f"{python}.29")
    return Marker(marker).evaluate(facts | {"extras": frozenset(), "dependency_groups": frozenset()})


@lru_cache(maxsize=64)
def _ranks(python: str, arch: str, glibc: str) -> dict[tags.Tag, int]:
    """Return the tags of the wheels that a platform can use, each with its rank. The best has the lowest.

    A wheel for an older C library is preferred, so that old and new machines get the same file.
    """
    machine = _MACHINES[arch]
    newest = numbers(glibc)[1]
    platforms = [f"{name}_{machine}" for name, minor in _OLD_TAGS.items() if minor <= newest]
    platforms += [f"manylinux_2_{minor}_{machine}" for minor in range(5, newest + 1)]
    platforms.append(f"linux_{machine}")
    version = numbers(python)
    interpreter = "cp{}{}".format(*version)
    usable = [
        *tags.cpython_tags(version, [interpreter], platforms),
        *tags.compatible_tags(version, interpreter, platforms),
    ]
    return {tag: rank for rank, tag in enumerate(dict.fromkeys(usable))}


@lru_cache(maxsize=16384)
def _tags_of(wheel: str) -> frozenset[tags.Tag]:
    """Return the tags in a wheel's name, or none if it is not the name of a wheel."""
    try:
        return parse_wheel_filename(wheel)[3]
    except InvalidWheelFilename:
        return frozenset()


def best_wheel(package: LockedPackage, platform: Platform) -> PackageFile | None:
    """Return the wheel of a package that suits a platform best, or None if none of them suits it."""
    ranks = _ranks(platform.python, platform.arch, platform.glibc)
    usable = [(ranks[tag], wheel) for wheel in package.wheels for tag in _tags_of(wheel.name) if tag in ranks]
    return min(usable, key=lambda pair: pair[0])[1] if usable else None


def glibc_needed_by(wheels: Iterable[PackageFile], at_least: str = "2.17") -> str:
    """Return the oldest C library that all of some wheels run on."""

    def minor_of(tag: tags.Tag) -> int:
        match = re.match(r"manylinux_2_(\d+)_", tag.platform)
        return int(match[1]) if match else 0

    minors = [min(map(minor_of, _tags_of(wheel.name))) for wheel in wheels]
    return f"2.{max([numbers(at_least)[1], *minors])}"


def select(lock: Lock, platform: Platform) -> Selection:
    """Return the files of a lock that a platform gets. Raise Unservable if the lock lacks any that it needs."""
    if numbers(platform.python) < numbers(OLDEST_PYTHON):
        raise Unservable(f"its Python is {platform.python}, and Arno's worker needs {OLDEST_PYTHON} or later")
    if platform.arch in lock.conda_faults:
        raise Unservable(f"the conda packages cannot be had for {platform.arch}: {lock.conda_faults[platform.arch]}")
    conda = lock.conda.get(platform.arch, ())
    if numbers(platform.glibc) < numbers(OLDEST_GLIBC if conda else "2.17"):
        raise Unservable(f"its C library, glibc {platform.glibc}, is too old for the packages")
    python = python_among(conda) or platform.python
    if not allows_python(SpecifierSet(lock.requires_python), python):
        raise Unservable(f"its Python is {python}, and the packages need {lock.requires_python}")
    wheels = {}
    for package in lock.packages:
        if _applies(package.marker, python, platform.arch):
            wheels[package] = _wheel_for(package, platform.model_copy(update={"python": python}))
    return Selection(wheels, conda, python, glibc_needed_by(wheels.values(), OLDEST_GLIBC if conda else "2.17"))


def _wheel_for(package: LockedPackage, platform: Platform) -> PackageFile:
    """Return the wheel of a package that suits a platform best. If none does, raise Unservable with the reason."""
    if wheel := best_wheel(package, platform):
        return wheel
    what = f"{package.name} {package.version}"
    if newer := best_wheel(package, platform.model_copy(update={"glibc": ANY_GLIBC})):
        raise Unservable(f"{what} needs glibc {glibc_needed_by([newer])}, and it has {platform.glibc}")
    raise Unservable(f"{what} has no wheel for Python {platform.python} on {platform.arch}")


def cpu_only_torch(selection: Selection) -> str | None:
    """Return the name and the version of the selection's torch, if that was built without support for a GPU."""
    for of_conda in selection.conda:
        if of_conda.name == "pytorch" and "cpu" in of_conda.build:
            return f"pytorch {of_conda.version}"
    has_cuda = any(package.name.startswith(("nvidia-", "cuda-")) for package in selection.wheels)
    for package in selection.wheels:
        build = package.version.partition("+")[2]
        if package.name == "torch" and not (build.startswith(("cu", "rocm", "nv")) or (has_cuda and build != "cpu")):
            return f"torch {package.version}"
    return None

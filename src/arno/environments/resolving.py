"""Turning a declaration into a lock, with uv and micromamba."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, get_args

from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from arno.environments import conda_solving, selection
from arno.environments.declarations import Declaration
from arno.environments.downloading import download, file_name_of
from arno.environments.indexes import Indexes, without_addresses
from arno.errors import Refused
from arno.namespace import packages
from arno.namespace.packages import CondaPackage, Lock, LockedPackage, PackageFile
from arno.namespace.storage import Storage
from arno.site.site_file import Site
from arno.values import Arch

_NEWEST_MINOR = 20  # No version of Python past 3.20 is tried.
_DECORATION = " \N{MULTIPLICATION SIGN}╰─▶├│"  # uv draws its errors with these.
# uv resolves for each version of Python apart. It names the first that fails, even where all of them would.
_SPLIT = re.compile(r" for split \(markers: .*?\)(?=:| |$)")
_ADVICE_ON_PROJECTS = re.compile(r"hint: (While the active Python version|The resolution failed for an environment)")


class Resolution:
    """One resolving of a declaration. Beside the lock, it gives the address of each file, which is never stored."""

    def __init__(self, declaration: Declaration, site: Site, storage: Storage) -> None:
        self.declaration = declaration
        self.site = site
        self.storage = storage
        self.indexes = Indexes(declaration, site.packages)
        self.locations: dict[str, str] = {}  # The address or the path of each file, by its SHA-256.
        self.left_out: list[str] = []  # The names of the packages that are folders of the user's own code.

    def lock(self, upgrades: bool = False) -> Lock:
        """Resolve the declaration. With `upgrades`, the index is asked anew even if uv has just asked it."""
        conda, conda_faults = self._conda()
        pylock = self._python_packages(conda, ["--refresh"] if upgrades else [])
        conditions = [self.declaration.requires_python, pylock.get("requires-python")]
        with tempfile.TemporaryDirectory(prefix="arno-wheels-") as folder:
            locked = [self._locked(entry, Path(folder)) for entry in pylock.get("packages", ())]
        return Lock(
            requires_python=str(SpecifierSet(",".join(filter(None, conditions)))),
            packages=tuple(filter(None, locked)),
            conda=conda,
            conda_channels=tuple(name for name in self.declaration.conda_channels if re.fullmatch(r"[\w-]+", name)),
            conda_faults=conda_faults,
            is_overlay=self.declaration.is_overlay,
        )

    def locate(self, wheels: Sequence[LockedPackage], conda: Sequence[CondaPackage], arch: Arch, python: str) -> None:
        """Ask the indexes where the files of some packages are, which were locked earlier for this declaration."""
        if conda:
            specs = [f"{package.name}={package.version}={package.build}" for package in conda]
            self._solve_conda(specs, arch)
        if not wheels:
            return
        pins = [f"{package.name}=={package.version}" for package in wheels]
        if self.declaration.lock_file:
            pylock = self._given_lock(self.declaration.lock_file)
        elif self.declaration.requirements or self.declaration.files:
            pylock = self._compile(self.declaration.requirements, python, overrides=pins)
        else:
            pylock = self._compile(pins, python, flags=["--no-deps"])
        with tempfile.TemporaryDirectory(prefix="arno-wheels-") as folder:
            for entry in pylock.get("packages", ()):
                self._wheels_of(entry, Path(folder))

    def _conda(self) -> tuple[dict[Arch, tuple[CondaPackage, ...]], dict[Arch, str]]:
        """Return the conda packages of each architecture that has them, and the reason for each that has not."""
        solved: dict[Arch, tuple[CondaPackage, ...]] = {}
        faults: dict[Arch, str] = {}
        if not self.declaration.conda:
            return solved, faults
        conda_solving.micromamba()  # A missing micromamba is refused here, and not noted as an architecture's fault.
        for arch in get_args(Arch):
            try:
                solved[arch] = self._solve_conda(self.declaration.conda, arch)
            except Refused as error:
                faults[arch] = str(error)
        if not solved:
            raise Refused(f"The conda packages cannot be resolved: {faults['amd64']}")
        return solved, faults

    def _solve_conda(self, specs: Sequence[str], arch: Arch) -> tuple[CondaPackage, ...]:
        """Resolve some conda specs for one architecture, and remember where their files are."""
        found = conda_solving.solve(specs, self.declaration.conda_channels, arch, self.site)
        self.locations |= {package.file.sha256: url for package, url in found.items()}
        return tuple(found)

    def _python_packages(self, conda: dict[Arch, tuple[CondaPackage, ...]], flags: list[str]) -> dict[str, Any]:
        """Return the Python packages as a pylock.toml has them. What conda installs already is not installed twice."""
        declaration = self.declaration
        pythons = sorted(filter(None, map(selection.python_among, conda.values())), key=selection.numbers)
        if pythons and selection.numbers(pythons[0]) < selection.numbers(selection.OLDEST_PYTHON):
            raise Refused(f"The conda packages bring Python {pythons[0]}, and Arno's worker needs 3.11 or later.")
        if declaration.lock_file:
            return self._given_lock(declaration.lock_file)
        if not (declaration.requirements or declaration.files):
            return {}
        of_conda = {each.name: each.version for each in next(iter(conda.values()), ()) if each.is_for_python}
        flags += [word for name in of_conda for word in ("--no-emit-package", name)]
        if declaration.is_overlay:
            flags.append("--no-deps")
        constraints = [f"{name}=={version}" for name, version in of_conda.items() if re.fullmatch(r"[\d.]+", version)]
        *earlier, last = pythons[:1] or self._pythons_to_try()
        for python in earlier:
            try:
                return self._compile(declaration.requirements, python, flags, constraints)
            except Refused as error:
                if "Python" not in str(error) and "python_" not in str(error):
                    raise
        return self._compile(declaration.requirements, last, flags, constraints)

    def _pythons_to_try(self) -> list[str]:
        """Return the oldest Python that the lock should serve, and then this one's version if that is later."""
        wanted = SpecifierSet(self.declaration.requires_python)
        minors = range(selection.numbers(selection.OLDEST_PYTHON)[1], _NEWEST_MINOR + 1)
        allowed = [minor for minor in minors if selection.allows_python(wanted, f"3.{minor}")]
        if not allowed:
            raise Refused(f"It asks for Python {wanted}, and Arno's worker needs 3.11 or later.")
        return [f"3.{minor}" for minor in allowed if minor in (allowed[0], sys.version_info.minor)]

    def _compile(
        self,
        requirements: Sequence[str],
        python: str,
        flags: Sequence[str] = (),
        constraints: Sequence[str] = (),
        overrides: Sequence[str] = (),
    ) -> dict[str, Any]:
        """Have uv resolve some requirements and the declaration's files, for every machine and from `python` on."""
        with tempfile.TemporaryDirectory(prefix="arno-lock-") as folder:
            words = ["pip", "compile", "--universal", "--format", "pylock.toml", "--python-version", python, *flags]
            # Arno comes along with each step, and a package of its name in an index would be a stranger's.
            for flag, lines in {"--constraints": constraints, "--overrides": overrides, "--excludes": ["arno"]}.items():
                if lines:
                    Path(folder, flag[2:]).write_text("\n".join(lines))
                    words += [flag, f"{folder}/{flag[2:]}"]
            for file in self.declaration.constraint_files:
                words += ["--constraints", str(file)]
            words += ["-", *map(str, self.declaration.files)]
            return self._pylock_from(words, self.declaration.folder, "\n".join(requirements))

    def _given_lock(self, file: Path) -> dict[str, Any]:
        """Return the packages of a uv.lock or a pylock.toml, without those that are only for development."""
        if file.name != "uv.lock":
            return _with_absolute_paths(tomllib.loads(file.read_text(encoding="utf-8-sig")), file.parent)
        words = ["export", "--frozen", "--format", "pylock.toml", "--no-emit-project", "--no-default-groups"]
        return self._pylock_from([*words, "--prune", "arno"], file.parent)

    def _pylock_from(self, words: list[str], folder: Path, typed: str = "") -> dict[str, Any]:
        """Run uv in a folder, and return the pylock.toml that it prints."""
        return _with_absolute_paths(tomllib.loads(self._uv(words, folder, typed)), folder)

    def _uv(self, words: list[str], folder: Path, typed: str = "") -> str:
        """Run uv in a folder, and return what it prints. Refuse in uv's own words if it fails."""
        variables = self.indexes.variables | {"SOURCE_DATE_EPOCH": "315532800"}  # A wheel is then built the same twice.
        argv = [find_uv_bin(), *words, "--python", sys.executable]
        done = subprocess.run(
            argv,
            input=typed,
            cwd=folder if folder.is_dir() else "/",
            env=variables,
            capture_output=True,
            errors="replace",
        )
        if done.returncode:
            lines = [line.strip(_DECORATION) for line in done.stderr.splitlines() if not line.startswith("warning")]
            said = " ".join(line for line in lines if line and not _ADVICE_ON_PROJECTS.match(line))
            raise Refused(without_addresses(_SPLIT.sub("", said).removeprefix("error: "))[-1500:])
        return done.stdout

    def _locked(self, entry: dict[str, Any], folder: Path) -> LockedPackage | None:
        """Return a package of a pylock.toml as a lock has it, or None if it is not to be installed."""
        name = entry["name"]
        if name == "arno" or not selection.may_apply(entry.get("marker")):
            return None
        if "directory" in entry:
            self._leave_out_folder(name, entry["directory"])
            return None
        is_source_only = not entry.get("wheels") and not _is_wheel(entry.get("archive", {}))
        wheels = (self._built(entry, folder),) if is_source_only else self._wheels_of(entry, folder)
        version = entry.get("version") or wheels[0].name.split("-")[1]
        is_from_index = not is_source_only and "archive" not in entry
        return LockedPackage(
            name=name, version=version, marker=entry.get("marker"), wheels=wheels, is_built=not is_from_index
        )

    def _leave_out_folder(self, name: str, directory: dict[str, Any]) -> None:
        """Pass over a package that is installed in place, since the user's own code goes with each step anyway.

        Refuse any other folder, whose contents a lock could not vouch for.
        """
        if not directory.get("editable") and not self.declaration.folder.is_relative_to(directory["path"]):
            raise Refused(
                f"{name} is a folder, whose contents may change. Make a wheel of it with `uv build --wheel`, and name "
                "that. Or put it beside the flow, where it goes with the step as your own code."
            )
        self.left_out.append(name)

    def _wheels_of(self, entry: dict[str, Any], folder: Path) -> tuple[PackageFile, ...]:
        """Return a package's wheels for Linux, and remember where they are."""
        if _is_wheel(entry.get("archive", {})):
            return (self._kept(download(_location_of(entry["archive"]), folder, self.indexes)[0]),)
        usable = [wheel for wheel in entry.get("wheels", ()) if selection.is_for_linux(_name_of(wheel))]
        with ThreadPoolExecutor(8) as pool:
            return tuple(sorted(pool.map(partial(self._described, folder), usable), key=lambda file: file.name))

    def _described(self, folder: Path, wheel: dict[str, Any]) -> PackageFile:
        """Return the name and the SHA-256 of a wheel. Where the index gives no SHA-256, the wheel is fetched for it."""
        location = _location_of(wheel)
        sha256 = wheel.get("hashes", {}).get("sha256")
        if not sha256:
            copy, sha256 = download(location, folder, self.indexes)
            copy.unlink()
        self.locations[sha256] = location
        return PackageFile(name=_name_of(wheel), sha256=sha256)

    def _built(self, entry: dict[str, Any], folder: Path) -> PackageFile:
        """Build a wheel here from a package that has only its source, and keep it in the namespace."""
        work = Path(tempfile.mkdtemp(dir=folder))
        described = entry.get("vcs") or entry.get("sdist") or entry["archive"]
        if "vcs" in entry:
            source = _checked_out(described, work)
        else:
            archive, sha256 = download(_location_of(described), work, self.indexes)
            if described.get("hashes", {}).get("sha256", sha256) != sha256:
                raise Refused(f"{archive.name} does not match the SHA-256 that its index gives.")
            source = _unpacked(archive, work / "source")
        source /= described.get("subdirectory", "")
        try:
            self._uv(["build", "--wheel", "--out-dir", str(work / "built"), str(source)], self.declaration.folder)
        except Refused as error:
            raise Refused(f"{entry['name']} has no wheel, and building one here failed: {error}") from None
        return self._kept(next(work.glob("built/*.whl")))

    def _kept(self, wheel: Path) -> PackageFile:
        """Put a wheel that no index has into the namespace, and return its name and its SHA-256."""
        sha256 = self.storage.sha256(str(wheel), wheel.stat().st_size)
        packages.keep_file(self.storage, wheel, sha256)
        return PackageFile(name=wheel.name, sha256=sha256)


def _location_of(file: dict[str, Any]) -> str:
    """Return the address or the path of a file that a pylock.toml describes."""
    return file.get("url") or file.get("path", "")


def _name_of(file: dict[str, Any]) -> str:
    """Return the name of a file that a pylock.toml describes."""
    return file.get("name") or file_name_of(_location_of(file))


def _is_wheel(file: dict[str, Any]) -> bool:
    """Tell whether a file that a pylock.toml describes is a wheel."""
    return _name_of(file).endswith(".whl")


def _with_absolute_paths(data: Any, folder: Path) -> Any:
    """Return the contents of a pylock.toml, with each `path` taken from the folder that the lock is in."""
    if isinstance(data, list):
        return [_with_absolute_paths(item, folder) for item in data]
    if not isinstance(data, dict):
        return data
    paths = {"path": os.path.normpath(folder / data["path"])} if "path" in data else {}
    return {key: _with_absolute_paths(value, folder) for key, value in data.items()} | paths


def _checked_out(repository: dict[str, Any], work: Path) -> Path:
    """Clone a Git repository into a folder, and return the clone, which is at the locked commit."""
    clone = work / "source"
    cloning = ["git", "clone", "--quiet", "--", _location_of(repository), str(clone)]
    checking_out = ["git", "-C", str(clone), "checkout", "--quiet", repository["commit-id"], "--"]
    updating = ["git", "-C", str(clone), "submodule", "update", "--quiet", "--init", "--recursive"]
    for argv in (cloning, checking_out, updating):
        done = subprocess.run(argv, capture_output=True, errors="replace", stdin=subprocess.DEVNULL)
        if done.returncode:
            raise Refused(without_addresses(f"A package cannot be fetched with git: {done.stderr.strip()[-300:]}"))
    return clone


def _unpacked(archive: Path, folder: Path) -> Path:
    """Unpack a package's source into a folder, and return the folder that holds its project."""
    safely: dict[str, Any] = {} if archive.suffix == ".zip" else {"filter": "data"}
    shutil.unpack_archive(archive, folder, **safely)
    entries = list(folder.iterdir())
    if not entries:
        raise Refused(f"{archive.name} is empty.")
    return entries[0] if len(entries) == 1 else folder

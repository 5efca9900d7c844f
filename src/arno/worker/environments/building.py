"""Installing an environment on a target, from the packages that the namespace keeps. No index is asked."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import venv
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from arno.errors import ArnoError, Damaged, is_disk_full
from arno.namespace import layout
from arno.namespace.access import Access
from arno.namespace.jobs import DISK_FULL, JobSpec, Progress, Status
from arno.namespace.layout import AttemptFolder, JobFolder
from arno.namespace.packages import PackageFile, Recipe, root_of_packages
from arno.namespace.storage import Storage
from arno.system import host
from arno.system.waiting import Away, pauses
from arno.values import counted
from arno.worker.environments import wheel_installing
from arno.worker.environments.activation import ABOUT, BUILD_NEWS, AboutEnvironment
from arno.worker.environments.bootstrap import IMPORT_HOOK, WORKER_FOLDER

# Python runs a line of a `.pth` file that starts with `import`, as it starts.
_FIND_WORKER = (
    f"import os, sys; folder = os.environ.get({WORKER_FOLDER!r}); "
    f"folder and (sys.path.append(folder), __import__({IMPORT_HOOK!r}).install(sys.path.pop()))"
)
_ONLY_ITS_OWN_R_LIBRARIES = {"R_LIBS": None, "R_LIBS_SITE": None, "R_LIBS_USER": "NULL", "R_HOME": None}


class ProgramKilled(ArnoError):
    """A program that helps to build an environment was ended from outside, which says nothing about the packages."""


def build(plan: dict[str, Any], folder: str, job_arguments: list[str]) -> None:
    """Install the environment of a plan in an empty folder, or exit with the reason why that cannot be done.

    If one of the build's processes is killed, or the storage stays away, the exit status has the driver try again.
    """
    started = time.monotonic()
    storage = Storage(Access.model_validate(plan["access"]))
    try:
        builder = Builder(storage, plan["recipe"], Path(folder))
        with _shown_as_progress(builder, job_arguments):
            builder.build()
    except (BrokenExecutor, ProgramKilled, Away) as error:
        print(f"Building the environment was interrupted: {error}", file=sys.stderr)
        sys.exit(os.EX_TEMPFAIL)
    except (ArnoError, OSError) as error:
        print(f"The environment cannot be built in {folder}: {error}", file=sys.stderr)
        sys.exit(DISK_FULL if is_disk_full(error) else 1)
    if builder.total:
        packages = counted(builder.total, "package")
        os.environ[BUILD_NEWS] = f"Installed {packages} on {host.name()} in {time.monotonic() - started:.1f} s."


@contextmanager
def _shown_as_progress(builder: "Builder", job_arguments: list[str]) -> Iterator[None]:
    """Have a builder report to the status of its job's first attempt, which the driver shows."""
    storage = builder.storage
    is_job = len(job_arguments) == 3 and builder.total
    job = JobSpec.find(storage, JobFolder(job_arguments[1]).spec) if is_job else None
    builder.status_address = AttemptFolder(job.attempts[0]["address"]).status if job else None
    try:
        yield
    finally:
        if builder.status_address:  # A status would tell the driver that the step itself had begun.
            storage.remove(builder.status_address)


class Builder:
    """Fills one folder with an environment: `conda` if the recipe has such packages, `venv`, and `about.json`."""

    def __init__(self, storage: Storage, recipe: str, folder: Path) -> None:
        self.storage = storage
        self.root = root_of_packages(storage)
        self.recipe_address = layout.recipe(self.root, recipe)
        self.recipe = Recipe.load(storage, self.recipe_address, storage.access.visibility_seconds)
        if self.recipe.digest != recipe:
            self._discard_damaged(self.recipe_address)
        self.folder = folder
        self.downloads = folder / "downloads"
        self.total = len(self.recipe.wheels) + len(self.recipe.conda)
        self.status_address: str | None = None
        self._started = time.time()
        self._reported = 0.0

    def build(self) -> None:
        """Install everything, and write `about.json`."""
        self.downloads.mkdir()
        self._report(0)
        variables: dict[str, str | None] = {}
        program_folders = [self.folder / "venv/bin"]
        if self.recipe.conda:
            variables |= _ONLY_ITS_OWN_R_LIBRARIES | self._install_conda_packages()
            program_folders.append(self.folder / "conda/bin")
        if self.recipe.inherits:
            program_folders.append(Path(sys.executable).parent)
        else:
            variables |= {"PYTHONPATH": None, "VIRTUAL_ENV": str(self.folder / "venv")}
        self._install_wheels(self._make_virtual_environment())
        shutil.rmtree(self.downloads)
        about = AboutEnvironment(
            lock=self.recipe.lock,
            inherits=self.recipe.inherits,
            program_folders=tuple(map(str, program_folders)),
            variables=variables | {"PYTHONHOME": None},
        )
        (self.folder / ABOUT).write_text(about.model_dump_json())

    def _report(self, done: int) -> None:
        """Say how many packages are installed, at most twice a second."""
        now = time.time()
        if self.status_address and now - self._reported > 0.5:
            self._reported = now
            progress = Progress(done=done, total=self.total, message="installing packages")
            status = Status(started=self._started, beat=now, host=host.name(), progress=progress)
            status.save(self.storage, self.status_address)

    def _fetch(self, file: PackageFile) -> Path:
        """Copy a package from the namespace to a local file with its own name, and check its SHA-256."""
        address = layout.package_file(self.root, file.sha256)
        local = self.downloads / Path(file.name).name
        for _ in pauses(self.storage.access.visibility_seconds):
            if stat := self.storage.stat(address):
                if self.storage.transfer(address, str(local), stat.size) == file.sha256:
                    return local
                break
        self._discard_damaged(address)

    def _discard_damaged(self, address: str) -> NoReturn:
        """Delete a stored file that is not what it should be, so that the next run fetches it anew. Raise Damaged."""
        with suppress(OSError):
            self.storage.remove(self.recipe_address)
            self.storage.remove(address)
        raise Damaged(f"{self.storage.uri(address)} is missing or damaged. Run the flow again, to fetch it anew.")

    def _install_conda_packages(self) -> dict[str, str | None]:
        """Install the conda packages, and return the variables that activating their environment sets."""
        program = self._fetch(PackageFile(name="micromamba", sha256=str(self.recipe.micromamba)))
        program.chmod(0o755)
        packages = self.storage.each(self._fetch, self.recipe.conda)
        listing = self.downloads / "explicit.txt"
        pairs = zip(packages, self.recipe.conda, strict=True)
        listing.write_text("\n".join(["@EXPLICIT", *(f"{path.as_uri()}#sha256:{file.sha256}" for path, file in pairs)]))
        # Its home and its cache are this build's own, so it needs no lock and leaves nothing in the user's home.
        before = {"PATH": "/usr/bin:/bin", "HOME": str(self.downloads), "MAMBA_USE_LOCKFILES": "false"}
        before["MAMBA_ROOT_PREFIX"] = str(self.downloads / "root")
        prefix = ["--prefix", str(self.folder / "conda")]
        _run([program, "--no-rc", "create", "--yes", "--offline", *prefix, "--file", listing], before)
        printed = _run([program, "--no-rc", "run", *prefix, "/usr/bin/env", "-0"], before)
        after = dict(entry.partition("=")[::2] for entry in printed.split("\0") if "=" in entry)
        not_of_packages = ("_", "PWD", "OLDPWD", "SHLVL", "PS1", "LC_ALL")  # The shell and micromamba set these.
        return {
            name: value
            for name, value in after.items()
            if name not in (*before, *not_of_packages) and name.isidentifier() and str(self.downloads) not in value
        }

    def _make_virtual_environment(self) -> Path:
        """Make the `venv`, from conda's Python if there is one, and return its folder of packages."""
        folder = self.folder / "venv"
        conda_python = self.folder / "conda/bin/python3"
        if conda_python.exists():
            _run([conda_python, "-I", "-m", "venv", "--without-pip", folder], {})
            inherited = list(map(str, sorted(self.folder.glob("conda/lib/python3.*/site-packages"))[-1:]))
        else:
            venv.create(folder, symlinks=True)
            inherited = _own_package_folders() if self.recipe.inherits else []
        [packages] = folder.glob("lib/python*/site-packages")
        lines = [_FIND_WORKER, *(f"import site; site.addsitedir({os.path.realpath(each)!r})" for each in inherited)]
        (packages / "_arno.pth").write_text("\n".join(lines) + "\n")
        return packages

    def _install_wheels(self, packages: Path) -> None:
        """Fetch the wheels, and install them side by side."""
        wheels = self.storage.each(self._fetch, self.recipe.wheels)
        for done in wheel_installing.install_all(wheels, self.folder / "venv", packages):
            self._report(len(self.recipe.conda) + done)


def _own_package_folders() -> list[str]:
    """Return the folders from which the target's own Python imports installed packages."""
    # The builder itself runs isolated, and so without the user's own folder.
    listing = "import json, sys; print(json.dumps(sys.path))"
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    folders = json.loads(_run([sys.executable, "-P", "-c", listing], variables))
    return [folder for folder in folders if folder.endswith("-packages")]


def _run(argv: list[Any], variables: dict[str, str]) -> str:
    """Run a program with only these variables, and return what it prints. Raise an error if it fails."""
    done = subprocess.run(argv, env=variables, capture_output=True, errors="replace", stdin=subprocess.DEVNULL)
    if -done.returncode in (signal.SIGKILL, signal.SIGTERM):
        raise ProgramKilled(f"{Path(argv[0]).name} was ended by signal {-done.returncode}.")
    if done.returncode:
        raise ArnoError(f"{Path(argv[0]).name} failed: {(done.stderr or done.stdout).strip()[-600:]}")
    return done.stdout

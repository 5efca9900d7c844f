"""The stored documents about packages: locks, which lock a declaration has, and what each target is."""

import hashlib
import os
from functools import cached_property
from pathlib import Path

from arno.encoding import canonical, fingerprint
from arno.errors import Damaged
from arno.namespace import layout
from arno.namespace.documents import StoredDocument, read_bytes
from arno.namespace.storage import Storage
from arno.values import Arch, Value


class PackageFile(Value):
    """A wheel or a conda package. Its address in an index is never stored, since an address may hold a credential."""

    name: str
    sha256: str


class LockedPackage(Value):
    """One version of a Python package, with its wheels for Linux."""

    name: str
    version: str
    marker: str | None = None  # The condition, such as a version of Python, under which this package is installed.
    wheels: tuple[PackageFile, ...]
    is_built: bool = False  # Whether Arno built the wheel from source, so that no index has it.


class CondaPackage(Value):
    name: str
    version: str
    build: str
    file: PackageFile
    is_for_python: bool = False  # Whether the package installs a Python library.


class Lock(StoredDocument):
    """The exact packages that a declaration was resolved to, for both architectures."""

    type_name = "lock"
    requires_python: str = ""
    packages: tuple[LockedPackage, ...] = ()
    conda: dict[Arch, tuple[CondaPackage, ...]] = {}
    conda_channels: tuple[str, ...] = ()  # Only the channels that are given by name, and not by an address.
    conda_faults: dict[Arch, str] = {}  # Why the conda packages cannot be had for an architecture.
    # Whether the packages are laid over the target's own libraries, as for the rerun of a step that declared none.
    is_overlay: bool = False

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the stored lock, by which records name it."""
        return hashlib.sha256(canonical(self.to_json())).hexdigest()

    def as_requirements(self) -> str:
        """Return the lock as a requirements file that pip can install, with any conda packages as comments."""
        lines = [f"# Lock {self.digest}"]
        for package in self.packages:
            requirement = " ; ".join(filter(None, [f"{package.name}=={package.version}", package.marker]))
            hashes = [f"--hash=sha256:{wheel.sha256}" for wheel in package.wheels]
            lines.append(" \\\n    ".join([requirement, *hashes]))
        for arch, packages in self.conda.items():
            lines.append(f"# From conda, on {arch}:")
            lines += [f"#   {package.name}={package.version}={package.build}" for package in packages]
        return "\n".join(lines) + "\n"

    def files(self) -> list[PackageFile]:
        """Return every wheel and conda package that the lock names, for any machine."""
        wheels = [wheel for package in self.packages for wheel in package.wheels]
        return wheels + [package.file for packages in self.conda.values() for package in packages]


class LockChoice(StoredDocument):
    """The signed note of which lock a declaration has, until it changes or someone asks for an upgrade."""

    type_name = "lock-choice"
    declaration: str
    lock: str
    created: float


class Platform(Value):
    """What decides which wheels a machine can use."""

    python: str
    arch: Arch
    glibc: str


class TargetNote(StoredDocument):
    """What jobs have shown of one environment of one target."""

    type_name = "target-note"
    target: str
    env: str
    platform: Platform | None = None
    has_arno: bool = True


class Recipe(StoredDocument):
    """The files that make one environment on one platform. It is stored last, so they are all in the namespace."""

    type_name = "recipe"
    lock: str | None = None
    inherits: bool  # Whether the libraries of the target's own Python can be imported too.
    wheels: tuple[PackageFile, ...] = ()
    conda: tuple[PackageFile, ...] = ()
    micromamba: str | None = None  # The SHA-256 of the program that installs the conda packages.

    @property
    def digest(self) -> str:
        """A hash of what the recipe installs, after which the built environment is named."""
        return fingerprint("recipe", self.model_dump(mode="json", exclude={"micromamba"}))


def root_of_packages(storage: Storage) -> str:
    """Return the zone that keeps packages, which is never the public one, since an index may be private."""
    return storage.access.root("internal")


def save_lock(storage: Storage, lock: Lock) -> None:
    """Store a lock under its digest."""
    lock.save(storage, layout.lock(root_of_packages(storage), lock.digest))


def load_lock(storage: Storage, digest: str) -> Lock:
    """Return a stored lock. Raise Damaged if it is missing, or does not match its digest."""
    address = layout.lock(root_of_packages(storage), digest)
    lock = Lock.load(storage, address)
    if hashlib.sha256(read_bytes(storage, address) or b"").hexdigest() != digest:
        raise Damaged(f"The lock {storage.uri(address)} does not match its SHA-256.")
    return lock


def has_file(storage: Storage, sha256: str) -> bool:
    """Tell whether the namespace keeps a package's file."""
    return bool(storage.stat(layout.package_file(root_of_packages(storage), sha256)))


def keep_file(storage: Storage, file: Path, sha256: str) -> None:
    """Copy a local file into the namespace under its SHA-256, in such a way that nobody sees a part of it."""
    root = root_of_packages(storage)
    address = layout.package_file(root, sha256)
    size = file.stat().st_size
    if not storage.uri(address).startswith("/"):  # An object appears only once it is whole.
        direct = Storage(storage.access.without_mounts())
        direct.transfer(str(file), address, size)
        return
    draft = layout.package_file(root, f".{sha256}.{os.urandom(16).hex()}")
    try:
        storage.transfer(str(file), draft, size)
        os.replace(str(storage.local(draft)), str(storage.local(address)))
    finally:
        storage.remove(draft)

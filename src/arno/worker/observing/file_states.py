"""The state that a finding's subject is in on this machine. Recording and checking both use these functions."""

import hashlib
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from arno.code import libraries
from arno.encoding import fingerprint
from arno.namespace.observations import ABSENT, CONTENT_KINDS, FOLDER, IMAGE_STAMP, Finding
from arno.system import host
from arno.system.secret_shapes import has_secret_file_name
from arno.worker.observing.places import is_beneath

UNREADABLE = "unreadable"
MODULE_SUFFIXES = (
    "",
    ".py",
    ".pyc",
    ".so",
    ".abi3.so",
    f".{sys.implementation.cache_tag}-{os.uname().machine}-linux-gnu.so",
)
# File times are coarse, so a file this fresh can be written again without its stamp changing.
_SETTLED_NS = 2 * 10**9
_REMEMBERED_FROM_BYTES = 1_000_000


def look_at(path: str) -> os.stat_result | str:
    """Return a path's status, or else say that it is absent or unreadable."""
    try:
        return os.stat(path)
    except PermissionError:
        return UNREADABLE
    except (OSError, ValueError):
        return ABSENT


def stamp_of(status: os.stat_result) -> str:
    """Return a file's stamp: its size and its times of modification and change, which any write alters."""
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def is_settled(stamp: str) -> bool:
    """Tell whether a stamp is old enough that another write is sure to change it."""
    return int(stamp.rpartition("-")[2]) < time.time_ns() - _SETTLED_NS


def presence_of(status: os.stat_result | str) -> str:
    """Return the state of a `presence` finding: `FOLDER`, `present`, or the text that `look_at` gave for no status."""
    if isinstance(status, str):
        return status
    return FOLDER if stat.S_ISDIR(status.st_mode) else "present"


def metadata_of(size: int, modified_ns: int) -> str:
    """Return the state of a `metadata` finding, which is a file's size and time of modification as text."""
    return f"{size} bytes at {modified_ns}"


def listing_of(names: Iterable[str]) -> str:
    """Return a digest of the names in a folder, without `__pycache__`."""
    return fingerprint("names", sorted(name for name in names if name != "__pycache__"))[:32]


def names_in(folder: str) -> list[str]:
    """Return what a folder holds. One that is absent holds nothing."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)
    return []


def module_files(modules: Iterable[str]) -> list[str]:
    """Return the names under which Python would find some modules in a folder."""
    return [module + suffix for module in modules for suffix in MODULE_SUFFIXES]


def search_path(environment: Mapping[str, str]) -> list[str]:
    """Return the folders in which a step looks for programs."""
    given = environment.get("PATH", os.defpath).split(os.pathsep)
    return [os.path.dirname(sys.executable), *(os.path.normpath(folder) for folder in given if folder.startswith("/"))]


class Digests:
    """Hashes files, and remembers the digest of a large one for as long as its stamp holds."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def shared(cls, workdir: str | None) -> "Digests":
        """Return the digests that the drivers and the workers of one machine have in common."""
        return cls(host.work_folder(workdir) / "digests")

    def of(self, path: str, status: os.stat_result) -> str:
        """Return a file's SHA-256. A file of secrets is known by its stamp instead, which gives nothing away."""
        stamp = stamp_of(status)
        if has_secret_file_name(os.path.basename(path)):
            return f"stamp {stamp}"
        if status.st_size < _REMEMBERED_FROM_BYTES:
            with open(path, "rb", buffering=0) as file:
                return hashlib.sha256(file.readall()).hexdigest()
        note = self.folder / hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
        with suppress(OSError):
            noted_stamp, _, digest = note.read_text().partition(" ")
            if noted_stamp == stamp and len(digest) == 64:
                return digest
        was_settled = is_settled(stamp)
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if was_settled:
            with suppress(OSError):  # The file is then only hashed again.
                self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
                note.write_text(f"{stamp} {digest}")
        return digest


class FindingChecker:
    """Says what state the subject of a finding is in now."""

    def __init__(self, digests: Digests, environment: Mapping[str, str]) -> None:
        self.digests = digests
        self.environment = environment
        self.home = os.path.expanduser("~")
        self._edits = libraries.LibraryEdits()

    def state(self, finding: Finding, since: float = float("inf"), recorded_home: str = "") -> str:
        """Return the present state of a finding whose name, if it is a path, is absolute.

        `since` is when the step began. A path in another user's home may have been spelt with `~`, so the same path
        in this user's home must agree as well.
        """
        if finding.kind == "library":
            return self._library(finding.name, since)
        if recorded_home not in ("", "/", self.home) and is_beneath(finding.name, recorded_home):
            own_state = self._state(finding._replace(name=self.home + finding.name.removeprefix(recorded_home)))
            if own_state != finding.state or finding.kind == "presence":
                return own_state
        return self._state(finding)

    def _library(self, name: str, since: float) -> str:
        """Return a library's version and build, or `ABSENT`, marked as edited if a file changed after `since`."""
        state = libraries.state(name) or ABSENT
        return f"{state}, edited" if self._edits.latest(name) > since else state

    def _state(self, finding: Finding) -> str:
        """Return the present state of a finding's subject, or `UNREADABLE` if looking at the subject fails."""
        try:
            if finding.kind in CONTENT_KINDS:
                return self._contents(finding)
            return self._other(finding)
        except OSError:
            return UNREADABLE

    def _contents(self, finding: Finding) -> str:
        """Return the digest of the finding's file or, if the path is no longer such a file, what is there instead.

        A file whose stamp is unchanged is not read again.
        """
        status = look_at(finding.name)
        if isinstance(status, str) or not stat.S_ISREG(status.st_mode):
            return presence_of(status)
        if finding.kind == "program" and not status.st_mode & 0o111:
            return "not executable"
        if finding.stamp == stamp_of(status):
            return finding.state
        return self.digests.of(finding.name, status)

    def _other(self, finding: Finding) -> str:
        """Return the present state for a finding that is not of a file's contents, such as a listing or a variable."""
        match finding.kind:
            case "presence":
                return presence_of(look_at(finding.name))
            case "metadata" | "time":
                status = look_at(finding.name)
                return status if isinstance(status, str) else metadata_of(status.st_size, status.st_mtime_ns)
            case "folder":
                return listing_of(names_in(finding.name))
            case "modules":
                folder, _, modules = finding.name.rpartition("/")
                return " ".join(sorted(set(names_in(folder or "/")).intersection(module_files(modules.split(",")))))
            case "lookup":
                path = self.find_program(finding.name)
                return self._contents(finding._replace(name=path)) if path else ABSENT
            case "image":
                return self.environment.get(IMAGE_STAMP) or ABSENT
        return variable_state(self.environment.get(finding.name))

    def find_program(self, name: str) -> str | None:
        """Return the path at which the checker's `PATH` finds a program, or None."""
        return shutil.which(name, path=os.pathsep.join(search_path(self.environment)))


def variable_state(value: str | None) -> str:
    """Return the state of a finding about an environment variable: `=VALUE`, or `ABSENT` if the variable is unset."""
    return ABSENT if value is None else f"={value}"

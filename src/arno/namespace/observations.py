"""What a step was seen to depend on beyond its key, and what it turned out to lack."""

import os
import stat
from typing import Literal, NamedTuple

from arno.namespace.documents import StoredDocument
from arno.namespace.layout import AttemptFolder
from arno.namespace.storage import Storage
from arno.ref import Ref
from arno.values import Level, Value

ABSENT = "absent"
FOLDER = "folder"
IMAGE_STAMP = "ARNO_IMAGE_STAMP"  # A job's script sets this variable if its image is a file.

FindingKind = Literal[
    "file",  # A file was read. The state is its SHA-256.
    "code",  # The same, for a script, a module or a file of an installed package.
    "program",  # A program was started by its path. The state is its SHA-256.
    "written",  # A command wrote a file outside its result. The state is the SHA-256 that it left.
    "metadata",  # A file's size and time were asked for, and it was not read.
    "time",  # The same was asked about a folder, or a file that was read, by a step that may compare times.
    "presence",  # The step only learnt whether something is there, and whether that is a folder.
    "folder",  # A folder was listed. The state is a hash of its names.
    "modules",  # Python looked for modules in a folder. The name is `FOLDER/first,second`.
    "lookup",  # A program was looked for on PATH. The state is the SHA-256 of the one that is found.
    "library",  # An installed Python package was imported. The state is its version and a hash of its build.
    "variable",  # A variable had the value that it has where the flow runs.
    "setting",  # A variable had a value that the target, or the environment's setup, gave it.
    "image",  # The step ran in an image that is a file. The state is that file's stamp.
]
CODE_KINDS = frozenset({"code", "program", "modules", "lookup", "library", "image"})
CONTENT_KINDS = frozenset({"file", "code", "program", "written"})


class Finding(NamedTuple):
    """One thing that a step depended on, and the state that it was in."""

    kind: FindingKind
    name: str  # A path that is not absolute starts at the folder that the step was written in.
    state: str
    stamp: str = ""  # While a file keeps this stamp, it is not hashed again.


class Observed(StoredDocument):
    """All that one attempt was seen to depend on, or the part of it that came before a checkpoint."""

    type_name = "observed"
    findings: tuple[Finding, ...] = ()
    blind_spot: str | None = None  # What the step did that could not be followed.
    home: str = ""  # The home folder of the user who ran it.
    drew_random: bool = False
    wrote_outside: bool = False

    def contents(self) -> list[tuple[str, str]]:
        """Return the name and the SHA-256 of each file that the step read or ran."""
        return [(each.name, each.state) for each in self.findings if each.kind in ("file", "code", "program")]


def saved_parts(storage: Storage, attempt: AttemptFolder) -> list[Observed]:
    """Return what an attempt had been seen to depend on when it saved its checkpoints."""
    names = (name for name in storage.names(attempt.observed) if not name.startswith("."))
    return [Observed.load(storage, f"{attempt.observed}/{name}") for name in names]


class Lack(Value):
    """What an attempt turned out to need and did not have. The next attempt is given these things."""

    files: tuple[str, ...] = ()  # Absolute paths on the machine that runs the flow.
    folders: tuple[str, ...] = ()  # The same, for folders whose names were not sent.
    variables: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()  # In a rerun, the libraries that are not installed in their recorded versions.
    sensitivity: Level | None = None  # The step reached for data that is this sensitive.
    copies_inputs: bool = False  # A command wrote to an input.
    unobservable: str | None = None  # What the step does that would not work while it is observed.


class FolderEntry(NamedTuple):
    """One file or folder of the user's, as a listing shows it."""

    is_folder: bool
    size: int
    modified_ns: int
    mode: int
    is_restricted: bool = False

    @classmethod
    def of(cls, status: os.stat_result, is_restricted: bool) -> "FolderEntry":
        """Return the entry for a file or a folder, given the result of `os.stat`."""
        is_folder = stat.S_ISDIR(status.st_mode)
        return cls(is_folder, status.st_size, status.st_mtime_ns, stat.S_IMODE(status.st_mode), is_restricted)


class Neighbourhood(StoredDocument):
    """The names in the folders around a step's own, for a target that cannot see them."""

    type_name = "neighbourhood"
    folders: dict[str, dict[str, FolderEntry]]


class Watch(Value):
    """How a worker is to observe an attempt, and what it needs to know of the machine that runs the flow."""

    folder: str | None = None  # Where the step was written, or where its command was typed.
    folder_here: str | None = None  # Where the target sees that folder, if it does.
    supplies: tuple[Ref, ...] = ()  # Copies of the files that earlier attempts lacked.
    variables: dict[str, str] = {}
    unsent_variables: tuple[str, ...] = ()  # The names of the flow's variables that the target does not get.
    inherits_variables: bool = False  # The worker starts with all the variables of the flow.
    restricted_places: tuple[str, ...] = ()  # The locations that the site rules restricted.
    has_restrictions: bool = False  # Whether the project's list of restricted pins must be consulted too.
    environment: str = ""  # A hash of the environment's settings in the site file.
    is_command: bool = False
    own_places: tuple[str, ...] = ()  # Patterns of the paths where a command must not find the user's files.
    copies_inputs: bool = False
    unobservable: str | None = None

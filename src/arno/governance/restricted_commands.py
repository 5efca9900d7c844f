"""Remembering the data of a command that was said to be restricted, so that it stays so for later commands.

Scripts and programs are not data. Of the files that a command opens by itself, only those in its working folder count,
since one elsewhere is as likely to be a shared model or a library's own.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from arno.catalog.found_files import files_read_by
from arno.engine.inputs import source
from arno.engine.workspace import Workspace
from arno.errors import Damaged, Refused
from arno.namespace import sources
from arno.namespace.jobs import Spec
from arno.namespace.layout import AttemptFolder
from arno.ref import File
from arno.system import host
from arno.worker.observing import places

_SYSTEM_FOLDERS = ("/usr/", "/bin/", "/lib/", "/lib32/", "/lib64/", "/opt/")


def remember_named(workspace: Workspace, paths: Iterable[str], programs: Iterable[str]) -> None:
    """Pin as restricted the files and folders that a command line names, except for the `programs` that it runs.

    A path that is code or belongs to the system is passed over, and so is one whose pin is refused.
    """
    own_programs = set(map(os.path.abspath, programs))
    with workspace.site.in_use():
        for path in filter(_may_be_data, sorted(set(paths) - own_programs)):
            with suppress(Refused):  # The command itself will meet whatever is wrong with it.
                source(path, "restricted")


def remember_found(workspace: Workspace, run_id: str) -> None:
    """Add to the project's restricted data the files of the working folder that the calls of a run have read."""
    index = workspace.index
    storage = workspace.storage
    read: set[tuple[str, str]] = set()
    for call in index.calls(run_id):
        for attempt in index.attempts(call.key, call.generation):
            with suppress(Damaged):
                read.update(files_read_by(storage, Spec.load(storage, AttemptFolder(attempt.address).spec)))
    data = {path: sha256 for path, sha256 in read if Path(path).is_relative_to(Path.cwd()) and _may_be_data(path)}
    files = [File(path, os.path.getsize(path), sha256) for path, sha256 in data.items()]
    workspace.restrictions.add([sources.normalise(path, workspace.access) for path in data], files)


def _may_be_data(path: str) -> bool:
    """Tell whether an absolute path may be a user's data.

    Code and the system's files are not data, and neither is a folder that holds the working or the home folder.
    """
    if not (os.path.isfile(path) or os.path.isdir(path)):
        return False
    if any(folder.is_relative_to(path) for folder in (Path.cwd(), Path.home(), host.home())):
        return False
    belongs_to_system = places.is_systems_own(path) or path.startswith(_SYSTEM_FOLDERS)
    return not (belongs_to_system or places.is_code(path) or path in ("/tmp", "/usr"))

"""Filling a mirror beforehand, for a program that Arno will not see opening its files."""

import os

from arno.errors import Refused, some
from arno.namespace.observations import Lack
from arno.system.secret_shapes import has_secret_file_name
from arno.values import show_size
from arno.worker.observing.mirror import LINKED_FROM_BYTES, Mirror
from arno.worker.observing.originals import Lacking
from arno.worker.observing.seccomp import Use

MOST_COPIED_BYTES = 1_000_000_000


def lay_out(mirror: Mirror, is_whole: bool) -> None:
    """Fill every placeholder, and with `is_whole` the rest of the working folder too.

    Raises `Lacking` for all that the driver has yet to send.
    """
    unsent: list[str] = []
    whole_folder = _files_of_working_folder(mirror) if is_whole else []
    for path in dict.fromkeys([*whole_folder, *mirror.placeholders()]):
        try:
            mirror.visit(Use.READ, mirror.root + path)
        except Lacking as error:
            if not error.lack.files:
                raise
            unsent += error.lack.files
    if unsent:
        raise Lacking(Lack(files=tuple(unsent)))


def _files_of_working_folder(mirror: Mirror) -> list[str]:
    """Return the paths of the working folder's files, except those in hidden folders and Python environments.

    The subfolders are placed in the mirror on the way. Refuse a folder that holds a restricted or secret file, or too
    much to copy.
    """
    folders = [mirror.folder]
    files = []
    copied = {}  # The bytes that must be copied for each file.
    for folder in folders:
        mirror.visit(Use.PROBE, mirror.root + folder)
        for name in mirror.originals.names(folder):
            path = os.path.join(folder, name)
            entry = mirror.originals.entry(path)
            is_in_place = bool(mirror.originals.place_here(path))
            if not entry or mirror.is_kept_empty(path) or path in mirror.sent:
                continue
            if entry.is_restricted or (has_secret_file_name(name) and not is_in_place):
                raise _refusal(mirror, f"{name} is restricted or looks like a secret. Move it elsewhere")
            if not entry.is_folder:
                files.append(path)
                copied[path] = 0 if is_in_place and entry.size >= LINKED_FROM_BYTES else entry.size
            elif not name.startswith((".", "__pycache__")) and not mirror.originals.entry(f"{path}/pyvenv.cfg"):
                folders.append(path)
    if sum(copied.values()) > MOST_COPIED_BYTES:
        largest = sorted(copied, key=lambda path: -copied[path])
        names = some((os.path.relpath(path, mirror.folder) for path in largest), 3)
        limit = show_size(MOST_COPIED_BYTES)
        raise _refusal(mirror, f"that is over {limit}, with {names}. Keep data elsewhere, and pass it with --input")
    return files


def _refusal(mirror: Mirror, cause: str) -> Refused:
    """Return the error which says that this target needs the whole folder, and that `cause` prevents that."""
    target = mirror.job.spec.allocation.target
    return Refused(f"On {target}, Arno cannot see which files it opens, so it needs the whole folder. But {cause}.")

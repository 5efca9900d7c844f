"""Naming what a step made that does not become part of its result, and keeping a copy of what has contents."""

import os
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from arno.errors import ArnoError, some
from arno.namespace import executables, storable, trees
from arno.namespace.manifests import Manifest, Partial
from arno.namespace.storage import Storage, join
from arno.ref import File
from arno.worker.job import Job
from arno.worker.observing.mirror import identity_of, placed_by_arno

_OWN_PLACES = "own-places"


def _listed(job: Job, names: Sequence[str], kind: str) -> str:
    """Return a few of the names for a warning. A restricted step's names stay in its log, and only `kind` is given."""
    if job.spec.sensitivity == "restricted":
        return f"{kind} that its log names"
    return some(storable.shown(name)[:200] for name in names)


def announce_special_files(job: Job, names: Sequence[str]) -> None:
    """Warn that the pipes, sockets or devices in `names` are not stored. Do nothing if there are none."""
    if not names:
        return
    if job.spec.sensitivity == "restricted":
        print(f"Not stored: {some(map(storable.shown, names), 100)}", flush=True)
    job.warn(
        f"left {_listed(job, names, 'entries')} among its files. "
        "A pipe, a socket, a device or a broken link has no contents, and is not stored."
    )


def leave_out_special_files(job: Job, out: Path) -> None:
    """Delete from `out` the pipes, sockets and other special files, which no manifest lists, and warn of them.

    Raise `Refused` if some contents cannot be stored.
    """
    names = storable.special_files(out, follow_links=False)
    for name in names:
        os.unlink(out / name)
    announce_special_files(job, names)


def note_own_place(job: Job, pattern: Path) -> None:
    """Note where a program keeps its checkpoints or its metrics, which are stored as such."""
    with (job.work / _OWN_PLACES).open("ab") as places:
        places.write(os.fsencode(os.path.normpath(pattern)) + b"\0")


class StrayFiles:
    """The files that a Python step writes by a relative path, into a copy of the user's folder that is then deleted.

    Make one before the step starts, and call `rescue` when it has given its result.
    """

    def __init__(self, job: Job, storage: Storage) -> None:
        self.job = job
        self.storage = storage
        watch = job.spec.watch
        self.is_users_step = bool(watch and not watch.is_command)  # The result of a command holds such files.
        self.before = set(self._identities().values())

    def _identities(self) -> dict[str, str]:
        """Return the identity of each file in the copy of the user's folder, by path.

        A file too deep to be copied has an empty identity. Only a user's Python step has any files listed.
        """
        if not self.is_users_step:
            return {}
        top = str(self.job.mirror)
        entries = trees.walk(top, enters=_may_hold_results, follow_links=False)
        return {
            f"{top}/{name}": identity_of(f"{top}/{name}") if _can_be_copied(name) else ""
            for name, entry in entries
            if entry.is_file(follow_symlinks=False)
        }

    def _written(self, result: Manifest) -> list[str]:
        """Return the files that the step wrote, other than those whose contents are stored already."""
        changed = {path: identity for path, identity in self._identities().items() if identity not in self.before}
        if not changed:
            return []
        placed = placed_by_arno(self.job)
        written = [path for path, identity in changed.items() if identity not in placed]
        written = _outside_own_places(self.job, written)
        return sorted(path for path in written if not changed[path] or not self._is_copied_to(result, path))

    def _is_copied_to(self, result: Manifest, path: str) -> bool:
        """Whether the step's result holds a file with the same contents as the file at `path`."""
        size = os.path.getsize(path)
        digests = {file.sha256 for file in result.files if file.size == size}
        return bool(digests) and self.storage.sha256(path, size) in digests

    def rescue(self, result: Manifest) -> str:
        """Copy the files that the step wrote outside `ctx.out` to the attempt's partial output, and warn of them.

        A failure to copy is told in the warning, not raised. Return a line for the log that names a restricted step's
        files, and otherwise "".
        """
        if not (written := self._written(result)):
            return ""
        code = self.job.spec.code
        folder = self.job.code / (code.folder if code else "")
        names = [os.path.relpath(path, folder) for path in written]
        try:
            self._store(written, os.path.commonpath([folder, *written]))
            fate = f"A copy is in {self.storage.uri(self.job.attempt.partial.out)}"
        except (OSError, ArnoError) as error:
            fate = f"No whole copy could be kept ({getattr(error, 'strerror', None) or type(error).__name__})."
        self.job.warn(f"wrote {_listed(self.job, names, 'files')} outside ctx.out, and so outside its result. {fate}")
        if self.job.spec.sensitivity == "restricted":
            return f"Written outside ctx.out: {some(map(storable.shown, names), 100)}\n"
        return ""

    def _store(self, paths: Sequence[str], top: str) -> None:
        """Copy the files, named relative to `top`, to the attempt's partial output, and save a manifest there.

        A file that lies too deep is left out, and is refused once the others are stored.
        """
        place = self.job.attempt.partial
        names = [os.path.relpath(path, top) for path in paths]
        files = []
        for name in filter(_can_be_copied, names):
            size = os.path.getsize(join(top, name))
            files.append(File(name, size, self.storage.transfer(join(top, name), join(place.out, name), size)))
        executable = executables.among(Path(top), (file.path for file in files))
        Partial(files=tuple(files), executable=executable).save(self.storage, place.manifest)
        storable.require_shallow(names)


def _may_hold_results(folder: str) -> bool:
    """Whether a folder is worth searching for stray files, as any but `__pycache__` is."""
    return os.path.basename(folder) != "__pycache__"


def _can_be_copied(name: str) -> bool:
    """Whether a relative path is shallow enough to be stored."""
    return not storable.is_too_deep(name)


def _outside_own_places(job: Job, paths: list[str]) -> list[str]:
    """Return the paths outside the places where the program keeps its checkpoints or its metrics."""
    patterns: list[str] = []
    with suppress(FileNotFoundError):
        patterns = os.fsdecode((job.work / _OWN_PLACES).read_bytes()).split("\0")[:-1]
    patterns += [f"{pattern}/*" for pattern in patterns]
    return [path for path in paths if not any(fnmatchcase(path, pattern) for pattern in patterns)]

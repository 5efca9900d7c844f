"""Finding, and deleting, the environments and the workers on this machine that have not been used for a while."""

import os
from contextlib import suppress
from pathlib import Path

from arno.namespace import trees
from arno.worker.environments import activation
from arno.worker.environments.bootstrap import environments_folder

_ABANDONED_SECONDS = 3600  # A builder that is alive touches its folder every few seconds.


def sweep(workdir: str | None, project: str, used_before: float, now: float, deletes: bool) -> dict[str, int]:
    """Return the size of each folder of a project that was last used before a time, and with `deletes` delete them."""
    top = Path(environments_folder(workdir, project))
    entries = sorted(top.iterdir()) if top.is_dir() else []
    links = {entry.resolve(): entry for entry in entries if entry.is_symlink()}
    own = (activation.folder_of_this_environment(), activation.folder_of_worker())
    found = {}
    for folder in (entry for entry in entries if not entry.is_symlink() and entry not in own):
        with suppress(FileNotFoundError):  # Another sweep, or a builder that failed, has just deleted it.
            if _last_used(folder) < (used_before if folder in links else now - _ABANDONED_SECONDS):
                found[str(folder)] = _size_of(folder)
    for folder in map(Path, found if deletes else ()):
        if folder in links:  # The link goes first, so that nobody sees a part of an environment.
            links[folder].unlink(missing_ok=True)
        trees.remove(folder)
    return found


def _last_used(folder: Path) -> float:
    """Return when an environment or a worker was last used, or when its builder last gave a sign of life."""
    about = folder / activation.ABOUT
    return (about if about.exists() else folder).stat().st_mtime


def _size_of(folder: Path) -> int:
    """Return the bytes of all the files beneath a folder."""
    entries = (entry for _, entry in trees.walk(os.fspath(folder), follow_links=False))
    return sum(entry.stat(follow_symlinks=False).st_size for entry in entries if entry.is_file(follow_symlinks=False))

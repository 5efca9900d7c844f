"""Showing a command the user's folder on a target where it cannot be observed, by copying the folder beforehand."""

import os

from arno.errors import Refused, some
from arno.namespace.observations import Watch
from arno.secret_shapes import has_secret_file_name
from arno.values import show_size
from arno.worker.job import Job
from arno.worker.observing.originals import Lacking
from arno.worker.observing.recorder import Recorder
from arno.worker.observing.seccomp import Use

MOST_BYTES = 1_000_000_000


def lay_out_folder(job: Job, watch: Watch) -> None:
    """Fill the whole of a command's working folder, but for hidden folders and Python environments.

    Raises `Lacking` for what the driver has yet to send.
    """
    if not (watch.is_command and watch.folder):
        return
    mirror = Recorder(job, watch, os.environ).mirror
    for pattern in watch.own_places:
        mirror.keep_empty(os.path.join(mirror.root + watch.folder, pattern))
    folders, sizes = [watch.folder], {}
    for folder in folders:
        mirror.visit(Use.PROBE, mirror.root + folder)
        for name in mirror.originals.names(folder):
            entry = mirror.originals.entry(path := os.path.join(folder, name))
            if not entry or mirror.is_kept_empty(path) or path in mirror.sent:
                continue
            if entry.is_restricted or (has_secret_file_name(name) and not watch.folder_here):
                raise Refused(_refusal(job, f"{name} is restricted or looks like a secret. Move it elsewhere"))
            if not entry.is_folder:
                sizes[path] = entry.size
            elif not name.startswith((".", "__pycache__")) and not mirror.originals.entry(f"{path}/pyvenv.cfg"):
                folders.append(path)
    if sum(sizes.values()) > MOST_BYTES:
        largest = some((os.path.relpath(path, watch.folder) for path in sorted(sizes, key=lambda p: -sizes[p])), 3)
        cause = f"that is over {show_size(MOST_BYTES)}, with {largest}. Keep data elsewhere, and pass it with --input"
        raise Refused(_refusal(job, cause))
    lacking = []
    for path in sizes:
        try:
            mirror.visit(Use.READ, mirror.root + path)
        except Lacking as error:
            lacking.append(error.lack)
    if lacking:
        raise Lacking(lacking[0].model_copy(update={"files": tuple(path for lack in lacking for path in lack.files)}))


def _refusal(job: Job, cause: str) -> str:
    target = job.spec.allocation.target
    return f"On {target}, Arno cannot see which files it opens, so it needs the whole working folder. But {cause}."

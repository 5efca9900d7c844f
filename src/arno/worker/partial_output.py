"""Keeping what a failed attempt wrote, since that often explains the failure."""

import os
from contextlib import suppress

from arno.errors import ArnoError
from arno.namespace import executables, storable
from arno.namespace.jobs import Outcome
from arno.namespace.manifests import Partial
from arno.namespace.sources import SourceChanged
from arno.namespace.storage import Storage, join
from arno.ref import File
from arno.worker.job import Job

MOST_FILES = 10_000


def keep(job: Job, storage: Storage, outcome: Outcome) -> None:
    """Store a failed attempt's output files as its partial output, smallest first, as far as there is room.

    Nothing is stored if the attempt was interrupted or cancelled, filled the disk, lacked something, or read a source
    that changed. Links and the files that do not fit are only listed. An error in storing is ignored, since the outcome
    matters more.
    """
    # A job that is told to stop has only seconds left. What was made from a changed source has no known origin.
    if (
        outcome.ending in ("interrupted", "cancelled", "disk", "lacking")
        or outcome.error_type == SourceChanged.__name__
    ):
        return
    with suppress(OSError, ArnoError):  # the outcome matters more
        out = job.out.resolve()
        partial = job.attempt.partial
        room = job.spec.partial_bytes
        files: list[File] = []
        left_out = []
        for size, name in sorted((stat.size, name) for name, stat in storage.walk(str(out)).items()):
            path = join(str(out), name)
            if _is_plain(name, path) and size <= room and len(files) < MOST_FILES:
                files.append(File(name, size, storage.transfer(path, join(partial.out, name), size)))
                room -= size
            else:
                left_out.append(storable.shown(name))
        if files or left_out:
            executable = executables.among(out, (file.path for file in files))
            listed = Partial(files=tuple(sorted(files)), executable=executable, left_out=tuple(left_out[:MOST_FILES]))
            listed.save(storage, partial.manifest)


def _is_plain(name: str, path: str) -> bool:
    """Tell whether a file can be stored as it is. A link cannot, since it may lead anywhere."""
    return name.isprintable() and not storable.is_too_deep(name) and os.path.realpath(path) == path

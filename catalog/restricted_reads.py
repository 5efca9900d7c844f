"""What must happen before a person is given restricted data from a run."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from arno.namespace import sources
from arno.namespace.audit import Event
from arno.namespace.history import Run
from arno.namespace.restrictions import Restrictions
from arno.namespace.storage import Storage
from arno.patterns import Choice

if TYPE_CHECKING:  # Fetching a release needs no database library.
    from arno.catalog.archive import Archive


def record(archive: "Archive", runs: Iterable[Run], what: str) -> None:
    """Record a read of `what`, such as "its logs", for each run that is restricted or has restricted calls.

    Raise if the record cannot be written. Nothing is recorded for a user to whom the restricted zone is closed, since
    that user can read nothing there.
    """
    restricted = [run for run in runs if run.sensitivity == "restricted" or archive.index.has_restricted_calls(run.id)]
    if restricted and not archive.storage.is_closed(archive.root("restricted")):
        for run in restricted:
            archive.trail.record_read(Event.now("read", run.id, run=run.id, detail=what), "restricted")


def record_lineage(archive: "Archive", subject: str, levels: Iterable[str]) -> None:
    """Record that this user reads a lineage, if any of its nodes, which have these `levels`, is restricted."""
    if "restricted" in levels and not archive.storage.is_closed(archive.root("restricted")):
        archive.trail.record_read(Event.now("read", subject, detail="its lineage"), "restricted")


def mark_copy(storage: Storage, place: str | os.PathLike[str]) -> None:
    """Make a file or a folder restricted for the project, before restricted data is copied there."""
    Restrictions(storage).add([sources.normalise(place, storage.access)], files=())


def mark_copied_contents(storage: Storage, place: str | os.PathLike[str]) -> None:
    """Make the files that were just copied to a marked place restricted under any other name too."""
    location = sources.normalise(place, storage.access)
    found = sources.scan(storage, location, ["restricted"], choice=Choice())
    Restrictions(storage).add_outputs(found.files)

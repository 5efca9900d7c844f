"""`source`, `listing` and `release`: the ways that data enters a flow."""

import os
from collections.abc import Sequence
from typing import Any

from arno.engine import pinning
from arno.engine.pinning import PinRequest
from arno.engine.runs import active_run as runs
from arno.errors import Refused
from arno.namespace import artifacts, releases, sources
from arno.namespace.access import Access, beneath
from arno.namespace.audit import Event, Trail
from arno.namespace.history import Pinned, Release
from arno.namespace.sensitivity import of_place
from arno.patterns import Choice
from arno.ref import Ref
from arno.site.site_file import Site
from arno.text import trimmed
from arno.values import as_level, highest
from arno.worker import job, tracking


def source(location: str | os.PathLike[str], sensitivity: str | None = None, *, copy_of: str | None = None) -> Ref:
    """Pin a folder, a file or a URI by its contents, without copying it.

    It is `internal` unless `sensitivity` says otherwise, and never below what the site sets for its path. Data that the
    project has pinned as restricted before stays so, under any name, until it is declassified.
    Only files whose size, times or ETag have changed are hashed again. A step whose source changes before it ends
    fails, and commits nothing.

    `copy_of` names the origin of a download, as `origin@revision`: the files are then copied into the namespace, once,
    under that name.
    """
    return _pin(location, sensitivity, copy_of, None)


def listing(
    location: str | os.PathLike[str],
    sensitivity: str | None = None,
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    largest: int | None = None,
) -> Ref:
    """Pin a collection that may change while it is read, or be empty. Steps read its files with `ctx.fetch`.

    Patterns are those of .gitignore. A file that cannot be read, has over `largest` bytes or was withdrawn is listed
    with no digest.
    """
    patterns = ([each] if isinstance(each, str) else list(each) for each in (include, exclude))
    return _pin(location, sensitivity, None, Choice(next(patterns), next(patterns), largest))


def release(label: str, missing_ok: bool = False) -> dict[str, Ref]:
    """The parts of a release, given as `name@3`, or as `name` for the newest. A rerun gets the version that was read.

    With `missing_ok`, a name that has no release, or whose newest was withdrawn, has no parts.
    """
    found = look_up(label, missing_ok)
    if found and (found.sensitivity == "restricted" or not runs.concerned()):  # a run's record has the others
        record_read("get", found, digests=found.digests)
    return dict(found.parts) if found else {}


def record_read(action: str, found: Release, **more: Any) -> None:
    """In the audit trail. A worker has no key to sign with."""
    if job.in_worker:
        return
    if run := runs.find():
        return run.record(action, found.label, highest([found.sensitivity, run.floor]), **more)
    Trail(artifacts.current().storage).record_read(Event.now(action, found.label, **more), found.sensitivity)


def look_up(label: str, missing_ok: bool = False) -> Release | None:
    run, storage = runs.find(), artifacts.current().storage
    tracking.read_release = job.in_worker
    exact = run.options.replay.releases.get(label, label) if run and run.options.replay else label
    found = None
    if exact is not None and not (missing_ok and "@" not in exact and not releases.versions(storage, exact)):
        warn = run.page.warn if run else releases.log.warning
        found = releases.checked(storage, exact, missing_ok and exact == label, warn)
    found = None if found and found.withdrawn else found
    if run and found and found.sensitivity == "restricted":
        run.restrict()
    if run:
        run.releases.setdefault(label, found.label if found else None)
    return found


def _pin(location: str | os.PathLike[str], sensitivity: str | None, copy_of: str | None, choice: Choice | None) -> Ref:
    if job.in_worker:
        raise Refused("source() was called within a step, or as its module was imported. Call it in the flow.")
    if not isinstance(location, str | os.PathLike):
        raise Refused(f"source() takes a folder, a file or a URI, not a {type(location).__name__}.")
    location = trimmed(location) if isinstance(location, str) else location
    run, store = runs.find(), artifacts.current()
    site, access = run.workspace.site if run else Site.load(), store.storage.access
    given, where = os.fspath(location), _located(location, access)
    origin = (copy_of or "").rpartition("@")[0]
    if ref := recorded_source(given, where, origin):
        return ref
    spelt = given if sources.normalise(given, access) == where else where
    is_path = "://" not in spelt.removeprefix("file://")
    request = PinRequest(
        location=where,
        path=os.path.abspath(os.path.expanduser(spelt.removeprefix("file://"))) if is_path else access.mounted(where),
        declared=as_level(sensitivity or "internal"),
        ruled=of_place(spelt, site, access, choice.enters if choice else bool),
        copy_of=copy_of,
        choice=choice,
    )
    ref = pinning.pin(site, store.storage, run, request)
    if run:
        _note_source(run, Pinned(given=origin or given, location=copy_of or where, ref=ref))
    return ref


def recorded_source(*names: str) -> Ref | None:
    """In a rerun, the pin that the first run made of a location, or of a download without its `@revision`.

    A flow that asks this first need not download anything again. Outside a rerun it gives None.
    """
    run = runs.find()
    if run and run.options.replay and (pin := run.options.replay.source(*names)):
        pinning.check_recorded_pin(run, pin.ref)
        _note_source(run, pin)
        return pin.ref
    return None


def _note_source(run: runs.ActiveRun, pin: Pinned) -> None:
    if pin.ref.sensitivity == "restricted" and all(each.ref.address != pin.ref.address for each in run.sources):
        run.record("read", pin.ref.address, "restricted", digests=(pin.ref.digest,))
    run.sources.append(pin)


def _located(location: str | os.PathLike[str], access: Access) -> str:
    where, run = sources.normalise(location, access), runs.find()
    if run and run.options.recorded and run.options.code_folder:
        # A recorded flow runs from a copy, and what it names beside its own file is beside the original.
        rest = beneath(where, run.options.code_folder)
        return where if rest is None else sources.normalise(f"{run.options.recorded.code_folder}{rest}", access)
    return where

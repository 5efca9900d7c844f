"""`source`, `listing` and `release`: the ways that data enters a flow."""

import os
from collections.abc import Sequence
from typing import Any

from arno.engine import kept_sources, pinning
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
    """Pin a folder, a file or a URI by its contents, and return a Ref to pass to steps.

    The data is `internal` unless `sensitivity` says otherwise, and is never below the level that the site sets for its
    path. Data that the project has pinned as restricted before stays restricted, under any name, until it is
    declassified.

    Only files whose size, times or ETag have changed are hashed again. If a source changes before a step that takes it
    has ended, the step fails and commits nothing. Steps read the original. Of a source of up to 100 MB, a copy is
    kept for reruns.

    `copy_of` names the origin of a download, as `origin@revision`. The files are then copied into the namespace, once,
    under that name.

    ```python
    texts = source("examples/texts")
    words = count(texts / "flood.txt")
    ```
    """
    return _pin(location, sensitivity, copy_of, choice=None)


def listing(
    location: str | os.PathLike[str],
    sensitivity: str | None = None,
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    largest: int | None = None,
) -> Ref:
    """Pin a folder that may be empty, or may change while it is read. Steps read the files with `ctx.fetch`.

    `include` and `exclude` take patterns like those of .gitignore. A file that cannot be read, has over `largest` bytes
    or was withdrawn is listed with no digest.

    ```python
    inbox = listing("/data/inbox", include=["*.pdf"], exclude=["drafts/"])
    texts = read_all(inbox)  # `read_all` is a step
    ```
    """
    included = [include] if isinstance(include, str) else list(include)
    excluded = [exclude] if isinstance(exclude, str) else list(exclude)
    return _pin(location, sensitivity, copy_of=None, choice=Choice(included, excluded, largest))


def release(label: str, missing_ok: bool = False) -> dict[str, Ref]:
    """Return the parts of a release: `name@3`, or `name` for the newest.

    A rerun gets the version that the first run read. With `missing_ok`, the result is an empty dict if the name has no
    release, or if its newest release was withdrawn.

    ```python
    model = release("papers@1")["model"]
    print(model.path())
    ```
    """
    found = look_up(label, missing_ok)
    # Within a run, the run's own record is enough for a release that is not restricted.
    if found and (found.sensitivity == "restricted" or not runs.concerned()):
        record_read("get", found, digests=found.digests)
    return dict(found.parts) if found else {}


def record_read(action: str, found: Release, **more: Any) -> None:
    """Record in the audit trail that a release was read. A worker records nothing, since it has no key to sign with."""
    if job.in_worker:
        return
    if run := runs.find():
        return run.record(action, found.label, highest([found.sensitivity, run.floor]), **more)
    Trail(artifacts.current().storage).record_read(Event.now(action, found.label, **more), found.sensitivity)


def look_up(label: str, missing_ok: bool = False) -> Release | None:
    """Return the release that a label names, and note it in the current run. Return None if there is none to read.

    A withdrawn release is never returned. A label with no release is refused, unless `missing_ok` is set and the label
    names no version. A restricted release makes the current run restricted.
    """
    run = runs.find()
    storage = artifacts.current().storage
    tracking.read_release = job.in_worker
    # A rerun reads the version that the first run read. That is None if the first run found no release.
    exact = run.options.replay.releases.get(label, label) if run and run.options.replay else label
    found = None
    if exact is not None:
        is_allowed_absence = missing_ok and "@" not in exact and not releases.versions(storage, exact)
        if not is_allowed_absence:
            warn = run.page.warn if run else releases.log.warning
            found = releases.checked(storage, exact, missing_ok and exact == label, warn)
    if found and found.withdrawn:
        found = None
    if run and found and found.sensitivity == "restricted":
        run.restrict()
    if run:
        run.releases.setdefault(label, found.label if found else None)
    return found


def _pin(location: str | os.PathLike[str], sensitivity: str | None, copy_of: str | None, choice: Choice | None) -> Ref:
    """Pin a location for `source` or `listing`, and note it in the current run. Only a listing has a `choice`.

    A rerun gets the recorded pin instead. Within a run, a copy of a small source is kept for reruns. Refuse a call from
    within a step.
    """
    if job.in_worker:
        raise Refused("source() was called within a step, or as its module was imported. Call it in the flow.")
    if not isinstance(location, str | os.PathLike):
        raise Refused(f"source() takes a folder, a file or a URI, not a {type(location).__name__}.")
    if isinstance(location, str):
        location = trimmed(location)
    run = runs.find()
    store = artifacts.current()
    site = run.workspace.site if run else Site.load()
    access = store.storage.access
    given = os.fspath(location)
    where = _located(location, access)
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
        kept_sources.keep(run, ref)
    return ref


def recorded_source(*names: str) -> Ref | None:
    """In a rerun, return the pin that the first run made of a location, or of a download without its `@revision`.

    A flow that asks this first need not download anything again. Outside a rerun the result is None.
    """
    run = runs.find()
    if not (run and run.options.replay):
        return None
    pin = run.options.replay.source(*names)
    if not pin:
        return None
    pinning.check_recorded_pin(run, pin.ref)
    kept_sources.use_copy_if_changed(run, pin.ref)
    _note_source(run, pin)
    return pin.ref


def _note_source(run: runs.ActiveRun, pin: Pinned) -> None:
    """Add a pin to the run's sources. The first pin of a restricted source also goes into the audit trail."""
    if pin.ref.sensitivity == "restricted" and all(each.ref.address != pin.ref.address for each in run.sources):
        run.record("read", pin.ref.address, "restricted", digests=(pin.ref.digest,))
    run.sources.append(pin)


def _located(location: str | os.PathLike[str], access: Access) -> str:
    """Return the normal form of the location that a flow means."""
    where = sources.normalise(location, access)
    run = runs.find()
    if run and run.options.recorded and run.options.code_folder:
        # A recorded flow runs from a copy, and what it names beside its own file is beside the original.
        rest = beneath(where, run.options.code_folder)
        return where if rest is None else sources.normalise(f"{run.options.recorded.code_folder}{rest}", access)
    return where

"""Numbering releases."""

import hashlib
import logging
import time
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from arno.catalog import schema
from arno.catalog.index import select, store
from arno.catalog.report import gathering
from arno.encoding import canonical
from arno.engine.workspace import Workspace
from arno.errors import Superseded
from arno.namespace import bundles, layout, releases
from arno.namespace.history import Release
from arno.ref import Ref

_WRITING_SECONDS = 60  # a version that has had its number for so long and is not written belongs to a run that died


class _BeingWritten(Exception):
    """Another run has been given a later number than any that the namespace shows."""

    def __init__(self, version: int) -> None:
        self.version = version


def append(workspace: Workspace, draft: Release, replacing: Mapping[str, Ref] | None = None) -> Release:
    """Make the draft its name's next version. With `replacing`, do so only if the newest version has those parts."""
    abandoned = 0
    while True:
        try:
            return _append(workspace, draft, replacing, abandoned)
        except _BeingWritten as other:
            if not _is_written_soon(workspace, draft.name, other.version):
                abandoned = other.version


def _is_written_soon(workspace: Workspace, name: str, version: int) -> bool:
    """Wait for a version that has its number, for as long as the run that publishes it may still write it."""
    run = next((each.run for each in workspace.index.releases() if each.label == f"{name}@{version}"), None)
    deadline = time.monotonic() + _WRITING_SECONDS
    while version not in releases.versions(workspace.storage, name):
        if time.monotonic() > deadline or (run and not workspace.index.is_alive(run)):
            return version in releases.versions(workspace.storage, name)
        time.sleep(0.2)
    return True


def _require_newest(workspace: Workspace, name: str, version: int, expected: Mapping[str, Ref]) -> None:
    newest = releases.load(workspace.storage, f"{name}@{version}", withdrawn_too=True) if version else None
    parts = newest.parts if newest and not newest.withdrawn else {}
    if parts != dict(expected):
        raise Superseded(
            f"Another run has published or withdrawn {name} since this one read it, so this one has not published it. "
            "Run it again."
        )


def _append(workspace: Workspace, draft: Release, replacing: Mapping[str, Ref] | None, abandoned: int) -> Release:
    """The catalog gives out the number, and the namespace is written after that transaction."""
    storage, table, name = workspace.storage, schema.releases, f"release {draft.project}/{draft.name}"
    _ = workspace.keyring.signer  # made on first use
    stored = releases.versions(storage, draft.name)
    trusted = stored and releases.is_trusted(storage, workspace.keyring, stored[max(stored)])
    release = releases.load(storage, f"{draft.name}@{max(stored)}", withdrawn_too=True) if trusted else None
    if not (release and not release.withdrawn and _same(workspace, release, draft)):
        if replacing is not None:
            _require_newest(workspace, draft.name, max(stored, default=0), replacing)
        bundle = bundles.sign(workspace.artifacts, draft.name, draft.parts, workspace.keyring.private_file)
        draft = draft.model_copy(update={"bundle": hashlib.sha256(bundle).hexdigest()})

        def number(connection: sa.Connection) -> Release:
            """Either the namespace or the catalog may know of the newest version."""
            where = table.c.project == draft.project, table.c.name == draft.name
            indexed = next(iter(select(connection, Release, *where, order=[table.c.version.desc()], limit=1)), None)
            is_unwritten = indexed and indexed.version > max(stored, default=0)
            is_anothers = indexed and indexed.version != abandoned and (not draft.run or indexed.run != draft.run)
            if indexed and is_unwritten and indexed.parts == draft.parts and _says_the_same(indexed, draft):
                version = indexed.version  # another run is publishing the same, or died doing so
            elif indexed and is_unwritten and replacing is not None and is_anothers:
                raise _BeingWritten(indexed.version)
            else:
                version = max([indexed.version if indexed else 0, *stored]) + 1
            store(connection, numbered := draft.model_copy(update={"version": version}))
            return numbered

        release = workspace.index.write(name, number)
        address = layout.release(workspace.root(release.sensitivity), release.name, release.version)
        if not storage.stat(address):
            storage.write(layout.bundle(address), bundle)
            workspace.keyring.save(storage, address, release, {part: ref.digest for part, ref in release.parts.items()})
            workspace.trail.record(release.event, release.sensitivity)
    found = release
    workspace.index.write(name, lambda c: store(c, found))
    try:
        gathering.keep(workspace, release)
    except Exception as error:  # the release is made, and the error's text may be restricted
        logging.getLogger("arno").warning(
            "%s has no report (%s). See: arno show %s --html", release.label, type(error).__name__, release.label
        )
    return release


def _says_the_same(old: Release, new: Release) -> bool:
    """Tell whether two releases have the same scores, and keep as many earlier versions."""
    return canonical(old.scores) == canonical(new.scores) and old.keep == new.keep


def _same(workspace: Workspace, old: Release, new: Release) -> bool:
    def contents(release: Release) -> Any:
        return release.sensitivity, {part: (ref.digest, ref.subpath) for part, ref in release.parts.items()}

    def paths(release: Release) -> dict[str, str]:
        """A digest does not tell a file from a folder that holds only that file."""
        return {part: workspace.artifacts.inner(ref) for part, ref in release.parts.items()}

    if not _says_the_same(old, new):
        return False
    # Parts that were computed again because the old files are gone make a new version, or the name would serve nothing.
    return contents(old) == contents(new) and (
        old.parts == new.parts
        or (all(map(workspace.artifacts.is_whole, old.parts.values())) and paths(old) == paths(new))
    )

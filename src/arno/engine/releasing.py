"""Numbering releases."""

import hashlib
import logging
from typing import Any

import sqlalchemy as sa

from arno.catalog import schema
from arno.catalog.index import select, store
from arno.catalog.report import gathering
from arno.encoding import canonical
from arno.engine.workspace import Workspace
from arno.namespace import bundles, layout, releases
from arno.namespace.history import Release


def append(workspace: Workspace, draft: Release) -> Release:
    """The catalog gives out the number, and the namespace is written after that transaction."""
    storage, table, name = workspace.storage, schema.releases, f"release {draft.project}/{draft.name}"
    _ = workspace.keyring.signer  # made on first use
    stored = releases.versions(storage, draft.name)
    trusted = stored and releases.is_trusted(storage, workspace.keyring, stored[max(stored)])
    release = releases.load(storage, f"{draft.name}@{max(stored)}", withdrawn_too=True) if trusted else None
    if not (release and not release.withdrawn and _same(workspace, release, draft)):
        bundle = bundles.sign(workspace.artifacts, draft.name, draft.parts, workspace.keyring.private_file)
        draft = draft.model_copy(update={"bundle": hashlib.sha256(bundle).hexdigest()})

        def number(connection: sa.Connection) -> Release:
            """Either the namespace or the catalog may know of the newest version."""
            where = table.c.project == draft.project, table.c.name == draft.name
            indexed = next(iter(select(connection, Release, *where, order=[table.c.version.desc()], limit=1)), None)
            is_unwritten = indexed and indexed.version > max(stored, default=0)
            if indexed and is_unwritten and indexed.parts == draft.parts and _says_the_same(indexed, draft):
                version = indexed.version  # another run is publishing the same, or died doing so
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

"""Numbering releases."""

import hashlib
import logging
from typing import Any

import sqlalchemy as sa

from arno.catalog import schema
from arno.catalog.index import store
from arno.catalog.report import gathering
from arno.engine.workspace import Workspace
from arno.namespace import bundles, layout, releases
from arno.namespace.history import Release


def append(workspace: Workspace, draft: Release) -> Release:
    _ = workspace.keyring.signer  # made on first use
    release = workspace.index.write(f"release {draft.project}/{draft.name}", lambda c: _append(c, workspace, draft))
    try:
        gathering.keep(workspace, release)
    except Exception as error:  # the release is made, and the error's text may be restricted
        logging.getLogger("arno").warning(
            "%s has no report (%s). See: arno show %s --html", release.label, type(error).__name__, release.label
        )
    return release


def _append(connection: sa.Connection, workspace: Workspace, draft: Release) -> Release:
    """Under the catalog's lock on the name. Either the namespace or the catalog may know of the newest version."""
    storage, table = workspace.storage, schema.releases
    stored = releases.versions(storage, draft.name)
    indexed = connection.scalar(
        sa.select(sa.func.max(table.c.version)).filter_by(project=draft.project, name=draft.name)
    )
    newest = max([indexed or 0, *stored])
    trusted = newest in stored and releases.is_trusted(storage, workspace.keyring, stored[newest])
    release = releases.load(storage, f"{draft.name}@{newest}", withdrawn_too=True) if trusted else None
    if not (release and not release.withdrawn and _same(workspace, release, draft)):
        bundle = bundles.sign(workspace.artifacts, draft.name, draft.parts, workspace.keyring.private_file)
        release = draft.model_copy(update={"version": newest + 1, "bundle": hashlib.sha256(bundle).hexdigest()})
        address = layout.release(workspace.root(release.sensitivity), release.name, release.version)
        storage.write(layout.bundle(address), bundle)
        workspace.keyring.save(storage, address, release, {part: ref.digest for part, ref in release.parts.items()})
    store(connection, release)
    return release


def _same(workspace: Workspace, old: Release, new: Release) -> bool:
    def contents(release: Release) -> Any:
        return release.sensitivity, {part: (ref.digest, ref.subpath) for part, ref in release.parts.items()}

    def paths(release: Release) -> dict[str, str]:
        """A digest does not tell a file from a folder that holds only that file."""
        return {part: workspace.artifacts.inner(ref) for part, ref in release.parts.items()}

    # Parts that were computed again because the old files are gone make a new version, or the name would serve nothing.
    return contents(old) == contents(new) and (
        old.parts == new.parts
        or (all(map(workspace.artifacts.is_whole, old.parts.values())) and paths(old) == paths(new))
    )

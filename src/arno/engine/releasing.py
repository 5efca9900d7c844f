"""Publishing a release: numbering it, signing it and storing it."""

import hashlib
import logging
import threading
import time
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from arno.catalog import schema
from arno.catalog.index import alive, select, store
from arno.catalog.report import report_contents
from arno.encoding import canonical
from arno.engine.workspace import Workspace
from arno.errors import Superseded
from arno.namespace import layout, release_folders, releases
from arno.namespace.history import Release
from arno.ref import Ref

# A version that has had its number for this long, and is still not written, belongs to a run that died.
_WRITING_SECONDS = 60
# A run may take up a number that it was given earlier, so its threads must not publish at the same time.
_PUBLISHING = threading.RLock()


class _BeingWritten(Exception):
    """Another run has been given a later number than any that the namespace shows."""

    def __init__(self, version: int) -> None:
        self.version = version


def append(workspace: Workspace, draft: Release, replacing: Mapping[str, Ref] | None = None) -> Release:
    """Publish the draft as the next version of its name, and return the release.

    If the newest version is the same as the draft, return that one and make no other. With `replacing`, raise
    `Superseded` unless the newest version has those parts.
    """
    abandoned = 0
    while True:
        try:
            with _PUBLISHING:
                return _append(workspace, draft, replacing, abandoned)
        except _BeingWritten as other:
            if not _is_written_soon(workspace, draft.name, other.version):
                abandoned = other.version


def _is_written_soon(workspace: Workspace, name: str, version: int) -> bool:
    """Wait for a numbered version while the run that publishes it may still write it, and tell whether it did."""
    run = next((each.run for each in workspace.index.releases() if each.label == f"{name}@{version}"), None)
    deadline = time.monotonic() + _WRITING_SECONDS
    while version not in releases.versions(workspace.storage, name):
        if time.monotonic() > deadline or (run and not workspace.index.is_alive(run)):
            return version in releases.versions(workspace.storage, name)
        time.sleep(0.2)
    return True


def _require_newest(workspace: Workspace, name: str, version: int, expected: Mapping[str, Ref]) -> None:
    """Raise `Superseded` unless `version` of a release has the expected parts. Version 0 stands for no release."""
    newest = releases.load(workspace.storage, f"{name}@{version}", withdrawn_too=True) if version else None
    parts = newest.parts if newest and not newest.withdrawn else {}
    if parts != dict(expected):
        raise Superseded(
            f"Another run has published or withdrawn {name} since this one read it, so this one has not published it. "
            "Run it again."
        )


def _append(workspace: Workspace, draft: Release, replacing: Mapping[str, Ref] | None, abandoned: int) -> Release:
    """Try once to publish a draft, and return the release. If the newest version is the same, return that instead.

    The catalog gives out the number, and the namespace is written after that transaction. A release and its signature
    are two files, so a number has one writer at a time: it is taken over only from a run that has ended.

    `abandoned` is a version that was numbered and never written, and is not waited for again. Raise `_BeingWritten` if
    another run has numbered a version that is not written yet, and either that version is the same as the draft or
    `replacing` is given. The release's report is stored too, and an error in that only gives a warning.
    """
    storage = workspace.storage
    table = schema.releases
    name = f"release {draft.project}/{draft.name}"
    _ = workspace.keyring.signer  # The signing key is made on first use.
    stored = releases.versions(storage, draft.name)
    trusted = stored and releases.is_trusted(storage, workspace.keyring, stored[max(stored)])
    release = releases.load(storage, f"{draft.name}@{max(stored)}", withdrawn_too=True) if trusted else None
    if not (release and not release.withdrawn and _same(workspace, release, draft)):
        if replacing is not None:
            _require_newest(workspace, draft.name, max(stored, default=0), replacing)
        bundle = release_folders.sign(workspace.artifacts, draft.name, draft.parts, workspace.keyring.private_file)
        draft = draft.model_copy(update={"bundle": hashlib.sha256(bundle).hexdigest()})

        def number(connection: sa.Connection) -> Release:
            """Number the draft and index it. Either the namespace or the catalog may know of the newest version."""
            where = table.c.project == draft.project, table.c.name == draft.name
            indexed = next(iter(select(connection, Release, *where, order=[table.c.version.desc()], limit=1)), None)
            is_unwritten = indexed and indexed.version > max(stored, default=0)
            is_anothers = indexed and indexed.version != abandoned and (not draft.run or indexed.run != draft.run)
            is_same = indexed and indexed.parts == draft.parts and _says_the_same(indexed, draft)
            if indexed and is_unwritten and is_same and _has_lost_its_writer(connection, indexed, draft):
                version = indexed.version
            elif indexed and is_unwritten and is_anothers and (is_same or replacing is not None):
                raise _BeingWritten(indexed.version)
            else:
                version = max([indexed.version if indexed else 0, *stored]) + 1
                if indexed and is_unwritten and is_same:  # A writer that is only slow indexes its version again.
                    connection.execute(table.delete().where(*where, table.c.version == indexed.version))
            numbered = draft.model_copy(update={"version": version})
            store(connection, numbered)
            return numbered

        release = workspace.index.write(name, number)
        address = layout.release(workspace.root(release.sensitivity), release.name, release.version)
        if storage.stat(address):  # The number's first holder wrote the release just before it ended.
            release = releases.load(storage, release.label, withdrawn_too=True)
        else:
            storage.write(layout.bundle(address), bundle)
            workspace.keyring.save(storage, address, release, {part: ref.digest for part, ref in release.parts.items()})
            workspace.trail.record(release.event, release.sensitivity)
    found = release
    workspace.index.write(name, lambda connection: store(connection, found))
    try:
        report_contents.keep(workspace, release)
    except Exception as error:  # The release stands. Only the error's type is logged, as its text may be restricted.
        logging.getLogger("arno").warning(
            "%s has no report (%s). See: arno show %s --html", release.label, type(error).__name__, release.label
        )
    return release


def _has_lost_its_writer(connection: sa.Connection, numbered: Release, draft: Release) -> bool:
    """Tell whether a numbered release is certainly no longer being written, so that a draft may take its number."""
    if not numbered.run or numbered.replaces:  # A withdrawal publishes a replacement after that one's run has ended.
        return False
    return numbered.run == draft.run or not alive(connection, numbered.run)


def _says_the_same(old: Release, new: Release) -> bool:
    """Tell whether two releases have the same scores, and keep as many earlier versions."""
    return canonical(old.scores) == canonical(new.scores) and old.keep == new.keep


def _same(workspace: Workspace, old: Release, new: Release) -> bool:
    """Tell whether an existing release can stand for a new one, so that no other version is needed."""

    def contents(release: Release) -> Any:
        return release.sensitivity, {part: (ref.digest, ref.subpath) for part, ref in release.parts.items()}

    def paths(release: Release) -> dict[str, str]:
        """Return each part's inner path. A digest does not tell a file from a folder that holds only that file."""
        return {part: workspace.artifacts.inner(ref) for part, ref in release.parts.items()}

    if not _says_the_same(old, new):
        return False
    if contents(old) != contents(new):
        return False
    if old.parts == new.parts:
        return True
    # Parts that were computed again because the old files are gone make a new version, or the name would serve nothing.
    return all(map(workspace.artifacts.is_whole, old.parts.values())) and paths(old) == paths(new)

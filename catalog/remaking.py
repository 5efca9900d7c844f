"""Telling whether files could be made again, if they were deleted, from what stays."""

import os
from collections.abc import Callable
from functools import cache

from arno.catalog import naming
from arno.catalog.archive import Archive
from arno.encoding import refs_in
from arno.errors import Refused
from arno.namespace import layout, sources, tombstones
from arno.namespace.history import Record
from arno.namespace.layout import Folder
from arno.namespace.manifests import Manifest
from arno.namespace.observations import Finding
from arno.ref import Ref


class Remaking:
    def __init__(self, archive: Archive, is_let_go: Callable[[str], bool]) -> None:
        """`is_let_go` tells whether an address may be deleted even though it cannot be made again."""
        self.archive = archive
        self.storage = archive.storage
        self.is_let_go = is_let_go
        self._ingredients = cache(self._find_ingredients)
        self._stays = cache(self._find_whether_it_stays)
        self._original_holds = cache(self._find_whether_original_holds)
        self._sha256 = cache(self.storage.sha256)

    def can_copy_again(self, address: str) -> bool:
        """Tell whether Arno's copy of a source is unfinished, or the original is still as it was pinned."""
        if not Manifest.find(self.storage, Folder(address).manifest):
            return not self.storage.stat(Folder(address).staged)
        return self._original_holds(Ref(address, address.rpartition("/")[2]))

    def can_compute_again(self, output: Ref) -> bool:
        """Tell whether a step's output follows from what stays, perhaps through other outputs that are gone."""
        waiting = [output.whole()]
        seen = set(waiting)
        while waiting:
            ingredients = self._ingredients(waiting.pop())
            if ingredients is None:
                return False
            gone = {ref for ref in ingredients if not self._stays(ref)}
            if any(layout.is_source(ref.address) for ref in gone):
                return False
            waiting += gone - seen
            seen |= gone
        return True

    def _find_ingredients(self, output: Ref) -> list[Ref] | None:
        """Return the artifacts and sources that an output follows from, or None if the call cannot be repeated.

        None is also returned if the output or an ingredient is withdrawn, or is closed to this user.
        """
        if self._is_withdrawn(output):
            return None
        try:
            record = self.archive.record(output)
            if not self._is_repeatable(record):
                return None
            found = list(dict.fromkeys(ref.whole() for ref in record.inputs))
            known = set(found)
            for ref in found:
                if self._is_withdrawn(ref):
                    return None
                held = {inner.whole() for inner in refs_in(self.archive.artifacts.manifest(ref).value)}
                found += held - known
                known |= held
        except PermissionError:
            return None
        return found

    def _is_withdrawn(self, ref: Ref) -> bool:
        """Tell whether an artifact or a source has the tombstone of a withdrawal."""
        tombstone = tombstones.find(self.storage, ref.address)
        return tombstone is not None and tombstone.kind == "withdrawn"

    def _is_repeatable(self, record: Record) -> bool:
        """Tell whether a call's code is still stored, and all that went into the call is known and can be had again."""
        spec = record.spec
        observed = record.outcome.observed
        if record.outcome.unkeyed or (spec.code and not self.storage.stat(spec.code.address)):
            return False
        if not spec.watch or not observed:  # Nobody knows what a user's step read if it went unobserved.
            return spec.function.module.startswith("arno.tasks.")
        if spec.watch.is_command or observed.drew_random:
            return False
        files = [finding for finding in observed.findings if finding.kind in ("file", "code")]
        return all(self._is_as_read(finding, spec.watch.folder or "/") for finding in files)

    def _is_as_read(self, finding: Finding, folder: str) -> bool:
        """Tell whether a file that a step found by itself still has the same contents, and is not Arno's to delete."""
        path = os.path.normpath(os.path.join(folder, finding.name))
        try:
            stat = self.storage.stat(path)
            if not stat or naming.address_at(self.archive, path):
                return False
            return stat.stamp == finding.stamp or self._sha256(path, stat.size) == finding.state
        except OSError:
            return False

    def _find_whether_it_stays(self, ref: Ref) -> bool:
        """Tell whether an input is there now, and will be deleted only if it can be made again itself."""
        if self.archive.artifacts.manifest(ref).location:
            return self._original_holds(ref)
        return not self.is_let_go(ref.address) and self.archive.artifacts.is_intact(ref)

    def _find_whether_original_holds(self, source: Ref) -> bool:
        """Tell whether a source's original lies outside Arno's own folders, and is still as it was pinned."""
        artifacts = self.archive.artifacts
        location = artifacts.manifest(source).location
        if not location or naming.address_at(self.archive, location):
            return False
        try:
            return not sources.differences(artifacts, source, sources.look(artifacts, source))
        except (OSError, Refused):  # This machine cannot reach it.
            return False

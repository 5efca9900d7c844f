"""Laying a bundle out as a small site of its own, and verifying its records there. None of its code is run."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from arno.address import Address
from arno.catalog import naming, rebuild
from arno.catalog.archive import Archive
from arno.catalog.bundles.inventory import CheckedFolder, is_own_address
from arno.catalog.verify import CheckResult, State, Verification
from arno.code import snapshots
from arno.encoding import refs_in
from arno.errors import Damaged
from arno.namespace import layout
from arno.namespace.history import Release
from arno.namespace.jobs import Snapshot
from arno.namespace.layout import AttemptFolder, Folder
from arno.namespace.manifests import Staged, is_safe
from arno.namespace.storage import Storage
from arno.ref import Ref
from arno.site.site_file import Packages, Site, this_machine
from arno.values import LEVELS


class _ConfinedStorage(Storage):
    """Reads only the zones of an opened bundle, whatever places a stranger's documents name."""

    def _path(self, location: str) -> str | None:
        if not is_own_address(location, self.access.project):
            raise Damaged(f"The bundle names {location!r}, which is outside it.")
        return super()._path(location)


def site_in(folder: Path, bundle: CheckedFolder, packages: Packages) -> Site:
    """Return the site of a bundle that is opened in `folder`. Its one target is this machine."""
    envs = {name: {"python": sys.executable} for name in bundle.inventory.envs}
    return Site.model_validate(
        {
            "project": bundle.inventory.project,
            "zones": {level: str(folder / "namespace" / level) for level in LEVELS},
            "catalog": f"sqlite:///{folder}/catalog.db",
            "trusted_keys": str(folder / "keys"),
            "packages": packages,
            "targets": {"local": this_machine() | {"envs": envs}},
        }
    )


def original_in(folder: Path, path: str) -> str:
    """Return where an absolute path of the author's machine lies, in a bundle that is opened in `folder`."""
    return str(folder / "files") + os.path.normpath(f"/{path.lstrip('/')}").rstrip("/")


def open_in(folder: Path, bundle: CheckedFolder, packages: Packages, copies: bool) -> Archive:
    """Put a bundle's files where its records say, beneath `folder`, and return its archive with a catalog.

    Without `copies` the files are only linked to, which is enough for reading them.
    """
    archive = Archive(site_in(folder, bundle, packages))
    archive.storage = archive.artifacts.storage = _ConfinedStorage(archive.access)
    for level in LEVELS:
        archive.storage.make_folder(archive.root(level))
    for file in bundle.present:
        places = [archive.storage.local(file.address)] if file.address else []
        if file.original and copies:
            places.append(Path(original_in(folder, file.original)))
        if re.fullmatch(r"keys/\w+\.pub", file.path):
            places.append(folder / file.path)
        for place in filter(None, places):
            _put(bundle.folder / file.path, place, copies, file.is_executable)
    _mark_sources_as_copied(archive, bundle)
    rebuild.rebuild(archive)
    return archive


def _put(file: Path, place: Path, copies: bool, is_executable: bool) -> None:
    """Copy a file to a place, or link to it from there, in place of what an earlier opening has left."""
    place.parent.mkdir(parents=True, exist_ok=True)
    place.unlink(missing_ok=True)
    if copies:
        shutil.copyfile(file, place)
        place.chmod(0o755 if is_executable else 0o644)
    else:
        place.symlink_to(file)


def sources_of(bundle: CheckedFolder) -> set[str]:
    """Return the address of each source that a bundle has the manifest of."""
    addresses = (Address.parse(file.address) for file in bundle.inventory.files if file.address)
    folders = {address.ancestor(3) for address in addresses if address.section == "sources"}
    return {folder for folder in folders if not layout.is_manifest_part(folder)}


def _mark_sources_as_copied(archive: Archive, bundle: CheckedFolder) -> None:
    """Record for each source that the namespace has a copy of its files, and which of those files are programs."""
    programs: dict[str, list[str]] = {source: [] for source in sources_of(bundle)}
    for address in (Address.parse(file.address) for file in bundle.present if file.address and file.is_executable):
        if address.section == "sources":
            programs[address.ancestor(3)].append("/".join(address.path[4:]))
    for source, executable in programs.items():
        Staged(executable=tuple(sorted(executable))).save(archive.storage, Folder(source).staged)


@contextmanager
def _opened_to_read(bundle: CheckedFolder) -> Iterator[Archive]:
    """Yield the archive of a bundle that is opened in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="arno-bundle-") as folder:
        yield open_in(Path(folder), bundle, Packages(), copies=False)


def verify(bundle: CheckedFolder) -> list[CheckResult]:
    """Return the findings on a bundle's files and, if those are whole, on the records of its run's whole ancestry."""
    if any(finding.fails for finding in bundle.findings):
        return bundle.findings
    with _opened_to_read(bundle) as archive:
        subject = naming.of_run(archive, archive.index.run(bundle.inventory.run))
        return [*bundle.findings, *_BundleVerification(archive, bundle).of(subject)]


class _BundleVerification(Verification):
    """Checks that a bundle's signed records vouch for the files that it lists.

    The audit trail, the approvals and the originals of sources stayed at the author's site, and are not looked for.
    """

    def __init__(self, archive: Archive, bundle: CheckedFolder) -> None:
        super().__init__(archive)
        self.inventory = bundle.inventory
        self.by_address = {file.address: file for file in bundle.inventory.files}

    def _note(self, what: str, address: str, state: State, detail: str = "") -> None:
        """Add a finding, in which a file goes by its path in the bundle."""
        for level, zone in self.archive.site.zones.items():
            detail = detail.replace(zone, f"records/{level}")
        path = self.by_address[address].path if address in self.by_address else address
        self.findings.append(CheckResult(what=what, uri=path, state=state, detail=detail))

    def _trail_between(self, start: float, end: float) -> None:
        """Do nothing, since a bundle has no audit trail."""

    def _approval(self, folder: str, digests: list[str]) -> None:
        """Do nothing, since approvals were checked when the bundle was exported."""

    def _require_uncollected(self, release: Release) -> None:
        """Do nothing, since the inventory says which files were left out."""

    def _snapshot(self, snapshot: Snapshot | None) -> None:
        """Check a snapshot of code, that it stays in its folder, and that the copy for people to read is the same."""
        if not snapshot or snapshot.address in self.snapshots:
            return
        self.snapshots.add(snapshot.address)
        readable = {file.sha256 for file in self.inventory.files if file.path.startswith(("code/", "other-code/"))}
        with self._checking("code", snapshot.address), snapshots.open_checked(self.storage, snapshot) as code:
            named = [*code.namelist(), *snapshot.roots, snapshot.main or ".", snapshot.folder]
            if not all(path == "." or is_safe(path) for path in named):
                raise Damaged("It holds a path that leads out of its folder.")
            for name in code.namelist():
                with code.open(name) as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() not in readable:  # type: ignore[call-overload]
                        raise Damaged(f"Its {name} is not what the folder `code` shows.")

    def _artifact(self, ref: Ref) -> None:
        """Check that an artifact's record and manifest vouch for its files as listed, and queue its ancestors."""
        if ref.address in self.inventory.beyond:
            return
        with self._checking("source" if layout.is_source(ref.address) else "artifact", ref.address):
            if not layout.is_source(ref.address):
                self._record(ref, AttemptFolder(ref.address))
            manifest = self.archive.artifacts.manifest(ref)
            self.queue += refs_in(manifest.value)
            for file in () if manifest.is_listing else manifest.files:
                listed = self.by_address.get(f"{Folder(ref.address).out}/{file.path}")
                if file.sha256 and (not listed or listed.sha256 != file.sha256):
                    raise Damaged(f"Its file {file.path} is not the one that its record vouches for.")

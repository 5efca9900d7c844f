"""What a word on the command line asks to withdraw: the contents of files, or artifacts."""

import os
from contextlib import suppress
from dataclasses import dataclass, field

from arno.catalog import naming
from arno.catalog.archive import Archive
from arno.catalog.found_files import every_file_read
from arno.encoding import fingerprint
from arno.errors import Damaged, Refused
from arno.namespace import layout, sources, tombstones, withdrawals
from arno.namespace.access import beneath
from arno.namespace.layout import Folder
from arno.namespace.manifests import Manifest
from arno.namespace.storage import join
from arno.namespace.withdrawals import Standing

_SHORTEST_DIGEST = 8


@dataclass
class Subject:
    name: str  # a hash, by which a repeated command finds its withdrawal when the file and its pins are gone
    contents: set[str] = field(default_factory=set)
    artifacts: set[str] = field(default_factory=set)  # addresses
    earlier: list[Standing] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.contents or self.artifacts or self.earlier)


def named(archive: Archive, what: str, more_contents: frozenset[str] = frozenset()) -> Subject:
    """`more_contents` is what the word named in other projects."""
    location = sources.normalise(what, archive.access)
    is_digest = "/" not in what and not os.path.exists(what) and set(what) <= set("0123456789abcdef")
    found = Subject(fingerprint("withdrawn", what if is_digest else location))
    standings = [each for each in withdrawals.everything(archive.storage, archive.keyring) if each.state != "lifted"]
    if by_id := [each for each in standings if each.order.id == what]:
        return Subject(by_id[0].order.subject, earlier=by_id)
    _refuse_several(archive, what)
    found.artifacts = _artifacts(archive, what, location, is_digest)
    if not found.artifacts:
        found.contents = _pinned(archive, what, location, is_digest) | present(archive, location) | more_contents
        found.contents |= set() if is_digest else _found_by_steps(archive, location)
        found.artifacts = set(erased_by_format_1(archive, location))
    found.earlier = [
        each
        for each in standings
        if (each.order.subject == found.name and (each.barred or not each.order.contents))
        or each.barred & found.contents
        or found.artifacts.intersection(each.order.artifacts)
    ]
    return found


def _refuse_several(archive: Archive, what: str) -> None:
    if "/" in what or os.path.exists(what):
        return
    with suppress(Damaged):
        if naming.release_named(archive, what) or naming.names_a_run(archive, what):
            raise Refused(
                f"{what} holds several Refs. Name the source or the artifact itself. See: arno lineage {what}"
            )


def _artifacts(archive: Archive, what: str, location: str, is_digest: bool) -> set[str]:
    """A step's output, by its digest or by the URI of anything in it."""
    if address := naming.address_at(archive, location):
        return {address} if archive.storage.names(address) else set()
    if not is_digest or len(what) < _SHORTEST_DIGEST:
        return set()
    refs = naming.artifacts_named(archive, what)
    for address in () if refs else archive.listed("steps"):
        if address.endswith("/manifest.json") and address.count("/") == 8:
            with suppress(Damaged):
                if Manifest.load(archive.storage, address).digest.startswith(what):
                    return {Folder(address).parent}
    return {ref.address for ref in refs}


def _pinned(archive: Archive, what: str, location: str, is_digest: bool) -> set[str]:
    """Every version that was ever pinned of the files at or under a location, or in the pin with a digest."""
    found = set()
    for ref in naming.pins(archive):
        with suppress(Damaged, PermissionError):  # what cannot be read is reported when the namespace is surveyed
            manifest = Manifest.load(archive.storage, Folder(ref.address).manifest)
            base = manifest.location or str(manifest.copy_of)
            whole = what in (base, base.partition("@")[0]) or Folder(ref.address).parent == layout.source(
                archive.root(ref.sensitivity), location
            )
            whole |= is_digest and len(what) >= _SHORTEST_DIGEST and ref.digest.startswith(what)
            found |= {
                file.sha256
                for file in manifest.files
                if file.size and file.sha256 and (whole or beneath(join(base, file.path), location) is not None)
            }
    return found


def _found_by_steps(archive: Archive, location: str) -> set[str]:
    """Return every version that a step has read by itself of the files at or under a location."""
    files = every_file_read(archive)
    return {sha256 for path, sha256 in files if beneath(archive.access.unmounted(path), location) is not None}


def present(archive: Archive, location: str, folder_too: bool = False) -> set[str]:
    """The contents that a file has now. Empty files are all alike, and are never withdrawn."""
    storage = archive.storage
    if location.startswith("hf://"):  # only its copy is Arno's concern
        return set()
    with suppress(PermissionError):
        stat = storage.stat(location)
        files = {"": stat} if stat else storage.walk(location) if folder_too else {}
        return {storage.sha256(join(location, name), stat.size) for name, stat in files.items() if stat.size}
    return set()


def erased_by_format_1(archive: Archive, location: str) -> list[str]:
    """Pins of a location, or of a folder above it, whose withdrawal left no order and may have stopped half-way."""
    parts, found = location.split("/"), []
    places = ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]
    folders = {layout.source(archive.root(level), place) for level in archive.site.zones for place in places}
    for ref in (ref for ref in naming.pins(archive) if Folder(ref.address).parent in folders):
        tombstone = tombstones.find(archive.storage, ref.address)
        if tombstone and tombstone.kind == "withdrawn" and not (tombstone.withdrawals or tombstone.lifted):
            found.append(ref.address)
    return found

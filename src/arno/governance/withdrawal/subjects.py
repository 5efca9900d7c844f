"""What a word on the command line asks to withdraw, in each of several projects."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from arno.address import prefix_of
from arno.catalog import naming
from arno.catalog.archive import Archive
from arno.catalog.withdrawal.subject import WithdrawalSubject
from arno.errors import Damaged, Refused
from arno.governance.known_files import SHORTEST_DIGEST, DataName, known_files, present_contents
from arno.governance.withdrawal.shared_files import shared_with_other_folders
from arno.namespace import layout, tombstones, withdrawals
from arno.namespace.layout import Folder
from arno.namespace.manifests import Manifest
from arno.namespace.withdrawals import Standing


@dataclass(frozen=True)
class Subjects:
    """What one word asks to withdraw in each project, and which shared files are spared."""

    # These are in the order of the archives that were given. A subject is false if the word names nothing there.
    by_project: list[WithdrawalSubject]
    shared_files: list[str] = field(default_factory=list)  # Files of a folder that stay, since other folders have them.


def named(archives: Sequence[Archive], what: str, widen: bool = False) -> Subjects:
    """Return what a file, a folder, a digest, an artifact's URI or a withdrawal's id stands for in each project.

    With `widen`, the id of a withdrawal that was limited to one project stands for its contents in the others too.
    Refuse the name of a release or of a run.
    """
    standings = [_in_force(archive) for archive in archives]
    by_id = [each for of_project in standings for each in of_project if each.order.id == what]
    if by_id:
        return Subjects([_of_withdrawal(by_id[0], of_project, widen) for of_project in standings])
    _refuse_several(archives[0], what)
    name = DataName.parse(what, archives[0].access)
    artifacts = [_artifacts(archive, name) for archive in archives]
    if any(artifacts):
        pairs = zip(artifacts, standings, strict=True)
        return Subjects([_subject(name.hash, set(), addresses, of_project) for addresses, of_project in pairs])
    return _files(archives, name, standings)


def _in_force(archive: Archive) -> list[Standing]:
    """Return the withdrawals of a project that have not been lifted."""
    return [each for each in withdrawals.everything(archive.storage, archive.keyring) if each.state != "lifted"]


def _of_withdrawal(named_one: Standing, standings: list[Standing], widen: bool) -> WithdrawalSubject:
    """Return one project's part in the withdrawal `named_one`, given that project's `standings`.

    The command may have been killed before it gave the order in this project. The part is then the withdrawal's
    contents if the order was for every project or `widen` is set, and is otherwise empty.
    """
    order = named_one.order
    if own := [each for each in standings if each.order.id == order.id]:
        return WithdrawalSubject(order.subject, earlier=own)
    if order.in_every_project or widen:
        return _subject(order.subject, named_one.barred, set(), standings)
    return WithdrawalSubject(order.subject)


def _files(archives: Sequence[Archive], name: DataName, standings: list[list[Standing]]) -> Subjects:
    """Return the subject of withdrawing a file or a folder, for each project.

    The projects are searched together: a file that is gone is known only by its pins, and the pins of one project may
    tell of a copy in another.
    """
    known = known_files(archives, name)
    earlier = [each for of_project in standings for each in of_project if each.order.subject == name.hash]
    withdrawn = set().union(*(each.barred for each in earlier))
    shared = shared_with_other_folders(archives, known, withdrawn)
    staying = {file.sha256 for file in shared}
    contents = (known.contents - staying) | withdrawn | present_contents(archives[0], name.location)
    # The folder's own pins go even if all their files are shared.
    pins = [address for address, pinned in known.pins_within.items() if pinned & staying]
    subjects = []
    for archive, of_project in zip(archives, standings, strict=True):
        own_pins = {address for address in pins if address.startswith(prefix_of(archive.site.project))}
        own_pins.update(erased_by_format_1(archive, name.location))
        subjects.append(_subject(name.hash, contents, own_pins, of_project))
    return Subjects(subjects, sorted({file.path for file in shared}))


def _subject(name: str, contents: set[str], artifacts: set[str], standings: list[Standing]) -> WithdrawalSubject:
    """Return a subject, together with those of a project's withdrawals that concern the same data."""

    def is_of_the_same_data(standing: Standing) -> bool:
        order = standing.order
        if order.subject == name and (standing.barred or not order.contents):
            return True
        return bool(standing.barred & contents or artifacts.intersection(order.artifacts))

    return WithdrawalSubject(name, set(contents), artifacts, list(filter(is_of_the_same_data, standings)))


def _refuse_several(archive: Archive, what: str) -> None:
    """Refuse a word that names a release or a run, since each holds several Refs."""
    if "/" in what or os.path.exists(what):
        return
    with suppress(Damaged):
        if naming.release_named(archive, what) or naming.names_a_run(archive, what):
            raise Refused(
                f"{what} holds several Refs. Name the source or the artifact itself. See: arno lineage {what}"
            )


def _artifacts(archive: Archive, name: DataName) -> set[str]:
    """Return the address of a step's output that is named by its digest, or by the URI of anything in it."""
    if address := naming.address_at(archive, name.location):
        return {address} if archive.storage.names(address) else set()
    if not name.is_digest or len(name.word) < SHORTEST_DIGEST:
        return set()
    if refs := naming.artifacts_named(archive, name.word):
        return {ref.address for ref in refs}
    for address in archive.listed("steps"):  # The catalog may not know the run.
        if address.endswith("/manifest.json") and address.count("/") == 8:
            with suppress(Damaged):
                if name.abbreviates(Manifest.load(archive.storage, address).digest):
                    return {Folder(address).parent}
    return set()


def erased_by_format_1(archive: Archive, location: str) -> list[str]:
    """Return the pins of a location, or of a folder above, whose withdrawal left no order and may be half done."""
    parts = location.split("/")
    places = ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]
    folders = {layout.source(archive.root(level), place) for level in archive.site.zones for place in places}
    found = []
    for ref in naming.pins(archive):
        if Folder(ref.address).parent not in folders:
            continue
        tombstone = tombstones.find(archive.storage, ref.address)
        if tombstone and tombstone.kind == "withdrawn" and not (tombstone.withdrawals or tombstone.lifted):
            found.append(ref.address)
    return found

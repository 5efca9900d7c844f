"""Which files of a release or of a call the portal offers, and to whom."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from arno.catalog.table import as_text
from arno.collection import label_table
from arno.collection.parts import Collection
from arno.collection.search.messages import Message
from arno.errors import ArnoError, Withdrawn
from arno.namespace import layout, release_folders, releases, tombstones
from arno.namespace.artifacts import Artifacts
from arno.namespace.history import Attempt, Call, Release
from arno.namespace.jobs import Spec
from arno.namespace.layout import AttemptFolder
from arno.namespace.manifests import Partial
from arno.namespace.storage import join
from arno.portal.downloads import StoredFile
from arno.portal.library import is_searchable
from arno.portal.refusals import NotFound
from arno.portal.visits import Visit
from arno.ref import Ref

# These steps keep a collection's text, with that of documents which its readers may no longer see.
_STEPS_OF_COLLECTIONS = ("arno.tasks.collection.", "arno.tasks.annotation.")


@dataclass
class Offer:
    """The files that a page offers, by their paths."""

    name: str  # of the ZIP file that holds them all
    files: dict[str, StoredFile] = field(default_factory=dict)
    extras: dict[str, bytes] = field(default_factory=dict)  # what that ZIP file holds besides
    notes: list[Message] = field(default_factory=list)  # what is not offered, and why

    def add(self, artifacts: Artifacts, ref: Ref, folder: str = "") -> None:
        """Offer the files of a Ref, in a folder or at the top."""
        location, files = release_folders.contents(artifacts, ref)
        programs = set(artifacts.executable(ref))
        for file, recorded in zip(files, artifacts.files(ref), strict=True):
            path = as_text(f"{folder}/{file.path}" if folder else file.path)
            self.files[path] = StoredFile(join(location, file.path), file, recorded.path in programs)

    def beneath(self, folder: str) -> dict[str, StoredFile]:
        """Return the files at any depth in a folder, which is empty for the top. Raise `NotFound` if there is none."""
        found = {path: file for path, file in self.files.items() if not folder or path.startswith(f"{folder}/")}
        if not found:
            raise NotFound(Message("There is no such file or folder."))
        return found


def usable(visit: Visit, label: str) -> Release:
    """Return a release that the reader may read, that no withdrawal reaches, and that a trusted key has signed."""
    release = visit.find(label, afresh=True)
    if visit.service.library.is_being_withdrawn(release):
        raise Withdrawn(f"{release.label} was withdrawn.")
    try:
        return releases.checked(visit.service.workspace.storage, release.label)
    except releases.UntrustedRelease as error:
        raise ArnoError(str(error)) from None


def of_release(visit: Visit, release: Release) -> Offer:
    """Return the files of a `usable` release, each part in its own folder, as `arno get` would copy them."""
    artifacts = visit.service.workspace.artifacts
    storage = artifacts.storage
    offer = Offer(f"{release.name}-{release.version}")
    gone = [name for name, ref in release.parts.items() if tombstones.find(storage, ref.address)]
    kept = {name: ref for name, ref in release.parts.items() if name not in gone}
    closed = _parts_with_former_documents(visit, release, kept)
    hidden = [name for name in _parts_with_hidden_documents(visit, release, kept) if name not in closed]
    for name, ref in kept.items():
        if name not in closed and name not in hidden:
            offer.add(artifacts, ref, name)
    if gone:
        offer.notes.append(Message("These parts are no longer kept: {parts}.", parts=", ".join(gone)))
    if closed:
        offer.notes.append(
            Message(
                "These parts are not offered as files, since they may hold documents that have left the collection: "
                "{parts}.",
                parts=", ".join(closed),
            )
        )
    if hidden:
        offer.notes.append(
            Message(
                "These parts are closed while some of the collection's documents are hidden: {parts}.",
                parts=", ".join(hidden),
            )
        )
    if not (gone or closed or hidden):
        with suppress(FileNotFoundError):
            signature = storage.read(layout.bundle(releases.locate(storage, release.label)))
            offer.extras[release_folders.SIGNATURE] = signature
    return offer


def _parts_with_former_documents(visit: Visit, release: Release, parts: dict[str, Ref]) -> list[str]:
    """Return the names of the parts that may hold the text or the name of a document that readers may no longer see.

    An index that is updated in place keeps deleted rows in its files, and labels outlast their documents.
    """
    is_superseded = visit.service.library.newest(release.name).version > release.version
    if Collection.of(release.parts) or (is_searchable(release) and is_superseded):
        return [name for name in parts if name != "model"]
    artifacts = visit.service.workspace.artifacts
    annotations = label_table.annotations_among(artifacts, parts)
    return [name for name, ref in annotations.items() if artifacts.value(ref)["request"]["collection"]]


def _parts_with_hidden_documents(visit: Visit, release: Release, parts: dict[str, Ref]) -> list[str]:
    """Return the names of the parts that may hold the text of a document that an assistant hides from the reader."""
    may_have_assistant = is_searchable(release) or is_searchable(visit.service.library.newest(release.name))
    if may_have_assistant and visit.service.assistants.hidden_patterns(release.name, visit.reader):
        return [name for name in parts if name != "model"]
    return []


def of_call(visit: Visit, name: str, call: Call, attempts: Sequence[Attempt]) -> Offer:
    """Return the files of a call's result, or else those that its newest failed attempt left."""
    artifacts = visit.service.workspace.artifacts
    storage = artifacts.storage
    offer = Offer(name)
    for attempt in reversed(attempts):
        if tombstones.find(storage, attempt.address):
            offer.notes.append(Message("Its files are no longer kept."))
            break
        place = AttemptFolder(attempt.address).partial
        partial = None if call.output else Partial.find(storage, place.manifest)
        if not (call.output or partial):
            continue
        if _module_of(visit, call, attempt).startswith(_STEPS_OF_COLLECTIONS):
            offer.notes.append(Message("A collection's working files are not offered. Its release has the results."))
        elif call.output:
            offer.add(artifacts, call.output)
        elif partial:
            offer.name += "-partial"
            for file in partial.files:
                is_program = file.path in partial.executable
                offer.files[as_text(file.path)] = StoredFile(join(place.out, file.path), file, is_program)
            offer.notes.append(Message("These files are from an attempt that gave no result, and may be incomplete."))
            if partial.left_out:
                offer.notes.append(Message("Files that were not kept: {count}.", count=len(partial.left_out)))
        break
    return offer


def _module_of(visit: Visit, call: Call, attempt: Attempt) -> str:
    """Return the name of the module that defines a call's step."""
    workspace = visit.service.workspace
    if call.output:
        return workspace.record(call.output).spec.function.module
    return Spec.load(workspace.storage, AttemptFolder(attempt.address).spec).function.module

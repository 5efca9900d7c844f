"""Finding all that belongs in the bundle of a run, and giving each file a name that a person can read."""

import hashlib
import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from arno.address import Address
from arno.catalog.archive import Archive
from arno.catalog.bundles.inventory import BundleFile
from arno.code import snapshots
from arno.code.neighbourhood import looks_like_secret_file
from arno.encoding import refs_in
from arno.errors import Refused
from arno.namespace import layout, manifest_parts, releases, tombstones, withheld
from arno.namespace.approvals import Declassification
from arno.namespace.history import Record, Run
from arno.namespace.jobs import Snapshot
from arno.namespace.layout import AttemptFolder, Folder
from arno.namespace.manifests import Manifest, faults
from arno.namespace.packages import root_of_packages
from arno.namespace.signing import peek, signer_of
from arno.namespace.storage import join
from arno.ref import Ref

_MAY_BE_LEFT_OUT = ("results/", "sources/", "files/", "packages/")


@dataclass
class Piece:
    """One file of a bundle that is yet to be written, and where to read it."""

    file: BundleFile
    location: str

    def leave_out(self, reason: str) -> None:
        """Have the file only named by its digest, for a reason that follows the word "since"."""
        self.file = self.file.model_copy(update={"left_out": reason})


def folder_name(title: str) -> str:
    """Return a name for the folder of a call or a source, which is never empty and which any file system takes."""
    return re.sub(r"[^A-Za-z0-9_.=-]+", "-", title).strip("-.")[:80] or "unnamed"


class Contents:
    """The files of one run's bundle. Making one only reads, and refuses a run that used withdrawn data."""

    def __init__(self, archive: Archive, run: Run) -> None:
        self.archive = archive
        self.storage = archive.storage
        self.run = run
        self.start = archive.start(run.id, trusted=True)
        self.calls = archive.index.calls(run.id)
        self.result = archive.result(run)
        self.pieces: dict[str, Piece] = {}  # By their paths in the bundle.
        self.folders: dict[Ref, str] = {}  # The folder in the bundle of each result and source.
        self.records: dict[Ref, Record] = {}
        self.code: dict[str, Snapshot] = {}  # By their SHA-256.
        self.signers: set[str] = set()  # The ids of the keys that signed the documents.
        self.beyond: list[str] = []  # The addresses of the data behind declassified sources, which stays out.
        self.outside: set[str] = set()  # The files that steps read by absolute paths, which a bundle cannot move.
        self._names: Counter[str] = Counter()
        self._labels = {call.output: call.title or call.name for call in self.calls}
        if self.result.withdrawn:
            raise Refused(f"Run {run.id} used data that was withdrawn, so it cannot be exported.")
        self._add_ancestry(self._add_run())

    @property
    def size(self) -> int:
        """The bytes that the bundle's files will take, apart from its README, its report and its readable code."""
        return sum(piece.file.size for piece in self.pieces.values() if not piece.file.left_out)

    def fit_within(self, limit: int) -> None:
        """Leave the largest files out until the bundle has at most `limit` bytes. Records and code always stay."""
        excess = self.size - limit
        candidates = [piece for path, piece in self.pieces.items() if path.startswith(_MAY_BE_LEFT_OUT)]
        for piece in sorted(candidates, key=lambda piece: piece.file.size, reverse=True):
            if excess > 0 and not piece.file.left_out:
                piece.leave_out("it is too large")
                excess -= piece.file.size

    def add_document(self, address: str, is_signed: bool = False) -> None:
        """Add one of the namespace's documents under `records`, if it exists."""
        if not self.storage.stat(address):
            return
        data = self.storage.read(address)
        _, level, path = Address.parse(address)
        sha256 = hashlib.sha256(data).hexdigest()
        self._add(address, path="/".join(["records", level, *path]), size=len(data), sha256=sha256, address=address)
        if is_signed:
            self.signers.add(signer_of(self.storage, address))

    def add_package(self, name: str, sha256: str) -> None:
        """Add a wheel, a conda package or a program, if the namespace keeps it."""
        address = layout.package_file(root_of_packages(self.storage), sha256)
        path = f"packages/{name}"
        if path in self.pieces and self.pieces[path].file.sha256 != sha256:
            path = f"packages/{sha256[:12]}/{name}"
        if stat := self.storage.stat(address):
            self._add(address, path=path, size=stat.size, sha256=sha256, address=address)

    def _add(self, location: str, **fields: object) -> Piece:
        """Add the file at a location, described by the fields of a `BundleFile`."""
        piece = Piece(BundleFile.model_validate(fields), location)
        self.pieces[piece.file.path] = piece
        return piece

    def _add_run(self) -> list[Ref]:
        """Add the run's own documents, its code and its releases, and return all the Refs that they name."""
        run_id = self.run.id
        for level in {"internal", self.run.sensitivity}:
            root = self.archive.root(level)
            for address_of in (layout.run_start, layout.run_entry, layout.run_result):
                self.add_document(address_of(root, run_id), is_signed=True)
        for batch in self.archive.call_files(run_id):
            self.add_document(batch, is_signed=True)
        self._add_code(self.start.code)
        refs = [ref for call in self.calls for ref in (call.output, *call.inputs) if ref]
        refs += [*refs_in([self.result.value, self.start.parameters]), *(pin.ref for pin in self.result.sources)]
        for label in {*self.result.published.values(), *filter(None, self.result.releases.values())}:
            stored = releases.locate(self.storage, label)
            refs += releases.checked(self.storage, label).parts.values()
            self.add_document(stored, is_signed=True)
            self.add_document(layout.bundle(stored))
        return refs

    def _add_code(self, snapshot: Snapshot | None) -> None:
        """Add a snapshot of code."""
        if snapshot:
            self.code.setdefault(snapshot.sha256, snapshot)
            self.add_document(snapshot.address)

    def _add_ancestry(self, refs: list[Ref]) -> None:
        """Add some artifacts and sources, and all that they were made from or refer to, in whichever run."""
        held = withheld.now(self.storage)
        made_here = {call.output for call in self.calls}
        read_here = {ref.whole() for call in self.calls for ref in call.inputs} - made_here
        waiting = list(dict.fromkeys(ref.whole() for ref in refs))
        seen = set(waiting)
        for ref in waiting:
            held.refuse_refs([ref])
            if (tombstone := tombstones.find(self.storage, ref.address)) and tombstone.kind == "withdrawn":
                raise Refused(f"Run {self.run.id} was made from data that was withdrawn, so it cannot be exported.")
            manifest = self.archive.artifacts.manifest(ref)
            self.add_document(Folder(ref.address).manifest)
            ancestors = [*refs_in(manifest.value)]
            if ref in read_here:
                read_here.update(each.whole() for each in ancestors)
            if layout.is_source(ref.address):
                for part in manifest_parts.addresses(self.storage, Folder(ref.address).manifest):
                    self.add_document(part)
                self._stop_at_declassification(ref)
            else:
                ancestors += self._add_record(ref).inputs
            self._add_files(ref, manifest, is_input=ref in read_here)
            fresh = [each for each in dict.fromkeys(each.whole() for each in ancestors) if each not in seen]
            seen.update(fresh)
            waiting += fresh
        self.beyond = [address for address in self.beyond if address not in {ref.address for ref in seen}]

    def _stop_at_declassification(self, source: Ref) -> None:
        """If a source is a declassified copy, note the more sensitive data that it came from, which stays out."""
        if self.storage.stat(Folder(source.address).origin):
            self.beyond.append(peek(self.storage, Folder(source.address).origin, Declassification).input.address)

    def _add_record(self, output: Ref) -> Record:
        """Add the record of how an artifact was made, with its code and its lock, and return the record.

        This also remembers the record in `records`, and adds the attempt's own documents, such as its outcome and its
        metrics, and the files that the step read without declaring them.
        """
        record = self.records[output] = self.archive.record(output, trusted=True)
        folder = AttemptFolder(output.address)
        self.add_document(layout.record(folder.parent), is_signed=True)
        self.add_document(folder.entry, is_signed=True)
        for address in (folder.spec, folder.outcome, folder.metrics):
            self.add_document(address)
        self._add_code(record.spec.code)
        self._add_found_files(record)
        return record

    def _add_files(self, ref: Ref, manifest: Manifest, is_input: bool) -> None:
        """Add the files of an artifact or a source, from Arno's copy if it has one and otherwise from the original."""
        if manifest.is_listing:  # Only the selections from a listing are ever read.
            return
        own = Folder(ref.address)
        is_source = layout.is_source(ref.address)
        base = own.out if self.storage.stat(own.staged) or not manifest.location else manifest.location
        files = [file for file in manifest.files if file.sha256]
        folder = self.folders[ref] = self._folder_for(ref, manifest)
        gone = {file.path for file in files}
        with suppress(OSError):  # An original may be out of reach.
            gone = set(faults(self.storage, base, files, hash_after=-1 if base != own.out else float("inf")))
        local = self.storage.local(base)
        for file in files:
            has_local_original = is_input and str(manifest.location).startswith("/")
            is_program = local and file.path not in gone and os.access(local / file.path, os.X_OK)
            piece = self._add(
                join(base, file.path),
                path=f"{folder}/{file.path}",
                size=file.size,
                sha256=file.sha256,
                address=join(own.out, file.path),
                original=join(str(manifest.location), file.path) if has_local_original else None,
                is_executable=bool(is_source and is_program) or file.path in manifest.executable,
                is_input=is_input,
            )
            if file.path in gone:
                piece.leave_out("the original has changed or is gone" if is_source else "it was deleted")

    def _folder_for(self, ref: Ref, manifest: Manifest) -> str:
        """Return a new folder in the bundle for a result or a source, named after its call or its original."""
        if layout.is_source(ref.address):
            origin = manifest.files[0].path if manifest.single else manifest.location or manifest.copy_of or "source"
            top = "sources"
            name = os.path.basename(origin.rstrip("/"))
            if manifest.single:  # The folder of a single file is named without the file's suffix.
                name = name.rpartition(".")[0] or name
        else:
            top = "results"
            name = self._labels.get(ref) or self.records[ref].spec.step
        safe_name = folder_name(name)
        folder = f"{top}/{safe_name}"
        self._names[folder.lower()] += 1
        number = self._names[folder.lower()]
        return folder if number == 1 else f"{folder}~{number}"

    def _add_found_files(self, record: Record) -> None:
        """Add the files that a step found by itself in its own folder, and note those that it read elsewhere."""
        spec = record.spec
        if not (record.outcome.observed and spec.watch and spec.watch.folder):
            return
        sent: set[str] = set()
        if spec.code:
            with snapshots.open_checked(self.storage, spec.code) as code:
                sent = {os.path.relpath(name, spec.code.folder) for name in code.namelist()}
        for finding in record.outcome.observed.findings:
            is_read = finding.kind in ("file", "code", "program") and re.fullmatch(r"[0-9a-f]{64}", finding.state)
            if is_read and not finding.name.startswith("/") and finding.name not in sent:
                self._add_found_file(spec.watch.folder, finding.name, finding.state, record.output in self._labels)
            elif finding.kind == "file" and finding.name.startswith("/"):
                self.outside.add(finding.name)

    def _add_found_file(self, folder: str, name: str, sha256: str, is_input: bool) -> None:
        """Add a file that a step read as `name` from `folder`. It is only named if it has changed, or may be secret."""
        original = os.path.normpath(f"{folder}/{name}")
        path = "files/" + name.replace("../", "above/")
        if path in self.pieces and (self.pieces[path].file.sha256, self.pieces[path].location) != (sha256, original):
            path = f"files/{sha256[:12]}/{os.path.basename(name)}"
        if path in self.pieces:
            return
        stat = self.storage.stat(original) if os.access(original, os.R_OK) else None
        is_unchanged = stat and self.storage.sha256(original, stat.size) == sha256
        piece = self._add(
            original,
            path=path,
            size=stat.size if stat and is_unchanged else 0,
            sha256=sha256,
            original=original if is_input else None,
            is_executable=os.access(original, os.X_OK),
            is_input=is_input,
        )
        if not is_unchanged:
            piece.leave_out("the original has changed or is gone")
        elif looks_like_secret_file(original):
            piece.leave_out("it seems to hold a secret")

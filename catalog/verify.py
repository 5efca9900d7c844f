"""Checking bytes and signatures along a whole ancestry. It trusts the namespace's signed documents, not the catalog."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Literal

from arno.catalog.archive import Archive
from arno.catalog.naming import Subject
from arno.code import snapshots
from arno.encoding import canonical, refs_in
from arno.errors import ArnoError, Damaged
from arno.namespace import approvals, audit, audit_chains, layout, packages, releases, sources, tombstones, withdrawals
from arno.namespace.approvals import Declassification, NotApproved, Petition
from arno.namespace.documents import StoredDocument, read_bytes
from arno.namespace.history import Attempt, Call, Release, Result, Run
from arno.namespace.jobs import Snapshot
from arno.namespace.layout import AttemptFolder, Folder
from arno.namespace.manifests import Manifest, faults
from arno.namespace.signing import Untrusted, peek
from arno.namespace.storage import join
from arno.namespace.tombstones import Tombstone
from arno.namespace.withdrawals import Withdrawal
from arno.ref import Ref
from arno.values import Value, counted

State = Literal[
    "ok", "collected", "withdrawn", "unfinished", "changed", "damaged", "untrusted", "unreadable", "unknown", "absent"
]
_REPEAT = "Run that arno withdraw again."


class CheckResult(Value):
    what: str
    uri: str
    state: State
    detail: str = ""

    @property
    def fails(self) -> bool:
        """Whether this finding fails the check. A deliberate deletion does not, nor a change to a user's source."""
        return self.state in ("damaged", "untrusted", "unreadable", "unfinished")


class Verification:
    reads_data = True  # A subclass that sets this to False checks only the documents.

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.storage = archive.storage
        self.keyring = archive.keyring
        self.findings: list[CheckResult] = []
        self.queue: list[Ref] = []
        self.snapshots: set[str] = set()
        self.locks: set[str] = set()
        self.manifests: set[tuple[str, str]] = set()

    def of(self, subject: Subject) -> list[CheckResult]:
        """Check a subject and all that it was made from, and return the findings."""
        self.queue += subject.refs
        if subject.run:
            self._run(subject.run)
        if subject.release:
            self._release(releases.locate(self.storage, subject.release.label))
        seen = set()
        for ref in self.queue:  # Checking an artifact adds its inputs to the queue.
            if ref.whole() not in seen:
                seen.add(ref.whole())
                self._artifact(ref.whole())
        for address, sha256 in sorted(self.manifests):
            data = read_bytes(self.storage, address)
            if data is not None and hashlib.sha256(data).hexdigest() != sha256:
                detail = f"{self.storage.uri(address)} is not the one that was signed for."
                self._note("manifest", address, "damaged", detail)
        self._withdrawals({ref.address for ref in seen} | self.snapshots, subject.run)
        if subject.run:
            self._trail_between(subject.run.started, subject.run.ended or math.inf)
        elif subject.release:
            self._trail_between(subject.release.created, subject.release.created)
        return self.findings

    def of_trail(self, since: float) -> list[CheckResult]:
        """Check the audit trail since a given time, and return the findings.

        A reader's key is often not among the site's. Such a chain is whole all the same, and is reported as `unknown`.
        """
        reading = audit_chains.read(self.archive.trail, since)
        trusted = self.keyring.trusted
        self._note_faults(reading.faults)
        for entry in (entry for entry in reading.entries if entry.event.time >= since):
            chain = audit.chain_at(self.archive.root(entry.zone), str(entry.event.chain))
            if entry.key_id in trusted:
                self._note("event", chain, "ok")
            else:
                self._note("event", chain, "unknown", "Its key is neither yours nor in the site's trusted_keys folder.")
        for level in self.storage.closed_zones():
            if level != "public":
                self._note("audit trail", f"{self.archive.root(level)}/audit", "unreadable", "You may not read it.")
        return self.findings

    def _trail_between(self, start: float, end: float) -> None:
        """Note the faults of the audit trail's chains of work in a period, if this user may read the trail."""
        with suppress(PermissionError):  # This user may be allowed to read only releases.
            self._note_faults(audit_chains.faults_between(self.archive.trail, start, end))

    def _note_faults(self, faults: list[audit_chains.ChainFault]) -> None:
        """Add a finding for each fault of the audit trail."""
        for fault in faults:
            self._note("audit trail", fault.address, fault.state, fault.detail)

    @cached_property
    def orders(self) -> list[Withdrawal]:
        """The order of each of the project's withdrawals, or an empty list if this user may not read withdrawals."""
        with suppress(PermissionError):  # This user may be allowed to read only the public zone.
            return withdrawals.orders(self.storage)
        return []

    def _withdrawals(self, addresses: set[str], run: Run | None) -> None:
        """Note each unfinished withdrawal that reaches the run, or any of the addresses."""
        for order in self.orders:
            if addresses.isdisjoint(order.addresses) and not (run and run.id in order.runs):
                continue
            standing = withdrawals.standing_of(self.storage, self.keyring, order)
            if not standing.finished:
                if standing.has_untrusted:
                    detail = "Its end is signed by a key that you do not trust."
                else:
                    detail = f"Some of the data may still be stored. To finish: arno withdraw {order.id} --yes"
                address = layout.withdrawal(self.archive.root("internal"), order.id)
                self._note("withdrawal", address, "unfinished", detail)

    def _note(self, what: str, address: str, state: State, detail: str = "") -> None:
        """Add a finding about an address to `findings`."""
        self.findings.append(CheckResult(what=what, uri=self.storage.uri(address), state=state, detail=detail))

    @contextmanager
    def _checking(self, what: str, address: str) -> Iterator[None]:
        """Turn an error in the block into a finding. If the block leads to no finding, note the address as `ok`."""
        before = len(self.findings)
        try:
            yield
        except PermissionError:
            self._note(what, address, "unreadable", "You may not read it.")
        except ArnoError as error:
            state: State = "untrusted" if isinstance(error, Untrusted | NotApproved) else "damaged"
            self._note(what, address, state, str(error))
        if len(self.findings) == before:
            self._note(what, address, "ok")

    def _run(self, run: Run) -> None:
        """Check a run's own documents and releases, add the findings, and queue the artifacts that are named there."""
        root = self.archive.root("internal")
        load = self.keyring.load
        with self._checking("start of the run", layout.run_start(root, run.id)):
            self._snapshot(self.archive.start(run.id, trusted=True).code)
        address = layout.run_entry(root, run.id)
        with self._checking("run", address):
            run = load(self.storage, address, Run)
        address = layout.run_result(self.archive.root(run.sensitivity), run.id)
        if run.state == "done" or self.storage.stat(address):
            with self._checking("result", address):
                self.queue += refs_in(load(self.storage, address, Result).value)
        stored: dict[tuple[str, int], Call] = {}
        for address in self.archive.call_files(run.id):
            with self._checking("calls", address):
                stored |= {(call.key, call.occurrence): call for call in self.archive.calls_in(address, trusted=True)}
        self.queue += [ref for call in stored.values() for ref in (call.output, *call.inputs) if ref]
        ended = {(call.key, call.occurrence) for call in self.archive.index.calls(run.id) if call.ended}
        missing = ended - {name for name, call in stored.items() if call.ended}
        if run.ended and missing:
            detail = f"It lacks the ending of {counted(len(missing), 'call')}."
            self._note("calls", layout.calls(root, run.id), "damaged", detail)
        for release in self.archive.index.releases(run.id):
            self._release(releases.locate(self.storage, release.label))

    def _release(self, address: str) -> None:
        """Check a release with its bundle and its approval, add the findings, and queue the release's parts.

        Of a withdrawn release, only the signature and the name are checked.
        """
        with self._checking("release", address):
            release = self.keyring.load(self.storage, address, Release)
            self.queue += release.parts.values()
            if not address.endswith(f"/{release.name}/{release.version}.json"):
                raise Damaged(f"{self.storage.uri(address)} holds {release.label}.")
            if release.withdrawn:
                self._note("release", address, "withdrawn")
                return
            self._require_uncollected(release)
            bundle = layout.bundle(address)
            if hashlib.sha256(read_bytes(self.storage, bundle) or b"").hexdigest() != release.bundle:
                raise Damaged(f"{self.storage.uri(bundle)} is missing, or is not the one that was signed for.")
            if release.approval:
                # A replacement holds less than was approved, so the approval is of the version that it replaces.
                while release.replaces and release.replaces < release.version:
                    earlier = releases.locate(self.storage, f"{release.name}@{release.replaces}")
                    release = self.keyring.load(self.storage, earlier, Release)
                self._approval(str(release.approval), [ref.digest for ref in release.parts.values()])

    def _require_uncollected(self, release: Release) -> None:
        """Note as damage each collected part of a release that is still to be kept, and what such a part refers to."""
        collected = [ref for ref in self._held_by(release) if self._was_collected(ref)]
        if not collected:
            return
        versions = releases.everything(self.storage, release.name).items()
        expired = releases.expired(each for at, each in versions if releases.is_trusted(self.storage, self.keyring, at))
        if release.label not in expired:
            for ref in collected:
                self._note("artifact", ref.address, "damaged", f"It was collected, though {release.label} needs it.")

    def _was_collected(self, ref: Ref) -> bool:
        """Tell whether `arno gc` has deleted an artifact's files, as a tombstone shows."""
        tombstone = tombstones.find(self.storage, ref.address)
        return tombstone is not None and tombstone.kind == "collected"

    def _held_by(self, release: Release) -> list[Ref]:
        """Return a release's parts and all that the parts refer to, or an empty list if any cannot be read."""
        try:
            return self.archive.artifacts.reachable(ref.whole() for ref in release.parts.values())
        except (Damaged, PermissionError):  # The check of that artifact reports it.
            return []

    def _approval(self, folder: str, digests: list[str]) -> None:
        """Raise an error unless a folder holds a trusted approval of exactly these digests."""
        petition = peek(self.storage, approvals.petition_at(folder), Petition)
        answer = approvals.answer(self.storage, self.keyring, self.archive.site, folder, petition)
        self.keyring.load(self.storage, approvals.petition_at(folder), Petition)
        asked_for = sorted(ref.digest for ref in petition.subjects.values())
        if not (answer and answer.granted and asked_for == sorted(digests)):
            raise NotApproved(f"{self.storage.uri(folder)} holds no approval of these digests.")

    def _snapshot(self, snapshot: Snapshot | None) -> None:
        """Check a snapshot of code unless the snapshot was checked before, and add a finding about it."""
        if snapshot and snapshot.address not in self.snapshots:
            self.snapshots.add(snapshot.address)
            withdrawn = any(snapshot.address in order.addresses for order in self.orders)
            if withdrawn and not self.storage.stat(snapshot.address):
                return self._note("code", snapshot.address, "withdrawn")
            with self._checking("code", snapshot.address):
                snapshots.open_checked(self.storage, snapshot).close()

    def _lock(self, digest: str | None) -> None:
        """Check a lock of packages against its digest, unless that was done before, and add a finding about it."""
        if digest and digest not in self.locks:
            self.locks.add(digest)
            with self._checking("lock", layout.lock(packages.root_of_packages(self.storage), digest)):
                packages.load_lock(self.storage, digest)

    def _artifact(self, ref: Ref) -> None:
        """Check an artifact or a pinned source, add the findings, and queue what it was made from or refers to.

        For a withdrawn one, only check that the files are gone. Files are hashed only if `reads_data` is set.
        """
        folder = AttemptFolder(ref.address)
        what = "source" if layout.is_source(ref.address) else "artifact"
        with self._checking(what, ref.address):
            tombstone: Tombstone | None = None
            if self.storage.stat(folder.tombstone):
                tombstone = self.keyring.load(self.storage, folder.tombstone, Tombstone)
            if tombstone and tombstone.address != ref.address:
                raise Damaged(f"{self.storage.uri(folder.tombstone)} belongs to something else.")
            if tombstone:
                self._note(what, ref.address, tombstone.kind, f"by {tombstone.user}")
                if tombstone.kind == "withdrawn":
                    if self.storage.walk(ref.address).keys() - {"gone.json", "attempt.json"}:
                        self._note(what, ref.address, "unfinished", f"It was withdrawn, and still has files. {_REPEAT}")
                    return
            if what == "artifact":
                self._record(ref, folder)
            elif self.storage.stat(folder.origin):
                origin = self.keyring.load(self.storage, folder.origin, Declassification)
                self.queue.append(origin.input)
                self._approval(origin.approval, [origin.input.digest])
            manifest = self.archive.artifacts.manifest(ref)
            self.queue += refs_in(manifest.value)
            if str(manifest.copy_of).startswith("declassified:") and not self.storage.stat(folder.origin):
                raise Damaged(f"{self.storage.uri(folder.origin)} is missing.")
            if not self.reads_data:
                return
            if not tombstone and (not manifest.location or self.storage.stat(folder.staged)):
                self._files(folder, manifest)
            if manifest.location and not manifest.is_listing:  # Only selections of a listing are ever read.
                present = sources.look(self.archive.artifacts, ref)
                for path, how in sources.differences(self.archive.artifacts, ref, present, read_all=True).items():
                    self._note("source", join(manifest.location, path), "changed", how)

    def _record(self, ref: Ref, folder: AttemptFolder) -> None:
        """Check an artifact's record, and the documents and code that the record names. Queue the record's inputs."""
        with self._checking("record", layout.record(folder.parent)):
            record = self.archive.record(ref, trusted=True)
            self.queue += record.inputs
            self.manifests.update((Folder(address).manifest, sha256) for address, sha256 in record.manifests.items())
            if record.format == 1 or self.storage.stat(folder.entry):
                self.keyring.load(self.storage, folder.entry, Attempt)
            self._same(folder.spec, record.spec)
            if record.attempt.slot is None:
                self._same(folder.outcome, record.outcome)
            self._snapshot(record.spec.code)
            self._lock(record.spec.lock)
            found = (tombstones.find(self.storage, each.address) for each in record.inputs)
            if any(tombstone and tombstone.kind == "withdrawn" for tombstone in found):
                maker = layout.run_entry(self.archive.root("internal"), record.attempt.run)
                if not self.keyring.load(self.storage, maker, Run).withdrawals:
                    self._note("artifact", ref.address, "unfinished", f"It was made from withdrawn data. {_REPEAT}")

    def _same(self, address: str, signed: StoredDocument) -> None:
        """Raise `Damaged` unless the document at an address agrees with the copy in a signed record.

        The stored one may lack fields that a later version of Arno filled in with their defaults when it signed.
        """
        stored = signed.load(self.storage, address)
        is_as_written = read_bytes(self.storage, address) == canonical(
            stored.model_dump(mode="json", exclude_unset=True)
        )
        if not is_as_written or canonical(stored.to_json()) != canonical(signed.to_json()):
            raise Damaged(f"{self.storage.uri(address)} is not what its record holds.")

    def _files(self, folder: Folder, manifest: Manifest) -> None:
        """Note each file that is missing, does not match its SHA-256, or is not in the manifest."""
        for path in faults(self.storage, folder.out, manifest.files, hash_after=-1):
            self._note("file", join(folder.out, path), "damaged", "It is missing, or does not match its SHA-256.")
        for path in sorted(self.storage.walk(folder.out).keys() - {file.path for file in manifest.files}):
            self._note("file", join(folder.out, path), "damaged", "It is not in the manifest.")

"""Exporting a run as a bundle for an outsider. Restricted data needs approval, and withdrawn data is refused."""

import os
import time
from contextlib import suppress
from pathlib import Path

from arno.catalog import naming, restricted_reads
from arno.catalog.bundles import writing
from arno.catalog.bundles.contents import Contents
from arno.catalog.seen_libraries import seen_libraries
from arno.catalog.verify import Verification
from arno.encoding import fingerprint
from arno.engine.workspace import Workspace
from arno.environments import declarations
from arno.environments.lock_store import Say
from arno.environments.target_notes import own_platform
from arno.errors import ArnoError, Damaged, Refused, some
from arno.namespace import approvals, layout, packages, withdrawals, withheld
from arno.namespace.approvals import NotApproved, Petition
from arno.namespace.audit import Event
from arno.namespace.history import Record, Run
from arno.namespace.packages import Lock, Recipe, root_of_packages
from arno.namespace.signing import Untrusted
from arno.ref import Ref


class ExportAwaitsApproval(ArnoError):
    """Nothing is exported until someone else agrees."""


class Handover:
    """The export of one run. Making one checks that it may go, and gathers its packages. `write` then writes it."""

    def __init__(self, workspace: Workspace, run: Run, limit: int, reason: str, say: Say) -> None:
        """Check that a run may be exported, and gather the contents of its bundle.

        The largest files are left out until the bundle has at most `limit` bytes. Restricted data needs an approval,
        which is asked for with `reason`: `ExportAwaitsApproval` is raised until it is granted.
        """
        if run.ended is None:
            raise Refused(f"Run {run.id} has not ended. Resume or cancel it first.")
        withheld.now(workspace.storage).refuse_run(run.id)
        self.workspace = workspace
        self.run = run
        self.say = say
        self.contents = Contents(workspace, run)
        self.locks: dict[str, Lock] = {}
        self.notes: list[str] = []  # Each says what a rerun needs that the bundle does not hold.
        self._recipes: list[Recipe] = []
        self._require_nothing_withdrawn()
        restricted = self._restricted_parts()
        self.is_restricted = bool(restricted) or run.sensitivity == "restricted" or self._has_restricted_files()
        if self.is_restricted:
            self._require_approval(restricted, reason)
        self._require_trusted()
        self._add_packages()
        self.contents.fit_within(limit)
        self._add_recipes()
        if self.contents.outside:
            self.notes.append(f"The steps read {some(sorted(self.contents.outside), 5)} by an absolute path.")

    def write(self, folder: Path) -> None:
        """Record the export in the audit trail, and write the bundle to a new folder.

        If the bundle holds restricted data, the folder is first made a restricted place for the project. Its
        restricted results and its report then stay restricted under any other name.
        """
        digests = tuple(ref.digest for ref in self.contents.folders)
        event = Event.now("get", self.run.id, run=self.run.id, detail="as a bundle", digests=digests)
        self.workspace.trail.record_read(event, "restricted" if self.is_restricted else "internal", self.say)
        if self.is_restricted:
            restricted_reads.mark_copy(self.workspace.storage, folder)
        writing.write(self.contents, list(self.locks.values()), self.notes, folder, is_private=self.is_restricted)
        if self.is_restricted:
            self._mark_contents(folder)

    def _mark_contents(self, folder: Path) -> None:
        """Make the restricted results and the report of a written bundle restricted by their contents.

        The bundle's code and packages are ordinary files, and its restricted sources have been known since their pins.
        """
        results = [ref for ref in self.contents.folders if not layout.is_source(ref.address)]
        manifests = [self.workspace.artifacts.manifest(ref) for ref in results if ref.sensitivity == "restricted"]
        self.workspace.restrictions.add_outputs(file for manifest in manifests for file in manifest.files)
        restricted_reads.mark_copied_contents(self.workspace.storage, folder / "report.html")

    def _require_nothing_withdrawn(self) -> None:
        """Refuse a bundle that would hold or name a file whose contents were withdrawn."""
        barred = withdrawals.Barred(self.workspace.storage, self.workspace.keyring)
        if any(piece.file.sha256 in barred for piece in self.contents.pieces.values()):
            raise Refused(f"Run {self.run.id} used data that was withdrawn, so it cannot be exported.")

    def _require_trusted(self) -> None:
        """Refuse to sign for a run whose signatures or approvals do not hold here."""
        findings = _SignatureCheck(self.workspace).of(naming.of_run(self.workspace, self.run))
        if faults := [each for each in findings if each.fails and each.state != "unreadable"]:
            raise Damaged(f"Run {self.run.id} does not verify, so it is not exported. {faults[0].detail}")

    def _restricted_parts(self) -> dict[str, Ref]:
        """Return the results and the sources of the bundle that are restricted, or have since become so."""
        restrictions = self.workspace.restrictions
        found = {}
        for ref, folder in self.contents.folders.items():
            manifest = self.workspace.artifacts.manifest(ref)
            files = () if restrictions.is_empty else manifest.files
            has_become_restricted = any(restrictions.holds_file(manifest.location or "", file) for file in files)
            if ref.sensitivity == "restricted" or has_become_restricted:
                found[folder] = ref
        return found

    def _has_restricted_files(self) -> bool:
        """Tell whether any of the files comes from the restricted zone, or from a place that is restricted now."""
        for piece in self.contents.pieces.values():
            if piece.file.address and layout.level_of(piece.file.address) == "restricted":
                return True
            if os.path.isabs(piece.location) and self.workspace.restricted_places.holds(piece.location):
                return True
        return False

    def _require_approval(self, restricted: dict[str, Ref], reason: str) -> None:
        """Return if an approver has agreed to this very export. Otherwise ask, and raise `ExportAwaitsApproval`."""
        workspace = self.workspace
        keyring = workspace.keyring
        files = sorted(piece.file.sha256 for piece in self.contents.pieces.values())
        petition = Petition(
            action="export",
            subjects=restricted,
            to=f"a bundle of run {self.run.id} ({fingerprint('bundle', files)[:12]})",
            reason=reason,
            requester=workspace.user,
            requester_key=keyring.key_id,
            run=self.run.id,
            created=time.time(),
        )
        try:
            others = approvals.others_than(petition.askers(keyring), workspace.site, keyring)
        except Refused as error:
            raise Refused(f"The bundle of run {self.run.id} would hold restricted data. {error}") from None
        if not reason.strip():
            raise Refused("The bundle would hold restricted data, which takes an approval. Say why, with --reason.")
        folder = layout.approval(workspace.root("restricted"), petition.id)
        if not workspace.storage.stat(approvals.petition_at(folder)):
            approvals.ask(workspace.trail, folder, petition)
        answer = None
        with suppress(NotApproved, Untrusted, Damaged):
            answer = approvals.answer(workspace.storage, keyring, workspace.site, folder, petition)
        command = f"arno approve {petition.id[:12]} --project {workspace.site.project}"
        if not answer:
            raise ExportAwaitsApproval(
                f"Nothing is exported yet: restricted data takes an approval. Ask {' or '.join(others)} to run: "
                f"{command}\nThen run this command again, with the same reason."
            )
        if not answer.granted:
            raise ExportAwaitsApproval(f"{answer.approver} refused the export. For the reason: {command} --show")

    def _add_packages(self) -> None:
        """Add the lock of each step, with its files. A step that declared nothing gets one of the libraries it used."""
        storage = self.workspace.storage
        records = list(self.contents.records.values())
        digests = {*self.contents.start.locks.values(), *filter(None, (record.spec.lock for record in records))}
        for digest in sorted(digests):
            users = [record for record in records if record.spec.lock == digest]
            self._add_lock(packages.load_lock(storage, digest), users)
        own = [self.contents.records[call.output] for call in self.contents.calls if call.output]
        for step, versions in seen_libraries(own).items():
            if versions:
                self._add_seen_libraries(step, versions, [record for record in own if record.spec.step == step])
        for name in sorted({name for record in own for name in record.outcome.unindexed}):
            self.notes.append(f"The library {name} was installed from a folder or a repository, and is not included.")
        for image in sorted({record.spec.image.pinned for record in own if record.spec.image}):
            self.notes.append(f"A step ran in the image {image}, which is not included.")

    def _add_seen_libraries(self, step: str, versions: dict[str, str], records: list[Record]) -> None:
        """Lock and add the libraries that a step without packages was seen to use, or note that they cannot be had."""
        store = self.workspace.environments.locks
        declaration = declarations.of_versions(versions)
        try:
            lock = store.kept(declaration) or store.resolve(declaration, lambda news: self.say(f"{step}: {news}"))
        except Refused as error:
            self.notes.append(f"The libraries of {step} are not included. {error}")
            return
        self.contents.add_document(str(store.choice_address(declaration)), is_signed=True)
        self._add_lock(lock, records)

    def _add_lock(self, lock: Lock, records: list[Record]) -> None:
        """Add a lock, and its files for the kinds of machine on which some calls ran.

        If the files for one kind of machine cannot be had, a note in the bundle says so, and nothing is raised.
        """
        environments = self.workspace.environments
        self.locks[lock.digest] = lock
        self.contents.add_document(layout.lock(root_of_packages(self.workspace.storage), lock.digest))
        places = {(each.attempt.target, each.spec.env) for each in records}
        targets = self.workspace.site.targets
        platforms = {environments.notes.platform(target, env) for target, env in places if target in targets}
        for platform in platforms or {own_platform()}:
            try:
                recipe = environments.keep_recipe(lock, platform, self.say)
            except Refused as error:
                self.notes.append(f"The packages of lock {lock.digest[:12]} are not included: {error}")
                continue
            self._recipes.append(recipe)
            for file in (*recipe.wheels, *recipe.conda):
                self.contents.add_package(file.name, file.sha256)
            if recipe.micromamba:
                self.contents.add_package("micromamba", recipe.micromamba)

    def _add_recipes(self) -> None:
        """Add each recipe all of whose files are in the bundle. A rerun asks an index for the files of any other."""
        included = {piece.file.sha256 for piece in self.contents.pieces.values() if not piece.file.left_out}
        for recipe in self._recipes:
            needed = {file.sha256 for file in (*recipe.wheels, *recipe.conda)}
            if recipe.micromamba:
                needed.add(recipe.micromamba)
            if needed <= included:
                self.contents.add_document(layout.recipe(root_of_packages(self.workspace.storage), recipe.digest))


class _SignatureCheck(Verification):
    """Verifies a run's records and approvals, without reading its data."""

    reads_data = False

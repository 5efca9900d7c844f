"""Deciding which files `arno gc` may take. Whatever is not shown here to be dispensable stays."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa

from arno.catalog import naming, schema, stored_runs
from arno.catalog.archive import Archive
from arno.catalog.index import select
from arno.catalog.remaking import Remaking
from arno.encoding import refs_in
from arno.errors import Damaged
from arno.namespace import layout, releases, services, sources
from arno.namespace.history import Attempt, Call, Pinned, Release, Result, Run
from arno.namespace.layout import AttemptFolder, Folder
from arno.namespace.manifests import Manifest
from arno.ref import Ref


class CannotTell(Damaged):
    """A document that says what is needed cannot be read."""


@dataclass(frozen=True)
class Wishes:
    """What the user has said about the runs."""

    keep_seconds: float  # For this long after a run ends, all that it used or made is kept.
    given_up: frozenset[str] = frozenset()  # The ids of runs whose results may go too.
    gives_up_old: bool = False  # Whether every run that is past `keep_seconds` is given up as well.


def attempts_of_project(archive: Archive) -> list[Attempt]:
    return archive.index.read(lambda c: select(c, Attempt, schema.attempts.c.project == archive.site.project))


@contextmanager
def _reading_needs_of(what: str, way_out: str) -> Iterator[None]:
    """Turn `Damaged` in the block into `CannotTell`, which says that the needs of `what` are unknown.

    `way_out` ends the message, and brings its own punctuation.
    """
    try:
        yield
    except Damaged as damage:
        raise CannotTell(
            f"Nothing was deleted, since Arno cannot tell what {what} needs. {damage} "
            f"Restore that file from a backup{way_out}"
        ) from None


class Retention:
    """One look at what a project's releases and runs need. Making one raises `CannotTell` if that is not known."""

    def __init__(self, archive: Archive, wishes: Wishes) -> None:
        self.archive = archive
        self.storage = archive.storage
        self.wishes = wishes
        self.needed: dict[str, str] = {}  # For each address, a release or a run that needs it.
        self.used: dict[str, str] = {}  # For each address, an old run that made or pinned it and is not given up.
        self.given_up: set[str] = set()  # What belongs to the runs that the user gives up now.
        self._outlived: set[str] = set()  # What belongs to built-in runs whose releases are past their `keep`.
        self._expired_parts: set[str] = set()
        self._intermediate: dict[str, Ref] = {}  # The outputs that a later call of their run has taken in.
        self._followed: set[str] = set()
        stored = list(stored_runs.run_ids(self.storage))  # Before the catalog is read, since a run may begin.
        self._attempts = {attempt.address: attempt for attempt in attempts_of_project(archive)}
        self._generations: defaultdict[tuple[str, int | None], list[Attempt]] = defaultdict(list)
        for attempt in self._attempts.values():
            self._generations[attempt.key, attempt.generation].append(attempt)
        self._busy_runs = self._keep_live_attempts()
        self._published: defaultdict[str | None, list[Release]] = defaultdict(list)
        self._ended_labels = self._keep_releases()
        self._keep_served_models()
        runs = archive.index.runs()
        if lacking := set(stored) - {run.id for run in runs}:
            raise stored_runs.lacking(archive.site, min(lacking))
        for run in runs:
            with _reading_needs_of(f"run {run.id}", f", or let the run go with --give-up {run.id}."):
                self._consider(run)
        self._remaking = Remaking(archive, self._is_let_go)

    def may_take(self, address: str) -> bool:
        """Tell whether the files of an attempt, or Arno's copy of a source, may be deleted.

        Raise `CannotTell` if a document that decides this is damaged.
        """
        if address in self.needed:
            return False
        if self._is_let_go(address):
            return True
        with _reading_needs_of("a run", ", or let the run that made it go with --give-up."):
            if layout.is_source(address):
                return not self._is_kept_for_reruns(address) and self._remaking.can_copy_again(address)
            if address in self._intermediate:
                return self._remaking.can_compute_again(self._intermediate[address])
        return self._is_superseded(address)

    def _is_kept_for_reruns(self, source: str) -> bool:
        """Tell whether Arno's copy of a source is of modest size, and belongs to a run that is not given up."""
        folder = Folder(source)
        manifest = Manifest.find(self.storage, folder.manifest) if source in self.used else None
        limit = self.archive.site.policy.kept_source_limit
        return bool(manifest and sources.is_modest(manifest, limit) and self.storage.stat(folder.staged))

    def is_given_up(self, address: str) -> bool:
        """Tell whether an address belongs to a run that is given up, and nothing else needs or has used it."""
        return address in self.given_up and address not in self.needed and address not in self.used

    def is_at_work(self, run: Run) -> bool:
        """Tell whether a run has a live attempt or a live driver."""
        return run.id in self._busy_runs or (run.state == "running" and self.archive.index.is_alive(run.id))

    def _is_let_go(self, address: str) -> bool:
        """Tell whether a user has given an address up, by a flag or by the `keep` of a release."""
        if address in self.needed:
            return False
        is_outlived = address in self._outlived and address not in self.used
        return is_outlived or address in self._expired_parts or self.is_given_up(address)

    def _is_superseded(self, address: str) -> bool:
        """Tell whether an attempt gave no result, and another attempt at the same call did."""
        attempt = self._attempts.get(address)
        if not attempt or attempt.state in ("live", "done"):
            return False
        return any(other.state == "done" for other in self._generations[attempt.key, attempt.generation])

    def _keep_live_attempts(self) -> set[str]:
        """Keep every attempt of the generations that are being computed, and return the runs of the live attempts."""
        live = [attempt for attempt in self._attempts.values() if attempt.state == "live"]
        for attempt in live:
            for each in self._generations[attempt.key, attempt.generation]:
                self.needed.setdefault(each.address, f"run {attempt.run}")
        return {attempt.run for attempt in live}

    def _keep_releases(self) -> set[str]:
        """Keep the parts of the releases, and return the labels of those that are withdrawn or past their `keep`."""
        with _reading_needs_of("a release", "."):
            stored = releases.everything(self.storage)
        # Only a version that is trusted may say how many of the others are kept.
        trusted = [
            release
            for address, release in stored.items()
            if releases.is_trusted(self.storage, self.archive.keyring, address)
        ]
        expired = releases.expired(trusted)
        ended = set()
        # The catalog may be behind the namespace, and the namespace may have zones that this user cannot list.
        for release in [*self.archive.index.releases(), *stored.values()]:
            self._published[release.run].append(release)
            if release.withdrawn or release.label in expired:
                ended.add(release.label)
                self._expired_parts |= self._parts_if_expired(release)
                continue
            with _reading_needs_of(release.label, "."):
                self._keep(release.parts.values(), release.label)
        return ended

    def _keep_served_models(self) -> None:
        """Keep what each running service serves, even with no replica, and what it could be rolled back to."""
        with _reading_needs_of("a service", "."):
            for plan in services.plans(self.storage).values():
                if not plan.is_stopped:
                    refs = [ref for model in plan.models for ref in model.refs]
                    self._keep([*refs, *filter(None, [plan.test_prompts])], f"service {plan.name}")

    def _parts_if_expired(self, release: Release) -> set[str]:
        """Return the addresses of an expired release's parts, and of whatever the parts can be seen to refer to.

        A withdrawn release gives an empty set.
        """
        if release.withdrawn:
            return set()
        try:
            return {ref.address for ref in self.archive.artifacts.reachable(release.parts.values())}
        except (Damaged, PermissionError):
            return {ref.address for ref in release.parts.values()}

    def _consider(self, run: Run) -> None:
        """Decide how much of one run stays: everything, only its results, or nothing."""
        calls = self.archive.index.calls(run.id)
        holder = f"run {run.id}"
        is_old = (run.ended or run.started) <= time.time() - self.wishes.keep_seconds
        is_named = run.id in self.wishes.given_up
        if run.pinned or self.is_at_work(run) or not (is_old or is_named):
            return self._keep_all(run, calls)
        own = self._own_addresses(run, calls)
        self._note_intermediates(calls)
        if is_named or self.wishes.gives_up_old:
            self.given_up |= own
        elif self._is_outlived(run):
            self._outlived |= own
        elif self._can_resume_from_checkpoint(run, calls):
            self._keep_all(run, calls)  # A checkpoint counts only for the very inputs that it was made from.
        else:
            self.used |= dict.fromkeys(own, holder)
            self._keep_results(run, calls)

    def _keep_all(self, run: Run, calls: list[Call]) -> None:
        """Keep all that a run was given, used or made, with every attempt of its calls."""
        holder = f"run {run.id}"
        refs = [ref for call in calls for ref in (call.output, *call.inputs) if ref]
        refs += refs_in(self.archive.start(run.id, clearance="restricted").parameters)
        if result := self._result(run):
            refs += [*refs_in(result.value), *(pin.ref for pin in result.sources)]
        self._keep(refs, holder)
        for address in self._attempt_addresses(calls):
            self.needed.setdefault(address, holder)

    def _keep_results(self, run: Run, calls: list[Call]) -> None:
        """Keep what the flow returned, and each output that no later call took in, such as that of a command.

        If the run's result is closed to this user, keep all of the run. The parts of the run's expired releases are not
        kept.
        """
        result = self._result(run)
        if result is None:
            return self._keep_all(run, calls)
        taken_in = _taken_in(calls)
        ends = [call.output for call in calls if call.output and call.output.address not in taken_in]
        let_go = set()
        for release in self._published[run.id]:
            if release.label in self._ended_labels:
                let_go |= self._parts_if_expired(release)
        self._keep((ref for ref in [*refs_in(result.value), *ends] if ref.address not in let_go), f"run {run.id}")

    def _result(self, run: Run) -> Result | None:
        """Return a run's result, or None if its zone is closed to this user."""
        try:
            return stored_runs.result_of(self.storage, run)
        except PermissionError:
            return None

    def _note_intermediates(self, calls: list[Call]) -> None:
        """Remember as intermediate each output that another of these calls took in and made a result from."""
        taken_in = _taken_in(calls)
        for call in calls:
            if call.output and call.output.address in taken_in:
                self._intermediate[call.output.address] = call.output

    def _attempt_addresses(self, calls: list[Call]) -> set[str]:
        """Return the address of every attempt at the generations that these calls used."""
        return {attempt.address for call in calls for attempt in self._generations[call.key, call.generation]}

    def _own_addresses(self, run: Run, calls: list[Call]) -> set[str]:
        """Return the attempts of a run's calls, the sources that it pinned, and the copies that it published."""
        refs = [ref for call in calls for ref in call.inputs]
        refs += [ref for release in self._published[run.id] for ref in release.parts.values()]
        refs += [pin.ref for pin in self._sources_as_far_as_known(run)]
        return self._attempt_addresses(calls) | {ref.address for ref in refs if layout.is_source(ref.address)}

    def _sources_as_far_as_known(self, run: Run) -> tuple[Pinned, ...]:
        """Return the sources that a run pinned, or none if the run's result cannot be read.

        A run that is given up needs nothing, so damage to its result must not stop the collection.
        """
        try:
            return stored_runs.result_of(self.storage, run).sources
        except (Damaged, PermissionError):
            return ()

    def _is_outlived(self, run: Run) -> bool:
        """Tell whether a run of a built-in flow has published only versions that are past their `keep`."""
        published = self._published[run.id]
        if not published or any(release.withdrawn or release.label not in self._ended_labels for release in published):
            return False
        flow = self.archive.start(run.id, clearance="restricted").function
        return flow is not None and flow.module.startswith("arno.flows.")

    def _can_resume_from_checkpoint(self, run: Run, calls: list[Call]) -> bool:
        """Tell whether a run is not done, and has a call with no output that left checkpoints or shards.

        If this user may not look for the checkpoints, the answer is yes.
        """
        if run.state == "done":
            return False
        folders = map(AttemptFolder, self._attempt_addresses([call for call in calls if not call.output]))
        try:
            return any(self.storage.names(each.checkpoints) or self.storage.names(each.shards) for each in folders)
        except PermissionError:
            return True

    def _keep(self, refs: Iterable[Ref], holder: str) -> None:
        """Note some artifacts, and all that they refer to, as needed by `holder`, which names a run or a release."""
        waiting = list(refs)
        while waiting:
            ref = waiting.pop()
            self.needed.setdefault(ref.address, holder)
            if ref.address not in self._followed:
                self._followed.add(ref.address)
                waiting += self._referred_to(ref)

    def _referred_to(self, ref: Ref) -> list[Ref]:
        """Return what an artifact's value refers to, and for a source, any artifact in whose folder it lies.

        If the manifest is closed to this user, or the Ref has no digest, the catalog's edges answer instead. A damaged
        manifest raises `Damaged`, unless the artifact has a tombstone.
        """
        if not ref.digest:
            return self._linked_in_catalog(ref)
        try:
            manifest = self.archive.artifacts.manifest(ref)
        except PermissionError:
            return self._linked_in_catalog(ref)
        except Damaged:
            if self.storage.stat(Folder(ref.address).tombstone):
                return []
            raise
        # A source may be the folder of an artifact.
        within = naming.address_at(self.archive, manifest.location) if manifest.location else None
        return [*refs_in(manifest.value), *([Ref(within, "")] if within else [])]

    def _linked_in_catalog(self, ref: Ref) -> list[Ref]:
        """Return all that an artifact was made from or refers to, for one whose manifest this user cannot open."""
        query = sa.select(schema.edges.c.input).where(schema.edges.c.output == ref.address)
        return [Ref(address, "") for address in self.archive.index.read(lambda c: c.scalars(query).all())]


def _taken_in(calls: list[Call]) -> set[str]:
    """Return the addresses of the inputs of the calls that gave a result."""
    return {ref.address for call in calls if call.output for ref in call.inputs}

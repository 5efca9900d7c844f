"""The releases that a portal serves: which is the newest, which are open, and what has been withdrawn from them."""

import re
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from arno.catalog.archive import Archive
from arno.collection.origins import Origins
from arno.collection.parts import Searchable
from arno.collection.search.hits import Hit
from arno.collection.search.searcher import Searcher
from arno.errors import ArnoError, Refused, Withdrawn
from arno.namespace import layout, releases, tombstones, withdrawals, withheld
from arno.namespace.artifacts import Artifacts
from arno.namespace.history import Release
from arno.namespace.storage import join
from arno.namespace.withdrawals import Withdrawal
from arno.namespace.withheld import BeingWithdrawn
from arno.portal.refusals import Gone, NotFound
from arno.values import is_name

T = TypeVar("T")
DocumentVersions = dict[tuple[str, str], str | None]
FRESH_SECONDS = 2  # for which the newest version of a name is taken to be the same
MOST_OPEN = 16
_ROW_NUMBER = re.compile(r":\d+$")  # ends the id of a row that is known only by its place in a table


def is_searchable(release: Release) -> bool:
    """Tell whether a release has the parts that a search needs."""
    return Searchable.of(release.parts) is not None


def is_numbered_row(source: str, id: str) -> bool:
    """Tell whether a document is a row that has no id of its own, and is known only by its place in its file."""
    return id.startswith(source) and bool(_ROW_NUMBER.search(id.removeprefix(source)))


class _Searcher(Searcher):
    """A searcher that reads through the store of one of the portal's versions."""

    def __init__(self, release: Release, store: Artifacts) -> None:
        self._given_store = store
        super().__init__(release)

    def _find_store(self) -> Artifacts:
        return self._given_store

    def _record(self, action: str, hits: list[Hit], **more: Any) -> None:
        """Record nothing, since the portal records each visit in its reader's name."""


class Version(Origins):
    """A searchable release as the portal keeps it open, with the files that it was made from."""

    def __init__(self, archive: Archive, release: Release) -> None:
        # It has a store of its own, so that its lease on the local cache ends with it.
        super().__init__(Artifacts(archive.access), release)
        self.archive = archive
        self.notes: dict[str, Any] = {}  # what others have worked out about it
        self._searcher: Searcher | None = None
        self._within_newest: tuple[str, Searcher] | None = None
        self._lock = threading.Lock()

    def location(self, path: str) -> str:
        """Return the location of an original file, given the file's path within this version's source."""
        assert self.source
        return join(self.store.base(self.source), path)

    def searcher(self) -> Searcher:
        """Return the searcher of this version, which by itself leaves out what is being withdrawn."""
        with self._lock:
            if not self._searcher:
                self._searcher = _Searcher(self.release, self.store)
            return self._searcher

    def searcher_within(self, newest: "Version") -> Searcher:
        """Return a searcher of this earlier version, less the documents that the newest version no longer has."""
        whole = self.searcher()
        known = self._within_newest
        if not known or known[0] != newest.built.address:
            removed = self._removed_from(newest, whole._document_versions(), newest.searcher()._document_versions())
            known = (newest.built.address, whole._without_documents(removed))
            self._within_newest = known
        return known[1]

    def _removed_from(self, newest: "Version", then: DocumentVersions, now: DocumentVersions) -> set[tuple[str, str]]:
        """Return the source and id of each document that was removed or excluded, and not just edited or renamed."""
        contents = {newest.files[source].sha256 for source, _ in now if source in newest.files}

        def is_still_there(source: str, id: str) -> bool:
            if source in self.files and self.files[source].sha256 in contents:
                return True
            if (source, id) not in now:
                return False
            if is_numbered_row(source, id):  # another row may have moved into its place
                return bool(then[source, id]) and then[source, id] == now[source, id]
            return True

        return {document for document in then if not is_still_there(*document)}


class Library:
    """The releases of one project as the portal reads them. The versions that were searched last stay open."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.storage = archive.storage
        self._newest: dict[str, tuple[float, Release]] = {}
        self._open: dict[tuple[str, float], Version] = {}
        self._orders: dict[str, Withdrawal] = {}
        self._lock = threading.Lock()

    def names(self) -> list[str]:
        """Return the sorted names of the project's releases, leaving out any that is not a valid name."""
        return list(filter(is_name, releases.names(self.storage)))

    def newest(self, name: str, afresh: bool = False) -> Release:
        """Return the newest version of a name, even a withdrawn one. Its sensitivity decides who reads any version."""
        looked_up_at, release = self._newest.get(name, (0, None))
        if afresh or not release or time.monotonic() - looked_up_at > FRESH_SECONDS:
            release = self.named(name)
            self._newest[name] = time.monotonic(), release
        return release

    def named(self, label: str) -> Release:
        """Return the release `name@version`, or the newest of `name`, even if withdrawn. Raise `NotFound` if none.

        Neither the signature nor the reader's right to the release is checked.
        """
        name, at, version = label.partition("@")
        is_number = version.isascii() and version.isdecimal() and len(version) < 10
        if is_name(name) and (not at or is_number):
            known = releases.versions(self.storage, name)
            if known and (not at or int(version) in known):
                return releases.load(self.storage, label, withdrawn_too=True)
        raise NotFound(f"There is nothing named {label[:120]} that you may read.")

    def _past_orders(self) -> list[Withdrawal]:
        """Return every withdrawal that the project has ordered, reading them again only when there is a new one."""
        ids = self.storage.names(layout.withdrawals(self.storage.access.root("internal")))
        if not self._orders.keys() >= set(ids):
            standings = withdrawals.everything(self.storage, self.archive.keyring)
            self._orders = {standing.order.id: standing.order for standing in standings}
        return list(self._orders.values())

    def was_withdrawn(self, digest_prefix: str) -> bool:
        """Tell whether any withdrawal names a file whose SHA-256 starts like this."""
        return any(sha256.startswith(digest_prefix) for order in self._past_orders() for sha256 in order.contents)

    def withdrawn_runs(self) -> set[str]:
        """Return the runs that any withdrawal has reached. The portal's catalog may not be the one that it erased."""
        return {run for order in self._past_orders() for run in order.runs}

    def is_being_withdrawn(self, release: Release) -> bool:
        """Tell whether a release has been withdrawn already, or an unfinished withdrawal reaches the release."""
        return release.withdrawn or withheld.now(self.storage).covers_release(release)

    def version(self, release: Release) -> Version:
        """Return a release as an open `Version`. Opening one checks the signature, and may close older ones.

        Raise `Withdrawn` for a withdrawn release, `NotFound` for one with no index, and `ArnoError` if it is untrusted.
        """
        if release.withdrawn:
            raise Withdrawn(f"{release.label} was withdrawn. Any later version is under the name {release.name}.")
        if not is_searchable(release):
            raise NotFound(f"{release.label} is a release with no index to search.")
        with self._lock:
            key = (release.label, release.created)
            known = self._open.pop(key, None)
            if known:
                self._open[key] = known
                return known
        try:
            with withheld.ignored():  # Its searcher leaves out what is withheld.
                releases.checked(self.storage, release.label)
        except releases.UntrustedRelease as error:
            raise ArnoError(str(error)) from None
        with self._lock:
            version = self._open.setdefault(key, Version(self.archive, release))
            same_name = [each for each, held in self._open.items() if held.release.name == release.name]
            for old in {*same_name[:-2], *list(self._open)[:-MOST_OPEN]}:
                del self._open[old]
        return version

    def _searcher(self, version: Version) -> Searcher:
        """Return a searcher that shows nothing which has since been withdrawn, excluded or removed."""
        release = version.release
        newest = self.newest(version.release.name)
        if newest.version <= release.version:
            return version.searcher()
        if newest.withdrawn or not is_searchable(newest):
            version.searcher()._require_present()  # which says so if this version was withdrawn too
            raise Gone(f"{release.label} is no longer served, since {newest.label} cannot be searched.")
        return version.searcher_within(self.version(newest))

    def using(self, release: Release, work: Callable[[Version, Searcher], T]) -> T:
        """Call `work` with a release's open version and searcher, and return the result.

        Raise Withdrawn or Gone if the release's files disappear meanwhile.
        """
        try:
            version = self.version(release)
            return work(version, self._searcher(version))
        except BeingWithdrawn:  # Its message tells a member of the project how to finish the withdrawal.
            raise Withdrawn(f"{release.label} was withdrawn.") from None
        except Refused:
            raise
        except Exception:
            is_being_withdrawn = self.is_being_withdrawn(release)  # which erases this machine's copies too
            found = (tombstones.find(self.storage, part.address) for part in release.parts.values())
            kinds = {tombstone.kind for tombstone in found if tombstone}
            if not (kinds or is_being_withdrawn):
                raise
        with self._lock:
            self._open.pop((release.label, release.created), None)
        if is_being_withdrawn or "withdrawn" in kinds:
            raise Withdrawn(f"{release.label} was withdrawn.")
        raise Gone(f"{release.label} is no longer kept. The newest version is under the name {release.name}.")

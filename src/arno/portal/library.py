"""The releases that a portal serves: which is the newest, which are open, and what has been withdrawn from them."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

from arno import resolver
from arno.catalog.archive import Archive
from arno.documents.beside import candidates
from arno.encoding import decode
from arno.errors import ArnoError, Damaged, Refused, Withdrawn
from arno.namespace import layout, releases, tombstones, withdrawals
from arno.namespace.artifacts import Artifacts
from arno.namespace.history import Release
from arno.namespace.storage import join
from arno.namespace.withdrawals import Withdrawal
from arno.portal.refusals import Gone, NotFound
from arno.ref import File, Ref
from arno.retrieval import annotations
from arno.retrieval.hits import Hit
from arno.retrieval.search import Searcher
from arno.tasks.collection import inventory
from arno.values import is_name

T = TypeVar("T")
DocumentVersions = dict[tuple[str, str], str | None]
FRESH_SECONDS = 2  # for which the newest version of a name is taken to be the same
MOST_OPEN = 16
_ROW_NUMBER = re.compile(r":\d+$")  # ends the id of a row that is known only by its place in a table


def is_searchable(release: Release) -> bool:
    return {"model", "index"} <= release.parts.keys()


class _Searcher(Searcher):
    def _record(self, action: str, hits: list[Hit], **more: Any) -> None:
        """The portal records each visit, in its reader's name."""


class Version:
    """A searchable release, with the files that it was made from."""

    def __init__(self, archive: Archive, release: Release) -> None:
        self.archive, self.release, self.built = archive, release, release.parts["index"].whole()
        self.store = Artifacts(archive.access)  # its own, so that its hold on the local cache ends with it
        self.notes: dict[str, Any] = {}  # what others have worked out about it
        self._searchers: dict[tuple[str, ...], Searcher] = {}
        self._within_newest: tuple[tuple[Any, ...], Searcher] | None = None
        self._lock = threading.Lock()

    def _within(self, work: Callable[[], T]) -> T:
        token = resolver.active.set(self.store)
        try:
            return work()
        finally:
            resolver.active.reset(token)

    @cached_property
    def facts(self) -> dict[str, Any]:
        return self.store.value(self.built)

    @cached_property
    def source(self) -> Ref | None:
        with suppress(Damaged):
            arguments = self.archive.record(self.built).spec.arguments
            if "corpus" in arguments:  # of the research flow
                arguments = self.archive.record(decode(arguments["corpus"])).spec.arguments
            found = decode(arguments.get("documents") or arguments.get("source"))
            return found if isinstance(found, Ref) and self.store.manifest(found) else None
        return None

    @cached_property
    def stale(self) -> set[str]:
        """The files whose text is an earlier one than the source had."""
        if not self.facts.get("stale"):
            return set()
        entries = self._within(lambda: inventory.read(self.built / "collection/files.parquet", troubled=True))
        return {entry.path for entry in entries if entry.stale}

    @cached_property
    def files(self) -> dict[str, File]:
        listed = self.store.files(self.source) if self.source else ()
        return {file.path: file for file in listed if file.sha256 and file.path not in self.stale}

    def location(self, path: str) -> str:
        assert self.source
        return join(self.store.base(self.source), path)

    def searcher(self, orders: list[Withdrawal]) -> Searcher:
        """From the moment that a withdrawal is ordered, and before the next version is made, its files are left out,
        and so are the annotations that it reaches."""
        labels = {ref.address for ref in annotations.among(self.release.parts).values()}
        reaching = [order for order in orders if not {self.built.address, *labels}.isdisjoint(order.addresses)]
        with self._lock:
            if () not in self._searchers:
                self._searchers[()] = self._within(lambda: _Searcher(self.release))
            if (key := tuple(order.id for order in reaching)) not in self._searchers:
                of_index = [order for order in reaching if self.built.address in order.addresses]
                reached = {address for order in reaching for address in order.addresses}
                self._searchers[key] = self._searchers[()].without(
                    self._withdrawn_by(of_index) if of_index else (), reached
                )
            return self._searchers[key]

    def searcher_within(self, newest: "Version", orders: list[Withdrawal]) -> Searcher:
        """Return a searcher of this earlier version, less the documents that the newest version no longer has."""
        whole, key = self.searcher(orders), (newest.built.address, *(order.id for order in orders))
        known = self._within_newest
        if not known or known[0] != key:
            removed = self._removed_from(newest, whole._document_versions(), newest.searcher([])._document_versions())
            known = self._within_newest = key, whole._without_documents(removed)
        return known[1]

    def _removed_from(self, newest: "Version", then: DocumentVersions, now: DocumentVersions) -> set[tuple[str, str]]:
        """Return the source and id of each document that was removed or excluded, and not just edited or renamed."""
        contents = {newest.files[source].sha256 for source, _ in now if source in newest.files}

        def is_still_there(source: str, id: str) -> bool:
            if source in self.files and self.files[source].sha256 in contents:
                return True
            if (source, id) not in now:
                return False
            is_numbered_row = id.startswith(source) and _ROW_NUMBER.search(id.removeprefix(source))
            if is_numbered_row:  # another row may have moved into its place
                return bool(then[source, id]) and then[source, id] == now[source, id]
            return True

        return {document for document in then if not is_still_there(*document)}

    def _withdrawn_by(self, orders: list[Withdrawal]) -> set[str]:
        contents = {sha256 for order in orders for sha256 in order.contents}
        paths = {path for path, file in self.files.items() if file.sha256 in contents}
        reached = {address for order in orders for address in order.addresses}
        sheet = self.facts.get("settings", {}).get("sheet")
        has_a_rest = (
            "collection" in self.release.parts  # a tuned model has learnt from all its documents
            and self.source
            and all(order.contents and all(map(layout.is_source, order.artifacts)) for order in orders)
            and self.release.parts["model"].address not in reached
            and not any(address.endswith(f"/{sheet}") for address in reached)
        )
        if not has_a_rest:
            raise Withdrawn(f"{self.release.label} was withdrawn.")
        near = candidates(self.files).items()
        return paths | self.stale | {path for path, beside in near if any(other in paths for _, other in beside)}


class Library:
    def __init__(self, archive: Archive) -> None:
        self.archive, self.storage = archive, archive.storage
        self._newest: dict[str, tuple[float, Release]] = {}
        self._open: dict[tuple[str, float], Version] = {}
        self._orders: dict[str, Withdrawal] = {}
        self._lock = threading.Lock()

    def names(self) -> list[str]:
        return list(filter(is_name, releases.names(self.storage)))

    def newest(self, name: str, afresh: bool = False) -> Release:
        """To describe, and to judge its readers by. It may be withdrawn."""
        seen, release = self._newest.get(name, (0, None))
        if afresh or not release or time.monotonic() - seen > FRESH_SECONDS:
            release = self.named(name)
            self._newest[name] = time.monotonic(), release
        return release

    def named(self, label: str) -> Release:
        name, at, version = label.partition("@")
        if is_name(name) and (not at or (version.isascii() and version.isdecimal() and len(version) < 10)):
            known = releases.versions(self.storage, name)
            if known and (not at or int(version) in known):
                return releases.load(self.storage, label, withdrawn_too=True)
        raise NotFound(f"There is nothing named {label[:120]} that you may read.")

    def orders(self) -> list[Withdrawal]:
        """Looked for at each request, so that a withdrawal takes effect at once."""
        ids = self.storage.names(layout.withdrawals(self.storage.access.root("internal")))
        if not self._orders.keys() >= set(ids):
            standings = withdrawals.everything(self.storage, self.archive.keyring)
            self._orders = {standing.order.id: standing.order for standing in standings}
        return list(self._orders.values())

    def is_being_withdrawn(self, release: Release) -> bool:
        addresses = {ref.address for ref in release.parts.values()}
        return release.withdrawn or any(not addresses.isdisjoint(order.addresses) for order in self.orders())

    def version(self, release: Release) -> Version:
        if release.withdrawn:
            raise Withdrawn(f"{release.label} was withdrawn. Any later version is under the name {release.name}.")
        if not is_searchable(release):
            raise NotFound(f"{release.label} is a release with no index to search.")
        with self._lock:
            known = self._open.pop(key := (release.label, release.created), None)
            if known:
                self._open[key] = known
                return known
        try:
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
        release, newest = version.release, self.newest(version.release.name)
        if newest.version <= release.version:
            return version.searcher(self.orders())
        if newest.withdrawn or not is_searchable(newest):
            version.searcher(self.orders())  # which says so if this version was withdrawn too
            raise Gone(f"{release.label} is no longer served, since {newest.label} cannot be searched.")
        return version.searcher_within(self.version(newest), self.orders())

    def using(self, release: Release, work: Callable[[Version, Searcher], T]) -> T:
        """Its files may be erased or collected at any moment, which is then said in so many words."""
        try:
            version = self.version(release)
            return work(version, self._searcher(version))
        except Refused:
            raise
        except Exception:
            tombstone = tombstones.find(self.storage, release.parts["index"].address)
            if not (tombstone or self.is_being_withdrawn(release)):  # which erases this machine's copies too
                raise
        with self._lock:
            self._open.pop((release.label, release.created), None)
        if not tombstone or tombstone.kind == "withdrawn":
            raise Withdrawn(f"{release.label} was withdrawn.")
        raise Gone(f"{release.label} is no longer kept. The newest version is under the name {release.name}.")

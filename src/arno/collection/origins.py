"""The files that a searchable release was made from, and which of them an unfinished withdrawal takes."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from arno.collection.parts import Collection, Searchable
from arno.collection.search.hits import Hit
from arno.documents.beside import candidates
from arno.encoding import fingerprint
from arno.errors import Damaged, Refused
from arno.namespace import layout
from arno.namespace.artifacts import Artifacts
from arno.namespace.history import Record, Release
from arno.namespace.layout import Folder
from arno.namespace.signing import peek
from arno.namespace.withheld import Hold, Withheld
from arno.ref import File, Ref


@dataclass(frozen=True)
class LeftOut:
    """What withdrawals have taken from one version of a collection. It only ever grows."""

    paths: frozenset[str] = frozenset()  # The files whose documents are not shown.
    annotations: frozenset[str] = frozenset()  # The addresses of the annotations that are not shown.
    holds: tuple[Hold, ...] = ()  # The holds that are already accounted for.


def digest_of_name(path: str) -> str:
    """Return what stands for a file in the audit trail when the SHA-256 of the text's own version is not known."""
    return fingerprint("document", path)


class Origins:
    """What a searchable release was made from. Each fact is read when it is first wanted, and then kept."""

    def __init__(self, store: Artifacts, release: Release) -> None:
        self.store = store
        self.release = release
        searchable = Searchable.of(release.parts)
        if not searchable:
            listed = ", ".join(release.parts)
            raise Refused(f"{release.label} has no model and index to search. Its parts are: {listed}. See: arno get")
        self.searchable = searchable
        self.collection = Collection.of(release.parts)
        self.built = searchable.index.whole()

    @property
    def annotations(self) -> Mapping[str, Ref]:
        """The table of each annotation, by name. Only a collection has any."""
        return self.collection.annotations if self.collection else {}

    @cached_property
    def facts(self) -> dict[str, Any]:
        """The value of the step that built the index, which holds its settings and its counts."""
        return self.store.value(self.built)

    @cached_property
    def source(self) -> Ref | None:
        """The pin of the documents, or None if the pin is erased or no built-in flow made the index."""
        with suppress(Damaged, PermissionError):
            found = self.searchable.documents(self._record_of)
            return found if found and self.store.manifest(found) else None
        return None

    @cached_property
    def stale(self) -> set[str]:
        """The paths of the files whose indexed text comes from an earlier version than the source had."""
        if not self.facts.get("stale"):
            return set()
        import pyarrow.parquet as pq

        inventory = pq.read_table(self.store.path(self.built / "collection/files.parquet"), columns=["path", "stale"])
        return {entry["path"] for entry in inventory.to_pylist() if entry["stale"]}

    @cached_property
    def files(self) -> dict[str, File]:
        """The files whose indexed text is that of the pinned version, by path."""
        listed = self.store.files(self.source) if self.source else ()
        return {file.path: file for file in listed if file.sha256 and file.path not in self.stale}

    def digests_of(self, hits: Sequence[Hit]) -> tuple[str, ...]:
        """Return what the audit trail keeps of some hits: the SHA-256 of each passage, and then that of each file."""
        passages = [hashlib.sha256(hit.text.encode()).hexdigest() for hit in hits]
        paths = dict.fromkeys(hit.source for hit in hits)
        files = [self.files[path].sha256 if path in self.files else digest_of_name(path) for path in paths]
        return (*passages, *(digest for digest in dict.fromkeys(files) if digest not in passages))

    def left_out(self, held: Withheld, so_far: LeftOut) -> LeftOut:
        """Return what a search must now leave out of a collection. Raise if none of the release may be shown."""
        fresh = [hold for hold in held.holds if hold not in so_far.holds and hold.covers_release(self.release)]
        if not fresh:
            return so_far
        of_index = [hold for hold in fresh if self.built.address in hold.addresses]
        if not self.collection or not all(map(self._leaves_a_rest, of_index)):
            held.refuse_release(self.release)  # A tuned model, for one, has learnt from all its documents.
        labels = (table.address for table in self.annotations.values())
        return LeftOut(
            paths=so_far.paths | self._withdrawn_paths(of_index),
            annotations=so_far.annotations | set(filter(held.covers_address, labels)),
            holds=(*so_far.holds, *fresh),
        )

    def _withdrawn_paths(self, holds: Sequence[Hold]) -> set[str]:
        """Return the paths of the withdrawn files, of their scans or transcriptions, and of the stale files.

        The stale files are included because their indexed version is not known.
        """
        if not holds:
            return set()
        paths = {path for path, file in self.files.items() if any(file.sha256 in hold.contents for hold in holds)}
        beside = candidates(self.files)
        scans = {path for path, transcriptions in beside.items() if any(other in paths for _, other in transcriptions)}
        transcriptions = {other for path in paths for _, other in beside.get(path, ())}
        return paths | scans | transcriptions | self.stale

    def _leaves_a_rest(self, hold: Hold) -> bool:
        """Tell whether a withdrawal takes only some documents, so that the rest of the collection may be shown."""
        if not self.source or self.source.address in hold.artifacts:
            return False
        if not hold.contents or not all(map(layout.is_source, hold.artifacts)):
            return False
        if self.searchable.model.address in hold.addresses:
            return False
        sheet = self.facts.get("settings", {}).get("sheet")
        return not any(address.endswith(f"/{sheet}") for address in hold.addresses)

    def _record_of(self, output: Ref) -> Record:
        """Read the record of the call that made `output`, without asking who signed the record."""
        return peek(self.store.storage, layout.record(Folder(output.address).parent), Record)

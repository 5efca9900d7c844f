"""One pass over a project's namespace, for what was made from what, and for what holds some contents."""

import hashlib
import io
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from arno.address import Address, prefix_of
from arno.catalog import naming, schema
from arno.catalog.archive import Archive
from arno.catalog.found_files import files_read_by
from arno.catalog.index import select
from arno.catalog.withdrawal import rules
from arno.encoding import refs_in
from arno.errors import Damaged
from arno.namespace import layout
from arno.namespace.approvals import Declassification
from arno.namespace.history import Attempt, Call, Record, Release, Result, Run
from arno.namespace.jobs import JobSpec, Spec
from arno.namespace.layout import Folder
from arno.namespace.manifests import Manifest, Partial
from arno.namespace.reads import NotedRead
from arno.namespace.signing import peek
from arno.namespace.tombstones import Tombstone
from arno.namespace.trees import SNAPSHOTS
from arno.ref import Ref


class Survey:
    """What a project's namespace and catalog hold, and which of it has a file whose SHA-256 is in `contents`."""

    def __init__(self, archive: Archive, contents: Collection[str]) -> None:
        self.archive = archive
        self.storage = archive.storage
        self.contents = contents
        self.runs: dict[str, Run] = {}
        self.results: defaultdict[str, dict[str, Result]] = defaultdict(dict)  # by run, and by address
        self.calls: defaultdict[str, dict[tuple[str, int], Call]] = defaultdict(dict)  # by run
        self.call_files: defaultdict[str, dict[str, tuple[Call, ...]]] = defaultdict(dict)  # by run, and by address
        self.attempts: dict[str, Attempt] = {}
        self.releases: dict[str, Release] = {}
        self.tombstones: dict[str, Tombstone] = {}
        self.digests: dict[str, str] = {}
        self.inputs: defaultdict[str, set[str]] = defaultdict(set)
        self.code: dict[str, str] = {}  # the snapshot of each attempt
        self.holders: dict[str, list[str]] = {}  # the files with the contents, by their pin, artifact or snapshot
        self.sources_in_parts: set[str] = set()  # the folders of the sources whose pins share parts of their lists
        self.unread: list[str] = []
        self._noted_reads: defaultdict[str, dict[str, float]] = defaultdict(dict)  # by run
        for level in archive.site.zones:
            self._read_zone(archive.root(level))
        self._read_unfinished_copies()
        self._read_catalog()

    @contextmanager
    def _reading(self, address: str) -> Iterator[None]:
        """Swallow a failure to read in the block, and note the cause in `unread` unless the file is simply gone."""
        try:
            yield
        except FileNotFoundError:
            pass
        except (Damaged, OSError, zipfile.BadZipFile) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is damaged, so restore or delete it"
            self.unread.append(f"{self.storage.uri(address)} could not be searched: {cause}.")

    def _read_zone(self, root: str) -> None:
        """Add every folder of a zone to the survey, except the storage's own snapshots, which nobody can change."""
        with self._reading(root):
            for top in self.storage.names(root):
                if top != SNAPSHOTS:
                    self._read_folder(root, top)

    def _read_folder(self, root: str, top: str) -> None:
        """Add the documents under one top folder of a zone to the survey, and note any unknown file in `unread`."""
        with self._reading(f"{root}/{top}"):
            listing = rules.list_folder(self.storage, root, top)
            for path in listing.unknown:
                self.unread.append(
                    f"{self.storage.uri(f'{root}/{path}')} is of a kind that Arno does not know, so it may hold the "
                    "data. Move it out of the zone, or upgrade Arno if a later version wrote it."
                )
            for path in listing.documents:
                address = f"{root}/{path}"
                with self._reading(address):
                    self._read(address)

    def _read(self, address: str) -> None:
        """Add what one document or snapshot of code holds to the survey. The address tells which kind of file it is."""
        storage = self.storage
        folder = Folder(address).parent
        match Address.parse(address).path:
            case ["runs", run, "run.json"]:
                entry = peek(storage, address, Run)
                self.runs[run] = entry.model_copy(update={"reads": self._noted_reads.pop(run, {}) | entry.reads})
            case ["runs", run, "reads", _]:  # These are read before the entry, which holds them all when they are gone.
                if read := NotedRead.find(storage, address):
                    self._noted_reads[run][read.address] = read.time
            case ["runs", run, "result.json"]:
                self.results[run][address] = peek(storage, address, Result)
            case ["runs", run, "calls", _]:
                calls = self.archive.calls_in(address)
                self.call_files[run][address] = calls
                self.calls[run] |= {(call.key, call.occurrence): call for call in calls}
            case ["jobs", _, "spec.json"]:
                for data in JobSpec.load(storage, address).attempts:
                    self.attempts.setdefault(data["address"], Attempt.parse(data, storage.uri(address)))
            case ["steps", _, _, "record.json"]:  # A record is read after the attempts beneath it, and overrides them.
                attempt = peek(storage, address, Record).attempt
                self.attempts[attempt.address] = attempt
            case ["steps", _, _, _, "attempt.json"]:
                self.attempts[folder] = peek(storage, address, Attempt)
            case ["steps", _, _, _, "spec.json"]:
                spec = Spec.load(storage, address)
                self._link(folder, refs_in([list(spec.arguments.values()), list(spec.function.closure.values())]))
                if spec.code:
                    self.code[folder] = spec.code.address
                self._note_found(folder, files_read_by(storage, spec))
            case ["steps", _, _, _, "manifest.json"] | ["sources", _, _, "manifest.json"]:
                self._read_manifest(folder, Manifest.load(storage, address))
            case ["steps", _, _, _, "partial", "manifest.json"]:  # these files may be a copy of the contents
                partial = Folder(folder)
                digests = ((file.path, file.sha256) for file in Partial.load(storage, address).files)
                self._note(partial.parent, storage.uri(partial.out), digests)
            case ["steps", _, _, _, "gone.json"] | ["sources", _, _, "gone.json"]:
                tombstone = peek(storage, address, Tombstone)
                self.tombstones[folder] = tombstone
                self.inputs[folder].update(tombstone.inputs)
            case ["sources", _, _] if layout.is_manifest_part(address):
                self.sources_in_parts.add(folder)
            case ["sources", _, _, "origin.json"]:
                self._link(folder, [peek(storage, address, Declassification).input])
            case ["releases", _, name] if name.endswith(".json"):
                self.releases[address] = peek(storage, address, Release)
            case ["code", _]:
                with zipfile.ZipFile(io.BytesIO(storage.read(address))) as snapshot:
                    members = {name: hashlib.sha256(snapshot.read(name)).hexdigest() for name in snapshot.namelist()}
                self._note(address, "the code of a run", members.items())

    def _link(self, address: str, inputs: Iterable[Ref]) -> None:
        """Note that the artifact at an address was made from, or refers to, each of `inputs`."""
        self.inputs[address].update(ref.address for ref in inputs)

    def _read_manifest(self, address: str, manifest: Manifest) -> None:
        """Note the digest and the inputs of an artifact or a pin, and which of its files have the contents sought."""
        self.digests[address] = manifest.digest
        self._link(address, refs_in(manifest.value))
        folder = manifest.location or manifest.copy_of or self.storage.uri(Folder(address).out)
        self._note(address, folder, ((file.path, file.sha256) for file in manifest.files))
        # A source may be an artifact's own folder.
        if within := naming.address_at(self.archive, manifest.location or manifest.copy_of or ""):
            self.inputs[address].add(within)

    def _note_found(self, address: str, files: list[tuple[str, str]]) -> None:
        """Note an attempt as a holder if any of the `files` that the attempt read undeclared has the contents.

        Each file is a path and a SHA-256. Any artifact in which such a file lies becomes an input of the attempt.
        """
        if names := [path for path, sha256 in files if sha256 in self.contents]:
            self.holders[address] = [*self.holders.get(address, ()), *names]
        self.inputs[address].update(
            filter(None, (naming.address_at(self.archive, path) for path, _ in files if "/out/" in path))
        )

    def _read_unfinished_copies(self) -> None:
        """Search the copies of sources that have no manifest yet, since a copy gets its manifest last."""
        for ref in naming.pins(self.archive):
            if ref.address not in self.digests:
                out = Folder(ref.address).out
                with self._reading(out):
                    files = self.storage.walk(out).items()
                    digests = ((name, self.storage.sha256(f"{out}/{name}", stat.size)) for name, stat in files)
                    self._note(ref.address, self.storage.uri(out), digests)

    def _note(self, address: str, folder: str, digests: Iterable[tuple[str, str]]) -> None:
        """Note an address as a holder if any of its files, each given as a name and a SHA-256, has the contents."""
        if names := [f"{folder}/{name}" for name, sha256 in digests if sha256 in self.contents]:
            self.holders[address] = names

    def _read_catalog(self) -> None:
        """Add the runs, calls, attempts and edges that the catalog has.

        The catalog is ahead of the namespace where a driver died between the two, and it alone knows what is live.
        """
        index = self.archive.index
        project = self.archive.site.project
        self.catalogued = {run.id: run for run in index.runs()}
        self.runs = self.catalogued | self.runs
        for run in self.catalogued:
            self.calls[run] = {(call.key, call.occurrence): call for call in index.calls(run)} | self.calls[run]
        attempts = index.read(lambda c: select(c, Attempt, schema.attempts.c.project == project))
        self.catalogued_attempts = {attempt.address: attempt for attempt in attempts}
        self.attempts = self.catalogued_attempts | self.attempts
        edges = sa.select(schema.edges).where(schema.edges.c.output.startswith(prefix_of(project), autoescape=True))
        for output, origin in index.read(lambda c: c.execute(edges).all()):
            self.inputs[output].add(origin)

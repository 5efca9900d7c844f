"""Pinning data that Arno does not own, noticing when it changes, and staging it for hosts that cannot reach it."""

import math
import os
import re
import time
from collections.abc import Container, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, urlsplit

from arno.encoding import Json, canonical
from arno.errors import ArnoError, Damaged, Refused, some
from arno.namespace import executables, layout, tombstones
from arno.namespace.access import Access, beneath
from arno.namespace.artifacts import Artifacts
from arno.namespace.documents import StoredDocument, read_bytes
from arno.namespace.layout import Folder
from arno.namespace.manifest_parts import MOST_FILES_UNSPLIT
from arno.namespace.manifests import LISTING, Manifest, Staged, faults, is_safe
from arno.namespace.s3 import PARALLEL, PART
from arno.namespace.storage import Stat, Storage, join
from arno.namespace.withdrawals import Barred
from arno.patterns import Choice
from arno.ref import File, Ref
from arno.system.host import home, locked
from arno.system.secret_shapes import has_secret_file_name
from arno.values import Level

# File times are coarse: a file this fresh can be written again without its stamp changing.
_SETTLED_SECONDS = 2.0
MOST_KEPT_FILES = 1000
_NFS_LEFTOVER = re.compile(r"(^|/)\.nfs\w{4,}$")  # NFS gives such a name to a file that is deleted while it is open.


class SourceChanged(ArnoError):
    """A source no longer has the digest that it was pinned with."""


class HoldsWithdrawn(Refused):
    """A source holds contents that were withdrawn."""


class Stamps(StoredDocument):
    """The stamp and the SHA-256 that each file of a source had when it was last hashed, by the file's path."""

    type_name = "stamps"
    files: dict[str, tuple[str, str]] = {}


def normalise(location: str | os.PathLike[str], access: Access) -> str:
    """Return the one name that a location has, whichever host or link the location is reached through.

    Refuse an empty location, a URI with a password, and an HTTP address with a query.
    """
    text = os.fspath(location).removeprefix("file://")
    if not text:
        raise Refused("The source is an empty string. Give a folder, a file or a URI.")
    if "://" not in text:
        path = Path(text).expanduser().absolute()
        return access.unmounted(str(path.parent.resolve() / path.name if path.is_file() else path.resolve()))
    parts = urlsplit(text)
    if parts.password or (parts.query and parts.scheme in ("http", "https")):
        raise Refused("A source's URI is recorded, so it cannot hold a password or a query. Use a credential file.")
    return text.rstrip("/")


def _listing(storage: Storage, location: str, choice: Choice | None = None) -> dict[str, Stat]:
    """Return the state of each chosen file beneath a location, leaving out Arno's own folders and NFS's leftovers."""
    arno_folders = [home(), *(storage.local(url) for url in storage.access.zones.values())]
    real_paths = (os.path.realpath(path) for path in arno_folders if path)
    skip = frozenset(path for path in real_paths if beneath(path, location))
    found = storage.walk(location, skip, choice.enters) if choice else storage.walk(location, skip)
    found = {name: stat for name, stat in found.items() if not _NFS_LEFTOVER.search(name)}
    if not choice:
        return found
    # A name that is not UTF-8, or an object's key with `..`, cannot be recorded. Under its escaped name it counts as a
    # file that cannot be read.
    return {
        os.fsencode(name).decode(errors="backslashreplace") if is_safe(name) else quote(f"/{name}", safe=""): stat
        for name, stat in found.items()
        if choice.takes(name)
    }


def _hashed(
    storage: Storage, folder: str, listing: Mapping[str, Stat], known: Stamps, choice: Choice | None = None
) -> list[File]:
    """Return the files of a listing with their SHA-256. Only those whose stamps differ from `known` are read.

    With a `choice`, a file that is too large or cannot be read gets an empty SHA-256.
    """

    def file(name: str) -> File:
        size = listing[name].size
        if not choice:
            return File(name, size, storage.sha256(join(folder, name), size))
        if choice.largest is None or size <= choice.largest:
            with suppress(OSError):
                return File(name, size, storage.sha256(join(folder, name), size))
        return File(name, size, "")

    files = {
        name: File(name, stat.size, known.files[name][1])
        for name, stat in listing.items()
        if stat.stamp and name in known.files and known.files[name][0] == stat.stamp
    }
    fresh = sorted(listing.keys() - files.keys())
    # A small object costs a round trip, and a large one is already fetched in parallel parts.
    small = [] if storage.local(folder) else [name for name in fresh if listing[name].size <= PART // 4]
    with ThreadPoolExecutor(4 * PARALLEL) as pool:
        for start in range(0, len(small), 1000):
            files |= {each.path: each for each in pool.map(file, small[start : start + 1000])}
    return sorted([*files.values(), *(file(name) for name in fresh if name not in files)])


def _stamps(storage: Storage, source: str) -> Stamps:
    """Return the stored stamps of a source, which are empty if their document is missing or damaged."""
    with suppress(Damaged):
        return Stamps.load(storage, layout.stamps(source))
    return Stamps()


@dataclass(frozen=True)
class Scan:
    """The files that a location holds now, with their digests."""

    location: str
    folder: str  # The location itself, or the folder above it if it is one file.
    files: list[File]
    stamps: Stamps
    read_stamps: dict[Level, Stamps]  # The stamps that were stored for the location, by the zone that had any.
    recent_paths: frozenset[str]  # The files that were modified after the time that was asked about.

    @property
    def is_one_file(self) -> bool:
        return self.folder != self.location


def scan(
    storage: Storage,
    location: str,
    levels: Sequence[Level],
    *,
    copy_of: str | None = None,
    choice: Choice | None = None,
    recent_since: float = math.inf,
) -> Scan:
    """Return the files at a location with their SHA-256, hashing only those that changed since the last pin.

    Nothing is written. `levels` are the zones that may have the location's stamps, the likeliest first, and with
    `copy_of` the stamps are looked up under that name. `choice` selects the files, and lets a folder be empty or hold
    unreadable files. Files modified since `recent_since` are named in `recent_paths`. Refuse a location that is
    missing, unreadable or empty.
    """
    read_stamps = _first_stamps(storage, levels, copy_of or location)
    known = next(iter(read_stamps.values()), Stamps())
    settled = time.time() - _SETTLED_SECONDS
    try:
        if single := storage.stat(location):
            folder, _, name = location.rpartition("/")
            folder = folder or "/"
            listing = {name: single}
        else:
            folder = location
            listing = _listing(storage, location, choice)
        files = _hashed(storage, folder, listing, known, choice)
        if not files and not storage.exists(location):
            raise Refused(f"The source {location} does not exist.")
    except OSError as error:
        detail = type(error).__name__ if levels[0] == "restricted" else error
        raise Refused(f"The source {location} cannot be read: {detail}") from None
    if not files and not choice:
        raise Refused(f"The source {location} holds no files.")
    if not all(is_safe(file.path) for file in files):
        raise Refused(f"The source {location} holds an object with '..' or '//' in its key, which no file can have.")
    stamps = {
        file.path: (listing[file.path].stamp, file.sha256)
        for file in files
        if file.sha256 and listing[file.path].modified < settled
    }
    if choice:  # Keep the stamps of the files that only another choice of the same folder takes.
        stamps |= {name: known.files[name] for name in known.files.keys() - listing.keys() if not choice.takes(name)}
    return Scan(
        location=location,
        folder=folder,
        files=files,
        stamps=known if stamps == known.files else Stamps.model_construct(files=stamps),
        read_stamps=read_stamps,
        recent_paths=frozenset(name for name, stat in listing.items() if stat.modified >= recent_since),
    )


def _first_stamps(storage: Storage, levels: Sequence[Level], location: str) -> dict[Level, Stamps]:
    """Return the first of some zones that has stamps for a location, with those stamps. It is empty if none has any."""
    for level in levels:
        with suppress(PermissionError):
            stamps = _stamps(storage, layout.source(storage.access.root(level), location))
            if stamps.files:
                return {level: stamps}
    return {}


def pin(
    storage: Storage,
    found: Scan,
    level: Level,
    *,
    copy_of: str | None = None,
    is_listing: bool = False,
    barred: Barred | None = None,
) -> Ref:
    """Write the manifest and the stamps of a scanned location into the zone of `level`, and return the pin's Ref.

    With `copy_of`, which names where the files came from, the files are copied into the zone too. `is_listing` pins a
    folder whose files may change. A file that is `barred` raises `HoldsWithdrawn`, except in a listing, which sets the
    file aside.
    """
    source = layout.source(storage.access.root(level), copy_of or found.location)
    withdrawn = [file for file in found.files if barred and file.sha256 in barred]
    withdrawn_paths = [file.path for file in withdrawn]
    if barred and withdrawn and not is_listing:
        raise HoldsWithdrawn(
            f"{barred[withdrawn[0].sha256]} withdrew this source's {some(withdrawn_paths)}, or a copy with the same "
            f"contents. What is withdrawn stays out, so take it out of {found.location}. See: arno withdraw"
        )
    stamps_are_stored = found.stamps.files == found.read_stamps.get(level, Stamps()).files
    # An empty folder may be a mount that has dropped and will be back, so its stored stamps are kept.
    if found.files and not stamps_are_stored:
        found.stamps.save(storage, layout.stamps(source))
    value: Json = None
    if withdrawn:
        value = {"withdrawn": withdrawn_paths}
    elif is_listing:
        value = LISTING
    manifest = Manifest.model_construct(
        files=tuple(file._replace(sha256="") if barred and file.sha256 in barred else file for file in found.files),
        value=value,
        location=None if copy_of else found.folder,
        single=found.is_one_file,
        copy_of=copy_of,
    )
    digest = manifest.digest
    ref = Ref(f"{source}/{digest}", digest)
    tombstones.require_pinnable(storage, ref)
    if copy_of:
        copy(storage, found.folder, manifest, ref)
    address = Folder(ref.address).manifest
    if len(manifest.files) > MOST_FILES_UNSPLIT or read_bytes(storage, address) != canonical(manifest.to_json()):
        manifest.save(storage, address)  # Of a manifest in parts, this writes only what differs.
    return ref


def forget(storage: Storage, source: str, contents: Container[str]) -> None:
    """Drop the stamps of the files whose SHA-256 is in `contents`. The other files need not be hashed again."""
    known = _stamps(storage, source).files
    if kept := {name: stamp for name, stamp in known.items() if stamp[1] not in contents}:
        Stamps.model_construct(files=kept).save(storage, layout.stamps(source))
    else:
        storage.remove(layout.stamps(source))


def stage(artifacts: Artifacts, ref: Ref, *, undo_on_failure: bool = False) -> None:
    """Copy a source's files into the pin's own folder, unless they are there already.

    Do nothing for a whole listing, or for a Ref whose files only the namespace keeps. Raise `SourceChanged` if a fixed
    source no longer matches its pin. `undo_on_failure` is as for `copy`.
    """
    manifest = artifacts.manifest(ref)
    if manifest.location and not manifest.is_listing:  # Of a listing, only a selection is worth copying.
        copy(artifacts.storage, manifest.location, manifest, ref, undo_on_failure=undo_on_failure)


def is_modest(manifest: Manifest, limit: int) -> bool:
    """Tell whether a source qualifies to have a copy kept for reruns.

    The source must have an original that is read in place, and must not be a listing or a selection from one. It may
    have at most `MOST_KEPT_FILES` files and `limit` bytes, and no file that is named like a secret. A `limit` of 0
    always gives False.
    """
    if not (limit and manifest.location) or manifest.changing or len(manifest.files) > MOST_KEPT_FILES:
        return False
    has_secrets = any(has_secret_file_name(os.path.basename(file.path)) for file in manifest.files)
    return not has_secrets and sum(file.size for file in manifest.files) <= limit


def keep(artifacts: Artifacts, ref: Ref) -> Ref:
    """Return a Ref with the same digest that no later change to a source can affect, copying the source if need be."""
    manifest = artifacts.manifest(ref)
    storage = artifacts.storage
    if not manifest.location:
        return ref
    origin = join(manifest.location, manifest.files[0].path if manifest.single else "")
    source = layout.source(storage.access.root(ref.sensitivity), f"copy of {origin}")
    kept = replace(ref, address=f"{source}/{ref.digest}")
    copy(storage, manifest.location, manifest, kept)
    kept_manifest = manifest.model_copy(update={"location": None, "copy_of": manifest.location})
    kept_manifest.save(storage, Folder(kept.address).manifest)
    return kept


def copy(
    storage: Storage,
    origin: str,
    manifest: Manifest,
    ref: Ref,
    executable: Iterable[str] = (),
    *,
    undo_on_failure: bool = False,
) -> None:
    """Copy a manifest's files from `origin` into the folder of the pin `ref`, except those that are there already.

    `executable` names the files that may be run, where their origin does not show it. Any mark or tombstone of `arno
    gc` is removed, and a withdrawn pin is refused. A file that has changed raises `SourceChanged`, unless the manifest
    is of a listing or a selection. With `undo_on_failure`, a copy that fails removes the files that it has written,
    where otherwise a later copy would go on from them.
    """
    local = storage.local(origin)
    runnable = set(executable)
    if local:
        runnable.update(executables.among(local, [file.path for file in manifest.files]))
    # Without the lock, a second run would write over files that the first one's step is already reading.
    locks = home() / "locks"
    locks.mkdir(parents=True, exist_ok=True)
    with locked(locks / ref.digest[:2]):
        _copy(storage, origin, manifest, ref, runnable, undo_on_failure)


def _copy(
    storage: Storage, origin: str, manifest: Manifest, ref: Ref, executable: set[str], undo_on_failure: bool
) -> None:
    """Do the work of `copy` while its lock is held, and mark the pin as staged if all the files arrived."""
    folder = Folder(ref.address)
    tombstones.require_pinnable(storage, ref)
    for sign in (folder.mark, folder.tombstone):  # The pin is wanted again, so undo what `gc` has said about it.
        storage.remove(sign)
    marker = storage.stat(folder.staged)
    wanted = set(faults(storage, folder.out, manifest.files, marker.modified if marker else 0))
    known = set(Staged.load(storage, folder.staged).executable if marker else ())
    if marker and not wanted and executable <= known:
        return
    if wanted:
        storage.remove(folder.staged)

    def one(file: File) -> bool:
        with suppress(FileNotFoundError):
            if storage.transfer(join(origin, file.path), join(folder.out, file.path), file.size) == file.sha256:
                return True
            storage.remove(join(folder.out, file.path))  # No manifest says what these bytes are.
        if manifest.changing:
            return False  # The step learns of the change when it fetches the file.
        raise SourceChanged(_changed(ref, origin, [file.path]))

    to_copy = [file for file in manifest.files if file.path in wanted and file.sha256]
    try:
        with ThreadPoolExecutor(PARALLEL) as pool:
            arrived = list(pool.map(one, to_copy))
        if all(arrived):
            if local := storage.local(folder.out):
                executables.mark(local, executable | known)
            Staged(executable=tuple(sorted(executable | known))).save(storage, folder.staged)
    except (OSError, SourceChanged):
        if undo_on_failure:
            _remove_unfinished(storage, folder, to_copy)
        raise


def _remove_unfinished(storage: Storage, folder: Folder, files: Iterable[File]) -> None:
    """Remove the files that a failed copy was to write, unless another machine has meanwhile completed the copy."""
    if not storage.stat(folder.staged):
        for file in files:
            storage.remove(join(folder.out, file.path))


def _changed(ref: Ref, location: str, names: list[str]) -> str:
    """Return the message that a source changed after it was pinned. For a restricted source, it names no path."""
    what = repr(ref) if ref.sensitivity == "restricted" else f"{location} ({some(names)})"
    return f"The source {what} changed after it was pinned. Run the flow again to use it as it is now."


def look(artifacts: Artifacts, ref: Ref) -> dict[str, Stat]:
    """Return the present state of each file in the part of a source that a Ref covers."""
    storage = artifacts.storage
    base = artifacts.base(ref)
    inner = artifacts.inner(ref)
    if artifacts.manifest(ref).changing:  # Files that were added after a listing was pinned do not matter.
        found = ((file.path, storage.stat(join(base, file.path))) for file in artifacts.files(ref) if file.sha256)
        return {name: stat for name, stat in found if stat}
    if inner and (stat := storage.stat(join(base, inner))):
        return {inner: stat}
    return {f"{inner}/{name}".lstrip("/"): stat for name, stat in _listing(storage, join(base, inner)).items()}


def differences(artifacts: Artifacts, ref: Ref, listing: Mapping[str, Stat], read_all: bool = False) -> dict[str, str]:
    """Return `added`, `changed` or `removed` for each path at which a source differs from its pin.

    `listing` is the source's present state, from `look`. With `read_all`, stamps are ignored and every file is hashed.
    """
    known = Stamps() if read_all else _stamps(artifacts.storage, Folder(ref.address).parent)
    now = {file.path: file for file in _hashed(artifacts.storage, artifacts.base(ref), listing, known)}
    then = {file.path: file for file in artifacts.files(ref) if file.sha256}
    changes: dict[str, str] = {}
    for path in sorted(now.keys() | then.keys()):
        if path not in then:
            changes[path] = "added"
        elif path not in now:
            changes[path] = "removed"
        elif now[path] != then[path]:
            changes[path] = "changed"
    return changes


class SourceGuard:
    """Makes sure that a step read its sources as they were pinned, from its start to its end."""

    def __init__(self, artifacts: Artifacts, elsewhere: Iterable[Ref] = ()) -> None:
        """Start with no source watched. The Refs in `elsewhere` are left to another process of the step."""
        self.artifacts = artifacts
        self.elsewhere = set(elsewhere)
        self.watched: dict[Ref, dict[str, Stat]] = {}

    def watch(self, ref: Ref) -> None:
        """Raise `SourceChanged` if a source differs from its pin, and remember the source's state for `check`.

        Do nothing for an artifact, a source that is read from a copy, a listing or a selection from one, or a source
        that is watched already.
        """
        if not layout.is_source(ref.address) or self.artifacts.base(ref) == Folder(ref.address).out:
            return
        if {ref, ref.whole()} & (self.watched.keys() | self.elsewhere):
            return
        if not self.artifacts.manifest(ref).changing:
            self.watched[ref] = look(self.artifacts, ref)
            self._require(ref, list(differences(self.artifacts, ref, self.watched[ref])))

    def check(self) -> None:
        """Raise `SourceChanged` if any watched source has been touched since `watch`, or differs from its pin."""
        for ref, before in self.watched.items():
            now = look(self.artifacts, ref)
            touched = sorted(name for name in now.keys() | before.keys() if now.get(name) != before.get(name))
            self._require(ref, touched or list(differences(self.artifacts, ref, now)))

    def _require(self, ref: Ref, changed: list[str]) -> None:
        """Raise `SourceChanged` if `changed` names any file of the source `ref`."""
        if changed:
            raise SourceChanged(_changed(ref, self.artifacts.base(ref), changed))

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

from arno.encoding import canonical
from arno.errors import ArnoError, Damaged, Refused, some
from arno.namespace import executables, layout, tombstones
from arno.namespace.access import Access, beneath
from arno.namespace.artifacts import Artifacts
from arno.namespace.documents import Document, read_bytes
from arno.namespace.layout import Folder
from arno.namespace.manifests import LISTING, Manifest, Staged, faults, is_safe
from arno.namespace.s3 import PARALLEL, PART
from arno.namespace.storage import Stat, Storage, join
from arno.patterns import Choice
from arno.ref import File, Ref
from arno.system.host import home, locked
from arno.values import Level

# File times are coarse: a file this fresh can be written again without its stamp changing.
_SETTLED_SECONDS = 2.0
_NFS_LEFTOVER = re.compile(r"(^|/)\.nfs\w{4,}$")  # what NFS makes of a file that is deleted while it is open


class SourceChanged(ArnoError):
    """A source no longer has the digest that it was pinned with."""


class HoldsWithdrawn(Refused):
    """A source holds contents that were withdrawn."""


class Stamps(Document):
    """What each file looked like when it was last hashed: path to (stamp, SHA-256)."""

    type_name = "stamps"
    files: dict[str, tuple[str, str]] = {}


def normalise(location: str | os.PathLike[str], access: Access) -> str:
    """One name for a location, whichever host or link it is reached through."""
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
    own = [home(), *(storage.local(url) for url in storage.access.zones.values())]
    skip = frozenset(real for path in own if path and beneath(real := os.path.realpath(path), location))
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
    def file(name: str) -> File:
        size = listing[name].size
        with suppress(*([OSError] if choice else [])):
            if not (choice and choice.largest is not None and size > choice.largest):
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
    read_stamps: dict[Level, Stamps]  # Those that were stored for the location, in the zone that had any.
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
    """Hash what has changed at a location since it was last pinned. Nothing is written.

    `levels` are the zones that may have the location's stamps, the likeliest first.
    """
    read_stamps = _first_stamps(storage, levels, copy_of or location)
    known = next(iter(read_stamps.values()), Stamps())
    settled = time.time() - _SETTLED_SECONDS
    try:
        if single := storage.stat(location):
            folder, _, name = location.rpartition("/")
            folder, listing = folder or "/", {name: single}
        else:
            folder, listing = location, _listing(storage, location, choice)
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
        f.path: (listing[f.path].stamp, f.sha256) for f in files if f.sha256 and listing[f.path].modified < settled
    }
    if choice:  # another choice of the same folder keeps its stamps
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
    barred: Mapping[str, str] = {},
) -> Ref:
    """Write the manifest of a scanned location into the zone of `level`.

    `barred` maps the SHA-256 of each file that was withdrawn to who withdrew it.
    """
    source = layout.source(storage.access.root(level), copy_of or found.location)
    withdrawn = [file for file in found.files if file.sha256 in barred]
    withdrawn_paths = [file.path for file in withdrawn]
    if withdrawn and not is_listing:
        raise HoldsWithdrawn(
            f"{barred[withdrawn[0].sha256]} withdrew this source's {some(withdrawn_paths)}, or a copy with the same "
            f"contents. What is withdrawn stays out, so take it out of {found.location}. See: arno withdraw"
        )
    stamps_are_stored = found.stamps.files == found.read_stamps.get(level, Stamps()).files
    if found.files and not stamps_are_stored:  # a mount that has dropped will be back
        found.stamps.save(storage, layout.stamps(source))
    manifest = Manifest.model_construct(
        files=tuple(file._replace(sha256="") if file.sha256 in barred else file for file in found.files),
        value={"withdrawn": withdrawn_paths} if withdrawn else LISTING if is_listing else None,
        location=None if copy_of else found.folder,
        single=found.is_one_file,
        copy_of=copy_of,
    )
    ref = Ref(f"{source}/{(digest := manifest.digest)}", digest)
    tombstones.require_pinnable(storage, ref)
    if copy_of:
        copy(storage, found.folder, manifest, ref)
    if read_bytes(storage, address := Folder(ref.address).manifest) != (data := canonical(manifest.to_json())):
        storage.write(address, data)
    return ref


def forget(storage: Storage, source: str, contents: Container[str]) -> None:
    """Take the files with some contents out of a location's stamps. The others need not be hashed again."""
    known = _stamps(storage, source).files
    if kept := {name: stamp for name, stamp in known.items() if stamp[1] not in contents}:
        Stamps.model_construct(files=kept).save(storage, layout.stamps(source))
    else:
        storage.remove(layout.stamps(source))


def stage(artifacts: Artifacts, ref: Ref) -> None:
    """Copy a source into its zone, once."""
    manifest = artifacts.manifest(ref)
    if manifest.location and not manifest.is_listing:  # of which only a selection is worth copying
        copy(artifacts.storage, manifest.location, manifest, ref)


def keep(artifacts: Artifacts, ref: Ref) -> Ref:
    """A Ref with the same digest that no later change to a source can touch."""
    manifest, storage = artifacts.manifest(ref), artifacts.storage
    if not manifest.location:
        return ref
    origin = join(manifest.location, manifest.files[0].path if manifest.single else "")
    source = layout.source(storage.access.root(ref.sensitivity), f"copy of {origin}")
    kept = replace(ref, address=f"{source}/{ref.digest}")
    copy(storage, manifest.location, manifest, kept)
    manifest.model_copy(update={"location": None, "copy_of": manifest.location}).save(
        storage, Folder(kept.address).manifest
    )
    return kept


def copy(storage: Storage, origin: str, manifest: Manifest, ref: Ref, executable: Iterable[str] = ()) -> None:
    """Put a manifest's files in a pin's own folder, unless they are there.

    `executable` names the files that may be run, where their origin does not show it.
    """
    paths, local = [file.path for file in manifest.files], storage.local(origin)
    runnable = {*executable, *(executables.among(local, paths) if local else ())}
    # Or a second run would write over files that the first one's step is already reading.
    (locks := home() / "locks").mkdir(parents=True, exist_ok=True)
    with locked(locks / ref.digest[:2]):
        _copy(storage, origin, manifest, ref, runnable)


def _copy(storage: Storage, origin: str, manifest: Manifest, ref: Ref, executable: set[str]) -> None:
    folder = Folder(ref.address)
    tombstones.require_pinnable(storage, ref)
    for sign in (folder.mark, folder.tombstone):  # it is wanted again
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
            storage.remove(join(folder.out, file.path))  # no manifest says what these bytes are
        if manifest.changing:
            return False  # the step finds that out as it fetches the file
        raise SourceChanged(_changed(ref, origin, [file.path]))

    with ThreadPoolExecutor(PARALLEL) as pool:
        if all(list(pool.map(one, [file for file in manifest.files if file.path in wanted and file.sha256]))):
            if local := storage.local(folder.out):
                executables.mark(local, executable | known)
            Staged(executable=tuple(sorted(executable | known))).save(storage, folder.staged)


def _changed(ref: Ref, location: str, names: list[str]) -> str:
    what = repr(ref) if ref.sensitivity == "restricted" else f"{location} ({some(names)})"
    return f"The source {what} changed after it was pinned. Run the flow again to use it as it is now."


def look(artifacts: Artifacts, ref: Ref) -> dict[str, Stat]:
    """The present state of the part of a source that a Ref covers."""
    storage, base, inner = artifacts.storage, artifacts.base(ref), artifacts.inner(ref)
    if artifacts.manifest(ref).changing:  # what has been added since is none of its business
        found = ((file.path, storage.stat(join(base, file.path))) for file in artifacts.files(ref) if file.sha256)
        return {name: stat for name, stat in found if stat}
    if inner and (stat := storage.stat(join(base, inner))):
        return {inner: stat}
    return {f"{inner}/{name}".lstrip("/"): stat for name, stat in _listing(storage, join(base, inner)).items()}


def differences(artifacts: Artifacts, ref: Ref, listing: Mapping[str, Stat], read_all: bool = False) -> dict[str, str]:
    """How a source differs from its pin: path to `added`, `changed` or `removed`."""
    known = Stamps() if read_all else _stamps(artifacts.storage, Folder(ref.address).parent)
    now = {file.path: file for file in _hashed(artifacts.storage, artifacts.base(ref), listing, known)}
    then = {file.path: file for file in artifacts.files(ref) if file.sha256}
    return {
        path: "added" if path not in then else "removed" if path not in now else "changed"
        for path in sorted(now.keys() | then.keys())
        if now.get(path) != then.get(path)
    }


class SourceGuard:
    """Makes sure that a step read its sources as they were pinned, from its start to its end."""

    def __init__(self, artifacts: Artifacts, elsewhere: Iterable[Ref] = ()) -> None:
        """Another process of the step watches the Refs in `elsewhere`."""
        self.artifacts = artifacts
        self.elsewhere = set(elsewhere)
        self.watched: dict[Ref, dict[str, Stat]] = {}

    def watch(self, ref: Ref) -> None:
        if not layout.is_source(ref.address) or self.artifacts.base(ref) == Folder(ref.address).out:
            return
        if {ref, ref.whole()} & (self.watched.keys() | self.elsewhere):
            return
        if not self.artifacts.manifest(ref).changing:
            self.watched[ref] = look(self.artifacts, ref)
            self._require(ref, list(differences(self.artifacts, ref, self.watched[ref])))

    def check(self) -> None:
        for ref, before in self.watched.items():
            now = look(self.artifacts, ref)
            touched = sorted(name for name in now.keys() | before.keys() if now.get(name) != before.get(name))
            self._require(ref, touched or list(differences(self.artifacts, ref, now)))

    def _require(self, ref: Ref, changed: list[str]) -> None:
        if changed:
            raise SourceChanged(_changed(ref, self.artifacts.base(ref), changed))

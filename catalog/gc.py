"""Deleting the files that nothing needs. Records, manifests, logs and code stay, and sources are never touched."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from arno.catalog import schema
from arno.catalog.archive import Archive
from arno.catalog.index import select
from arno.catalog.naming import pins
from arno.encoding import refs_in
from arno.errors import Damaged
from arno.namespace import layout, releases
from arno.namespace.audit import Event
from arno.namespace.documents import Document
from arno.namespace.history import Attempt
from arno.namespace.layout import AttemptFolder
from arno.namespace.tombstones import Tombstone
from arno.ref import Ref
from arno.values import counted, show_size


class Mark(Document):
    type_name = "mark"
    time: float


@dataclass(frozen=True)
class Garbage:
    address: str
    name: str
    size: int
    state: Literal["unneeded", "marked", "deleted"]
    marked: float | None = None


def _bulk(address: str) -> tuple[str, ...]:
    folder = AttemptFolder(address)
    if layout.is_source(address):
        return folder.staged, folder.out
    return folder.shards, folder.checkpoints, folder.partial.address, folder.out


def _attempts(archive: Archive) -> list[Attempt]:
    return archive.index.read(lambda c: select(c, Attempt, schema.attempts.c.project == archive.site.project))


def needed(archive: Archive, keep_seconds: float) -> set[str]:
    """What a release, a pinned, recent or unfinished run, or a live job needs."""
    storage, index, refs, claimed = archive.storage, archive.index, list[Ref](), set()
    # The catalog may be behind the namespace, and the namespace may have zones that this user cannot list.
    stored = releases.everything(storage)
    published = [*index.releases(), *stored.values()]
    # Only a version that is trusted may say how many of the others are kept.
    expired = releases.expired(r for at, r in stored.items() if releases.is_trusted(storage, archive.keyring, at))
    for release in published:
        refs += [] if release.withdrawn or release.label in expired else release.parts.values()
    attempts = _attempts(archive)
    live = {(attempt.key, attempt.generation) for attempt in attempts if attempt.state == "live"}
    busy = {attempt.run for attempt in attempts if attempt.state == "live"}
    for run in index.runs():
        recent = (run.ended or run.started) > time.time() - keep_seconds
        if run.pinned or recent or run.id in busy or (run.state == "running" and index.is_alive(run.id)):
            result = archive.result(run)
            refs += [
                *refs_in(result.value),
                *refs_in(archive.start(run.id).parameters),
                *(pin.ref for pin in result.sources),
            ]
            for call in index.calls(run.id):
                refs += [*call.inputs, *filter(None, [call.output])]
                claimed.add((call.key, call.generation))
    found = {attempt.address for attempt in attempts if (attempt.key, attempt.generation) in live | claimed}
    seen: set[str] = set()
    for ref in refs:
        if ref.address not in seen:
            seen.add(ref.address)
            with suppress(Damaged):
                refs += refs_in(archive.artifacts.manifest(ref).value)
    return found | seen


def collect(archive: Archive, keep_seconds: float, grace_seconds: float, delete: bool) -> list[Garbage]:
    """With `delete`, mark what is unneeded, and delete what has stayed so for the grace period."""
    storage, found = archive.storage, []
    units = {attempt.address: attempt.step for attempt in _attempts(archive)}
    units |= {ref.address: "copy of a source" for ref in pins(archive)}
    keep = needed(archive, keep_seconds)
    for address, name in sorted(units.items()):
        folder = AttemptFolder(address)
        with suppress(PermissionError):
            mark = Mark.find(storage, folder.mark)
            if address in keep:
                if mark and delete:
                    storage.remove(folder.mark)
            elif sizes := [stat.size for part in _bulk(address) for stat in storage.walk(part).values()]:
                if delete and not mark:
                    (mark := Mark(time=time.time())).save(storage, folder.mark)
                found.append(
                    Garbage(address, name, sum(sizes), "marked" if mark else "unneeded", mark.time if mark else None)
                )
    due = {each.address for each in found if delete and each.marked and each.marked <= time.time() - grace_seconds}
    # A run records its use of an artifact and then looks for a tombstone. Here the order is the reverse, so of a run
    # and a collection that meet, at least one sees the other.
    for address in due:
        tombstone = Tombstone(kind="collected", address=address, user=archive.user, time=time.time())
        archive.keyring.save(storage, AttemptFolder(address).tombstone, tombstone)
    spared = due & needed(archive, keep_seconds) if due else set()
    if deleted := [each for each in found if each.address in due and each.address not in spared]:
        detail = f"{counted(len(deleted), 'artifact')}, {show_size(sum(each.size for each in deleted))}"
        archive.trail.record(Event.now("collect", archive.site.project, detail=detail))
    for address in due:
        folder = AttemptFolder(address)
        for part in (folder.tombstone,) if address in spared else _bulk(address):
            storage.remove(part)
        storage.remove(folder.mark)
    if delete:
        _remove_job_folders(archive, keep_seconds)
    return [
        replace(each, state="deleted") if each.address in due else each for each in found if each.address not in spared
    ]


def _remove_job_folders(archive: Archive, keep_seconds: float) -> None:
    """Those of jobs that were stopped or lost stay a while, for a worker that comes back to find."""
    jobs, live = set(), set()
    for attempt in _attempts(archive):
        jobs.add(attempt.job_folder.address)
        if attempt.state == "live" or (attempt.ended or attempt.submitted) > time.time() - max(keep_seconds, 86400):
            live.add(attempt.job_folder.address)
    for address in {address.rpartition("/")[0] for address in archive.listed("jobs")} & (jobs - live):
        archive.storage.remove(address)

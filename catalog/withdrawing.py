"""Erasing data, and everything that was made from it."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from arno.catalog import lineage
from arno.catalog.archive import Archive
from arno.catalog.index import store
from arno.catalog.report import gathering
from arno.errors import ArnoError, Refused
from arno.namespace import layout, releases
from arno.namespace.history import Call, Release, Result, Run
from arno.namespace.layout import AttemptFolder
from arno.namespace.tombstones import Tombstone
from arno.ref import Ref


@dataclass
class Reach:
    addresses: set[str]
    calls: list[Call] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    releases: dict[str, Release] = field(default_factory=dict)


def reach(archive: Archive, refs: tuple[Ref, ...]) -> Reach:
    """What was made from some Refs: through inputs, or by a flow after it had read one of them."""
    index, storage = archive.index, archive.storage
    runs = {run.id: run for run in index.runs()}
    calls = {run: index.calls(run) for run in runs}
    found, size = Reach({ref.address for ref in refs}), -1
    read_at: dict[str, float] = {}
    while size != len(found.addresses):
        size = len(found.addresses)
        found.addresses.update(output for output, _ in lineage.edges(archive, found.addresses, down=True))
        found.calls = []
        for run in runs.values():
            # A run that never ended did not say what it read, so it is taken to have read each output at once.
            reads = run.reads if run.ended else {c.output.address: c.ended or 0 for c in calls[run.id] if c.output}
            if times := [when for address, when in reads.items() if address in found.addresses]:
                read_at[run.id] = min(times)
            for call in calls[run.id]:
                after = call.state != "reused" and call.started >= read_at.get(run.id, float("inf"))
                if after or any(ref and ref.address in found.addresses for ref in (*call.inputs, call.output)):
                    found.calls.append(call)
                    found.addresses.update([call.output.address] if call.output else [])
    touched = read_at.keys() | {call.run for call in found.calls}
    found.runs = [run for run in runs.values() if run.id in touched]
    for address, release in releases.everything(storage).items():
        if release.run in read_at or any(ref.address in found.addresses for ref in release.parts.values()):
            found.releases[address] = release
    return found


def withdraw(archive: Archive, found: Reach, reason: str) -> None:
    """Safe to repeat, so one that was cut short is finished by running it again."""
    storage, index, save = archive.storage, archive.index, archive.keyring.save
    attempts = {a.address: a for call in found.calls for a in index.attempts(call.key, call.generation)}
    busy = [run.id for run in found.runs if index.is_alive(run.id)] + [
        a.run for a in attempts.values() if a.state == "live"
    ]
    if busy:
        raise Refused(f"Run {busy[0]} is still using it. First: arno cancel {busy[0]}")
    # A page shows the whole of its run, so it may quote the data even where the release was not made from it.
    touched = {run.id for run in found.runs}
    beside = {a: r for a, r in releases.everything(storage).items() if r.run in touched and a not in found.releases}
    for address in [*found.releases, *beside]:
        storage.remove(layout.report(address))
    for address, release in found.releases.items():
        parts = {name: ref.whole() for name, ref in release.parts.items()}
        save(storage, address, erased := release.model_copy(update={"withdrawn": True, "scores": None, "parts": parts}))
        storage.remove(layout.bundle(address))
        index.write(f"release {release.project}/{release.name}", partial(store, document=erased))
    inputs: dict[str, list[str]] = {}
    for output, origin in sorted(lineage.edges(archive, found.addresses, down=False)):
        inputs.setdefault(output, []).append(origin)
    for address in sorted(found.addresses | attempts.keys()):
        folder, attempt = AttemptFolder(address), attempts.get(address)
        tombstone = Tombstone(
            kind="withdrawn",
            address=address,
            user=archive.user,
            time=time.time(),
            reason=reason,
            output=lineage.ref_at(archive, address) if address in found.addresses else None,
            step=attempt.step if attempt else None,
            inputs=tuple(inputs.get(address, ())),
        )
        save(storage, folder.tombstone, tombstone)
        storage.remove(layout.stamps(folder.parent) if layout.is_source(address) else layout.record(folder.parent))
        for name in storage.names(address):
            if f"{address}/{name}" not in (folder.tombstone, folder.entry):
                storage.remove(f"{address}/{name}")
    _erase_messages(archive, found)
    archive.artifacts.cache.clear()
    index.database.purge()
    for release in beside.values():
        if not release.withdrawn:
            with suppress(ArnoError, OSError):
                gathering.keep(archive, release)


def _erase_messages(archive: Archive, found: Reach) -> None:
    """A run's result and the text of its errors may quote the data."""
    for call in (call.model_copy(update={"error": "withdrawn"}) for call in found.calls if call.error):
        archive.save_call(call)
        archive.index.save(call)
    for run in found.runs:
        if archive.storage.stat(address := layout.run_result(archive.root(run.sensitivity), run.id)):
            kept = tuple(pin for pin in archive.result(run).sources if pin.ref.address not in found.addresses)
            archive.keyring.save(archive.storage, address, Result(sources=kept, withdrawn=True))
        if run.error:
            archive.save_run(run := run.model_copy(update={"error": "withdrawn"}))
            archive.index.save(run)

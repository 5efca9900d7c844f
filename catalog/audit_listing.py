"""What `arno audit` lists: the trail's events, and what other signed documents say of the time before it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from arno.address import is_address
from arno.catalog.archive import Archive
from arno.errors import ArnoError, Damaged
from arno.namespace import approvals, audit_chains, layout, releases, withdrawals
from arno.namespace.approvals import Approval, Petition
from arno.namespace.audit import Event
from arno.namespace.audit_chains import CLOCK_SLACK, ChainEntry, ChainFault
from arno.namespace.documents import StoredDocument
from arno.namespace.history import Release, Run
from arno.namespace.layout import Folder
from arno.namespace.manifests import Manifest
from arno.namespace.signing import Untrusted, peek
from arno.namespace.storage import join
from arno.values import Level

COLUMNS = (
    *("time", "user", "action", "what", "detail", "query", "outcome", "run", "zone", "signed_by", "trusted", "project"),
    *("route", "tool", "token", "conversation", "host", "releases", "digests", "chain", "number"),
    *("replica", "target", "prompt_tokens", "answer_tokens"),
)
ACTIONS = (
    *("start", "run", "resume", "cancel", "search", "get", "read", "request", "approve", "refuse"),
    *("declassify", "publish", "withdraw", "lift", "collect"),
    *("offer", "promote", "rollback", "stop", "key", "revoke", "serve", "ask"),
)


@dataclass(frozen=True)
class Traces:
    """The digests and run ids that stand for a file in the audit trail, whose events hold no names of files."""

    files: frozenset[str] = frozenset()  # The digests of its versions, and of the sources that held it.
    results: frozenset[str] = frozenset()  # The digests of what was made from it.
    runs: frozenset[str] = frozenset()  # The runs that used it.

    def are_in(self, row: dict[str, Any]) -> bool:
        """Tell whether an event gave someone the file, or a copy of something that was made from it."""
        if not self.files.isdisjoint(row["digests"]):
            return True
        if row["action"] in ("get", "publish", "serve") and row["digests"]:
            return not self.results.isdisjoint(row["digests"])
        return row["action"] in ("get", "run", "resume") and row["what"] in self.runs


@dataclass(frozen=True)
class Listing:
    events: list[dict[str, Any]]
    faults: list[ChainFault]
    closed: list[Level]  # the zones that this user may not read


def listing(
    archive: Archive,
    since: float = -math.inf,
    user: str | None = None,
    what: str | None = None,
    traces: Traces | None = None,
) -> Listing:
    """Return the audit events since a time, the oldest first, with the trail's faults and the closed zones.

    `user` keeps only one user's events. `what` keeps only those with that action, name, or start of an id or digest. If
    `what` is a file, the file's `traces` tell which events are about the file.
    """
    reading = audit_chains.read(archive.trail, since)
    known = {(entry.event.action, entry.event.what) for entry in reading.entries}
    entries = [*reading.entries, *_unchained(archive, known, since)]
    name_of = cache(lambda address: _name_of_source(archive, address))
    rows: list[dict[str, Any]] = []
    for entry in entries:
        common = {"zone": entry.zone, "project": archive.site.project} | _signer(archive, entry.key_id)
        for row in _rows_of(entry.event):
            if row["time"] < since or user not in (None, row["user"]):
                continue
            row |= common
            if is_address(row["what"]):
                row["what"] = name_of(row["what"])
            if what is None or _is_about(row, what) or (traces and traces.are_in(row)):
                rows.append({name: row.get(name) for name in COLUMNS})
    rows.sort(key=lambda row: row["time"])
    closed: list[Level] = [level for level in archive.storage.closed_zones() if level != "public"]
    return Listing(events=rows, faults=reading.faults, closed=closed)


def _rows_of(event: Event) -> list[dict[str, Any]]:
    """Return the row of an event, or for one that holds requests to a model, a row for each request."""
    row = event.model_dump(mode="json", exclude={"requests"})
    if not event.requests:
        return [row]
    own = {"time", "user", "outcome", "token", "conversation", "replica", "target", "prompt_tokens", "answer_tokens"}
    return [
        row
        | request.model_dump(include=own)
        | {"detail": request.reason, "tool": request.path, "run": None}
        | {"releases": list(filter(None, [request.model])), "digests": list(filter(None, [request.digest]))}
        for request in event.requests
    ]


def _is_about(row: dict[str, Any], word: str) -> bool:
    """Tell whether a word is an event's action, one of the names in the event, or the start of an id or digest."""
    labels = [row["what"], *row["releases"]]
    names = {row["action"], *labels, *(label.partition("@")[0] for label in labels)}
    ids = [each for each in (row["what"], row["run"], *row["digests"]) if each and len(word) >= 6 and "@" not in each]
    return word in names or any(each.startswith(word) for each in ids)


def _signer(archive: Archive, key_id: str | None) -> dict[str, Any]:
    """Return the `signed_by` and `trusted` cells for an event that was signed with a key, or with none."""
    keyring = archive.keyring
    if not key_id:
        return {"signed_by": None, "trusted": False}
    is_own = key_id in keyring.trusted and key_id not in keyring.site_keys
    return {"signed_by": archive.user if is_own else keyring.person(key_id), "trusted": key_id in keyring.trusted}


def _name_of_source(archive: Archive, address: str) -> str:
    """Return the path of a pinned source, or the start of its digest if the path is withdrawn or unknown.

    An event holds only the address, so that the trail keeps no name of a file that is withdrawn.
    """
    if not layout.is_source(address):  # The address is that of the call which opened the files by itself.
        return "files that a step opened"
    with suppress(ArnoError, OSError):
        manifest = Manifest.load(archive.storage, Folder(address).manifest)
        if manifest.location and not manifest.withdrawn:
            return join(manifest.location, manifest.files[0].path if manifest.single else "")
    return address.rpartition("/")[2][:12]


def _unchained(archive: Archive, known: set[tuple[str, str]], since: float) -> Iterator[ChainEntry]:
    """Yield the events that signed documents imply and that are not among the `known` events of the trail.

    Versions of Arno that have no audit trail write only the documents, and may still be in use. A damaged document is
    skipped, and an untrusted one gives an event with no signer.
    """
    storage = archive.storage
    for address, kind in _documents(archive, known):
        stat = storage.stat(address)
        if not stat or stat.modified < since - CLOCK_SLACK:
            continue
        with suppress(Damaged):  # `arno verify` of that run or release reports the damage.
            try:
                document, key_id = archive.keyring.load_signed(storage, address, kind)
            except Untrusted:
                document = peek(storage, address, kind)
                key_id = None
            event = _event_of(archive, address, document)
            if (event.action, event.what) not in known:
                yield ChainEntry(event, key_id, layout.level_of(address))


def _documents(archive: Archive, known: set[tuple[str, str]]) -> Iterator[tuple[str, type[StoredDocument]]]:
    """Yield the address and the kind of each document that implies an event, except known runs and releases."""
    storage = archive.storage
    root = archive.root("internal")
    if storage.is_closed(root):
        return
    for run_id in storage.names(f"{root}/runs"):
        if ("run", run_id) not in known:
            yield layout.run_entry(root, run_id), Run
    for name in releases.names(storage):
        for number, address in releases.versions(storage, name).items():
            if ("publish", f"{name}@{number}") not in known:
                yield address, Release
    kinds: dict[str, type[StoredDocument]] = {"petition": Petition, "answer": Approval}
    kinds |= {"order": withdrawals.Withdrawal, "lift": withdrawals.Lift}
    for address in [*archive.listed("approvals"), *archive.listed("withdrawals")]:
        name = address.rpartition("/")[2].removesuffix(".json")
        if kind := kinds.get(name.partition("-")[0]):
            yield address, kind


def _event_of(archive: Archive, address: str, document: StoredDocument) -> Event:
    """Return the audit event that a stored petition, approval, run, release, withdrawal or lift implies."""
    match document:
        case Petition():
            return approvals.event_of(document)
        case Approval():
            petition = peek(archive.storage, approvals.petition_at(address.rpartition("/")[0]), Petition)
            return approvals.event_of(petition, document)
    assert isinstance(document, Run | Release | withdrawals.Withdrawal | withdrawals.Lift)
    return document.event

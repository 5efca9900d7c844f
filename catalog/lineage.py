"""The graph of what was made from what."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from graphlib import TopologicalSorter
from typing import Any, Literal

import sqlalchemy as sa

from arno.catalog import findings, schema
from arno.catalog.archive import Archive
from arno.catalog.database import BATCH, batches
from arno.catalog.naming import Subject
from arno.encoding import decode, refs_in
from arno.errors import Damaged
from arno.namespace import approvals, layout, tombstones, withheld
from arno.namespace.approvals import Approval, Declassification
from arno.namespace.history import Record
from arno.namespace.layout import Folder
from arno.namespace.manifests import Manifest
from arno.namespace.observations import Finding
from arno.namespace.signing import glance, peek
from arno.namespace.withheld import Withheld
from arno.ref import Ref
from arno.values import Level, Value


class Node(Value):
    id: str
    kind: Literal["release", "step", "source", "declassified"]
    name: str
    digest: str | None = None
    uri: str | None = None
    sensitivity: Level
    state: str = "kept"  # or collected, withdrawn, or unreadable by this user
    inputs: tuple[str, ...] = ()
    details: dict[str, Any] = {}


class Graph(Value):
    subject: str
    direction: Literal["up", "down"]
    roots: tuple[str, ...]
    nodes: tuple[Node, ...]  # each after its inputs


def edges(archive: Archive, addresses: set[str], down: bool) -> set[tuple[str, str]]:
    """Return every edge (output, input) that is reached from some addresses: towards inputs, or `down` to outputs."""
    table = schema.edges

    def walk(connection: sa.Connection) -> set[tuple[str, str]]:
        found: set[tuple[str, str]] = set()
        seen = set(addresses)
        frontier = sorted(addresses)
        while frontier:
            batch = frontier[:BATCH]
            frontier = frontier[BATCH:]
            query = sa.select(table).where(table.c["input" if down else "output"].in_(batch))
            for output, origin in connection.execute(query):
                found.add((output, origin))
                further = output if down else origin
                if further not in seen:
                    seen.add(further)
                    frontier.append(further)
        return found

    return archive.index.read(walk)


def _indexed(archive: Archive, addresses: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Return the step's name and the digest that the catalog has for each address. A source is named by its address."""
    generations = schema.generations.c
    attempts = schema.attempts.c
    found = {address: (address, address.rpartition("/")[2]) for address in addresses if layout.is_source(address)}
    query = sa.select(generations.address, attempts.document["step"].as_string(), generations.digest).outerjoin(
        schema.attempts, (attempts.key == generations.key) & (attempts.generation == generations.generation)
    )
    for batch in batches([address for address in addresses if address not in found]):
        rows = archive.index.read(lambda c: c.execute(query.where(generations.address.in_(batch))).all())  # noqa: B023
        found.update({address: (step or address, digest) for address, step, digest in rows})
    return found


def graph(archive: Archive, subject: Subject, down: bool = False) -> Graph:
    """Return what a subject was made from, or with `down` what was made from it, with each node described in full."""
    found = outline(archive, subject, down)
    describe_one = partial(describe, archive, held=withheld.now(archive.storage))
    return found.model_copy(update={"nodes": tuple(archive.storage.each(describe_one, found.nodes))})


def outline(archive: Archive, subject: Subject, down: bool = False) -> Graph:
    """Return the graph as the catalog alone has it, which is quick. `describe` completes a node from the namespace."""
    start = {ref.address for ref in subject.refs}
    links = edges(archive, start, down)
    inputs: dict[str, list[str]] = {address: [] for address in sorted(start.union(*links))}
    for output, origin in sorted(links):
        inputs[output].append(origin)
    order = list(TopologicalSorter(inputs).static_order())
    indexed = _indexed(archive, order)
    digests = {ref.address: ref.digest for ref in subject.refs}
    nodes = []
    for address in order:
        name, digest = indexed.get(address, (address, ""))
        ref = Ref(address, digests.get(address, digest))
        nodes.append(
            Node(
                id=address,
                kind="source" if layout.is_source(address) else "step",
                name=name,
                digest=ref.digest,
                sensitivity=ref.sensitivity,
                inputs=tuple(inputs[address]),
            )
        )
    own_release = [subject.release] if subject.release else []
    named = archive.index.releases() if down else own_release
    for release in map(withheld.now(archive.storage).describable, named):
        addresses = dict.fromkeys(ref.address for ref in release.parts.values())
        parts = [address for address in addresses if address in inputs]
        if parts:
            details = {
                "run": release.run,
                "user": release.user,
                "created": release.created,
                "parts": sorted(release.parts),
            }
            state = "withdrawn" if release.withdrawn else "kept"
            nodes.append(
                Node(
                    id=release.label,
                    kind="release",
                    name=release.label,
                    sensitivity=release.sensitivity,
                    state=state,
                    inputs=tuple(parts),
                    details=details,
                )
            )
    if down:
        roots = [node.id for node in nodes if node.id in start and not node.inputs]
    else:
        used = {origin for node in nodes for origin in node.inputs}
        roots = [node.id for node in nodes if node.id not in used]
    return Graph(subject=subject.label, direction="down" if down else "up", roots=tuple(roots), nodes=tuple(nodes))


def describe(archive: Archive, node: Node, held: Withheld) -> Node:
    """Return a node with its name, state and details filled in from the namespace. A release is returned as it is.

    A node that `held` covers is only marked as withdrawn. A node whose documents are damaged or closed to this user is
    marked as unreadable.
    """
    if node.kind == "release":
        return node
    if held.covers_address(node.id):
        return node.model_copy(update={"state": "withdrawn", "name": "source" if node.kind == "source" else node.name})
    ref = Ref(node.id, node.digest or "")
    read = _source if node.kind == "source" else _step
    fields: dict[str, Any] = {"name": "?", "state": "unreadable"}
    with suppress(Damaged, PermissionError):
        if tombstone := tombstones.find(archive.storage, ref.address):
            fields |= {"state": tombstone.kind, "name": tombstone.step or "source"}
        fields |= read(archive, ref) | {"state": tombstone.kind if tombstone else "kept"}
    return node.model_copy(update=fields)


def _source(archive: Archive, ref: Ref) -> dict[str, Any]:
    """Return the fields of the node of a source, or of a declassified copy."""
    storage = archive.storage
    folder = Folder(ref.address)
    manifest = Manifest.load(storage, folder.manifest)
    uri = storage.uri(archive.artifacts.locate(ref))
    details: dict[str, Any] = {"files": len(manifest.files), "size": sum(file.size for file in manifest.files)}
    if not storage.stat(folder.origin):
        return {"name": manifest.copy_of or uri, "uri": uri, "details": details}
    origin = peek(storage, folder.origin, Declassification)
    with suppress(Damaged, PermissionError):
        approval = peek(storage, approvals.answer_at(origin.approval), Approval)
        details["approval"] = approval.model_dump(exclude={"format"})
    return {"kind": "declassified", "name": "declassify", "uri": uri, "details": details | {"user": origin.user}}


def _step(archive: Archive, ref: Ref) -> dict[str, Any]:
    """Return the fields of the node of a step's output, from the output's record.

    Raise `Damaged` if the record is of another artifact.
    """
    record = glance(archive.storage, layout.record(Folder(ref.address).parent), Record)
    uri = archive.storage.uri
    if record["output"]["address"] != ref.address:
        raise Damaged(f"{uri(ref.address)} has the record of another artifact.")
    spec = record["spec"]
    attempt = record["attempt"]
    attempts = [attempt]
    if attempt["number"] > 1:
        attempts = [each.to_json() for each in archive.index.attempts(attempt["key"], attempt["generation"])]
    observed = (Finding(*fields) for fields in (record["outcome"].get("observed") or {}).get("findings", ()))
    found = findings.worth_showing(observed, (spec.get("watch") or {}).get("variables", {}))
    details = {
        **{name: record[name] for name in ("user", "committed", "conversation", "tool", "route")},
        **{name: attempt[name] for name in ("key", "generation", "run", "target", "decision", "nodes")},
        "arguments": {
            name: decode(value, lambda ref: f"ref:{ref.digest[:12]}") for name, value in spec["arguments"].items()
        },
        "image": spec.get("image", {}).get("pinned"),
        "lock": spec.get("lock"),
        "ref_arguments": [name for name, value in spec["arguments"].items() if any(refs_in(value))],
        "code": {
            "function": "{module}.{name}".format(**spec["function"]),
            "digest": spec["code_digest"],
            "version": spec["version"],
            "snapshot": spec["code"] and uri(spec["code"]["address"]),
        },
        "libraries": record["outcome"]["libraries"],
        "found": [{"kind": each.kind, "name": each.name, "state": each.state} for each in found],
        "staged": spec["staged"],
        "checkpoints": [
            {"attempt": each["number"], "number": note["number"], "uri": uri(note["address"])}
            for each in attempts
            for note in each["checkpoints"]
        ],
    }
    return {"name": spec["step"], "uri": uri(Folder(ref.address).out), "details": details}

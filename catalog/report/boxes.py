"""A report draws the lineage of one run's steps and their direct inputs, in a bounded number of boxes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

from arno.catalog.archive import Archive
from arno.catalog.lineage import Graph, Node
from arno.catalog.report.timing import ReportedCall
from arno.errors import ArnoError
from arno.namespace import layout, tombstones
from arno.namespace.approvals import Declassification
from arno.namespace.history import Release
from arno.namespace.layout import Folder
from arno.namespace.signing import peek
from arno.ref import Ref
from arno.values import Level, highest, within

MAX_STEPS = 20
MAX_INPUTS = 8
MAX_ALIKE = 4


def graph(archive: Archive, steps: Sequence[ReportedCall], releases: Sequence[Release], level: Level) -> Graph:
    """Return the graph to draw on a report. An input that is more sensitive than `level` is drawn without its name."""
    boxes = _boxes(steps)
    box_of: dict[str, str] = {}  # This maps the address of an artifact to the box that stands for it.
    used: dict[str, list[Ref]] = {}
    for box, group in boxes.items():
        box_of |= {step.call.output.address: box for step in group if step.call.output}
        used[box] = [ref for step in group for ref in step.call.inputs]
    for release in releases:
        used[release.label] = [ref.whole() for ref in release.parts.values()]
    uses = Counter[Ref]()
    for refs in used.values():
        uses.update(ref for ref in refs if ref.address not in box_of)
    outside = [ref for ref, _ in uses.most_common()]
    shown = outside if len(outside) <= MAX_INPUTS else outside[: MAX_ALIKE - 1]
    nodes = {ref.address: _input(archive, ref, level, box_of) for ref in shown}
    rest = outside[len(shown) :]
    if rest:
        sensitivity = highest(ref.sensitivity for ref in rest)
        nodes["inputs"] = Node(id="inputs", kind="source", name=f"{len(rest):,} more inputs", sensitivity=sensitivity)
    box_of |= {ref.address: ref.address for ref in shown} | {ref.address: "inputs" for ref in rest}
    inputs = {box: tuple(dict.fromkeys(box_of[ref.address] for ref in refs)) for box, refs in used.items()}
    nodes |= {box: _step(box, group, inputs[box]) for box, group in boxes.items()}
    for release in releases:
        nodes[release.label] = Node(
            id=release.label,
            kind="release",
            name=release.label,
            sensitivity=release.sensitivity,
            state="withdrawn" if release.withdrawn else "kept",
            inputs=inputs[release.label],
        )
    return Graph(subject="report", direction="up", roots=(), nodes=_ordered(nodes))


def _boxes(steps: Sequence[ReportedCall]) -> dict[str, list[ReportedCall]]:
    """Return the steps of each box. Many steps of one name share a box, and of too many boxes the middle ones merge."""
    uses = Counter(step.call.name for step in steps)
    boxes: defaultdict[str, list[ReportedCall]] = defaultdict(list)
    for number, step in enumerate(steps):
        box = f"steps {step.call.name}" if uses[step.call.name] > MAX_ALIKE else f"step {number}"
        boxes[box].append(step)
    if len(boxes) > MAX_STEPS:
        middle = list(boxes)[MAX_STEPS // 2 : 1 - MAX_STEPS // 2]
        boxes[middle[0]] = [step for merged in middle for step in boxes[merged]]
        for box in middle[1:]:
            del boxes[box]
    return boxes


def _step(box: str, group: list[ReportedCall], inputs: tuple[str, ...]) -> Node:
    """Return the node for a box that holds one step or several."""
    calls = [step.call for step in group]
    names = {call.name for call in calls}
    targets = {call.target for call in calls if call.target}
    if len(calls) == 1:
        name = group[0].label
    elif len(names) == 1:
        name = f"{calls[0].name} ({len(calls):,} steps)"
    else:
        name = f"{len(calls):,} more steps"
    return Node(
        id=box,
        kind="step",
        name=name,
        digest=calls[0].output.digest if len(calls) == 1 and calls[0].output else None,
        sensitivity=highest(call.sensitivity for call in calls),
        state=next((call.state for call in calls if call.state not in ("done", "reused")), "kept"),
        inputs=inputs,
        details={"target": f"{len(targets)} targets" if len(targets) > 1 else next(iter(targets), None)},
    )


def _input(archive: Archive, ref: Ref, level: Level, box_of: dict[str, str]) -> Node:
    """Return the node for an input that no step of this run made."""
    is_source = layout.is_source(ref.address)
    storage = archive.storage
    node = Node(
        id=ref.address,
        kind="source" if is_source else "step",
        name="source" if is_source else "earlier artifact",
        digest=ref.digest,
        sensitivity=ref.sensitivity,
    )
    if within(ref.sensitivity, level):
        with suppress(ArnoError, OSError):
            if tombstone := tombstones.find(storage, ref.address):
                return node.model_copy(update={"state": tombstone.kind})
            if not is_source:
                return node.model_copy(update={"name": f"earlier {archive.record(ref).spec.step}"})
            origin_file = Folder(ref.address).origin
            if storage.stat(origin_file):
                origin = box_of.get(peek(storage, origin_file, Declassification).input.address)
                inputs = (origin,) if origin else ()
                return node.model_copy(update={"kind": "declassified", "name": "declassify", "inputs": inputs})
            name = archive.artifacts.manifest(ref).copy_of or storage.uri(archive.artifacts.locate(ref))
            return node.model_copy(update={"name": name})
    return node


def _ordered(nodes: dict[str, Node]) -> tuple[Node, ...]:
    """Return the nodes with each after its inputs. Sharing boxes can make a loop, whose line back is left out."""
    placed: dict[str, Node] = {}
    while waiting := [node for node in nodes.values() if node.id not in placed]:
        ready = (node for node in waiting if set(node.inputs) <= {node.id, *placed})
        node = next(ready, waiting[0])
        inputs = tuple(origin for origin in node.inputs if origin in placed)
        placed[node.id] = node.model_copy(update={"inputs": inputs})
    return tuple(placed.values())

"""Keeping the pods of one job on different nodes, and within one NVLink partition if they need an interconnect."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from arno.backends.kubernetes import capacity
from arno.backends.kubernetes.cluster import Json
from arno.backends.protocol import Barred, Busy
from arno.placement.load import Share
from arno.values import counted

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True)
class Partitions:
    """The node label that names NVLink partitions, and those that a job may take. With none, it may take any."""

    label: str
    names: tuple[str, ...] = ()


def choose(
    share: Share, spec: Json, nodes: list[Json], pods: list[Json], labels: Sequence[str], gpu: str, may_queue: bool
) -> Partitions | None:
    """Return the partitions that have room for all the pods of a job, or None if the job may take any nodes.

    `spec` is that of one of its pods, and `pods` are those that take up room now. Raise `Barred` if the job could never
    fit. If it does not fit now, raise `Busy`, or with `may_queue` return the partitions that are large enough.
    """
    usable = [node for node in nodes if capacity.could_hold(node, spec)]
    if len(usable) < share.nodes:
        raise Barred(f"The job needs {share.nodes} nodes, and only {len(usable)} could hold one of its pods.")
    free = [node for node in usable if any(room.holds(share.each) for room in capacity.free_on([node], pods, gpu))]
    label = label_in_use(usable, labels) if share.needs_interconnect else None
    if not label:
        if len(free) < share.nodes and not may_queue:
            raise Busy(f"only {len(free)} of the {share.nodes} nodes that it needs have room")
        return None
    sizes = _sizes(usable, label)
    large_enough = sorted(name for name, size in sizes.items() if size >= share.nodes)
    if not large_enough:
        largest = counted(max(sizes.values()), "such node")
        raise Barred(f"The job needs {share.nodes} nodes in one NVLink partition, and the largest has {largest}.")
    with_room = sorted(name for name, size in _sizes(free, label).items() if size >= share.nodes)
    if not (with_room or may_queue):
        raise Busy(f"no NVLink partition has room on {share.nodes} nodes")
    return Partitions(label, tuple(with_room or large_enough))


def _labels_of(node: Json) -> dict[str, str]:
    return node["metadata"].get("labels", {})


def label_in_use(nodes: list[Json], labels: Sequence[str]) -> str | None:
    """Return the first of `labels` that any of the nodes has, or None if they are in no partitions."""
    return next((label for label in labels if any(label in _labels_of(node) for node in nodes)), None)


def _sizes(nodes: list[Json], label: str) -> Counter[str]:
    """Return how many of the nodes each partition has."""
    return Counter(_labels_of(node)[label] for node in nodes if label in _labels_of(node))


def affinity(own_labels: dict[str, str], partitions: Partitions | None) -> Json:
    """Return the affinity of the pods that have `own_labels`: one to a node, and all in one of the partitions."""
    siblings = {"labelSelector": {"matchLabels": own_labels}}
    rules: Json = {"podAntiAffinity": {_REQUIRED: [siblings | {"topologyKey": "kubernetes.io/hostname"}]}}
    if partitions:
        rules["podAffinity"] = {_REQUIRED: [siblings | {"topologyKey": partitions.label}]}
    return rules


def confine(spec: Json, partitions: Partitions) -> Json:
    """Return a pod's spec that allows only the nodes of some partitions, within any node affinity that the site gives.

    Otherwise the job's first pod might take a partition that has no room for the rest.
    """
    rule = {"key": partitions.label, "operator": "In", "values": list(partitions.names)}
    of_nodes = spec["affinity"].get("nodeAffinity", {})
    terms = of_nodes.get(_REQUIRED, {}).get("nodeSelectorTerms") or [{}]  # Any one of the terms suffices.
    narrowed = [term | {"matchExpressions": [*term.get("matchExpressions", ()), rule]} for term in terms]
    of_nodes = of_nodes | {_REQUIRED: {"nodeSelectorTerms": narrowed}}
    return spec | {"affinity": spec["affinity"] | {"nodeAffinity": of_nodes}}


def span(names: Sequence[str], nodes: list[Json], labels: Sequence[str]) -> str | None:
    """Return in words the NVLink partitions of the nodes with some names, or None if they are in none."""
    own = [node for node in nodes if node["metadata"]["name"] in names]
    if not (label := label_in_use(own, labels)):
        return None
    touched = sorted({_labels_of(node).get(label, "none") for node in own})
    if len(touched) == 1:
        return f"within the NVLink partition {touched[0]}"
    return f"spans {len(touched)} NVLink partitions: {', '.join(touched)}"

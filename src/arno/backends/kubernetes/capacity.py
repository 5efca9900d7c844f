"""What nodes and quotas have room for, now and at best."""

import math
from collections import Counter
from collections.abc import Iterable

from arno.backends.kubernetes.cluster import Json
from arno.placement.load import Room

_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")


def amounts(stated: Json | None) -> dict[str, float]:
    """Return Kubernetes' quantities, such as `500m` or `2Gi`, as plain numbers by the name of each resource."""
    from kubernetes.utils import parse_quantity

    return {name: float(parse_quantity(value)) for name, value in (stated or {}).items()}


def requested(spec: Json) -> Counter[str]:
    """Return the room that the containers of a pod request."""
    found = Counter[str]()
    for container in spec["containers"]:
        found.update(amounts(container.get("resources", {}).get("requests")))
    return found


def suits(node: Json, spec: Json) -> bool:
    """Tell whether a node suits a pod, by the node's labels and by its lasting taints."""

    def is_tolerated(taint: Json) -> bool:
        return any(
            each.get("key") in (None, taint["key"])
            and each.get("effect") in (None, taint["effect"])
            and (each.get("operator") == "Exists" or each.get("value") == taint.get("value"))
            for each in spec.get("tolerations", ())
        )

    taints = (each for each in node["spec"].get("taints", ()) if not each["key"].startswith(_PASSING_TAINTS))
    has_labels = spec.get("nodeSelector", {}).items() <= node["metadata"].get("labels", {}).items()
    return has_labels and all(taint["effect"] == "PreferNoSchedule" or is_tolerated(taint) for taint in taints)


def could_hold(node: Json, spec: Json) -> bool:
    """Tell whether a node could hold a pod if the node were empty.

    A node that is not ready may have forgotten its GPUs, so its size is not checked.
    """
    has = amounts(node["status"].get("allocatable"))
    fits = all(has.get(name, 0) >= amount for name, amount in requested(spec).items())
    return suits(node, spec) and (fits or not _is_ready(node))


def _is_ready(node: Json) -> bool:
    """Tell whether a node's `Ready` condition is true."""
    return any(each["type"] == "Ready" and each["status"] == "True" for each in node["status"].get("conditions", ()))


def free_on(nodes: Iterable[Json], pods: list[Json], gpu: str) -> list[Room]:
    """Return the room that `pods` leave on each node that is ready and takes new pods. `gpu` names the GPU resource."""
    used: dict[str, Counter[str]] = {}
    for pod in pods:
        used.setdefault(pod["spec"].get("nodeName"), Counter()).update(requested(pod["spec"]))
    found = []
    for node in nodes:
        if _is_ready(node) and not node["spec"].get("unschedulable"):
            has = amounts(node["status"].get("allocatable"))
            taken = used.get(node["metadata"]["name"], Counter())
            found.append(Room(*(has.get(name, 0) - taken[name] for name in ("cpu", "memory", gpu))))
    return found


def quota_left(quotas: list[Json], gpu: str, if_unused: bool = False) -> Room:
    """Return the least room that any of a namespace's quotas leaves.

    A quota with scopes may not apply to Arno's jobs, and is passed over. `gpu` is the name of the GPUs as a resource.
    With `if_unused`, return the room that the quotas would leave if nothing were using them.
    """
    left = dict.fromkeys(("cpu", "memory", gpu), math.inf)
    for quota in (each for each in quotas if not {"scopes", "scopeSelector"} & each["spec"].keys()):
        used = {} if if_unused else amounts(quota.get("status", {}).get("used"))
        for name, most in amounts(quota["spec"].get("hard")).items():
            if (resource := name.removeprefix("requests.").removeprefix("limits.")) in left:
                left[resource] = min(left[resource], most - used.get(name, 0))
            elif name in ("pods", "count/pods") and most <= used.get(name, 0):
                left["cpu"] = 0
    return Room(*left.values())


def within(rooms: list[Room], quota: Room) -> list[Room]:
    """Cut the nodes' free room down to a quota. The nodes with the most to give get the quota first."""
    found = []
    for room in sorted(rooms, key=lambda room: (-room.gpus, -room.cpus)):
        given = Room(*(max(0, min(*pair)) for pair in zip(vars(room).values(), vars(quota).values(), strict=True)))
        quota = Room(quota.cpus - given.cpus, quota.memory - given.memory, quota.gpus - given.gpus)
        found.append(given)
    return found

"""What a target has free, and what a step would take of it."""

import math
from dataclasses import dataclass, replace

from arno.needs import Needs
from arno.site.site_file import Target


@dataclass(frozen=True)
class Room:
    """Cores, memory and GPUs on one node."""

    cpus: float
    memory: float
    gpus: float

    def holds(self, other: "Room") -> bool:
        """Tell whether this room has at least as many cores, as much memory and as many GPUs as `other`."""
        return self.cpus >= other.cpus and self.memory >= other.memory and self.gpus >= other.gpus


@dataclass(frozen=True)
class Load:
    """The free room on each node of a target, or the reason why the target cannot be reached."""

    free: tuple[Room, ...] = ()
    down: str | None = None  # why the target cannot be reached
    login: str | None = None  # how to log in, if a login is what is missing


@dataclass(frozen=True)
class Share:
    """What one job takes of a target: its nodes, its GPUs in all, and the room on `each` node."""

    nodes: int
    gpus: int
    each: Room
    holds_cores: bool = True  # False if other jobs may use its cores too.
    needs_interconnect: bool = False  # True if it has several nodes, and those need NVLink or a fast fabric.

    @property
    def held(self) -> Room:
        """The room on each node that the job keeps from other jobs."""
        return self.each if self.holds_cores else replace(self.each, cpus=0)


def share(needs: Needs, target: Target) -> Share:
    """Return what a job with these needs would take of a target."""
    gpus = needs.gpus if target.gpus else 0
    nodes = max(needs.nodes, math.ceil(gpus / target.gpus) if gpus else 1)
    per_node = math.ceil(gpus / nodes)
    cpus = max(needs.cpus, math.ceil((needs.ranks or 1) / nodes))
    memory = needs.memory + (needs.gpu_memory * per_node if target.unified_memory else 0)
    if not memory and target.traits.names_memory:  # Otherwise the job might be given a whole node's memory.
        memory = min(cpus * target.default_memory, target.memory)
    holds_cores = not (needs.shares_cores and target.traits.one_machine)
    return Share(nodes, gpus, Room(cpus, memory, per_node), holds_cores, needs.interconnect and nodes > 1)


def is_busy(wanted: Share, load: Load) -> bool:
    """Tell whether too few nodes have room for a job of this share."""
    return sum(room.holds(wanted.held) for room in load.free) < wanted.nodes


def slots(wanted: Share, load: Load) -> int:
    """Return how many jobs of this share fit in the free room."""

    def on_node(room: Room) -> int:
        pairs = ((room.cpus, wanted.held.cpus), (room.memory, wanted.held.memory), (room.gpus, wanted.held.gpus))
        return max(0, min((int(free // each) for free, each in pairs if each), default=1))

    if wanted.nodes > 1:
        return sum(room.holds(wanted.held) for room in load.free) // wanted.nodes
    return sum(map(on_node, load.free))


def less(load: Load, taken: Share) -> Load:
    """Return the load that is left once one more job has started.

    If no node has room for the job, nothing is taken off.
    """
    free = []
    nodes = taken.nodes
    for room in load.free:
        if nodes and room.holds(taken.held):
            nodes -= 1
            room = Room(room.cpus - taken.held.cpus, room.memory - taken.held.memory, room.gpus - taken.held.gpus)
        free.append(room)
    return replace(load, free=tuple(free))

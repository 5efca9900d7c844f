"""Reading what `sinfo` says of a partition's nodes."""

import re

from arno.backends.slurm.slurm_commands import rows
from arno.placement.load import Room

LOAD_FIELDS = "NodeList:200|,StateLong:40|,CPUsState:40|,Memory:20|,AllocMem:20|,Gres:200|,GresUsed:200|,Available:10"


def free_rooms(text: str) -> tuple[Room, ...]:
    """Return the free room of each node that is in service."""
    return tuple(
        {
            node: Room(int(cpus.split("/")[1]), (int(memory) - int(taken)) * 2**20, gpus_in(gres) - gpus_in(used))
            for node, state, cpus, memory, taken, gres, used, available in rows(text, 8)
            if available == "up" and re.fullmatch(r"(idle|mixed|allocated|completing|planned|reserved)[+~#%-]?", state)
        }.values()
    )


def gpus_in(gres: str) -> int:
    """Return the number of GPUs in a list of Slurm's generic resources, such as 4 for "gpu:a100:4(S:0-1)"."""
    return sum(map(int, re.findall(r"gpu(?::[^:,]+)??:(\d+)(?=[(,]|$)", gres)))

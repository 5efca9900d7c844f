"""Keeping a Slurm job within the fewest switches or NVLink blocks."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from arno.values import counted


def expand(hostlist: str) -> list[str]:
    """Return the single names of the hosts in a list such as `xe[1-2,07],dgx1`."""
    names = []
    for item in re.findall(r"(?:[^,\[\s]|\[[^\]]*\])+", hostlist):
        if not (match := re.fullmatch(r"([^\[]*)\[([^\]]*)\](.*)", item)):
            names.append(item)
            continue
        for span in match[2].split(","):
            first, _, last = span.partition("-")
            for number in range(int(first), int(last or first) + 1):
                names += expand(f"{match[1]}{number:0{len(first)}}{match[3]}")
    return names


@dataclass(frozen=True)
class Topology:
    kind: Literal["switch", "block"]
    groups: dict[str, frozenset[str]]  # leaf switches, or base blocks

    @classmethod
    def parse(cls, text: str) -> "Topology":
        """Read the output of `scontrol show topology`."""
        rows = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in text.splitlines()]
        blocks = {row["BlockName"]: row["Nodes"] for row in rows if "BlockName" in row and "Nodes" in row}
        leaves = {row["SwitchName"]: row["Nodes"] for row in rows if row.get("Level") == "0" and "Nodes" in row}
        groups = {name: frozenset(expand(nodes)) for name, nodes in (blocks or leaves).items()}
        return cls("block" if blocks else "switch", groups)

    def flags(self, nodes: int, partition: Iterable[str], version: tuple[int, ...]) -> list[str]:
        """Return the options of sbatch that ask for the fewest groups that can hold `nodes` of a partition's nodes.

        The result is empty for a job of one node, if the groups cannot hold the job, or if Slurm's `version` is too old
        to be asked for blocks.
        """
        usable = set(partition)
        sizes = sorted((len(group & usable) for group in self.groups.values()), reverse=True)
        if nodes < 2 or sum(sizes) < nodes:
            return []
        if self.kind == "switch":
            return [f"--switches={next(n for n in range(1, len(sizes) + 1) if sum(sizes[:n]) >= nodes)}"]
        if version < (24, 5):  # blocks are honoured, but there is no --segment yet
            return []
        fitting = (s for s in range(nodes, 0, -1) if nodes % s == 0 and sum(size // s for size in sizes) * s >= nodes)
        return [f"--segment={next(fitting)}"]

    def span(self, nodes: Iterable[str]) -> str | None:
        """Return a note if the nodes lie in more than one group."""
        given = set(nodes)
        touched = sorted(name for name, group in self.groups.items() if group & given)
        return f"spans {counted(len(touched), self.kind)}: {', '.join(touched)}" if len(touched) > 1 else None

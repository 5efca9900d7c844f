"""Writing a site file's targets from what a cluster says of its partitions, nodes, accounts and limits."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from arno.backends.slurm.nodes import gpus_in
from arno.backends.slurm.slurm_commands import Commands, rows
from arno.backends.slurm.topology import expand
from arno.errors import Refused
from arno.system.waiting import Away

# Slurm knows a GPU's type, and not its memory. Where a type comes in several sizes, this is the least.
_GPU_GIGABYTES = {"b200": 180, "h200": 141, "h100": 80, "a100": 40, "l40": 48, "a40": 48, "a30": 24, "v100": 16}
_UNKNOWN_GIGABYTES = 16


class DiscoveredNode(NamedTuple):
    cpus: int
    megabytes: int
    gres: str
    arch: str


class Association(NamedTuple):
    account: str
    partition: str
    qos: list[str]  # the default first
    minutes: int | None


@dataclass
class Table:
    """The keys of one target for the site file, with remarks on some of them."""

    keys: dict[str, Any]
    remarks: dict[str, str] = field(default_factory=dict)

    def text(self, name: str) -> str:
        """Return the TOML table `[targets.NAME]`, with the remarks as comments and without keys whose value is None."""
        lines = [f"[targets.{name if re.fullmatch(r'[A-Za-z0-9_-]+', name) else json.dumps(name)}]"]
        for key, value in self.keys.items():
            remark = f"  # {self.remarks[key]}" if key in self.remarks else ""
            lines += [f"{key} = {json.dumps(value)}{remark}"] if value is not None else []
        lines.append('# envs.default.python = "/opt/arno/bin/python"  # a Python with Arno, on its nodes')
        return "\n".join(lines) + "\n"


def minutes_in(limit: str) -> int | None:
    """Return the minutes in `[days-]hours:minutes:seconds`. Any other text means that there is no limit."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):\d+", limit)
    return max(1, int(match[1] or 0) * 1440 + int(match[2]) * 60 + int(match[3])) if match else None


def _records(text: str) -> list[dict[str, str]]:
    """Parse each line of `Key=value` pairs that `scontrol` prints into a dictionary."""
    return [dict(re.findall(r"(\w+)=(\S*)", line)) for line in text.splitlines() if "=" in line]


def _allows(partition: dict[str, str], kind: str, name: str) -> bool:
    """Tell whether a partition accepts an account or a QOS. `kind` is `Accounts` or `Qos`."""
    allowed, denied = (partition.get(f"{word}{kind}", "").split(",") for word in ("Allow", "Deny"))
    return name not in denied and (allowed in (["ALL"], [""]) or name in allowed)


class DiscoveredCluster:
    def __init__(self, ssh: Sequence[str]) -> None:
        self.ssh = ssh
        commands = Commands(ssh[-1] if ssh else "this machine", ssh)
        self.partitions = _records(commands.ask("scontrol --oneliner show partition"))
        self.nodes = {
            each["NodeName"]: DiscoveredNode(
                int(each["CPUTot"]), int(each["RealMemory"]), each["Gres"], each.get("Arch", "")
            )
            for each in _records(commands.ask("scontrol --oneliner show node"))
        }
        self.associations: list[Association] = []
        # The time limit of each QOS, and the smallest job that it takes.
        self.qos: dict[str, tuple[int | None, str]] = {}
        with suppress(Away, Refused):  # accounting may be off
            self._read_accounting(commands)

    def _read_accounting(self, commands: Commands) -> None:
        """Ask `sacctmgr` for the user's associations, the default account first, and each QOS's limits. Keep both."""
        show = "sacctmgr --noheader --parsable2 show"
        preferred = commands.ask(f'{show} user "$(id -un)" format=DefaultAccount').strip()
        cluster = "cluster=$(scontrol show config | sed -n 's/^ClusterName *= *//p')"
        own = commands.ask(f'{show} assoc user="$(id -un)" {cluster} format=Account,Partition,DefaultQOS,QOS,MaxWall')
        for account, partition, default, others, wall in sorted(rows(own, 5), key=lambda row: row[0] != preferred):
            names = sorted(others.split(","), key=lambda name: name != (default or "normal"))
            self.associations.append(Association(account, partition, names, minutes_in(wall)))
        limits = rows(commands.ask(f"{show} qos format=Name,MaxWall,MinTRES"), 3)
        self.qos = {name: (minutes_in(wall), least) for name, wall, least in limits}

    def targets(self) -> tuple[dict[str, Table], list[str]]:
        """Return a target for each usable partition, the default first, and a note on each partition left out."""
        tables = {}
        passed_over = []
        for partition in sorted(self.partitions, key=lambda each: each["Default"] != "YES"):
            name = partition["PartitionName"]
            nodes = [self.nodes.get(node) for node in expand(partition["Nodes"])]
            usable = [
                (each, qos)
                for each in self.associations
                for qos in each.qos
                if each.partition in ("", name)
                and _allows(partition, "Accounts", each.account)
                and _allows(partition, "Qos", qos)
            ]
            if partition["State"] != "UP" or not any(nodes):
                passed_over.append(f"{name} is left out, as it is closed or has no nodes.")
            elif self.associations and not usable:
                passed_over.append(f"{name} is left out, as it takes none of your accounts and QOS.")
            else:
                tables[name] = self._table(partition, Counter(filter(None, nodes)), usable)
        return tables, passed_over

    def _table(
        self, partition: dict[str, str], kinds: Counter[DiscoveredNode], usable: list[tuple[Association, str]]
    ) -> Table:
        """Return a target for a partition, from the commonest kind of node and the first usable account and QOS."""
        (node, count) = kinds.most_common(1)[0]
        (association, qos) = usable[0] if usable else (None, None)
        walls = [minutes_in(partition["MaxTime"]), association and association.minutes]
        limits = [self.qos[name] for name in (qos, partition.get("QoS")) if name in self.qos]
        most_nodes, most_memory = (partition.get(key, "") for key in ("MaxNodes", "MaxMemPerNode"))
        table = Table(
            {
                "kind": "slurm",
                "ssh": (self.ssh[0] if len(self.ssh) == 1 else list(self.ssh)) or None,
                "partition": partition["PartitionName"],
                "account": association and association.account,
                "qos": qos,
                "arch": "arm64" if node.arch == "aarch64" else "amd64",
                "nodes": min(count, int(most_nodes)) if most_nodes.isdigit() else count,
                "cpus": node.cpus,
                "memory": f"{min(node.megabytes, int(most_memory)) if most_memory.isdigit() else node.megabytes}MiB",
                "max_minutes": min(filter(None, [*walls, *(wall for wall, _ in limits)]), default=None),
            }
        )
        if len(kinds) > 1:
            table.remarks["nodes"] = f"its commonest kind, of {kinds.total()} nodes in all"
        for key, names in (("account", [each.account for each, _ in usable]), ("qos", [name for _, name in usable])):
            if others := [name for name in dict.fromkeys(names) if name != table.keys[key]]:
                table.remarks[key] = f"or {', '.join(others)}"
        if least := ", ".join(filter(None, (least for _, least in limits))):
            table.remarks["partition"] = f"it takes only jobs of at least {least}"
        if gpus := gpus_in(node.gres):
            kind = typed[0] if len(typed := re.findall(r"gpu:([^:,(]+):\d", node.gres)) == 1 else ""
            known = next((size for name, size in _GPU_GIGABYTES.items() if name in kind.lower()), _UNKNOWN_GIGABYTES)
            size = int(named[1]) if (named := re.search(r"(\d+)gb?\b", kind.lower())) else known
            table.keys |= {"gpus": gpus, "gres": f"gpu:{kind}".rstrip(":"), "gpu_memory": f"{size}GB"}
            table.remarks["gpu_memory"] = "a guess, which arno site check compares with the GPU"
        table.keys["interconnect"] = False
        table.remarks["interconnect"] = "true if it has NVLink or a fast fabric, which Slurm does not say"
        return table

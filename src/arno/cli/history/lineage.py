"""`arno lineage`."""

import argparse
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from arno.catalog import findings, naming
from arno.catalog import lineage as lineages
from arno.catalog.archive import Archive
from arno.catalog.lineage import Graph, Node
from arno.cli import common_flags
from arno.cli.printing import output
from arno.governance import restricted_reads
from arno.namespace import withheld
from arno.text import printable
from arno.values import counted, show_size

_MOST_ALIKE, _SAMPLES = 20, 3


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", metavar="WHAT", help=common_flags.SUBJECT)
    parser.add_argument("--down", action="store_true", help="show what was made from it")
    parser.add_argument("--svg", metavar="FILE", help="draw it")


def lineage(arguments: argparse.Namespace) -> None:
    archive = Archive(arguments.site)
    subject = naming.resolve(archive, arguments.what)
    is_for_terminal = not arguments.svg and not arguments.json
    graph = (lineages.outline if is_for_terminal else lineages.graph)(archive, subject, arguments.down)
    restricted_reads.record_lineage(archive, subject.label, (node.sensitivity for node in graph.nodes))
    if is_for_terminal:
        print(printable("\n".join(_tree(archive, graph)) or f"{subject.label} made nothing."))
        return
    if arguments.svg:
        from arno.catalog.lineage_svg import svg

        Path(arguments.svg).write_text(svg(graph), encoding="utf-8")
    if arguments.json:
        output.document(dict(graph) | {"nodes": [vars(node) for node in graph.nodes]}, is_plain=True)
    else:
        print(f"Wrote {arguments.svg}")


def _facts(node: Node) -> list[str]:
    details = node.details
    if node.kind == "source":
        return [f"{counted(details['files'], 'file')}, {show_size(details['size'])}"] if details else []
    if approval := details.get("approval"):
        return [f"approved by {approval['approver']}: {approval['reason']}"]
    if node.kind != "step" or not details:
        return []
    code, decision = details["code"], details["decision"]
    reason = next(verdict["reason"] for verdict in decision["considered"] if verdict["target"] == details["target"])
    plain = {name: value for name, value in details["arguments"].items() if name not in details["ref_arguments"]}
    return [
        f"run {details['run']} by {details['user']}, {output.when(details['committed'])}",
        f"on {details['target']}: {reason}",
        f"code {code['function']}, " + (f"version {code['version']}" if code["version"] else code["digest"][:12]),
        *([f"in {details['image']}"] if details["image"] else []),
        *([f"with {json.dumps(plain, ensure_ascii=False):.200}"] if plain else []),
        *findings.sentences(details["found"]),
        *([counted(len(details["checkpoints"]), "checkpoint")] if details["checkpoints"] else []),
    ]


def _tree(archive: Archive, graph: Graph) -> list[str]:
    """Of an outline. Only the nodes that are shown are read from the namespace."""
    nodes, lines, shown = {node.id: node for node in graph.nodes}, [], set()
    children: dict[str, list[str]] = {node.id: [] for node in graph.nodes}
    for node in graph.nodes:
        for origin in node.inputs:
            children[origin].append(node.id) if graph.direction == "down" else children[node.id].append(origin)

    def few(names: Sequence[str]) -> list[str]:
        """Of many calls of one step, only the first. In place of the rest comes a line that counts them."""
        total, seen, found = Counter(nodes[name].name for name in names), Counter[str](), []
        for name in names:
            seen[step := nodes[name].name] += 1
            if total[step] <= _MOST_ALIKE or seen[step] <= _SAMPLES:
                found.append(name)
            elif seen[step] == _SAMPLES + 1:
                found.append(f"and {total[step] - _SAMPLES:,} more of {step}, which --json lists")
        return found

    held = withheld.now(archive.storage)
    stack = [(root, "", "") for root in reversed(few(graph.roots))]
    while stack:
        name, branch, indent = stack.pop()
        if name not in nodes:
            lines.append(branch + name)
            continue
        node, below = lineages.describe(archive, nodes[name], held), few(children[name])
        marks = [
            (node.digest or "")[:12],
            node.sensitivity,
            "" if node.state == "kept" else node.state,
            "as above" if name in shown else "",
        ]
        lines.append(f"{branch}{node.name}  ({', '.join(filter(None, marks))})")
        if name not in shown:
            shown.add(name)
            lines += [f"{indent}{'│' if below else ' '}   {fact}" for fact in _facts(node)]
            for number, child in enumerate(reversed(below)):
                stack.append((child, indent + ("├─ " if number else "└─ "), indent + ("│  " if number else "   ")))
    return lines

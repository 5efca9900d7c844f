"""`arno lineage` shows what something was made from, or what was made from it, as a tree, a drawing or JSON."""

import argparse
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from arno.catalog import by_contents, findings, restricted_reads
from arno.catalog import lineage as lineages
from arno.catalog.archive import Archive
from arno.catalog.calls import labelled_calls
from arno.catalog.lineage import Graph, Node
from arno.cli import common_flags
from arno.cli.printing import output
from arno.cli.printing.saving import save_copy
from arno.errors import Withdrawn, some
from arno.namespace import withheld
from arno.text import printable
from arno.values import counted, show_size

_MOST_ALIKE = 20  # The tree lists up to this many calls of one step side by side.
_SAMPLES = 3  # If there are more, it lists only this many.
_WIDEST_INDENT = 36  # This many columns are twelve levels of the tree.


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", metavar="WHAT", help=f"{common_flags.SUBJECT}; or any file, by its contents")
    parser.add_argument("--down", action="store_true", help="show what was made from it")
    parser.add_argument("--svg", metavar="FILE", help="draw it")


def lineage(arguments: argparse.Namespace) -> None:
    """Print the ancestors of something, or with --down the descendants, as a tree or JSON, or draw them as SVG.

    Reading a lineage with restricted nodes is recorded in the audit trail.
    """
    archive = Archive(arguments.site)
    subject, copies = by_contents.trace(archive, arguments.what, arguments.down)
    is_for_terminal = not arguments.svg and not arguments.json
    make_graph = lineages.outline if is_for_terminal else lineages.graph
    graph = make_graph(archive, subject, arguments.down)
    restricted_reads.record_lineage(archive, subject.label, (node.sensitivity for node in graph.nodes))
    if is_for_terminal:
        for line in _holders(archive, graph, subject.label, copies):
            print(printable(line))
        print(printable("\n".join(_tree(archive, graph)) or f"{subject.label} made nothing."))
        return
    if arguments.svg:
        from arno.catalog.lineage_svg import svg

        is_restricted = any(node.sensitivity == "restricted" for node in graph.nodes)
        save_copy(archive.storage, arguments.svg, svg(graph).encode(), is_restricted)
    if arguments.json:
        output.document(dict(graph) | {"nodes": [vars(node) for node in graph.nodes], "copies": copies}, is_plain=True)
    else:
        print(f"Wrote {arguments.svg}")


def _holders(archive: Archive, graph: Graph, file: str, copies: dict[str, list[str]]) -> list[str]:
    """Return the lines that say which artifacts have a file's contents, and under which names."""
    held = withheld.now(archive.storage)
    holders = [node for node in graph.nodes if node.id in copies]
    lines = []
    for node in holders[:_MOST_ALIKE]:
        described = lineages.describe(archive, node, held)
        run_id = described.details.get("run") if node.kind == "step" else None
        name = described.name
        if run_id:
            name = f"{_label_of(archive, run_id, node.id) or name}, in run {run_id}"
        lines.append(f"{file} has the contents of {some(copies[node.id])} of {name}")
    if len(holders) > _MOST_ALIKE:
        lines.append(f"and of {len(holders) - _MOST_ALIKE:,} more, which --json lists")
    return lines


def _label_of(archive: Archive, run_id: str, address: str) -> str | None:
    """Return the label of the call of a run that made an artifact, unless the run is being withdrawn."""
    with suppress(Withdrawn):
        for call, label in labelled_calls(archive, run_id):
            if call.output and call.output.address == address:
                return label
    return None


def _facts(node: Node) -> list[str]:
    """Return the lines that describe a node beneath its name in the tree."""
    details = node.details
    if node.kind == "source":
        return [f"{counted(details['files'], 'file')}, {show_size(details['size'])}"] if details else []
    if approval := details.get("approval"):
        return [f"approved by {approval['approver']}: {approval['reason']}"]
    if node.kind != "step" or not details:
        return []
    code = details["code"]
    decision = details["decision"]
    reason = next(verdict["reason"] for verdict in decision["considered"] if verdict["target"] == details["target"])
    plain = {name: value for name, value in details["arguments"].items() if name not in details["ref_arguments"]}
    facts = [
        f"run {details['run']} by {details['user']}, {output.when(details['committed'])}",
        f"on {details['target']}: {reason}",
        f"code {code['function']}, " + (f"version {code['version']}" if code["version"] else code["digest"][:12]),
    ]
    if details["image"]:
        facts.append(f"in {details['image']}")
    if details["lock"]:
        versions = some([" ".join(pair) for pair in details["libraries"].items() if pair[0] != "python"], 5)
        facts.append(f"packages of lock {details['lock'][:12]}: {versions}".removesuffix(": "))
    if plain:
        facts.append(f"with {json.dumps(plain, ensure_ascii=False):.200}")
    facts.extend(findings.sentences(details["found"]))
    if details["checkpoints"]:
        facts.append(counted(len(details["checkpoints"]), "checkpoint"))
    return facts


def _tree(archive: Archive, graph: Graph) -> list[str]:
    """Return the lines that draw a graph's outline as a tree. Only the nodes shown are read from the namespace."""
    nodes = {node.id: node for node in graph.nodes}
    lines: list[str] = []
    shown: set[str] = set()
    children: dict[str, list[str]] = {node.id: [] for node in graph.nodes}
    for node in graph.nodes:
        for origin in node.inputs:
            if graph.direction == "down":
                children[origin].append(node.id)
            else:
                children[node.id].append(origin)

    def few(names: Sequence[str]) -> list[str]:
        """Return the nodes' ids, but of a step with many calls only the first few, and a line that counts the rest."""
        total = Counter(nodes[name].name for name in names)
        seen: Counter[str] = Counter()
        found: list[str] = []
        for name in names:
            step = nodes[name].name
            seen[step] += 1
            if total[step] <= _MOST_ALIKE or seen[step] <= _SAMPLES:
                found.append(name)
            elif seen[step] == _SAMPLES + 1:
                found.append(f"and {total[step] - _SAMPLES:,} more of {step}, which --json lists")
        return found

    held = withheld.now(archive.storage)
    stack = [(root, "", "") for root in reversed(few(graph.roots))]
    postponed: dict[str, None] = {}  # These lie too deep, and start again at the margin.
    while stack or postponed:
        if not stack:
            stack = [(name, "… ", "  ") for name in reversed(postponed) if name not in shown]
            postponed = {}
            continue
        name, branch, indent = stack.pop()
        if name not in nodes:  # This is the line from `few` that counts the rest.
            lines.append(branch + name)
            continue
        node = lineages.describe(archive, nodes[name], held)
        below = few(children[name])
        is_postponed = bool(below) and name not in shown and len(indent) >= _WIDEST_INDENT
        marks = [
            (node.digest or "")[:12],
            node.sensitivity,
            "" if node.state == "kept" else node.state,
            "as above" if name in shown else "",
            "continued below" if is_postponed else "",
        ]
        lines.append(f"{branch}{node.name}  ({', '.join(filter(None, marks))})")
        if is_postponed:
            postponed[name] = None
        elif name not in shown:
            shown.add(name)
            lines += [f"{indent}{'│' if below else ' '}   {fact}" for fact in _facts(node)]
            for number, child in enumerate(reversed(below)):
                if number == 0:  # The last child goes on the stack first.
                    stack.append((child, indent + "└─ ", indent + "   "))
                else:
                    stack.append((child, indent + "├─ ", indent + "│  "))
    return lines

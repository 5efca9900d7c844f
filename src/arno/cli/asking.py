"""`lineage`, `diff`, `verify` and `export`."""

import argparse
import json
from collections import Counter
from pathlib import Path

from arno.catalog import differences, subjects
from arno.catalog import lineage as lineages
from arno.catalog.archive import Archive
from arno.catalog.lineage import Graph, Node
from arno.cli import output
from arno.errors import Refused
from arno.values import counted, show_size


def lineage(arguments: argparse.Namespace) -> None:
    archive = Archive()
    graph = lineages.graph(archive, subjects.resolve(archive, arguments.what), arguments.down)
    if arguments.svg:
        from arno.catalog.picture import svg

        Path(arguments.svg).write_text(svg(graph), encoding="utf-8")
    if arguments.json:
        output.document(graph)
    elif arguments.svg:
        print(f"Wrote {arguments.svg}")
    else:
        print(output.printable("\n".join(_tree(graph)) or f"{graph.subject} made nothing."))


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
    plain = {name: value for name, value in details["arguments"].items() if "ref:" not in json.dumps(value)}
    return [
        f"run {details['run']} by {details['user']}, {output.when(details['committed'])}",
        f"on {details['target']}: {reason}",
        f"code {code['function']}, " + (f"version {code['version']}" if code["version"] else code["digest"][:12]),
        *([f"with {json.dumps(plain, ensure_ascii=False):.200}"] if plain else []),
        *([counted(len(details["checkpoints"]), "checkpoint")] if details["checkpoints"] else []),
    ]


def _tree(graph: Graph) -> list[str]:
    nodes, lines, shown = {node.id: node for node in graph.nodes}, [], set()
    children: dict[str, list[str]] = {node.id: [] for node in graph.nodes}
    for node in graph.nodes:
        for origin in node.inputs:
            children[origin].append(node.id) if graph.direction == "down" else children[node.id].append(origin)
    stack = [(root, "", "") for root in reversed(graph.roots)]
    while stack:
        name, branch, indent = stack.pop()
        node, below = nodes[name], children[name]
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


def diff(arguments: argparse.Namespace) -> None:
    archive = Archive()
    first, second = (subjects.run_of(archive, name) for name in (arguments.a, arguments.b))
    found = differences.diff(archive, first, second)
    if arguments.json:
        output.document({"a": first.id, "b": second.id, "differences": found})
    elif not found:
        print(f"Runs {first.id} and {second.id} do not differ.")
    else:
        rows = [
            (
                d.step,
                d.kind,
                d.name,
                *("-" if v is None else f"{v:.6g}" if isinstance(v, float) else f"{v!s:.60}" for v in (d.a, d.b)),
            )
            for d in found
        ]
        output.table(("Step", "What", "Name", first.id, second.id), rows)


def verify(arguments: argparse.Namespace) -> int:
    from arno.catalog.verifying import Verification

    archive = Archive()
    subject = subjects.resolve(archive, arguments.what)
    findings = Verification(archive).of(subject)
    holds, counts = not any(finding.fails for finding in findings), Counter(finding.state for finding in findings)
    if arguments.json:
        output.document(
            {
                "subject": subject.label,
                "ok": holds,
                "counts": dict(counts),
                "findings": [f for f in findings if f.state != "ok"],
            }
        )
    else:
        for finding in (finding for finding in findings if finding.state != "ok"):
            detail = finding.detail if finding.uri in finding.detail else f"{finding.uri}  {finding.detail}"
            print(output.printable(f"{finding.state:<10} {finding.what}: {detail}".rstrip()))
        summary = ", ".join(f"{count} {state}" for state, count in counts.items())
        print(f"{subject.label} {'verifies' if holds else 'does not verify'}: {summary}")
    return 0 if holds else 1


def export(arguments: argparse.Namespace) -> None:
    from arno.catalog import exporting

    archive = Archive()
    run = subjects.run_of(archive, arguments.run)
    path = Path(arguments.to or f"{run.id}{'.jsonl' if arguments.format == 'openlineage' else '-crate'}").absolute()
    if path.exists():
        raise Refused(f"{path} is there already. Give another name with --to.")
    if arguments.format == "openlineage":
        path.write_text("".join(json.dumps(event) + "\n" for event in exporting.openlineage(archive, run)))
    else:
        exporting.crate(archive, run, path)
    output.document({"id": run.id, "path": str(path)}) if arguments.json else print(f"Wrote {path}")

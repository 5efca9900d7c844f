"""`rerun`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from arno import __version__, host
from arno.catalog.subjects import run_of
from arno.catalog.verdicts import TOLERANCE, Comparison
from arno.cli import following, output, parameters, running
from arno.cli.parser import pairs
from arno.encoding import decode
from arno.engine import reuse
from arno.engine.replaying import Replay
from arno.engine.workspace import Workspace
from arno.errors import Refused, choices
from arno.namespace import layout
from arno.namespace.history import Call, Record, Result, Run, Start, numbered


def _replay(workspace: Workspace, run: Run, first: str | None) -> tuple[Replay, list[Record]]:
    """Everything that the rerun relies on is checked against its signature here."""
    storage, root, load = workspace.storage, workspace.root("internal"), workspace.keyring.load
    if run.state == "running":
        raise Refused(f"Run {run.id} has not ended. See: arno resume {run.id}")
    calls = [load(storage, layout.call(root, run.id, c.key, c.occurrence), Call) for c in workspace.index.calls(run.id)]
    if first and first not in (names := {call.name for call in calls}):
        raise Refused(f"Run {run.id} has no step named {first}. {choices(first, names)}")
    address = layout.run_result(workspace.root(run.sensitivity), run.id)
    result = load(storage, address, Result) if run.state == "done" or storage.stat(address) else Result()
    if result.withdrawn:
        raise Refused(f"Run {run.id} used data that was withdrawn, so it cannot be run again.")
    records = [workspace.record(call.output, trusted=True) for call in calls if call.output]
    return Replay(run.id, calls, list(result.sources), first, dict(result.published)), records


def _libraries(workspace: Workspace, start: Start, records: list[Record], on: dict[str, str]) -> list[dict[str, Any]]:
    found = {("arno", start.libraries["arno"], __version__)}
    for record in records:
        if now := reuse.libraries_in(workspace, on.get(record.spec.step, record.attempt.target), record.attempt.env):
            found |= {(name, was, now.get(name, "none")) for name, was in record.outcome.libraries.items()}
    return [{"name": name, "recorded": was, "now": now} for name, was, now in sorted(found) if was != now]


def _write_requirements(file: Path, start: Start, records: list[Record]) -> None:
    """The driver's environment, with the versions that the steps themselves imported laid over it."""
    versions = start.libraries | {
        name: version for record in records for name, version in record.outcome.libraries.items()
    }
    lines = [f"# Run {start.id}, on Python {versions.pop('python')}."]
    lines.append("# Arno is not on PyPI: install this version of it from its repository first.")
    lines += [f"{name}=={versions[name]}" for name in sorted(versions, key=lambda name: (name != "arno", name))]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(lines) + "\n")


def rerun(arguments: argparse.Namespace) -> int:
    workspace = Workspace()
    run = run_of(workspace, arguments.run)
    start = workspace.start(run.id, trusted=True)
    options = running.overrides(arguments, workspace, start)
    options.replay, records = _replay(workspace, run, arguments.first)
    options.recorded = start
    libraries = _libraries(workspace, start, records, options.on)
    requirements = Path(arguments.requirements or host.home() / "reruns" / f"{run.id}-requirements.txt").absolute()
    _write_requirements(requirements, start, records)
    for library in libraries:
        print("{name} was {recorded}, and is now {now}".format(**library), file=sys.stderr)
    print(
        f"{'The' if libraries else 'No library differs. The'} recorded versions are in {requirements}", file=sys.stderr
    )

    with running.recorded_flow(workspace, run, options, start) as flow:
        values = {name: decode(value) for name, value in start.parameters.items()}
        values |= parameters.changed(flow.body, pairs(arguments.set, "--set", "PARAMETER=VALUE"))
        if error := running.execute(flow, values, options):
            return running.report(arguments, workspace, options, error)
    view = following.view(workspace, workspace.index.run(str(options.run_id)))
    divergence = _judge(
        workspace, view, options.replay.calls, TOLERANCE if arguments.tolerance is None else arguments.tolerance
    )
    if arguments.json:
        output.document(view | {"divergence": divergence, "libraries": libraries, "requirements": str(requirements)})
    else:
        print(f"\nRun {view['id']} repeats {run.id}")
        output.table(
            ("Step", "State", "Target", "Verdict"),
            [[s[k] for k in ("name", "state", "target", "verdict")] for s in view["steps"]],
        )
        print(output.printable(f"The first divergence is in {divergence}" if divergence else "The result holds."))
    return 1 if divergence else 0


def _judge(workspace: Workspace, view: dict[str, Any], recorded: list[Call], tolerance: float) -> str | None:
    """Give each step of the view its verdict, and name the first divergence."""
    comparison, before, divergences = Comparison(workspace.artifacts, tolerance), numbered(recorded), []
    for step, (use, call) in zip(view["steps"], numbered(workspace.index.calls(view["id"])).items(), strict=True):
        old = before.pop(use, None)
        if old and old.output and call.output:
            step["verdict"], step["divergence"] = comparison.verdict(old.output, call.output)
        elif old and old.state == call.state:  # a failure that the flow expects
            step["verdict"], step["divergence"] = "equivalent", None
        else:
            step["verdict"], step["divergence"] = (
                "different",
                f"it was {old.state if old else 'not called'}, and is {call.state}",
            )
        divergences += [f"{call.name}: {step['divergence']}"] * bool(step["divergence"])
    divergences += [f"{name}: the rerun did not call it" for name, _ in before]
    return next(iter(divergences), None)

"""`rerun`."""

import argparse
import sys
from pathlib import Path

from arno import host
from arno.catalog.subjects import run_of
from arno.catalog.verdicts import TOLERANCE
from arno.cli import following, output, parameters, running
from arno.cli.parser import pairs
from arno.encoding import decode
from arno.engine import rerunning
from arno.engine.workspace import Workspace
from arno.namespace.history import Record, Start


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
    options.replay, records = rerunning.replay_of(workspace, run, arguments.first)
    libraries = rerunning.library_changes(workspace, start, records, options.on)
    requirements = Path(arguments.requirements or host.home() / "reruns" / f"{run.id}-requirements.txt").absolute()
    _write_requirements(requirements, start, records)
    for library in libraries:
        print("{name} was {recorded}, and is now {now}".format(**library), file=sys.stderr)
    print(
        f"{'The' if libraries else 'No library differs. The'} recorded versions are in {requirements}", file=sys.stderr
    )

    with rerunning.recorded_flow(workspace, options, start) as flow:
        values = {name: decode(value) for name, value in start.parameters.items()}
        values |= parameters.changed(flow.body, pairs(arguments.set, "--set", "PARAMETER=VALUE"))
        if error := running.execute(flow, values, options):
            return running.report(arguments, workspace, options, error)
    view = following.view(workspace, workspace.index.run(str(options.run_id)))
    tolerance = TOLERANCE if arguments.tolerance is None else arguments.tolerance
    verdicts = rerunning.judge(workspace, view["id"], options.replay.calls, tolerance)
    for step, each in zip(view["steps"], verdicts, strict=False):
        step["verdict"], step["divergence"] = each.verdict, each.divergence
    divergence = next((f"{each.step}: {each.divergence}" for each in verdicts if each.divergence), None)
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

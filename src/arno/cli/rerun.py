"""`arno rerun`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from arno import host
from arno.catalog.verdicts import TOLERANCE
from arno.cli import output, parameters, run_view, running
from arno.cli.parser import pairs
from arno.engine.rerun import Rerun
from arno.engine.workspace import Workspace
from arno.namespace.history import Record, Start
from arno.text import printable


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
    workspace = Workspace(arguments.site)
    again = Rerun(workspace, arguments.run, arguments.first)
    run, options = again.earlier, running.overrides(arguments, again.options)
    libraries = again.library_changes()
    requirements = Path(arguments.requirements or host.home() / "reruns" / f"{run.id}-requirements.txt").absolute()
    _write_requirements(requirements, again.start, again.records)
    for library in libraries:
        print("{name} was {recorded}, and is now {now}".format(**library), file=sys.stderr)
    print(
        f"{'The' if libraries else 'No library differs. The'} recorded versions are in {requirements}", file=sys.stderr
    )

    def execute(flow: Any, values: dict[str, Any]) -> int:
        values |= parameters.changed(flow.body, pairs(arguments.set, "--set", "PARAMETER=VALUE"))
        error = running.execute(flow, values, options)
        return running.report(arguments, workspace, options, error) if error else 0

    if status := again.run(execute):
        return status
    view = run_view.view(workspace, workspace.index.run(str(options.run_id)))
    verdicts = again.verdicts(TOLERANCE if arguments.tolerance is None else arguments.tolerance)
    for step, each in zip(view["steps"], verdicts, strict=False):
        step["verdict"], step["divergence"] = each.verdict, each.divergence
    divergence = next((f"{each.step}: {each.divergence}" for each in verdicts if each.divergence), None)
    if arguments.json:
        more = {"divergence": divergence, "libraries": libraries, "requirements": str(requirements)}
        output.document(view | more, is_plain=True)
    else:
        print(f"\nRun {view['id']} repeats {run.id}")
        rows = [
            (run_view.title(steps), *(run_view.tally(steps, field) for field in ("state", "target", "verdict")))
            for steps in run_view.grouped(view["steps"])
        ]
        output.table(("Step", "State", "Target", "Verdict"), rows)
        print(printable(f"The first divergence is in {divergence}" if divergence else "The result holds."))
    return 1 if divergence else 0

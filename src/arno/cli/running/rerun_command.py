"""`arno rerun` runs a run's recorded code on its recorded inputs, and compares the results with the original's."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from arno.catalog.bundles import inventory
from arno.catalog.verdicts import TOLERANCE
from arno.cli import common_flags
from arno.cli.common_flags import pairs
from arno.cli.printing import output, run_view
from arno.cli.running import flow_flags, launching
from arno.engine.reruns import bundle_rerun
from arno.engine.reruns.judging import RerunConclusion
from arno.engine.reruns.library_changes import LibraryChanges
from arno.engine.reruns.recorded_requirements import write_requirements
from arno.engine.reruns.rerun import Rerun
from arno.engine.workspace import Workspace
from arno.errors import Refused, some
from arno.system import host
from arno.text import printable


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=f"{common_flags.RUN}; a release; or a bundle's folder")
    parser.add_argument("--from", dest="first", metavar="STEP", help="keep the recorded outputs of the steps before it")
    parser.add_argument("--set", action="append", default=[], metavar="PARAMETER=VALUE", help="change a parameter")
    parser.add_argument("--tolerance", type=float, help="how far numbers may differ and be equivalent (0.0001)")
    parser.add_argument(
        "--ignore", action="append", default=[], metavar="PATTERN", help="files not to compare, such as '*.pdf'"
    )
    parser.add_argument("--requirements", metavar="FILE", help="where to write the recorded library versions")
    parser.add_argument(
        "--present-libraries", action="store_true", help="use today's libraries, to see whether the result still holds"
    )
    parser.add_argument("--yes", action="store_true", help="run a bundle's code without asking first")
    common_flags.add_overrides(parser)


def rerun(arguments: argparse.Namespace) -> int:
    """Repeat a run of the project, or the run in a bundle, and return the exit status."""
    if not inventory.is_bundle(arguments.run):
        return _repeat(Rerun(Workspace(arguments.site), arguments.run, arguments.first, arguments.ignore), arguments)
    bundle = inventory.check(Path(arguments.run))
    opened = bundle_rerun.prepare(bundle, arguments.site, arguments.first, arguments.ignore)
    where = f"It is about to run on this machine, with your rights. To read it: {bundle.folder / 'code'}"
    print(printable(f"{opened.author}\n{where}"), file=sys.stderr)
    if not arguments.yes and not os.isatty(0):
        raise Refused("Nothing was run, since there is no terminal to ask at. To run it, add --yes.")
    if not arguments.yes and not _agrees():
        raise Refused("Nothing was run.")
    arguments.site = opened.rerun.workspace.site
    with arguments.site.in_use():
        status = _repeat(opened.rerun, arguments)
        if opened.rerun.options.run_id and (results := opened.save_results()):
            print(f"The files that the rerun made are in {results}", file=sys.stderr)
    return status


def _agrees() -> bool:
    """Ask whether to run a bundle's code, and return the answer."""
    print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _repeat(again: Rerun, arguments: argparse.Namespace) -> int:
    """Repeat a run, write the recorded library versions to a file, and print how the results compare.

    Return the new run's exit status if that run fails, 1 if the comparison does not hold, and otherwise 0.
    """
    workspace = again.workspace
    again.replay.with_present_libraries = arguments.present_libraries
    run = again.earlier
    options = launching.overrides(arguments, again.options)
    requirements = Path(arguments.requirements or host.home() / "reruns" / f"{run.id}-requirements.txt").absolute()
    _, *of_steps = write_requirements(again, requirements)

    def execute(flow: Any, values: dict[str, Any]) -> int:
        values |= flow_flags.changed(flow.body, pairs(arguments.set, "--set", "PARAMETER=VALUE"))
        error = launching.execute(flow, values, options)
        return launching.report(arguments, workspace, options, error) if error else 0

    status = again.run(execute)
    libraries = again.library_changes()
    for line in libraries.differences():
        print(printable(line), file=sys.stderr)
    # A rerun that failed has no record of its last calls, so their libraries were not compared.
    reassurance = "" if status else libraries.reassurance()
    print(f"{reassurance} The recorded versions are in {requirements}".lstrip(), file=sys.stderr)
    if of_steps:
        print(f"Beside it are the steps' own packages: {some(file.name for file in of_steps)}", file=sys.stderr)
    if status:
        return status

    conclusion = again.conclusion(TOLERANCE if arguments.tolerance is None else arguments.tolerance)
    view = run_view.view(workspace, workspace.index.run(str(options.run_id)))
    for step, judgement in zip(view["steps"], conclusion.judgements, strict=False):
        step["verdict"] = judgement.finding.verdict
        step["divergence"] = judgement.finding.divergence
        step["set_aside"] = {what: list(files) for what, files in judgement.finding.set_aside.items()}
        step["left_out"] = list(judgement.finding.left_out)
    if arguments.json:
        output.document(view | _fields(conclusion, libraries) | {"requirements": str(requirements)}, is_plain=True)
    else:
        _print_verdicts(view, conclusion)
    return 0 if conclusion.holds else 1


def _fields(conclusion: RerunConclusion, libraries: LibraryChanges) -> dict[str, Any]:
    """Return the fields that `--json` adds to the view of a run that is a rerun."""
    return {
        "holds": conclusion.holds,
        "conclusion": conclusion.sentence(),
        "notes": conclusion.notes(),
        "divergence": conclusion.divergence,
        "built_by": [builder._asdict() for builder in conclusion.builders],
        "libraries": [change._asdict() for change in libraries.changes],
        "unmatched_libraries": list(libraries.unmatched),
    }


def _print_verdicts(view: dict[str, Any], conclusion: RerunConclusion) -> None:
    """Print a table of how each step of a rerun compares with the original, and then the conclusion."""
    print(f"\nRun {view['id']} repeats {view['rerun_of']}")
    rows = [
        (run_view.title(steps), *(run_view.tally(steps, field) for field in ("state", "target", "verdict")))
        for steps in run_view.grouped(view["steps"])
    ]
    if rows:
        output.table(("Step", "State", "Target", "Verdict"), rows)
    for line in (*conclusion.notes(), conclusion.sentence()):
        print(printable(line))

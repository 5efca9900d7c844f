"""`arno resume` continues a run from its recorded code and parameters."""

import argparse

from arno.cli import common_flags
from arno.cli.running import detached_start
from arno.cli.running.launching import execute, overrides, report
from arno.encoding import decode
from arno.engine.reruns.rerun import launch_like, recorded_flow
from arno.engine.runs.launch_options import Launch
from arno.engine.workspace import Workspace
from arno.errors import Refused


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=common_flags.RUN)
    common_flags.add_overrides(parser)
    common_flags.add_walking_away(parser)


def resume(arguments: argparse.Namespace) -> int:
    """Continue a run from its recorded code and parameters, and return the exit status.

    A run that is done is only printed. Refuse an unfinished rerun, and a run whose start no trusted key signed.
    """
    workspace = Workspace(arguments.site)
    earlier = workspace.index.run(arguments.run)
    if earlier.rerun_of and earlier.state != "done":
        raise Refused(f"Run {earlier.id} is a rerun, which starts afresh: arno rerun {earlier.rerun_of}")
    if earlier.state == "done":
        return report(arguments, workspace, Launch(run_id=earlier.id), None)
    if detached_start.is_wanted(arguments):
        return detached_start.start(arguments)
    start = workspace.start(earlier.id, trusted=True)
    options = overrides(arguments, launch_like(workspace, start))
    with recorded_flow(workspace, options, start) as flow:
        error = execute(flow, {name: decode(value) for name, value in start.parameters.items()}, options)
        return report(arguments, workspace, options, error)

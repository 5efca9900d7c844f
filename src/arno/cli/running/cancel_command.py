"""`arno cancel` stops a run and its jobs, and keeps the results and checkpoints for `arno resume`."""

import argparse

from arno.cli import common_flags
from arno.cli.printing import output
from arno.cli.printing.run_view import view
from arno.engine.runs.cancel import cancel as cancel_run
from arno.engine.workspace import Workspace


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=common_flags.RUN)


def cancel(arguments: argparse.Namespace) -> None:
    """Cancel the named run and its jobs, and say how to resume, or that the run had already ended."""
    workspace = Workspace(arguments.site, patient=True)
    run = cancel_run(workspace, workspace.index.run(arguments.run))
    if arguments.json:
        output.document(view(workspace, run))
    elif run.state == "cancelled":
        print(f"Run {run.id} is cancelled. Its results and checkpoints are kept. To continue: arno resume {run.id}")
    else:
        print(f"Run {run.id} had already ended: {run.state}")

"""Running a flow with its progress on the terminal, and showing how it ended."""

import argparse
import sys
from typing import Any

from arno.backends.local.backend import fork_server
from arno.catalog import calls, run_texts, table
from arno.cli.common_flags import add_overrides
from arno.cli.history.table_command import print_rows
from arno.cli.parser import Parser
from arno.cli.printing import output, run_view
from arno.cli.running import flow_flags
from arno.collection.search import passage_table as search_index
from arno.engine.prefect import private_server
from arno.engine.runs import overrides as overriding
from arno.engine.runs.flow_names import find_flow, installed_flows
from arno.engine.runs.launch_options import Launch, launch
from arno.engine.runs.tracebacks import own_traceback
from arno.engine.workspace import Workspace
from arno.errors import ArnoError, Refused
from arno.worker.preloading import modules_for


def overrides(arguments: argparse.Namespace, options: Launch) -> Launch:
    """Put --on, --needs, --note and the other flags of a run into `options`, and return the options to launch with."""
    options.asker.conversation = arguments.conversation
    options.asker.tool = arguments.tool
    options.upgrades_packages = getattr(arguments, "upgrade_packages", False)
    if (note := getattr(arguments, "note", None)) is not None:
        options.note = run_texts.as_note(note)
    options.notify = getattr(arguments, "notify", None)
    if starter := getattr(arguments, "starter", None):
        starter.awaits(options)
    return overriding.apply(options, arguments.site, arguments.on, arguments.needs)


def prepare(arguments: argparse.Namespace, verb: str) -> tuple[Workspace, Any, dict[str, Any], Launch]:
    """Parse the words after `arno run` or `arno plan`. Return the workspace, the flow, its values and the options.

    `verb` is "run" or "plan". This imports the flow, and for a run may start Prefect's server and the fork server
    early.
    """
    words = arguments.rest
    if not words or words[0].startswith("-"):
        parser = Parser(prog=f"arno {verb}", epilog=f"For a flow's own flags: arno {verb} FLOW --help")
        parser.add_argument("flow", metavar="FLOW", help=f"{', '.join(installed_flows())}, or FILE.py:FLOW")
        add_overrides(parser)
        parser.parse_args(words)
        parser.error("the flow must come before its flags")
    workspace = Workspace(arguments.site)
    if verb == "run" and {"-h", "--help"}.isdisjoint(words):
        private_server.start_early(workspace.site)
    runs_in_this_process = verb == "run" and (arguments.starter or "--detach" not in words)
    if (
        runs_in_this_process
        and words[0] not in ("research", "sweep", "tune", "annotate", "service")
        and any(each.here for each in workspace.site.targets.values())
    ):
        # The fork server starts while Prefect is imported.
        fork_server(modules_for((), real_gpu=False, chosen=search_index.PRELOAD if words[0] == "index" else None))
    flow = find_flow(words[0])
    parser = Parser(prog=f"arno {verb} {words[0]}", description=flow.description)
    flow_flags.add_flags(parser, flow.body)
    flow_flags.add_launch_flags(parser, verb, flow.body)
    parsed = parser.parse_args(words[1:], arguments)
    return workspace, flow, flow_flags.values(parsed, flow.body), overrides(parsed, Launch(site=workspace.site))


def execute(flow: Any, values: dict[str, Any], options: Launch) -> BaseException | None:
    """Run a flow with its progress on the terminal, and return None if the flow succeeds.

    An error or an interruption that ends the flow is returned, and not raised.
    """
    from arno.engine.prefect.prefect_flow import STOPS
    from arno.engine.prefect.terminal import display

    launch.set(options)
    with display(is_detached=bool(options.display.printed)) as options.display.progress:
        try:
            flow(**values)
        except (Exception, *STOPS) as error:
            return error
    return None


def _print_commands(workspace: Workspace, run: dict[str, Any]) -> None:
    """Print a run of `arno exec`. A command returns nothing, so its row of the table stands for its result."""
    print(f"\nRun {run['id']} of exec: {run['state']}  {output.took(run['started'], run['ended'])}")
    if rows := table.in_order(calls.rows(workspace, [run["id"]])):
        print_rows(rows)
    for line in run["summary"]:
        print(line)
    if any(row["output"] for row in rows):
        print(f"For the files: arno get {run['id']}")


def report(arguments: argparse.Namespace, workspace: Workspace, options: Launch, error: BaseException | None) -> int:
    """Print a run that has ended, with the `error` that ended the run, and return the exit status.

    The status is 0 with no error, 2 for a refusal, and otherwise 1. If the error came before any run was made, the
    error is raised instead.
    """
    if error and not options.run_id:
        raise error if isinstance(error, ArnoError | KeyboardInterrupt) else ArnoError(own_traceback(error))
    ended = workspace.index.run(str(options.run_id))
    try:
        view = run_view.view(workspace, ended)
        if arguments.json:
            output.document(view, is_plain=True)
        elif run_view.is_command(view):
            _print_commands(workspace, view)
        else:
            run_view.print_run(view, brief=True)
    finally:
        if ended.state == "cancelled":
            print(
                f"Run {ended.id} was cancelled. Its results and any saved checkpoints are kept. "
                f"To continue: arno resume {ended.id}",
                file=sys.stderr,
            )
        elif error:
            output.failure(
                error if isinstance(error, ArnoError) else ArnoError(f"The flow failed.\n{own_traceback(error)}")
            )
    if not error:
        return 0
    return 2 if isinstance(error, Refused) and ended.state != "cancelled" else 1

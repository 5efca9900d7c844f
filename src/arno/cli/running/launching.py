"""Finding a flow, running it with its progress on the terminal, and showing how it ended."""

import argparse
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from arno.backends.local.backend import fork_server
from arno.catalog import calls, table
from arno.cli.common_flags import add_overrides
from arno.cli.history.table_command import print_rows
from arno.cli.parser import Parser
from arno.cli.printing import output, run_view
from arno.cli.running import flow_flags
from arno.code import absent_libraries, functions
from arno.code.scripts import may_hold_flow
from arno.collection.search import passage_table as search_index
from arno.engine.runs import overrides as overriding
from arno.engine.runs.launch_options import Launch, launch
from arno.engine.runs.tracebacks import own_traceback, users_code
from arno.engine.workspace import Workspace
from arno.errors import ArnoError, Refused, choices
from arno.system import entry_points
from arno.worker.preloading import modules_for

_NO_FLOW = "{file} has no arno.flow, so it was not run. To run it as it is: arno exec -- python {word}"


def installed_flows() -> list[str]:
    """Return the names of the flows that Arno and its plug-ins register. This imports none of them."""
    return list(entry_points.registered(entry_points.FLOWS))


def _is_flow(value: object) -> bool:
    """Whether a value is a function that was decorated with `arno.flow`."""
    return type(value).__name__ == "ArnoFlow"  # by name, since importing the class would import Prefect


def _installed_flow(name: str) -> Any:
    """Load the flow that a package registers under this name. Refuse anything but a flow of that same name."""
    entry = entry_points.registered(entry_points.FLOWS)[name]
    flow = entry_points.load(entry)
    if not _is_flow(flow):
        raise entry_points.unusable(entry, f"{entry.value} is not decorated with arno.flow")
    if flow.name.replace("_", "-") != name.replace("_", "-"):  # Runs and deployments go by the flow's own name.
        raise entry_points.unusable(entry, f"that flow is named {flow.name}, and the two names must be the same")
    return flow


def find_flow(name: str) -> Any:
    """Import and return the flow that a name stands for: an installed one, FILE.py or FILE.py:FLOW.

    For a file, this runs the file's top-level code, and puts the file's folder, its package's root and the working
    folder on `sys.path`. Refuse unless the name leads to exactly one flow.
    """
    text, _, function = name.rpartition(":") if ".py:" in name else (name, "", "")
    if not text.endswith(".py"):
        if name in installed_flows():
            return _installed_flow(name)
        raise Refused(f"{name} is not an installed flow or FILE.py:FLOW. {choices(name, installed_flows())}")
    if not (file := Path(os.path.abspath(text))).is_file():
        raise Refused(f"The file {text} does not exist.")
    # A module of a package is imported as one, so that its relative imports work.
    root, parts = file.parent, [file.stem.replace(".", "_")]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path[:0] = dict.fromkeys([str(root), str(file.parent), os.getcwd()])
    if not may_hold_flow(file):
        raise Refused(_NO_FLOW.format(file=text, word=shlex.quote(text)))
    absent_libraries.tolerate_in(root, once_declared=True)
    words, sys.argv = sys.argv, [text]  # Arno's arguments are not for a script's own parser
    try:
        with users_code(f"{text} cannot be imported"):
            module = functions.import_file(".".join(parts), file)
    finally:
        sys.argv = words
    found = {key: value for key, value in vars(module).items() if _is_flow(value)}
    if not function and len(found) == 1:
        return found.popitem()[1]
    if not function and found:
        raise Refused(f"{text} has several flows. Name one, as in {text}:{min(found)}. {choices('', found)}")
    if function not in found:
        raise Refused(f"{text} has no arno.flow named {function!r}. {choices(function, found)}")
    return found[function]


def overrides(arguments: argparse.Namespace, options: Launch) -> Launch:
    """Put --on, --needs and the asker's conversation and tool into `options`, and return the options to launch with."""
    options.asker.conversation = arguments.conversation
    options.asker.tool = arguments.tool
    options.upgrades_packages = getattr(arguments, "upgrade_packages", False)
    return overriding.apply(options, arguments.site, arguments.on, arguments.needs)


def prepare(arguments: argparse.Namespace, verb: str) -> tuple[Workspace, Any, dict[str, Any], Launch]:
    """Parse the words after `arno run` or `arno plan`. Return the workspace, the flow, its values and the options.

    `verb` is "run" or "plan". This imports the flow, and for a run may start the fork server early.
    """
    words = arguments.rest
    if not words or words[0].startswith("-"):
        parser = Parser(prog=f"arno {verb}", epilog=f"For a flow's own flags: arno {verb} FLOW --help")
        parser.add_argument("flow", metavar="FLOW", help=f"{', '.join(installed_flows())}, or FILE.py:FLOW")
        add_overrides(parser)
        parser.parse_args(words)
        parser.error("the flow must come before its flags")
    workspace = Workspace(arguments.site)
    if (
        verb == "run"
        and words[0] not in ("research", "sweep", "tune", "annotate")
        and any(each.here for each in workspace.site.targets.values())
    ):
        # It starts while Prefect is imported.
        fork_server(modules_for((), real_gpu=False, chosen=search_index.PRELOAD if words[0] == "index" else None))
    flow = find_flow(words[0])
    parser = Parser(prog=f"arno {verb} {words[0]}", description=flow.description)
    flow_flags.add_flags(parser, flow.body)
    flow_flags.add_launch_flags(parser, verb)
    parsed = parser.parse_args(words[1:], arguments)
    return workspace, flow, flow_flags.values(parsed, flow.body), overrides(parsed, Launch(site=workspace.site))


def execute(flow: Any, values: dict[str, Any], options: Launch) -> BaseException | None:
    """Run a flow with its progress on the terminal, and return None if the flow succeeds.

    An error or an interruption that ends the flow is returned, and not raised.
    """
    from arno.engine.prefect.prefect_flow import STOPS
    from arno.engine.prefect.terminal import display

    launch.set(options)
    with display() as options.display.progress:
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

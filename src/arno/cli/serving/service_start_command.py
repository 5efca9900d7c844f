"""`arno service start` and `arno service promote`, each of which runs a flow."""

import argparse
from typing import Any

from arno.cli.printing import output
from arno.cli.running import flow_flags, launching
from arno.engine.runs.launch_options import Launch
from arno.engine.workspace import Workspace
from arno.flows import service_flow


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("parameter.name", metavar="NAME", help="the service, which is also its model's name in the API")
    flow_flags.add_flags(parser, _flow_of(parser.prog).body, without=["name"])


def _flow_of(command: str) -> Any:
    return service_flow.promote if command.endswith("promote") else service_flow.service


def start_or_promote(arguments: argparse.Namespace) -> int:
    """Run the command's flow with its progress on the terminal, and print what came of it."""
    workspace = Workspace(arguments.site)
    flow = _flow_of(arguments.command.name)
    options = Launch(site=workspace.site)
    error = launching.execute(flow, flow_flags.values(arguments, flow.body), options)
    if error:
        return launching.report(arguments, workspace, options, error)
    result = workspace.result(workspace.index.run(str(options.run_id)))
    if arguments.json:
        output.document(result.value)
    else:
        print("\n".join(result.summary))
    return 0

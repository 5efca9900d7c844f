"""`arno service start` and `arno service promote`, each of which runs a flow."""

import argparse
from typing import Any

from arno.cli.printing import output
from arno.cli.running import flow_flags, launching
from arno.cli.serving.service_stop_command import print_rollout
from arno.collection.assistants import rollouts
from arno.engine.runs.launch_options import Launch
from arno.engine.workspace import Workspace
from arno.errors import Refused
from arno.flows import service_flow


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("parameter.name", metavar="NAME", help="the service, which is also its model's name in the API")
    flow_flags.add_flags(parser, _flow_of(parser.prog).body, without=["name"])


def _flow_of(command: str) -> Any:
    """Return the flow that `service start` or `service promote` runs, given the words of the command."""
    return service_flow.promote if command.endswith("promote") else service_flow.service


def start_or_promote(arguments: argparse.Namespace) -> int:
    """Run the command's flow with its progress on the terminal, and print what came of it.

    An assistant is promoted without a flow, and `service start` refuses one.
    """
    workspace = Workspace(arguments.site)
    flow = _flow_of(arguments.command.name)
    name = getattr(arguments, "parameter.name")
    if rollout := rollouts.find(workspace, name):
        if flow is service_flow.service:
            raise Refused(
                f"{name} is an assistant. To change it, or to start it again: arno run assistant --name {name}"
            )
        print_rollout(arguments, rollouts.promote(workspace, rollout))
        return 0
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

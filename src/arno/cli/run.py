"""`arno run`."""

import argparse

from arno.cli import output
from arno.cli.running import execute, prepare, report
from arno.errors import Refused


def run(arguments: argparse.Namespace) -> int:
    workspace, flow, values, options = prepare(arguments, "run")
    if arguments.detach:
        if options.on or options.needs:
            raise Refused("--on and --needs cannot go with --detach: a deployment takes only the flow's parameters.")
        url = flow.detach(**values)
        output.document({"url": url}) if arguments.json else print(f"Handed over. Follow it at {url}")
        return 0
    return report(arguments, workspace, options, execute(flow, values, options))

"""`arno run`."""

import argparse

from arno.cli.printing import output
from arno.cli.running.launching import execute, prepare, report


def run(arguments: argparse.Namespace) -> int:
    workspace, flow, values, options = prepare(arguments, "run")
    if arguments.detach:
        url = flow.detach(**values, arno_on=arguments.on, arno_needs=arguments.needs)
        output.document({"url": url}) if arguments.json else print(
            f"Handed over. Once it starts, `arno runs` lists it. Follow it at {url}"
        )
        return 0
    return report(arguments, workspace, options, execute(flow, values, options))

"""`arno run` runs a flow here, or with `--detach` hands the run to the flow's Prefect deployment."""

import argparse

from arno.cli.printing import output
from arno.cli.running.launching import execute, prepare, report


def run(arguments: argparse.Namespace) -> int:
    """Run a flow and return the exit status, or with --detach hand the run to Prefect and print where to follow it."""
    workspace, flow, values, options = prepare(arguments, "run")
    if arguments.detach:
        url = flow.detach(**values, arno_on=arguments.on, arno_needs=arguments.needs)
        if arguments.json:
            output.document({"url": url})
        else:
            print(f"Handed over. Once it starts, `arno runs` lists it. Follow it at {url}")
        return 0
    error = execute(flow, values, options)
    return report(arguments, workspace, options, error)

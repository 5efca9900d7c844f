"""`arno run` runs a flow in this terminal, or with `--detach` in `arno serve` or in a driver of its own."""

import argparse
from typing import Any

from arno.cli.running import detached_start
from arno.cli.running.launching import execute, prepare, report
from arno.engine.runs.launch_options import Launch
from arno.site.site_file import Site


def run(arguments: argparse.Namespace) -> int:
    """Run a flow and return the exit status, or with --detach start the run and print its id."""
    workspace, flow, values, options = prepare(arguments, "run")
    if not detached_start.is_wanted(arguments):
        error = execute(flow, values, options)
        return report(arguments, workspace, options, error)
    if not _goes_to_deployment(flow, workspace.site, options):
        return detached_start.start(arguments)
    run_id, url = flow.hand_over(values | {"arno_on": arguments.on, "arno_needs": arguments.needs}, options.asker)
    detached_start.announce(arguments, run_id, "is handed to arno serve, and is listed once it starts", url)
    return 0


def _goes_to_deployment(flow: Any, site: Site, options: Launch) -> bool:
    """Tell whether `arno serve` is to carry out a detached run. It takes no --note, --notify or --upgrade-packages."""
    from arno.engine.prefect import requests

    if options.note or options.notify or options.upgrades_packages:
        return False
    return requests.takes_runs(f"{flow.name}/{site.project}", site.policy.outage_minutes * 60)

"""`arno serve`."""

import argparse
import sys
from pathlib import Path

from arno import flows
from arno.cli import output, running
from arno.engine.prefect import deployments, schedules
from arno.errors import Refused
from arno.flows.rerun_flow import rerun


def serve(arguments: argparse.Namespace) -> None:
    if arguments.limit < 1:
        raise Refused("--limit must be at least 1.")
    collections = schedules.load(Path(arguments.file), flows.index.fn) if arguments.file else {}
    built_in, own = [flows.research, flows.index, flows.sweep, rerun], list(map(running.find_flow, arguments.flow))

    def announce(url: str, names: list[str]) -> None:
        if arguments.json:
            output.document({"url": url, "deployments": names})
        print(f"Serving {', '.join(names)}\nStart them at {url}, under Deployments", file=sys.stderr)

    deployments.serve(arguments.site, built_in, own, flows.index, collections, arguments.limit, announce)

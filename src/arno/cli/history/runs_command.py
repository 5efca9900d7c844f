"""`arno runs` lists the project's latest runs."""

import argparse

from arno.catalog.archive import Archive
from arno.cli.printing import output
from arno.cli.printing.run_view import summary
from arno.text import titled


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", type=int, default=20, help="how many (20)")


def runs(arguments: argparse.Namespace) -> None:
    """Print the project's latest runs, as a table or as JSON."""
    archive = Archive(arguments.site)
    found = [summary(archive, run) for run in archive.index.runs(max(0, arguments.n))]
    if arguments.json:
        output.document({"runs": found})
    elif not found:
        print(f"Project {archive.site.project} has no runs. Try: arno demo")
    else:
        rows = [
            (
                run["id"],
                titled(run["flow"], run["name"]),
                run["state"],
                output.when(run["started"]),
                output.took(run["started"], run["ended"]),
                run["user"],
            )
            for run in found
        ]
        output.table(("Run", "Flow", "State", "Started", "Time", "User"), rows)

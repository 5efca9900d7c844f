"""`arno runs` lists the project's latest runs, or those that a filter keeps."""

import argparse
from typing import Any

from arno.catalog import run_list
from arno.catalog.archive import Archive
from arno.catalog.run_list import ListedRun, RunFilter
from arno.cli import common_flags
from arno.cli.printing import output, times
from arno.cli.printing.run_view import summary
from arno.text import titled


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="WORD", help="only runs with it in their script, name or note")
    parser.add_argument("-n", type=int, default=20, help="how many (20)")
    parser.add_argument("--state", choices=run_list.STATES, help="only runs in this state")
    parser.add_argument("--flow", metavar="NAME", help="only runs of this flow, such as index or 'exec train.py'")
    parser.add_argument("--user", metavar="NAME", help="only this user's runs")
    parser.add_argument("--since", metavar="WHEN", help=common_flags.SINCE)


def runs(arguments: argparse.Namespace) -> None:
    """Print the project's latest runs that meet the filters, as a table or as JSON."""
    archive = Archive(arguments.site)
    wanted = RunFilter(
        text=" ".join(arguments.words) or None,
        state=arguments.state,
        flow=arguments.flow,
        user=arguments.user,
        since=times.since(arguments.since) if arguments.since else None,
    )
    found = run_list.listed(archive, max(0, arguments.n), wanted)
    if arguments.json:
        output.document({"runs": [_as_json(archive, row) for row in found]})
    elif found:
        _print(found)
    elif wanted == RunFilter():
        print(f"Project {archive.site.project} has no runs. Try: arno demo")
    else:
        print(f"Project {archive.site.project} has no such runs.")


def _as_json(archive: Archive, row: ListedRun) -> dict[str, Any]:
    """Return a run's own fields, with those that the list adds."""
    added = {"subject": row.subject, "note": row.note, "calls": row.calls, "seconds": row.seconds}
    return summary(archive, row.run) | added


def _print(found: list[ListedRun]) -> None:
    """Print the table of runs. It has a column of notes only if there is something to put there."""
    rows = [
        (
            row.run.id,
            titled(row.title, row.run.name),
            "awaits approval" if row.state == "running" and row.run.awaits else row.state,
            f"{row.calls:,}",
            output.when(row.run.started),
            output.took(0, row.seconds),
            row.run.user,
            "(restricted)" if row.run.sensitivity == "restricted" else row.note,
        )
        for row in found
    ]
    headers = ("Run", "Flow", "State", "Calls", "Started", "Time", "User", "Note")
    columns = len(headers) if any(row[-1] for row in rows) else len(headers) - 1
    output.table(headers[:columns], [row[:columns] for row in rows])

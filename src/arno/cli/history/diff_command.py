"""`arno diff` lists what differs between two runs or releases."""

import argparse

from arno.catalog import naming, restricted_reads
from arno.catalog.archive import Archive
from arno.catalog.diff import diff as differences
from arno.cli.printing import output


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the earlier run or release")
    parser.add_argument("b", metavar="B", help="the later one")


def diff(arguments: argparse.Namespace) -> None:
    """Print what differs between two runs, or between the runs that made two releases.

    Reading a restricted run is recorded in the audit trail.
    """
    archive = Archive(arguments.site)
    first, second = (naming.run_of(archive, name) for name in (arguments.a, arguments.b))
    restricted_reads.record(archive, [first, second], "how it differs from another run")
    found = differences(archive, first, second)
    if arguments.json:
        output.document({"a": first.id, "b": second.id, "differences": found})
    elif not found:
        print(f"Runs {first.id} and {second.id} do not differ.")
    else:
        rows = [(each.label, each.kind, each.name, _cell(each.a), _cell(each.b)) for each in found]
        output.table(("Step", "What", "Name", first.id, second.id), rows)


def _cell(value: object) -> str:
    """Return one side of a difference as text that is short enough for a table."""
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"{value!s:.60}"

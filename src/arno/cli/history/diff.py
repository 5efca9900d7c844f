"""`arno diff`."""

import argparse

from arno.catalog import naming
from arno.catalog.archive import Archive
from arno.catalog.diff import diff as differences
from arno.cli.printing import output
from arno.governance import restricted_reads


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the earlier run or release")
    parser.add_argument("b", metavar="B", help="the later one")


def diff(arguments: argparse.Namespace) -> None:
    archive = Archive(arguments.site)
    first, second = (naming.run_of(archive, name) for name in (arguments.a, arguments.b))
    restricted_reads.record(archive, [first, second], "how it differs from another run")
    found = differences(archive, first, second)
    if arguments.json:
        output.document({"a": first.id, "b": second.id, "differences": found})
    elif not found:
        print(f"Runs {first.id} and {second.id} do not differ.")
    else:
        rows = [
            (
                d.label,
                d.kind,
                d.name,
                *("-" if v is None else f"{v:.6g}" if isinstance(v, float) else f"{v!s:.60}" for v in (d.a, d.b)),
            )
            for d in found
        ]
        output.table(("Step", "What", "Name", first.id, second.id), rows)

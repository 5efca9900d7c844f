"""`arno catalog rebuild`."""

import argparse
import sys

from arno.catalog.archive import Archive
from arno.catalog.rebuild import rebuild as restore
from arno.cli import output
from arno.values import counted


def rebuild(arguments: argparse.Namespace) -> int:
    counts, damaged = restore(Archive(arguments.site))
    for message in damaged:
        print(f"Left out: {message}", file=sys.stderr)
    if arguments.json:
        output.document({"indexed": dict(counts), "damaged": damaged})
    else:
        listed = ", ".join(counted(count, kind) for kind, count in counts.items())
        print(f"Indexed {listed or 'nothing: the namespace is empty'}.")
    return 1 if damaged else 0

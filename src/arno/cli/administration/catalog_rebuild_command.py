"""`arno catalog rebuild` restores a project's part of the catalog from the namespace."""

import argparse
import sys

from arno.catalog.archive import Archive
from arno.catalog.rebuild import discard_if_damaged
from arno.catalog.rebuild import rebuild as restore
from arno.cli.printing import output
from arno.values import counted


def rebuild(arguments: argparse.Namespace) -> int:
    """Index the project's namespace again, replacing a damaged catalog. Return 1 if anything damaged was left out."""
    archive = Archive(arguments.site)
    if discard_if_damaged(archive):
        output.warning("The catalog was damaged, and is made anew. Rebuild each other project that it held, too.")
    counts, damaged = restore(archive)
    for message in damaged:
        print(f"Left out: {message}", file=sys.stderr)
    if arguments.json:
        output.document({"indexed": dict(counts), "damaged": damaged})
    else:
        listed = ", ".join(counted(count, kind) for kind, count in counts.items())
        print(f"Indexed {listed or 'nothing: the namespace is empty'}.")
    return 1 if damaged else 0

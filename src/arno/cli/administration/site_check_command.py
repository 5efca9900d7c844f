"""`arno site check`: trying each zone, the catalog and each target, and saying how to mend what fails."""

import argparse
from dataclasses import asdict

from arno.cli.printing import output
from arno.engine.site_checks import check_site
from arno.engine.workspace import Workspace
from arno.text import printable


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mend", action="store_true", help="give your files in each zone the access of its root")


def site_check(arguments: argparse.Namespace) -> int:
    """Run the site's checks and print each result. Return 1 if any check fails.

    With --mend, also give this user's files in each zone the access of the zone's root.
    """
    results = check_site(Workspace(arguments.site), mends=arguments.mend)
    is_well = all(result.ok for result in results)
    if arguments.json:
        output.document({"ok": is_well, "checks": [asdict(result) for result in results]})
    else:
        for result in results:
            print(printable(f"{'ok    ' if result.ok else 'FAILED'} {result.check}: {result.detail}"))
            if result.mend:
                print(f"       {result.mend}")
    return 0 if is_well else 1

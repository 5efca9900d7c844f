"""`arno verify`."""

import argparse
from collections import Counter

from arno.catalog import naming
from arno.catalog.archive import Archive
from arno.catalog.verify import Verification
from arno.cli import output
from arno.text import printable


def verify(arguments: argparse.Namespace) -> int:
    archive = Archive(arguments.site)
    subject = naming.resolve(archive, arguments.what)
    findings = Verification(archive).of(subject)
    holds, counts = not any(finding.fails for finding in findings), Counter(finding.state for finding in findings)
    if arguments.json:
        output.document(
            {
                "subject": subject.label,
                "ok": holds,
                "counts": dict(counts),
                "findings": [f for f in findings if f.state != "ok"],
            }
        )
    else:
        for finding in (finding for finding in findings if finding.state != "ok"):
            detail = finding.detail if finding.uri in finding.detail else f"{finding.uri}  {finding.detail}"
            print(printable(f"{finding.state:<10} {finding.what}: {detail}".rstrip()))
        summary = ", ".join(f"{count} {state}" for state, count in counts.items())
        print(f"{subject.label} {'verifies' if holds else 'does not verify'}: {summary}")
    return 0 if holds else 1

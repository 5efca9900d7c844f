"""`arno verify` checks the bytes and signatures of something and of all its ancestors, or checks the audit trail."""

import argparse
from collections import Counter
from pathlib import Path

from arno.catalog import naming
from arno.catalog.archive import Archive
from arno.catalog.bundles import inventory, opening
from arno.catalog.verify import Verification
from arno.cli import common_flags
from arno.cli.printing import output, times
from arno.errors import Refused
from arno.text import printable


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "what", nargs="?", metavar="WHAT", help=f"{common_flags.SUBJECT}; a bundle's folder; with none, the audit trail"
    )
    parser.add_argument("--since", metavar="WHEN", help=f"of the audit trail, {common_flags.SINCE}")


def verify(arguments: argparse.Namespace) -> int:
    """Verify what is named, or else the audit trail, and print the findings. Return 1 if the verification fails."""
    archive = Archive(arguments.site)
    signed = ""
    if arguments.what is None:
        archive.require_member()
        if archive.site.project != "default" and not archive.storage.names(archive.root("internal")):
            raise Refused(f"Project {archive.site.project} has no data, and so no audit trail. Is that its name?")
        label = f"The audit trail of project {archive.site.project}"
        findings = Verification(archive).of_trail(times.since(arguments.since))
    elif arguments.since:
        raise Refused("--since is for the audit trail, so it takes no WHAT.")
    elif inventory.is_bundle(arguments.what):
        bundle = inventory.check(Path(arguments.what))
        label = f"The bundle of run {bundle.inventory.run}"
        findings = opening.verify(bundle)
        signed = printable(f"It is signed as {bundle.inventory.user}, with the key {bundle.signer[:16]}")
        is_known = bundle.signer in archive.keyring.trusted
        signed += ", which you trust." if is_known else ". To know that it is theirs, ask them for that id."
    else:
        subject = naming.resolve(archive, arguments.what)
        label = subject.label
        findings = Verification(archive).of(subject)
    holds = not any(finding.fails for finding in findings)
    counts = Counter(finding.state for finding in findings)
    notable = list(dict.fromkeys(finding for finding in findings if finding.state != "ok"))
    if arguments.json:
        fields = {"subject": label, "ok": holds, "counts": dict(counts), "findings": notable}
        if signed:
            fields["signer"] = bundle.signer
        output.document(fields)
    else:
        for finding in notable:
            detail = "" if finding.detail == finding.state else finding.detail
            if finding.uri not in detail:
                detail = f"{finding.uri}  {detail}"
            print(printable(f"{finding.state:<10} {finding.what}: {detail}".rstrip()))
        summary = ", ".join(f"{count} {state}" for state, count in counts.items())
        print(f"{label} {'verifies' if holds else 'does not verify'}: {summary or 'it is empty'}")
        if holds and counts["changed"]:
            print("What Arno stored is whole. The files that have changed since are your own sources.")
        if signed:
            print(signed)
    return 0 if holds else 1

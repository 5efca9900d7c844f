"""`arno export` writes a run as a file of OpenLineage events, or as an RO-Crate folder."""

import argparse
import json
from pathlib import Path

from arno.catalog import naming
from arno.catalog.archive import Archive
from arno.catalog.export import crate, openlineage
from arno.cli import common_flags
from arno.cli.printing import output
from arno.errors import Refused
from arno.namespace import withheld
from arno.namespace.audit import Event


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=f"{common_flags.RUN}; or a release")
    parser.add_argument(
        "--format", choices=("openlineage", "rocrate"), default="openlineage", help="what to write (openlineage)"
    )
    parser.add_argument("--to", metavar="PATH", help="the file or folder to write")


def export(arguments: argparse.Namespace) -> None:
    """Write a run as OpenLineage events or an RO-Crate, and record the read. Refuse a path that already exists."""
    archive = Archive(arguments.site)
    run = naming.run_of(archive, arguments.run)
    withheld.now(archive.storage).refuse_run(run.id)
    ending = ".jsonl" if arguments.format == "openlineage" else "-crate"
    path = Path(arguments.to or f"{run.id}{ending}").absolute()
    if path.exists():
        raise Refused(f"{path} is there already. Give another name with --to.")
    event = Event.now("get", run.id, run=run.id, detail=f"as {arguments.format}")
    archive.trail.record_read(event, "internal", output.warning)
    if arguments.format == "openlineage":
        path.write_text("".join(json.dumps(event) + "\n" for event in openlineage(archive, run)))
    else:
        crate(archive, run, path)
    if arguments.json:
        output.document({"id": run.id, "path": str(path)})
    else:
        print(f"Wrote {path}")

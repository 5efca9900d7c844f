"""`arno export` writes a run as a bundle for an outsider, as an RO-Crate, or as a file of OpenLineage events."""

import argparse
import json
import sys
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from arno.catalog import naming
from arno.catalog.export import crate, openlineage
from arno.cli import common_flags
from arno.cli.printing import output
from arno.engine.workspace import Workspace
from arno.errors import Refused, some
from arno.governance.handing_over import Handover
from arno.namespace import withheld
from arno.namespace.audit import Event
from arno.namespace.history import Run
from arno.text import printable
from arno.values import Size, counted, explain, show_size

_ENDINGS = {"openlineage": ".jsonl", "rocrate": "-crate", "bundle": "-bundle"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=f"{common_flags.RUN}; or a release")
    parser.add_argument("--format", choices=tuple(_ENDINGS), default="openlineage", help="what to write (openlineage)")
    parser.add_argument("--to", metavar="PATH", help="the file or folder to write")
    parser.add_argument(
        "--limit", default="10GB", metavar="SIZE", help="of a bundle; the largest files beyond it are only named (10GB)"
    )
    parser.add_argument("--reason", default="", help="for the approver of a bundle that holds restricted data")


def export(arguments: argparse.Namespace) -> None:
    """Write a run in the format that is asked for, and record the read. Refuse a path that already exists."""
    workspace = Workspace(arguments.site)
    run = naming.run_of(workspace, arguments.run)
    withheld.now(workspace.storage).refuse_run(run.id)
    path = Path(arguments.to or run.id + _ENDINGS[arguments.format]).absolute()
    more = {}
    if arguments.format == "bundle":
        more = _export_bundle(workspace, run, output.new_folder(str(path)), arguments)
    else:
        _export_description(workspace, run, path, arguments.format)
    if arguments.json:
        output.document({"id": run.id, "path": str(path)} | more)
    else:
        print(f"Wrote {path}")


def _export_description(workspace: Workspace, run: Run, path: Path, form: str) -> None:
    """Write a run as OpenLineage events or as an RO-Crate, neither of which holds its data."""
    if path.exists():
        raise Refused(f"{path} is there already. Give another name with --to.")
    workspace.trail.record_read(Event.now("get", run.id, run=run.id, detail=f"as {form}"), "internal", output.warning)
    if form == "openlineage":
        path.write_text("".join(json.dumps(event) + "\n" for event in openlineage(workspace, run)))
    else:
        crate(workspace, run, path)


def _say(text: str) -> None:
    """Print a line of news beside the command's answer."""
    print(printable(text), file=sys.stderr)


def _export_bundle(workspace: Workspace, run: Run, folder: Path, arguments: argparse.Namespace) -> dict[str, object]:
    """Say how large a run's bundle is and what it lacks, and write it. Return the fields that `--json` adds."""
    try:
        limit = TypeAdapter(Size).validate_python(arguments.limit)
    except ValidationError as error:
        raise Refused(f"--limit: {explain(error)}") from None
    handover = Handover(workspace, run, limit, arguments.reason, _say)
    files = [piece.file for piece in handover.contents.pieces.values()]
    sizes = {
        top: sum(file.size for file in files if file.path.startswith(f"{top}/") and not file.left_out)
        for top in ("results", "sources", "files", "packages", "records")
    }
    shares = ", ".join(f"{top} {show_size(size)}" for top, size in sizes.items() if size)
    _say(f"The bundle of run {run.id} takes {show_size(handover.contents.size)}: {shares}.")
    if found := [file.path for file in files if file.path.startswith("files/") and not file.left_out]:
        _say(f"It holds what the steps read in your folder: {some(found, 20)}")
    left_out = [file for file in files if file.left_out]
    for reason in dict.fromkeys(file.left_out for file in left_out):
        paths = [file.path for file in left_out if file.left_out == reason]
        _say(f"It only names {counted(len(paths), 'file')} by its digest, since {reason}: {some(paths, 5)}")
    for note in handover.notes:
        output.warning(note)
    handover.write(folder)
    return {"size": handover.contents.size, "left_out": [file.path for file in left_out], "notes": handover.notes}

"""`arno get` copies a release's parts to a folder, for which it needs the namespace and no catalog.

If the name is a run's, `get_calls.py` copies the files of the run's calls. `get_labels.py` writes an annotation as a
spreadsheet.
"""

import argparse
import hashlib
import os
import tempfile
from pathlib import Path

from arno.catalog import restricted_reads
from arno.cli import common_flags
from arno.cli.history.releases_command import opened, release_view
from arno.cli.printing import output
from arno.errors import Damaged, Refused, choices
from arno.namespace import layout, release_folders
from arno.namespace import releases as stored
from arno.namespace.audit import Event, Trail
from arno.text import printable


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME[@VERSION]|RUN", help=f"{common_flags.RELEASE}; or a run")
    parser.add_argument("part", nargs="?", metavar="PART|STEP", help=f"only this part; of a run, {common_flags.STEP}")
    parser.add_argument(
        "--to",
        metavar="FOLDER|FILE",
        help="a new or empty folder (NAME-VERSION, or RUN-STEP); for an annotation's table, a .csv or .xlsx file",
    )
    parser.add_argument(
        "--where", action="append", default=[], metavar="COLUMN=VALUE", help="only these items of an annotation's table"
    )


def get(arguments: argparse.Namespace) -> None:
    """Check a release, record the read and copy the parts to a folder. If a run is named, copy that run's files.

    Refuse a folder that is not empty. The copy of a restricted release is marked as restricted. A whole release comes
    with its signature, as `model.sig`.
    """
    is_table = Path(arguments.to or "").suffix.lower() in (".csv", ".xlsx")
    if arguments.where and not is_table:
        raise Refused("--where chooses items of an annotation's table. Give --to a file that ends in .csv or .xlsx.")
    store = opened(arguments)
    if "@" not in arguments.name and arguments.name not in stored.names(store.storage):
        from arno.cli.history import get_calls

        if get_calls.names_a_run(arguments):
            if is_table:
                raise Refused(f"A run's files go to a folder. For its table: arno table RUN --to {arguments.to}")
            get_calls.get(arguments)
            return
    release = stored.checked(store.storage, arguments.name, warn=output.warning)
    if arguments.part and arguments.part not in release.parts:
        raise Refused(f"{release.label} has no part named {arguments.part}. {choices(arguments.part, release.parts)}")
    parts = {name: ref for name, ref in release.parts.items() if arguments.part in (None, name)}
    if is_table:
        from arno.cli.history import get_labels

        get_labels.get(arguments, store, release, parts)
        return
    folder = output.new_folder(arguments.to or f"{release.name}-{release.version}")
    signature = store.storage.read(layout.bundle(stored.locate(store.storage, release.label)))
    if hashlib.sha256(signature).hexdigest() != release.bundle:
        raise Damaged(f"The {release_folders.SIGNATURE} of {release.label} is not the one that was signed for.")
    digests = tuple(sorted({ref.digest for ref in parts.values()}))
    event = Event.now("get", release.label, detail=f"the parts {', '.join(parts)}", digests=digests)
    Trail(store.storage).record_read(event, release.sensitivity, output.warning)
    if release.sensitivity == "restricted":
        restricted_reads.mark_copy(store.storage, folder)
    folder.mkdir(parents=True, exist_ok=True, mode=0o700 if release.sensitivity == "restricted" else 0o777)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".arriving-") as draft:
        for name, ref in parts.items():
            release_folders.copy(store, ref, Path(draft, name))
        for name in parts:
            os.replace(Path(draft, name), folder / name)
    if release.sensitivity == "restricted":
        restricted_reads.mark_copied_contents(store.storage, folder)
    if not arguments.part:
        (folder / release_folders.SIGNATURE).write_bytes(signature)
    if arguments.json:
        paths = {
            name: output.plain(ref) | {"path": str(folder / name), "value": ref.value} for name, ref in parts.items()
        }
        output.document(release_view(release) | {"folder": str(folder), "parts": paths})
    else:
        print(f"{release.label} is in {folder}: {', '.join(parts)}")
        for name, ref in parts.items():
            if not store.files(ref):
                print(printable(f"{name} has no files. Its value, which --json gives whole, is {ref.value!r:.1000}"))

"""`arno gc`."""

import argparse
from dataclasses import asdict

from arno.catalog.archive import Archive
from arno.catalog.gc import collect
from arno.cli import output
from arno.errors import Refused
from arno.values import show_size


def _pin(archive: Archive, arguments: argparse.Namespace) -> None:
    run = archive.index.run(arguments.pin or arguments.unpin)
    if archive.index.is_alive(run.id):
        raise Refused(f"Run {run.id} is under way, and kept for that. Pin it when it has ended.")
    archive.save_run(run := run.model_copy(update={"pinned": bool(arguments.pin)}))
    archive.index.save(run)
    said = f"Run {run.id} is {'pinned' if run.pinned else 'no longer pinned'}."
    output.document({"id": run.id, "pinned": run.pinned}) if arguments.json else print(said)


def gc(arguments: argparse.Namespace) -> None:
    archive = Archive(arguments.site)
    if arguments.pin or arguments.unpin:
        return _pin(archive, arguments)
    if not (arguments.keep_days >= 0 and arguments.grace_hours >= 0):
        raise Refused("--keep-days and --grace-hours cannot be below 0.")
    found = collect(archive, arguments.keep_days * 86400, arguments.grace_hours * 3600, arguments.delete)
    if arguments.json:
        return output.document({"items": [asdict(each) | {"uri": archive.storage.uri(each.address)} for each in found]})
    if not found:
        return print("Everything that is stored is needed.")
    output.table(
        ("Of", "Size", "State", "Where"),
        [(e.name, show_size(e.size), e.state, archive.storage.uri(e.address)) for e in found],
    )
    deleted, waiting = (sum(each.size for each in found if (each.state == "deleted") == gone) for gone in (True, False))
    if not arguments.delete:
        print(f"{show_size(waiting)} is not needed. To mark it, and later delete it: arno gc --delete")
    else:
        later = f" {show_size(waiting)} is marked: run this again in {arguments.grace_hours:g} hours."
        print(f"{show_size(deleted)} was deleted.{later if waiting else ''}")

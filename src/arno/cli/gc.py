"""`arno gc`."""

import argparse
from dataclasses import asdict
from typing import Any

from arno.catalog import projects
from arno.catalog.archive import Archive
from arno.catalog.gc import collect
from arno.cli import output
from arno.errors import ArnoError, Refused
from arno.values import show_size


def _pin(archive: Archive, arguments: argparse.Namespace) -> None:
    run = archive.index.run(arguments.pin or arguments.unpin)
    if archive.index.is_alive(run.id):
        raise Refused(f"Run {run.id} is under way, and kept for that. Pin it when it has ended.")
    archive.save_run(run := run.model_copy(update={"pinned": bool(arguments.pin)}))
    archive.index.save(run)
    said = f"Run {run.id} is {'pinned' if run.pinned else 'no longer pinned'}."
    output.document({"id": run.id, "pinned": run.pinned}) if arguments.json else print(said)


def gc(arguments: argparse.Namespace) -> int:
    archive = Archive(arguments.site)
    if arguments.pin or arguments.unpin:
        if arguments.all_projects:
            raise Refused("A run is pinned in its own project: leave out --all-projects.")
        _pin(archive, arguments)
        return 0
    if not (arguments.keep_days >= 0 and arguments.grace_hours >= 0):
        raise Refused("--keep-days and --grace-hours cannot be below 0.")
    if arguments.all_projects:
        return _in_all_projects(archive, arguments)
    items = _collect(archive, arguments)
    output.document({"items": items}) if arguments.json else _print(items, arguments)
    return 0


def _in_all_projects(own: Archive, arguments: argparse.Namespace) -> int:
    """A project that fails does not keep the others from their turn."""
    found, items, failed = projects.find(own, projects.may_write), [], {}
    for archive in found.usable:
        print(f"Project {archive.site.project}")
        try:
            items += (more := _collect(archive, arguments))
            _print(more, arguments)
        except (ArnoError, OSError) as error:
            failed[archive.site.project] = str(error)
            output.failure(error)
    if found.closed:
        output.warning(f"Passed over, as you may not write them: {', '.join(found.closed)}")
    if arguments.json:
        names = [archive.site.project for archive in found.usable]
        output.document({"items": items, "projects": names, "closed": found.closed, "failed": failed})
    elif not found.usable:
        print("The site has no project that you may write.")
    return 1 if failed else 0


def _collect(archive: Archive, arguments: argparse.Namespace) -> list[dict[str, Any]]:
    found = collect(archive, arguments.keep_days * 86400, arguments.grace_hours * 3600, arguments.delete)
    return [
        asdict(each) | {"uri": archive.storage.uri(each.address), "project": archive.site.project} for each in found
    ]


def _print(items: list[dict[str, Any]], arguments: argparse.Namespace) -> None:
    if not items:
        return print("Everything that is stored is needed.")
    output.table(
        ("Of", "Size", "State", "Where"), [(e["name"], show_size(e["size"]), e["state"], e["uri"]) for e in items]
    )
    deleted, waiting = (sum(e["size"] for e in items if (e["state"] == "deleted") == gone) for gone in (True, False))
    if not arguments.delete:
        print(f"{show_size(waiting)} is not needed. To mark it, and later delete it: arno gc --delete")
    else:
        later = f" {show_size(waiting)} is marked: run this again in {arguments.grace_hours:g} hours."
        print(f"{show_size(deleted)} was deleted.{later if waiting else ''}")

"""Finding a site's projects, for a command that acts on all of them."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import sqlalchemy as sa

from arno.catalog import schema
from arno.catalog.archive import Archive
from arno.catalog.database import Database, NotAMember
from arno.catalog.stored_runs import CatalogLacksRuns
from arno.errors import is_disk_full
from arno.values import is_name

A = TypeVar("A", bound=Archive)


@dataclass
class Projects(Generic[A]):
    usable: list[A] = field(default_factory=list)
    closed: list[str] = field(default_factory=list)  # the projects whose folders this user sees, and may not use
    unlisted: list[str] = field(default_factory=list)  # the folders that this user may not list


def names(own: Archive) -> tuple[set[str], list[str]]:
    """Return the names of the site's projects, and the folders that could not be listed in search of them."""
    found = set()
    unlisted = []
    marker = f"p{secrets.token_hex(8)}"  # A made-up project shows where a project's name goes in each zone's URL.
    for url in own.site.of_project(marker).zones.values():
        before, _, after = url.partition(marker)
        folder, _, prefix = before.rpartition("/")
        pattern = f"{re.escape(prefix)}(.+){re.escape(after.partition('/')[0])}"
        try:
            listed = own.storage.names("s3://" if folder == "s3:/" else folder)
            found |= {match[1] for name in listed if (match := re.fullmatch(pattern, name))}
        except OSError:
            unlisted.append(folder)
    known = sa.select(schema.runs.c.project).distinct()
    found |= set(Database(own.site.catalog, 0).read(lambda c: c.scalars(known).all()))
    return set(filter(is_name, found)), unlisted


def find(own: A, may: Callable[[Archive], bool]) -> Projects[A]:
    """Return the site's projects, divided by whether `may` accepts them. This user's own project comes first."""
    listed, unlisted = names(own)
    found = Projects[A](unlisted=unlisted)
    for name in sorted(listed, key=lambda name: (name != own.site.project, name)):
        other = own if name == own.site.project else type(own)(own.site.of_project(name))
        if may(other):
            found.usable.append(other)
        else:
            found.closed.append(name)
    return found


def may_read(archive: Archive) -> bool:
    """Tell whether this user may open both a project's internal zone and the project's rows in the catalog."""
    try:
        return not archive.storage.is_closed(archive.root("internal")) and bool(archive.index)
    except (NotAMember, PermissionError):
        return False
    except CatalogLacksRuns:  # The command says so when it comes to this project.
        return True


def may_write(archive: Archive) -> bool:
    """Tell whether this user may write a project, by writing and deleting an empty file. A full disk counts as yes."""
    probe = f"{archive.root('internal')}/.may-write-{secrets.token_hex(4)}"
    try:
        if not may_read(archive):
            return False
        archive.storage.write(probe, b"")
        archive.storage.remove(probe)
    except OSError as error:
        return is_disk_full(error)  # Deleting is then what is needed most.
    return True

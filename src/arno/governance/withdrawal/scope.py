"""The projects that a withdrawal, or a lift, covers."""

from dataclasses import dataclass
from typing import Literal

from arno.catalog import projects
from arno.catalog.archive import Archive
from arno.engine.workspace import Workspace
from arno.errors import Refused, choices, some

# `default` is the user's own project and each other that they may write. `all` differs in that the own project need not
# be writable, and in that it widens a withdrawal that was limited to one project.
Breadth = Literal["own", "default", "all"]
_MOST_NAMED = 20


@dataclass(frozen=True)
class Scope:
    """The projects that a withdrawal searches, with what to tell the user about that choice."""

    workspaces: list[Workspace]  # The user's own project comes first.
    limits: list[str]  # Sentences that say what was searched, and what was not.


def scope_of(own: Workspace, breadth: Breadth) -> Scope:
    """Return the projects to search at this breadth. Refuse if none has any data, unless the breadth is `all`."""
    scope = _only_own(own) if breadth == "own" else _every_writable(own, breadth)
    if breadth != "all" and not any(map(_has_data, scope.workspaces)):
        project = own.site.project
        raise Refused(f"Project {project} has no data. {choices(project, projects.names(own)[0] - {project})}")
    return scope


def _has_data(workspace: Workspace) -> bool:
    """Tell whether a project has any withdrawal, run or source in the storage."""
    return any(map(workspace.listed, ("withdrawals", "runs", "sources")))


def _only_own(own: Workspace) -> Scope:
    """Return the scope of the user's own project alone, with a sentence that says so."""
    limit = f"Only project {own.site.project} was searched. Without --project, each one that you may write is."
    return Scope([own], [limit])


def _every_writable(own: Workspace, breadth: Breadth) -> Scope:
    """Return the scope of all the projects that the user may write, saying what was missed. Refuse if none is."""
    if breadth == "default":
        own.require_member()

    def is_usable(workspace: Archive) -> bool:
        return (workspace is own and breadth == "default") or projects.may_write(workspace)

    found = projects.find(own, is_usable)
    is_unlisted = own not in found.usable and own.site.project not in found.closed
    if is_unlisted and (_has_data(own) or not found.usable) and is_usable(own):
        found.usable.insert(0, own)  # The zones cannot be listed, or the site has no data at all.
    if not found.usable:
        raise Refused("You may write none of the site's projects.")
    limits = [f"Searched project {some((each.site.project for each in found.usable), _MOST_NAMED)}."]
    for place in found.unlisted:
        limits.append(f"You may not list {place}, so a project that the catalog lacks may have been missed.")
    if found.closed:
        limits.append(f"You may not write project {', '.join(found.closed)}. Someone who may must withdraw it there.")
    return Scope(found.usable, limits)

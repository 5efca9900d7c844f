"""The part of `arno gc` that takes this user's unused copies on staged targets."""

from collections.abc import Callable

from arno.catalog.gc import Garbage
from arno.catalog.retention import attempts_of_project
from arno.engine.workspace import Workspace
from arno.errors import ArnoError


def clear(workspace: Workspace, keep_seconds: float, warn: Callable[[str], None]) -> list[Garbage]:
    """Delete the copies that no job has used for `keep_seconds`, and return a row for each target that had any.

    Only the targets that the project has used are asked. Warn of one that does not answer.
    """
    staged = {name: target.staged for name, target in workspace.site.targets.items() if target.staged}
    used = {attempt.target for attempt in attempts_of_project(workspace)} if staged else set()
    rows = []
    for name in sorted(used & staged.keys()):
        try:
            if freed := workspace.staged(name).upkeep.clear(keep_seconds):
                folder = staged[name].folder_of(workspace.site.project)
                rows.append(Garbage(address=folder, name=f"copies on {name}", size=freed, state="deleted"))
        except ArnoError as error:
            warn(f"The copies on {name} were not looked at: {error}")
    return rows

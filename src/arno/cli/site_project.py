"""`arno site project`."""

import argparse
import grp
import os
import pwd
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from arno.catalog import revisions, roles
from arno.cli import output
from arno.cli.catalog import BYPASSING, as_administrator
from arno.errors import Refused
from arno.namespace import sharing
from arno.namespace.access import Access
from arno.namespace.storage import Storage
from arno.site import Site, project_file
from arno.text import printable

_MODES = {"public": 0o2775, "internal": 0o2770, "restricted": 0o2770}
_SETTINGS = """\
# The settings of project {project}. They are laid over the site file, and may have any of its keys.

# approvers = ["data-steward"]
# approve_withdrawals = true
# require_audit = true

# [budgets.{target}]
# gpu_hours = 500
# core_hours = 20000
"""


def site_project(arguments: argparse.Namespace) -> None:
    if not (site_file := arguments.site.variables.get("ARNO_SITE")):
        raise Refused("A project is set up within a site: give its file with --site. To write one: arno site init")
    site, settings = arguments.site.of_project(arguments.name), project_file(site_file, arguments.name)
    group = arguments.group and _group(arguments.group)
    narrower = _group(arguments.restricted_group) if arguments.restricted_group else group
    if not group and (narrower or not settings.exists()):
        raise Refused(f"Name the Unix group of project {site.project}'s members, with --group.")
    joining = [
        name for name in [*(_users_of(group) if group else ()), *arguments.member] if name not in arguments.remove
    ]
    found = _role(site, arguments, list(dict.fromkeys(joining)))  # first, as it is all done or none of it
    found |= {"project": site.project, "settings": str(settings), "folders": [], "buckets": []}
    if group:
        _folders(site, {"public": group, "internal": group, "restricted": narrower}, found)
        _write_settings(site, settings, group)
    output.document(found) if arguments.json else print(printable("\n".join(_account(found))))


def _group(name: str) -> grp.struct_group:
    try:
        group = grp.getgrnam(name)
    except KeyError:
        raise Refused(f"This machine has no Unix group named {name}.") from None
    if os.geteuid() and group.gr_gid not in (os.getegid(), *os.getgroups()):
        raise Refused(f"Only root, or a member of {name}, can give folders to that group.")
    return group


def _users_of(group: grp.struct_group) -> list[str]:
    return sorted({*group.gr_mem, *(user.pw_name for user in pwd.getpwall() if user.pw_gid == group.gr_gid)})


def _role(site: Site, arguments: argparse.Namespace, joining: list[str]) -> dict[str, Any]:
    if (database := as_administrator(arguments, site)).embedded:
        if arguments.member or arguments.remove:
            raise Refused("A SQLite catalog has no roles, so the Unix group alone decides who is a member.")
        return {"role": None, "members": joining, "new_logins": [], "bypassing": []}

    def change(connection: sa.Connection) -> dict[str, Any]:
        if not revisions.of(connection).reached:
            revisions.migrate(connection)
        roles.install(connection)
        role = roles.role_of(connection, site.project)
        new = roles.admit(connection, role, joining)
        for user in arguments.remove:
            if user not in roles.members(connection, role):
                raise Refused(f"{user} is not a member of project {site.project}.")
            roles.remove(connection, role, user)
        members = roles.members(connection, role)
        return {"role": role, "members": members, "new_logins": new, "bypassing": roles.bypassing(connection)}

    return database.write("migrations", change)


def _folders(site: Site, groups: dict[str, grp.struct_group], found: dict[str, Any]) -> None:
    storage = Storage(Access.of(site, patient=False))
    for level, url in site.zones.items():
        if not (root := storage.local(storage.access.root(level))):
            found["buckets"].append(url)
            continue
        _make_passable(root.parent)
        root.mkdir(0o700, exist_ok=True)
        os.chown(root, -1, groups[level].gr_gid)
        root.chmod(_MODES[level])
        sharing.mend(str(root))
        found["folders"].append({"path": str(root), "group": groups[level].gr_name, "mode": f"{_MODES[level]:o}"})


def _make_passable(folder: Path) -> None:
    """Whatever the administrator's umask. Others cannot list a new one, so they learn no project's name."""
    if not folder.exists():
        _make_passable(folder.parent)
        folder.mkdir()
        folder.chmod(0o711)


def _write_settings(site: Site, file: Path, group: grp.struct_group) -> None:
    _make_passable(file.parent)
    if not file.exists():
        file.write_text(_SETTINGS.format(project=site.project, target=list(site.targets)[-1]))
    os.chown(file, -1, group.gr_gid)
    file.chmod(0o640)


def _account(found: dict[str, Any]) -> list[str]:
    lines = [f"Project {found['project']} has the members: {', '.join(found['members']) or 'none'}"]
    lines += [f"Folder    {each['path']} (group {each['group']}, mode {each['mode']})" for each in found["folders"]]
    lines += [f"Role      {found['role'] or 'none, since SQLite cannot keep projects apart'}"]
    lines += [f"Settings  {found['settings']}"]
    lines += [f"{url} is not mounted here. Give the members' S3 keys that prefix alone." for url in found["buckets"]]
    if found["new_logins"]:
        lines.append(
            f"These logins are new, and need a password (\\password in psql): {', '.join(found['new_logins'])}"
        )
    return lines + [BYPASSING.format(", ".join(found["bypassing"]))] * bool(found["bypassing"])

"""Setting a project up: its folders, its role in the catalog, its settings and its Prefect server."""

import grp
import os
import pwd
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from arno.catalog import revisions, roles
from arno.catalog.database import Database
from arno.errors import Refused
from arno.governance import project_prefect
from arno.governance.project_prefect import ProjectPrefect
from arno.namespace import sharing
from arno.namespace.access import Access
from arno.namespace.storage import Storage
from arno.site.site_file import Site, project_file
from arno.values import Level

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


@dataclass(frozen=True)
class Membership:
    """Who belongs to a project in the catalog."""

    role: str | None  # A SQLite catalog has no roles.
    members: list[str]
    new_logins: list[str]  # These have no password yet.
    bypassing: list[str]  # These logins see every project.


@dataclass(frozen=True)
class ZoneFolder:
    """A zone's folder, with the Unix group and the octal mode that `set_up` gave it."""

    path: str
    group: str
    mode: str


@dataclass(frozen=True)
class Project:
    """A project as it stands after `set_up`."""

    membership: Membership
    settings: Path
    folders: list[ZoneFolder]
    buckets: list[str]  # The zones that this machine has no mount for.
    prefect: ProjectPrefect | None


def set_up(
    site: Site,
    catalog: Database,
    *,
    group_name: str | None = None,
    restricted_group_name: str | None = None,
    joining: Sequence[str] = (),
    leaving: Sequence[str] = (),
) -> Project:
    """Set up the project that `site` was loaded for, or change its members. This can be repeated.

    `catalog` must be opened with the administrator's login. `joining` and `leaving` are logins to admit to the
    project's role in the catalog, and to remove from it. If anyone leaves, the project's Prefect server gets a new
    password.
    """
    if not (site_file := site.variables.get("ARNO_SITE")):
        raise Refused("A project is set up within a site: give its file with --site. To write one: arno site init")
    settings = project_file(site_file, site.project)
    group = _group_named(group_name) if group_name else None
    restricted_group = _group_named(restricted_group_name) if restricted_group_name else group
    if not group and (restricted_group or not settings.exists()):
        raise Refused(f"Name the Unix group of project {site.project}'s members, with --group.")
    if catalog.embedded and (joining or leaving):
        raise Refused("A SQLite catalog has no roles, so the Unix group alone decides who is a member.")
    if site.prefect_url:
        project_prefect.require_own_address(site)

    candidates = dict.fromkeys([*(_users_of(group) if group else ()), *joining])
    # The role comes first, since it is changed wholly or not at all.
    membership = _change_role(site, catalog, [name for name in candidates if name not in leaving], leaving)
    folders: list[ZoneFolder] = []
    buckets: list[str] = []
    if group and restricted_group:
        folders, buckets = _make_folders(site, {"public": group, "internal": group, "restricted": restricted_group})
        _write_settings(site, settings, group)
    prefect = None
    if site.prefect_url:
        readers = group or grp.getgrgid(settings.stat().st_gid)
        prefect = project_prefect.provide(site, catalog, readers, renews_password=bool(leaving))
    return Project(membership, settings, folders, buckets, prefect)


def _group_named(name: str) -> grp.struct_group:
    """Return the Unix group with this name. Refuse if there is none, or if the user is neither root nor a member."""
    try:
        group = grp.getgrnam(name)
    except KeyError:
        raise Refused(f"This machine has no Unix group named {name}.") from None
    if os.geteuid() and group.gr_gid not in (os.getegid(), *os.getgroups()):
        raise Refused(f"Only root, or a member of {name}, can give folders to that group.")
    return group


def _users_of(group: grp.struct_group) -> list[str]:
    """Return the sorted logins of a Unix group's members, including users whose primary group this is."""
    return sorted({*group.gr_mem, *(user.pw_name for user in pwd.getpwall() if user.pw_gid == group.gr_gid)})


def _change_role(site: Site, catalog: Database, joining: list[str], leaving: Sequence[str]) -> Membership:
    """Admit and remove members of the project's role in the catalog, and return the resulting membership.

    Migrate the catalog and install the roles if need be. Refuse to remove someone who is not a member.
    An embedded catalog has no roles, and is left as it is.
    """
    if catalog.embedded:
        return Membership(role=None, members=joining, new_logins=[], bypassing=[])

    def change(connection: sa.Connection) -> Membership:
        if not revisions.current(connection):
            revisions.migrate(connection)
        roles.install(connection)
        role = roles.role_of(connection, site.project)
        new_logins = roles.admit(connection, role, joining)
        for user in leaving:
            if user not in roles.members(connection, role):
                raise Refused(f"{user} is not a member of project {site.project}.")
            roles.remove(connection, role, user)
        return Membership(role, roles.members(connection, role), new_logins, roles.bypassing(connection))

    return catalog.write("migrations", change)


def _make_folders(site: Site, groups: dict[Level, grp.struct_group]) -> tuple[list[ZoneFolder], list[str]]:
    """Give each zone's folder to its group. Return those folders, and the zones that this machine has no mount for."""
    storage = Storage(Access.of(site, patient=False))
    folders = []
    buckets = []
    for level, url in site.zones.items():
        if not (root := storage.local(storage.access.root(level))):
            buckets.append(url)
            continue
        _make_passable(root.parent)
        root.mkdir(0o700, exist_ok=True)
        os.chown(root, -1, groups[level].gr_gid)
        root.chmod(_MODES[level])
        sharing.mend(str(root))
        folders.append(ZoneFolder(path=str(root), group=groups[level].gr_name, mode=f"{_MODES[level]:o}"))
    return folders, buckets


def _make_passable(folder: Path) -> None:
    """Make a folder that everyone may pass through and nobody else may list, so that projects' names stay unknown.

    Missing parents are made likewise. A folder that exists is left as it is.
    """
    if not folder.exists():
        _make_passable(folder.parent)
        folder.mkdir()
        folder.chmod(0o711)


def _write_settings(site: Site, file: Path, group: grp.struct_group) -> None:
    """Write the project's settings file unless one exists, and let only the owner and `group` read the file."""
    _make_passable(file.parent)
    if not file.exists():
        file.write_text(_SETTINGS.format(project=site.project, target=list(site.targets)[-1]))
    os.chown(file, -1, group.gr_gid)
    file.chmod(0o640)

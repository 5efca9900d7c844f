"""`arno site project` sets up a project's folders, catalog role, members and settings."""

import argparse
import shlex
from dataclasses import asdict
from typing import Any

from arno.cli import common_flags
from arno.cli.administration.catalog_migrate_command import BYPASSING, as_administrator
from arno.cli.printing import output
from arno.governance import project_setup
from arno.governance.project_prefect import ProjectPrefect
from arno.governance.project_setup import Project
from arno.text import printable


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the project")
    parser.add_argument("--group", help="the Unix group that gets its folders, and whose members join it")
    parser.add_argument("--restricted-group", metavar="GROUP", help="a narrower group for its restricted zone")
    parser.add_argument("--member", action="append", default=[], metavar="USER", help="let in a user; may be repeated")
    parser.add_argument("--remove", action="append", default=[], metavar="USER", help="take a user out of its role")
    parser.add_argument("--catalog", metavar="URL", help=common_flags.ADMINISTRATOR)


def site_project(arguments: argparse.Namespace) -> None:
    """Set up or update the named project, adding and removing members as asked, and print the outcome."""
    site = arguments.site.of_project(arguments.name)
    project = project_setup.set_up(
        site,
        as_administrator(arguments, site),
        group_name=arguments.group,
        restricted_group_name=arguments.restricted_group,
        joining=arguments.member,
        leaving=arguments.remove,
    )
    if arguments.json:
        output.document(_as_json(site.project, project))
    else:
        print(printable("\n".join(_lines(site.project, project))))


def _as_json(name: str, project: Project) -> dict[str, Any]:
    """Return what `arno site project --json` prints: the members, settings, folders, buckets and Prefect server."""
    prefect = project.prefect and {
        "url": project.prefect.url,
        "port": project.prefect.port,
        "variables_file": str(project.prefect.variables_file),
        "password_file": str(project.prefect.password_file),
    }
    return asdict(project.membership) | {
        "project": name,
        "settings": str(project.settings),
        "folders": [asdict(folder) for folder in project.folders],
        "buckets": project.buckets,
        "prefect": prefect,
    }


def _lines(name: str, project: Project) -> list[str]:
    """Return the lines that describe a project, and say what the administrator must still do."""
    membership = project.membership
    prefect = project.prefect
    lines = [f"Project {name} has the members: {', '.join(membership.members) or 'none'}"]
    lines += [f"Folder    {each.path} (group {each.group}, mode {each.mode})" for each in project.folders]
    lines.append(f"Role      {membership.role or 'none, since SQLite cannot keep projects apart'}")
    lines.append(f"Settings  {project.settings}")
    if prefect:
        lines.append(f"Prefect   {prefect.url} (port {prefect.port}, password in {prefect.password_file})")
    else:
        lines.append("Prefect   each member's private server, until the site file has a prefect_url")
    lines += [f"{url} is not mounted here. Give the members' S3 keys that prefix alone." for url in project.buckets]
    if membership.new_logins:
        logins = ", ".join(membership.new_logins)
        lines.append(f"These logins are new, and need a password (\\password in psql): {logins}")
    if membership.bypassing:
        lines.append(BYPASSING.format(", ".join(membership.bypassing)))
    if prefect and prefect.has_new_password:
        lines.append(f"The Prefect server has a new password. Start it, or start it again, with:\n{_start(prefect)}")
    return lines


def _start(prefect: ProjectPrefect) -> str:
    """Return the shell command that starts a project's Prefect server."""
    words = ["docker", "compose", "--file", "infra/server/prefect.yaml", "--project-name", f"prefect-{prefect.port}"]
    return shlex.join([*words, "--env-file", str(prefect.variables_file), "up", "--detach", "--wait"])

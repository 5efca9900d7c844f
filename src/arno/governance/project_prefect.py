"""Giving a project a Prefect server of its own: a port, a password for its members, and a database."""

import grp
import itertools
import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import sqlalchemy as sa

from arno.catalog import roles
from arno.catalog.database import Database
from arno.errors import Refused
from arno.site.site_file import Site
from arno.system import transport

_FIRST_PORT = 4201
_SUFFIX = ".prefect-env"
_AUTH = "PREFECT_SERVER_API_AUTH_STRING"
_PORT = "PREFECT_SERVER_API_PORT"
_DATABASE = "PREFECT_SERVER_DATABASE_"


@dataclass(frozen=True)
class ProjectPrefect:
    """What the administrator needs in order to start a project's server."""

    url: str
    port: int
    variables_file: Path  # It has the server's passwords, and only the administrator can read it.
    password_file: Path
    has_new_password: bool


def variables_file(site: Site) -> Path:
    """Return the path of the file that holds the environment variables of the project's Prefect server."""
    return site.prefect_password_file.with_suffix(_SUFFIX)


def require_own_address(site: Site) -> None:
    """Refuse an address at which another project has its server."""
    for file in variables_file(site).parent.glob(f"*{_SUFFIX}"):
        other = file.name.removesuffix(_SUFFIX)
        if other != site.project and site.of_project(other).prefect_url == site.prefect_url:
            raise Refused(
                f"Another project has its Prefect server at {site.prefect_url}. "
                "Put {project} in prefect_url, or give this project another address in its own settings."
            )


def provide(site: Site, catalog: Database, group: grp.struct_group, renews_password: bool) -> ProjectPrefect:
    """Write the settings of a project's server, and make its database. What exists already is kept.

    With `renews_password`, the server gets a new password. `group` may read the password's file.
    """
    assert site.prefect_url
    file = variables_file(site)
    variables = _read_variables(file) if file.exists() else _new_variables(site, catalog)
    has_new_password = renews_password or _AUTH not in variables
    if has_new_password:
        variables[_AUTH] = f"arno:{secrets.token_hex(24)}"
    _write_secret(file, "".join(f"{name}={value}\n" for name, value in variables.items()), group=None)
    _write_secret(site.prefect_password_file, variables[_AUTH] + "\n", group)
    if name := variables.get(f"{_DATABASE}NAME"):
        roles.make_own_database(catalog.engine, name, variables[f"{_DATABASE}PASSWORD"])
    return ProjectPrefect(
        url=site.prefect_url,
        port=int(variables[_PORT]),
        variables_file=file,
        password_file=site.prefect_password_file,
        has_new_password=has_new_password,
    )


def _new_variables(site: Site, catalog: Database) -> dict[str, str]:
    """Choose a new server's variables: a port and, unless the catalog is embedded, a PostgreSQL name and password."""
    variables = {_PORT: str(_port_for(site))}
    if catalog.embedded:  # The server then keeps a SQLite file of its own.
        return variables
    server = sa.make_url(catalog.url)
    name = f"prefect_{secrets.token_hex(6)}"  # Anyone can list the databases, so the name is not the project's.
    database = {
        "DRIVER": "postgresql+asyncpg",
        "HOST": server.host or "localhost",
        "PORT": str(server.port or 5432),
        "NAME": name,
        "USER": name,
        "PASSWORD": secrets.token_hex(24),
    }
    return variables | {_DATABASE + key: value for key, value in database.items()}


def _port_for(site: Site) -> int:
    """Return the port of an address on loopback, or else the first that no other project has."""
    address = urlsplit(site.prefect_url or "")
    if address.port and transport.is_loopback(address.hostname or ""):
        return address.port
    taken = {int(_read_variables(file)[_PORT]) for file in variables_file(site).parent.glob(f"*{_SUFFIX}")}
    return next(port for port in itertools.count(_FIRST_PORT) if port not in taken)


def _read_variables(file: Path) -> dict[str, str]:
    """Read a file of `NAME=value` lines, skipping comments."""
    lines = (line.partition("=") for line in file.read_text().splitlines() if not line.startswith("#"))
    return {name: value for name, is_set, value in lines if is_set}


def _write_secret(file: Path, text: str, group: grp.struct_group | None) -> None:
    """Write a file that only its owner, and a group if one is given, can read at any moment."""
    draft = file.with_name(f".{file.name}.{secrets.token_hex(4)}")
    draft.touch(mode=0o600, exist_ok=False)
    draft.write_text(text)
    if group:
        os.chown(draft, -1, group.gr_gid)
        draft.chmod(0o640)
    draft.replace(file)

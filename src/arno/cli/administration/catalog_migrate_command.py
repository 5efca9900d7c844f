"""`arno catalog migrate` brings a shared catalog's tables up to this version, and can keep projects apart."""

import argparse
from typing import Any

import sqlalchemy as sa

from arno.catalog import revisions, roles, schema
from arno.catalog.database import Database
from arno.cli import common_flags
from arno.cli.printing import output
from arno.errors import Refused
from arno.site.site_file import Site, catalog_url

BYPASSING = "These logins still see every project: {}. See: arno catalog migrate --isolate"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--isolate", action="store_true", help="also let each login see only its own projects")
    parser.add_argument("--catalog", metavar="URL", help=common_flags.ADMINISTRATOR)


def as_administrator(arguments: argparse.Namespace, site: Site) -> Database:
    """Open the catalog at `--catalog`, or else the site's own, whatever the revision of its tables.

    Refuse a URL that is not a catalog's, or that holds a password.
    """
    try:
        return Database(catalog_url(arguments.catalog or site.catalog), 0, checks_revision=False)
    except ValueError as error:
        raise Refused(f"--catalog: {error}.") from None


def migrate(arguments: argparse.Namespace) -> None:
    """Bring the catalog's tables up to date and say what changed. With --isolate, also keep projects apart.

    Refuse --isolate for SQLite. A catalog that keeps projects apart already has its policies and grants renewed even
    without the flag.
    """
    database = as_administrator(arguments, arguments.site)
    if arguments.isolate and database.embedded:
        raise Refused("Only PostgreSQL can keep projects apart, and this catalog is a SQLite file.")

    def change(connection: sa.Connection) -> dict[str, Any]:
        found: dict[str, Any] = {
            "was": revisions.migrate(connection),
            "now": revisions.current(connection),
        }
        if database.embedded or not (arguments.isolate or roles.has_policies(connection)):
            return found | {"isolated": False, "bypassing": [], "without_role": []}
        roles.install(connection)
        if arguments.isolate:
            roles.take_over(connection)
        bypassing = roles.bypassing(connection)
        return found | {
            "isolated": not bypassing,
            "bypassing": bypassing,
            "without_role": roles.without_role(connection),
        }

    found = database.write("migrations", change)
    if arguments.json:
        output.document(found)
        return
    if found["was"] == found["now"]:
        print(f"The catalog is at revision {found['now']} already.")
    else:
        print(f"The catalog is now at revision {schema.REVISION}. Everyone who uses it needs this version of Arno.")
    if found["isolated"]:
        print("Each login sees only its own projects.")
    if found["bypassing"]:
        print(BYPASSING.format(", ".join(found["bypassing"])))
    if found["without_role"]:
        print(f"These projects have no members yet: {', '.join(found['without_role'])}. See: arno site project")

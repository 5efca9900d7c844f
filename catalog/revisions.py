"""The revision of the catalog's tables, and bringing them up to the one that this version of Arno uses."""

from pathlib import Path

import sqlalchemy as sa

from arno.catalog import schema
from arno.errors import ArnoError

TABLE = "alembic_version"


def current(connection: sa.Connection) -> str | None:
    """Return the revision that the catalog has, or None if it has no tables. A later one than Arno's is refused."""
    if not sa.inspect(connection).has_table(TABLE):
        return None
    revision: str | None = connection.scalar(sa.text(f"SELECT version_num FROM {TABLE}"))
    if revision and revision > schema.REVISION:
        raise ArnoError("A later version of Arno has upgraded this catalog. Upgrade Arno here too.")
    return revision


def migrate(connection: sa.Connection) -> str | None:
    """Bring the tables up to date, and return the revision that they had."""
    from alembic import command, config

    found = current(connection)
    if found != schema.REVISION:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        command.upgrade(settings, "head")
    return found

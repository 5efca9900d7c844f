"""The version of the catalog's tables, and bringing them up to this Arno's.

`arno_version` says how far they have been migrated. `alembic_version` is the oldest revision whose clients may still
use them: it is all that the first release reads, and it moves only with a change that those cannot live with.
"""

from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from arno.catalog import schema
from arno.errors import ArnoError

OWN_TABLE, OLDEST_TABLE, OLDEST = "arno_version", "alembic_version", "0001"


@dataclass(frozen=True)
class Revision:
    reached: str  # empty for a catalog with no tables
    oldest_client: str

    def require_usable(self) -> None:
        if self.oldest_client > schema.REVISION:
            raise ArnoError("A later version of Arno has upgraded this catalog. Upgrade Arno here too.")


def of(connection: sa.Connection) -> Revision:
    tables = sa.inspect(connection).get_table_names()
    reached, oldest = (
        (name in tables and connection.scalar(sa.text(f"SELECT version_num FROM {name}"))) or ""
        for name in (OWN_TABLE, OLDEST_TABLE)
    )
    return Revision(reached or oldest, oldest)


def migrate(connection: sa.Connection) -> Revision:
    """Gives the revision that it found."""
    from alembic import command, config

    (found := of(connection)).require_usable()
    if found.reached >= schema.REVISION:
        return found
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    if found.reached:
        command.stamp(settings, found.reached)
    command.upgrade(settings, "head")
    if not found.oldest_client:
        connection.execute(sa.text(f"CREATE TABLE {OLDEST_TABLE} (version_num varchar(32) PRIMARY KEY)"))
        connection.execute(sa.text(f"INSERT INTO {OLDEST_TABLE} VALUES ('{OLDEST}')"))
    return found

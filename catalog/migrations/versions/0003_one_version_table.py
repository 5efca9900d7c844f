"""Drop what a catalog of format 2 had for the sake of older clients: a second table of versions, and a trigger."""

from alembic import op

revision = "0003"
down_revision = "0002"

_DROP_TRIGGER = {
    "postgresql": "DROP FUNCTION IF EXISTS forget_facts CASCADE",
    "sqlite": "DROP TRIGGER IF EXISTS forget_facts",
}


def upgrade() -> None:
    connection = op.get_bind()
    connection.exec_driver_sql(_DROP_TRIGGER[connection.dialect.name])
    connection.exec_driver_sql("DROP TABLE IF EXISTS arno_version")

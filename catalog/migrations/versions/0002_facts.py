"""What `arno table` shows of each call. It is filled from the namespace when it is first asked for."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

# The first release does not know of the column, so the database empties it when such a client changes a call.
_FORGETTING = {
    "postgresql": (
        "CREATE FUNCTION forget_facts() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.facts = NULL; RETURN NEW; END'",
        "CREATE TRIGGER forget_facts BEFORE UPDATE OF document ON calls FOR EACH ROW "
        "WHEN (NEW.facts = OLD.facts AND NEW.document::text <> OLD.document::text) EXECUTE FUNCTION forget_facts()",
    ),
    "sqlite": (
        "CREATE TRIGGER forget_facts AFTER UPDATE OF document ON calls "
        "WHEN NEW.facts = OLD.facts AND NEW.document <> OLD.document "
        "BEGIN UPDATE calls SET facts = NULL WHERE rowid = NEW.rowid; END",
    ),
}


def upgrade() -> None:
    op.add_column("calls", sa.Column("facts", sa.Text()))
    for statement in _FORGETTING[op.get_bind().dialect.name]:
        op.get_bind().exec_driver_sql(statement)

"""Add the column with what `arno table` shows of each call. It is filled from the namespace when first asked for."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # A catalog of format 2 has the column already, and recorded that in a second table of versions.
    columns = sa.inspect(op.get_bind()).get_columns("calls")
    if all(column["name"] != "facts" for column in columns):
        op.add_column("calls", sa.Column("facts", sa.Text()))

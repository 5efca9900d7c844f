"""What `arno table` shows of each call. It is filled from the namespace when it is first asked for."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("calls", sa.Column("facts", sa.Text()))

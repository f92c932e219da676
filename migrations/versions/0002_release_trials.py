"""An alias's history keeps what the release check measured."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade():
    op.add_column("moves", sa.Column("trial", sa.JSON(none_as_null=True)))

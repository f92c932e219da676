"""Datasets that stay where they are, and the folders that jobs have begun to write."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade():
    op.add_column("datasets", sa.Column("location", sa.Text))
    op.create_table(
        "unfinished_folders",
        sa.Column("job", sa.Text, primary_key=True),
        sa.Column("attempt", sa.Integer, primary_key=True),
        sa.Column("location", sa.Text, nullable=False),
        sa.Column("cleared_at", sa.Double),
    )

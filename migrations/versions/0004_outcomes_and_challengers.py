"""Challengers, outcomes, what is made from the log, and jobs on several datasets.

It leaves the decisions alone, so it takes no longer on a large log.
"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade():
    op.add_column("aliases", sa.Column("challenger", sa.Integer))
    op.add_column("aliases", sa.Column("share", sa.Double))
    op.add_column("moves", sa.Column("challenger", sa.JSON))
    op.add_column("jobs", sa.Column("dataset_list", sa.JSON))
    op.drop_index("ix_outputs_dataset", "outputs")  # A file may now come from several datasets, or none.
    op.drop_column("outputs", "dataset")
    for table in ("jobs", "datasets"):
        op.add_column(table, sa.Column("from_log", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_table(
        "outcomes",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("reference", sa.Text, primary_key=True),
        sa.Column("outcome", sa.Text),
        sa.Column("observed_at", sa.Double),
        sa.Column("amount", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "extracts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("job", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), index=True),
        sa.Column("dataset", sa.Text, sa.ForeignKey("datasets.id", ondelete="CASCADE"), index=True),
        sa.Column("asked", sa.Text, nullable=False),
        sa.Column("first_id", sa.Text, nullable=False),
        sa.Column("end_id", sa.Text, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        for column in ("reference", "observed_at", "amount"):  # A sample would outlive an erasure.
            op.execute(f"ALTER TABLE outcomes ALTER {column} SET STATISTICS 0")

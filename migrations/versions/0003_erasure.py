"""Decisions can be erased in bulk, and Postgres's statistics hold no inputs."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade():
    op.create_table(
        "erased_counts",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("key_id", sa.Text, primary_key=True),
        sa.Column("total", sa.BigInteger, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        op.alter_column("jobs", "dataset", nullable=True)
        stop_sampling("decisions", "inputs", "text")
        stop_sampling("decisions", "answer", "text")
        stop_sampling("chunks", "content", "bytea")
        op.execute("ALTER TABLE chunks ALTER content SET STORAGE EXTERNAL")  # Restating its type reset this.
    else:
        # SQLite cannot drop NOT NULL, nor replace a table that another refers to.
        op.execute("ALTER TABLE jobs RENAME COLUMN dataset TO required_dataset")
        op.add_column("jobs", sa.Column("dataset", sa.Text))
        op.execute("UPDATE jobs SET dataset = required_dataset")
        op.execute("ALTER TABLE jobs DROP COLUMN required_dataset")


def stop_sampling(table, column, kind):
    """Restating the type rewrites no row, and drops the samples that there are."""
    op.execute(f"ALTER TABLE {table} ALTER {column} TYPE {kind}, ALTER {column} SET STATISTICS 0")

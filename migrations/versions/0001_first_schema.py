"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def required(name, *kind):
    return sa.Column(name, *kind, nullable=False)


def key(name, *kind):
    return sa.Column(name, *kind, primary_key=True)


def blob():
    return sa.Column("blob_id", sa.Text, sa.ForeignKey("blobs.id"), nullable=False, index=True)


def of_version():
    return sa.ForeignKeyConstraint(["name", "number"], ["versions.name", "versions.number"])


def upgrade():
    op.bulk_insert(op.create_table("epoch", required("number", sa.BigInteger)), [{"number": 0}])
    op.create_table(
        "keys",
        key("id", sa.Text),
        required("name", sa.Text),
        required("role", sa.Text),
        required("digest", sa.Text),
        required("created_at", sa.Double),
        sa.Column("revoked_at", sa.Double),
    )
    create_datasets()
    create_jobs()
    create_models()
    create_decisions()


def create_datasets():
    op.create_table(
        "blobs",
        key("id", sa.Text),
        required("size", sa.BigInteger),
        sa.Column("expires_at", sa.Double, index=True),
    )
    op.create_table(
        "chunks",
        key("blob_id", sa.Text, sa.ForeignKey("blobs.id", ondelete="CASCADE")),
        key("start", sa.BigInteger),
        required("content", sa.LargeBinary),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Postgres's own compression would take several times as long as the write.
        op.execute("ALTER TABLE chunks ALTER COLUMN content SET STORAGE EXTERNAL")
    op.create_table(
        "datasets",
        key("id", sa.Text),
        blob(),
        required("created_at", sa.Double),
        required("created_by", sa.Text),
        required("description", sa.JSON),
    )


def create_jobs():
    op.create_table(
        "jobs",
        key("id", sa.Text),
        required("kind", sa.Text),
        required("status", sa.Text),
        required("dataset", sa.Text),
        sa.Column("validation_dataset", sa.Text),
        required("progress", sa.Double),
        required("stage", sa.Text),
        required("attempt", sa.Integer),
        required("crashes", sa.Integer),
        sa.Column("leased_until", sa.Double),
        sa.Column("retry_key", sa.Text, unique=True),
        sa.Column("fingerprint", sa.Text),
        required("created_at", sa.Double),
        required("created_by", sa.Text),
        sa.Column("started_at", sa.Double),
        sa.Column("ended_at", sa.Double),
        required("request", sa.JSON),
        sa.Column("result", sa.JSON),
        sa.Column("error", sa.JSON),
        sa.Index("jobs_by_status", "status", "id"),
    )
    op.create_table(
        "outputs",
        key("job", sa.Text, sa.ForeignKey("jobs.id")),
        sa.Column("dataset", sa.Text, nullable=False, index=True),
        blob(),
    )


def create_models():
    op.create_table("models", key("name", sa.Text), required("last_number", sa.Integer))
    op.create_table(
        "versions",
        key("name", sa.Text, sa.ForeignKey("models.name")),
        key("number", sa.Integer),
        blob(),
        required("lineage", sa.JSON),
        required("card", sa.JSON),
    )
    op.create_table("deleted_versions", key("name", sa.Text), key("number", sa.Integer))
    op.create_table(
        "aliases", key("name", sa.Text), key("alias", sa.Text), required("number", sa.Integer), of_version()
    )
    op.create_table(
        "moves",
        key("id", sa.Text),
        required("name", sa.Text),
        required("alias", sa.Text),
        sa.Column("previous", sa.Integer),
        sa.Column("version", sa.Integer),
        sa.Column("note", sa.Text),
        required("forced", sa.Boolean),
        required("moved_at", sa.Double),
        required("moved_by", sa.Text),
        sa.Index("moves_by_model", "name", "id"),
    )


def create_decisions():
    op.create_table(
        "decisions",
        key("id", sa.Text),
        required("reference", sa.Text),
        required("asked", sa.Text),
        required("name", sa.Text),
        required("number", sa.Integer),
        sa.Column("decision", sa.Text),
        required("key_id", sa.Text),
        required("inputs", sa.Text),
        required("answer", sa.Text),
        of_version(),
        sa.UniqueConstraint("reference", "asked", name="one_decision_a_reference"),
        sa.Index("decisions_by_decision", "decision", "id"),
        sa.Index("decisions_by_model", "name", "decision", "id"),
        sa.Index("decisions_by_version", "number", "name", "decision", "id"),
        sa.Index("decisions_by_alias", "asked", "decision", "id"),
    )

"""The schema, as the migrations leave it. Times are seconds since 1970."""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()


def _required(name: str, *kind: Any) -> sa.Column[Any]:
    return sa.Column(name, *kind, nullable=False)


def _blob() -> sa.Column[Any]:
    """Without the index, deleting any blob would read the whole table, to check the foreign key."""
    return sa.Column("blob_id", sa.Text, sa.ForeignKey("blobs.id"), nullable=False, index=True)


def _from_log() -> sa.Column[Any]:
    """Whether it was made from the decision log, and so is for admins alone."""
    return sa.Column("from_log", sa.Boolean, nullable=False, server_default=sa.false())


def _of_version() -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(["name", "number"], ["versions.name", "versions.number"])


# One row. It rises with each change that API processes must follow.
epoch = sa.Table("epoch", metadata, _required("number", sa.BigInteger))

keys = sa.Table(
    "keys",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _required("name", sa.Text),
    _required("role", sa.Text),
    _required("digest", sa.Text),
    _required("created_at", sa.Double),
    sa.Column("revoked_at", sa.Double),
)

blobs = sa.Table(
    "blobs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _required("size", sa.BigInteger),
    sa.Column("expires_at", sa.Double, index=True),  # Null while a dataset, output or version owns it.
)

chunks = sa.Table(
    "chunks",
    metadata,
    sa.Column("blob_id", sa.Text, sa.ForeignKey("blobs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    _required("content", sa.LargeBinary),
)

datasets = sa.Table(
    "datasets",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _blob(),
    _required("created_at", sa.Double),
    _required("created_by", sa.Text),
    _required("description", sa.JSON),
    _from_log(),
    sa.Column("location", sa.Text),  # Of a folder that stays where it is. The blob is then only a sample.
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _required("kind", sa.Text),
    _required("status", sa.Text),
    sa.Column("dataset", sa.Text),
    sa.Column("validation_dataset", sa.Text),
    _required("progress", sa.Double),
    _required("stage", sa.Text),
    _required("attempt", sa.Integer),  # Rises with each claim, and fences off earlier trainers.
    _required("crashes", sa.Integer),
    sa.Column("leased_until", sa.Double),
    sa.Column("retry_key", sa.Text, unique=True),
    sa.Column("fingerprint", sa.Text),
    _required("created_at", sa.Double),
    _required("created_by", sa.Text),
    sa.Column("started_at", sa.Double),
    sa.Column("ended_at", sa.Double),
    _required("request", sa.JSON),
    sa.Column("result", sa.JSON),
    sa.Column("error", sa.JSON),
    sa.Column("dataset_list", sa.JSON(none_as_null=True)),  # If a list was given. `dataset` is its first.
    _from_log(),
    sa.Index("jobs_by_status", "status", "id"),
)

outputs = sa.Table(
    "outputs",
    metadata,
    sa.Column("job", sa.Text, sa.ForeignKey("jobs.id"), primary_key=True),
    _blob(),
)

# It has no foreign key, since a job may be erased before its folder is cleared.
unfinished_folders = sa.Table(
    "unfinished_folders",
    metadata,
    sa.Column("job", sa.Text, primary_key=True),
    sa.Column("attempt", sa.Integer, primary_key=True),
    _required("location", sa.Text),
    sa.Column("cleared_at", sa.Double),
)

models = sa.Table(
    "models",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    _required("last_number", sa.Integer),
)

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("name", sa.Text, sa.ForeignKey("models.name"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    _blob(),
    _required("lineage", sa.JSON),
    _required("card", sa.JSON),
)

deleted_versions = sa.Table(
    "deleted_versions",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
)

aliases = sa.Table(
    "aliases",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("alias", sa.Text, primary_key=True),
    _required("number", sa.Integer),
    sa.Column("challenger", sa.Integer),
    sa.Column("share", sa.Double),
    _of_version(),
)

moves = sa.Table(
    "moves",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _required("name", sa.Text),
    _required("alias", sa.Text),
    sa.Column("previous", sa.Integer),
    sa.Column("version", sa.Integer),
    sa.Column("note", sa.Text),
    _required("forced", sa.Boolean),
    _required("moved_at", sa.Double),
    _required("moved_by", sa.Text),
    sa.Column("trial", sa.JSON(none_as_null=True)),  # What the release check measured, if it ran.
    sa.Column("challenger", sa.JSON(none_as_null=True)),
    sa.Index("moves_by_model", "name", "id"),
)

decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _required("reference", sa.Text),
    _required("asked", sa.Text),  # The ref in the request, such as credit@live.
    _required("name", sa.Text),
    _required("number", sa.Integer),
    sa.Column("decision", sa.Text),
    _required("key_id", sa.Text),
    _required("inputs", sa.Text),
    _required("answer", sa.Text),
    _of_version(),
    sa.UniqueConstraint("reference", "asked", name="one_decision_a_reference"),
    # No two start with the same column, so a query's order can name the one to use.
    sa.Index("decisions_by_decision", "decision", "id"),
    sa.Index("decisions_by_model", "name", "decision", "id"),
    sa.Index("decisions_by_version", "number", "name", "decision", "id"),
    sa.Index("decisions_by_alias", "asked", "decision", "id"),
)

# How many of a key's decisions by a version were erased in bulk. Drift numbers its blocks past them.
erased_counts = sa.Table(
    "erased_counts",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("key_id", sa.Text, primary_key=True),
    _required("total", sa.BigInteger),
)

outcomes = sa.Table(
    "outcomes",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("reference", sa.Text, primary_key=True),
    sa.Column("outcome", sa.Text),  # Null once it is withdrawn.
    sa.Column("observed_at", sa.Double),
    sa.Column("amount", sa.Double),
    sqlite_with_rowid=False,
)

# A job or a dataset that holds what `asked` decided, from `first_id` up to but not including `end_id`.
extracts = sa.Table(
    "extracts",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),  # That of its job or its dataset.
    sa.Column("job", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), index=True),
    sa.Column("dataset", sa.Text, sa.ForeignKey("datasets.id", ondelete="CASCADE"), index=True),
    _required("asked", sa.Text),
    _required("first_id", sa.Text),
    _required("end_id", sa.Text),
)

"""Uploaded tables. Each is kept as it was read, as Parquet, so it is parsed only once."""

from io import BytesIO
from typing import Any, BinaryIO

import polars as pl
import sqlalchemy as sa

from service.errors import Conflict, NotFound
from service.store import blobs, jobs, outputs
from service.store.database import Database, Row, now
from service.store.ids import new_id
from service.store.pages import PageSpec, Rows, page
from service.store.tables import datasets


def write_frame(frame: pl.DataFrame, target: BinaryIO) -> None:
    """Write a dataset's blob. With one row group, each column reads back as one array."""
    frame.write_parquet(
        target, compression="lz4", statistics=False, row_group_size=frame.height, data_page_size=65_000
    )


def read_frame(database: Database, dataset: Row) -> pl.DataFrame:
    content = BytesIO()
    blobs.copy(database, dataset.blob_id, content)
    return pl.read_parquet(content.getvalue())


def load(database: Database, id: str, field: str | None = None) -> pl.DataFrame:
    with database.read() as connection:
        dataset = get(connection, id, field)
    return read_frame(database, dataset)


def add(connection: sa.Connection, blob_id: str, description: dict[str, Any], by: str) -> Row:
    blobs.keep(connection, blob_id)
    insert = datasets.insert().values(
        id=new_id(), blob_id=blob_id, description=description, created_at=now(connection), created_by=by
    )
    return connection.execute(insert.returning(datasets)).one()


def get(connection: sa.Connection, id: str, field: str | None = None) -> Row:
    return _found(find(connection, id), field)


def find(connection: sa.Connection, id: str | None) -> Row | None:
    """Return the dataset, which nobody can then delete until the caller's transaction ends."""
    query = datasets.select().where(datasets.c.id == id).with_for_update(read=True)
    return connection.execute(query).first() if id and id.isalnum() else None  # No NUL to Postgres.


def newest(connection: sa.Connection, paging: PageSpec) -> Rows:
    return page(connection, datasets.select(), datasets.c.id, paging)


def erase(database: Database, id: str) -> None:
    with blobs.erasing(database) as connection:
        deleted = connection.execute(
            datasets.delete().where(datasets.c.id == id).returning(datasets.c.blob_id)
        )
        blob_id = _found(deleted.first()).blob_id
        if job_id := jobs.needing(connection, id):
            detail = f"Job {job_id} needs this dataset. Wait for the job to end, or cancel it."
            raise Conflict("dataset_in_use", detail)
        blobs.release(connection, blob_id)
        outputs.release(connection, dataset=id)
        jobs.delete_quoting(connection, id)


def _found(row: Row | None, field: str | None = None) -> Row:
    if row is None:
        raise NotFound("dataset_not_found", "No dataset has that id. GET /datasets lists them.", field=field)
    return row

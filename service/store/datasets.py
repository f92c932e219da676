"""Tables. An upload is kept as it was read, as Parquet, so it is parsed only once.

A folder stays where it is. Only a sample of it is kept, on which a release can be tried at any time.
"""

from collections.abc import Sequence
from hashlib import sha256
from io import BytesIO
from typing import Any, BinaryIO

import polars as pl
import sqlalchemy as sa

from service.engine.data.stacking import stacked
from service.errors import Conflict, Invalid, NotFound
from service.store import blobs, jobs, outputs
from service.store.database import Database, Row, lock_log, now
from service.store.ids import new_id
from service.store.jobs import DatasetIds
from service.store.keys import Key
from service.store.pages import PageSpec, Rows, page
from service.store.tables import datasets


def write_frame(frame: pl.DataFrame, target: BinaryIO) -> None:
    """Write a dataset's blob. With one row group, each column reads back as one array."""
    frame.write_parquet(
        target, compression="lz4", statistics=False, row_group_size=frame.height, data_page_size=65_000
    )


def read_frame(database: Database, dataset: Row) -> pl.DataFrame:
    refuse_folder(dataset)
    return read_kept(database, dataset)


def read_kept(database: Database, dataset: Row) -> pl.DataFrame:
    """Return the rows that the database holds: all of an upload, or the sample of a folder."""
    content = BytesIO()
    blobs.copy(database, dataset.blob_id, content)
    return pl.read_parquet(content.getvalue())


def read_together(database: Database, rows: Sequence[Row]) -> pl.DataFrame:
    """Stack the datasets' rows. A column is null where its dataset lacks it."""
    return stacked([read_frame(database, row) for row in rows])


def load(database: Database, ids: DatasetIds, field: str | None = None) -> pl.DataFrame:
    with database.read() as connection:
        rows = get_all(connection, ids, field)
    return read_together(database, rows)


def add(
    connection: sa.Connection,
    blob_id: str,
    description: dict[str, Any],
    by: str,
    from_log: bool = False,
    location: str | None = None,
) -> Row:
    blobs.keep(connection, blob_id)
    values = {"blob_id": blob_id, "description": description, "created_by": by, "from_log": from_log}
    insert = datasets.insert().values(id=new_id(), created_at=now(connection), location=location, **values)
    return connection.execute(insert.returning(datasets)).one()


def get(connection: sa.Connection, id: str, field: str | None = None, key: Key | None = None) -> Row:
    """With a `key`, refuse a dataset that it may not use."""
    row = _found(find(connection, id), field)
    if key and row.from_log:
        key.require("admin", "A dataset that was made from the decision log")
    return row


def get_all(
    connection: sa.Connection, ids: DatasetIds | None, field: str | None = None, key: Key | None = None
) -> list[Row]:
    return [get(connection, id, field, key) for id in listed(ids)]


def get_uploads(connection: sa.Connection, ids: DatasetIds | None, field: str | None, key: Key) -> list[Row]:
    """Return the datasets of a request whose work needs their rows in memory."""
    rows = get_all(connection, ids, field, key)
    for row in rows:
        refuse_folder(row, field)
    return rows


def get_uploads_or_folder(connection: sa.Connection, ids: DatasetIds | None, key: Key) -> list[Row]:
    """Return the datasets of a request whose work can also run on one folder."""
    return (get_all if len(listed(ids)) == 1 else get_uploads)(connection, ids, "dataset", key)


def refuse_folder(dataset: Row, field: str | None = None) -> None:
    if dataset.location:
        detail = (
            f"The dataset {dataset.id} is a folder. It can be the only `dataset` of `train`, `score` or "
            "`evaluate`. For anything else, upload a sample of its rows."
        )
        raise Invalid("unsupported_on_folder", detail, field=field)


def locations(connection: sa.Connection) -> Sequence[str]:
    return connection.scalars(sa.select(datasets.c.location).where(datasets.c.location.is_not(None))).all()


def find_all(connection: sa.Connection, ids: DatasetIds | None) -> list[Row]:
    """Return those of the datasets that have not been deleted."""
    return [row for id in listed(ids) if (row := find(connection, id))]


def listed(ids: DatasetIds | None) -> list[str]:
    return [ids] if isinstance(ids, str) else ids or []


def column_names(dataset: Row) -> list[str]:
    return [column["name"] for column in dataset.description["columns"]]


def lineage_of(ids: DatasetIds, rows: Sequence[Row]) -> dict[str, Any]:
    """Return what a version's lineage says of its data. Several datasets have the hash of their hashes."""
    hashes = "".join(row.description["sha256"] for row in rows)
    return {
        "dataset": ids,
        "dataset_sha256": hashes if len(rows) == 1 else sha256(hashes.encode()).hexdigest(),
    }


def find(connection: sa.Connection, id: str | None) -> Row | None:
    """Return the dataset, which nobody can then delete until the caller's transaction ends."""
    query = datasets.select().where(datasets.c.id == id).with_for_update(read=True)
    # Postgres refuses to search for a NUL, and no real id has one.
    return connection.execute(query).first() if id and id.isalnum() else None


def newest(connection: sa.Connection, paging: PageSpec, from_log: bool = True) -> Rows:
    """`from_log` says whether to include those that were made from the decision log."""
    query = datasets.select() if from_log else datasets.select().where(~datasets.c.from_log)
    return page(connection, query, datasets.c.id, paging)


def erase(database: Database, id: str) -> None:
    with blobs.erasing(database) as connection:
        lock_log(connection)
        blob_id = _delete_row(connection, id)
        if job_id := jobs.needing(connection, id):
            detail = f"Job {job_id} needs this dataset. Wait for the job to end, or cancel it."
            raise Conflict("dataset_in_use", detail)
        _release(connection, id, blob_id)


def delete_now(connection: sa.Connection, id: str) -> None:
    """Delete the dataset, and cancel any job that needs it. The caller sweeps."""
    blob_id = _delete_row(connection, id)
    jobs.cancel_needing(connection, id)
    _release(connection, id, blob_id)


def _delete_row(connection: sa.Connection, id: str) -> str:
    deleted = connection.execute(datasets.delete().where(datasets.c.id == id).returning(datasets.c.blob_id))
    return str(_found(deleted.first()).blob_id)


def _release(connection: sa.Connection, id: str, blob_id: str) -> None:
    blobs.release(connection, blob_id)
    outputs.release(connection, jobs.ids_using(id))
    jobs.delete_quoting(connection, id)


def _found(row: Row | None, field: str | None = None) -> Row:
    if row is None:
        raise NotFound("dataset_not_found", "No dataset has that id. GET /datasets lists them.", field=field)
    return row

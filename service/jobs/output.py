"""A job's file. A table is stored once, as Parquet, and converted when it is downloaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any, Literal

import polars as pl
import sqlalchemy as sa
from pydantic import BaseModel, Field

from service.engine.report.score import write_scores
from service.store import blobs, leases, outputs
from service.store.database import Database, Row
from service.store.leases import Commit

Format = Literal["csv", "parquet", "xlsx"]
OutputPath = Annotated[str, Field(description="The path of the file.")]

_CSV_ROWS = 50_000


def path_of(job: Row) -> str:
    return f"/jobs/{job.id}/output"


@contextmanager
def with_output(
    database: Database, job: Row, result: BaseModel, content: pl.DataFrame | bytes | None
) -> Iterator[Commit]:
    """Store a table or a finished file, if there is one. The commit makes it the job's, with this result."""
    dumped = result.model_dump(mode="json")
    if content is None:
        yield lambda _: dumped
        return
    with TemporaryFile() as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            write_scores([content], file, "parquet")
        file.seek(0)
        with blobs.staged(database, file, leases.blob_id(job)) as blob_id:

            def commit(connection: sa.Connection) -> dict[str, Any]:
                outputs.add(connection, job, blob_id)
                return dumped

            yield commit


def write_stored(database: Database, blob_id: str, path: Path) -> None:
    with path.open("wb") as file:
        blobs.copy(database, blob_id, file)


def write_converted(database: Database, blob_id: str, format: Format, path: Path) -> None:
    stored = BytesIO()
    blobs.copy(database, blob_id, stored)
    table = pl.read_parquet(stored.getvalue())
    # In one batch, a table too long for Excel is refused at once, and an empty one keeps its heading.
    is_sliced = format == "csv" and table.height > _CSV_ROWS
    with path.open("wb") as file:
        write_scores(table.iter_slices(_CSV_ROWS) if is_sliced else [table], file, format)

"""The job that answers for every row of a dataset. Its file is stored once, as Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Literal

import polars as pl
import sqlalchemy as sa
from pydantic import BaseModel, Field

from service.engine.report.score import ScoreOptions, score, write_scores
from service.jobs.child import report
from service.store import blobs, datasets, leases, outputs, versions
from service.store.database import Database, Row
from service.store.leases import Commit
from service.store.refs import Version

Format = Literal["csv", "parquet"]

_READ, _SCORED = 0.05, 0.9
_CSV_ROWS = 50_000


class ScoringPlan(BaseModel):
    version: Version
    options: ScoreOptions


class Scored(BaseModel):
    model: str = Field(description="The version that answered.")
    rows: int
    errors: int = Field(description="Rows that have an `error` in place of an answer.")
    columns: list[str]
    output: str = Field(description="The path of the file.")


@contextmanager
def score_dataset(database: Database, job: Row) -> Iterator[Commit]:
    plan = ScoringPlan.model_validate(job.request)
    report(0, "reading")
    model, frame = versions.load(database, plan.version), datasets.load(database, job.dataset)
    batches = score(
        model, frame, plan.options, lambda done, stage: report(_READ + done * (_SCORED - _READ), stage)
    )
    scores = pl.concat(batches)
    report(_SCORED, "storing")
    result = Scored(
        model=str(plan.version),
        rows=scores.height,
        errors=scores.get_column("error").count(),
        columns=scores.columns,
        output=f"/jobs/{job.id}/output",
    )
    with TemporaryFile() as file:
        write_scores([scores], file, "parquet")
        file.seek(0)
        with blobs.staged(database, file, leases.blob_id(job)) as blob_id:

            def commit(connection: sa.Connection) -> dict[str, Any]:
                outputs.add(connection, job, blob_id)
                return result.model_dump()

            yield commit


def write_output(database: Database, blob_id: str, format: Format, path: Path) -> None:
    with path.open("wb") as file:
        if format == "parquet":
            blobs.copy(database, blob_id, file)
            return
        stored = BytesIO()
        blobs.copy(database, blob_id, stored)
        write_scores(pl.read_parquet(stored.getvalue()).iter_slices(_CSV_ROWS), file, format)

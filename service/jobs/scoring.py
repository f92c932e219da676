"""The job that answers for every row of a dataset."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
from pydantic import BaseModel, Field

from service.engine.report.score import ScoreOptions, score
from service.jobs.child import report
from service.jobs.output import OutputPath, path_of, with_output
from service.store import datasets, versions
from service.store.database import Database, Row
from service.store.leases import Commit
from service.store.refs import Version

_READ, _SCORED = 0.05, 0.9


class ScoringPlan(BaseModel):
    version: Version
    options: ScoreOptions


class Scored(BaseModel):
    model: str = Field(description="The version that answered.")
    rows: int
    errors: int = Field(description="Rows that have an `error` in place of an answer.")
    columns: list[str]
    output: OutputPath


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
        output=path_of(job),
    )
    with with_output(database, job, result, scores) as commit:
        yield commit

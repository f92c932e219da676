"""The job that answers for every row of a dataset."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import polars as pl
import sqlalchemy as sa
from pydantic import BaseModel, Field

from service.engine.cluster.scoring import score_folder
from service.engine.folders.folder import Folder
from service.engine.model import Model
from service.engine.report.score import ScoreOptions, score
from service.jobs.child import report
from service.jobs.folders import begin_output, folder_of, on_cluster, publisher
from service.jobs.output import path_of, with_output
from service.settings import Settings
from service.store import datasets, versions
from service.store.database import Database, Row
from service.store.leases import Commit
from service.store.refs import Version

_READ, _SCORED = 0.05, 0.9


class ScoringPlan(BaseModel):
    version: Version
    options: ScoreOptions
    output: str | None = None  # the location of the new folder, if the dataset is a folder


class Scored(BaseModel):
    model: str = Field(description="The version that answered.")
    rows: int
    errors: int = Field(description="Rows that have an `error` in place of an answer.")
    columns: list[str]
    output: str = Field(description="The path of the file, or the location of the new folder.")


def score_dataset(database: Database, job: Row, settings: Settings) -> AbstractContextManager[Commit]:
    plan = ScoringPlan.model_validate(job.request)
    report(0, "reading")
    model = versions.load(database, plan.version)
    if folder := folder_of(database, job, settings):
        return _into_folder(database, job, plan, model, folder, settings)
    return _into_file(database, job, plan, model)


@contextmanager
def _into_file(database: Database, job: Row, plan: ScoringPlan, model: Model) -> Iterator[Commit]:
    scores = pl.concat(score(model, datasets.load(database, job.dataset), plan.options, _report_scoring))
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


@contextmanager
def _into_folder(
    database: Database, job: Row, plan: ScoringPlan, model: Model, folder: Folder, settings: Settings
) -> Iterator[Commit]:
    output = begin_output(database, job, str(plan.output), settings)
    with on_cluster(settings) as client:
        scores = score_folder(model, folder, plan.options, output, client, _report_scoring)
    report(_SCORED, "storing")
    result = Scored(model=str(plan.version), output=output.location, **scores._asdict())
    publish = publisher(job, output)

    def commit(connection: sa.Connection) -> dict[str, Any]:
        publish(connection)
        return result.model_dump(mode="json")

    yield commit


def _report_scoring(fraction: float, stage: str) -> None:
    report(_READ + fraction * (_SCORED - _READ), stage)

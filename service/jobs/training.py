"""The jobs that learn a version: by training, or by updating an earlier one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import polars as pl
from pydantic import BaseModel, Field

from service import engine
from service.engine.data.checks import with_markers
from service.engine.data.column import Column
from service.engine.data.decision_log import without_open_loans
from service.engine.data.stacking import stacked
from service.engine.model import Model
from service.engine.model.card import ModelChange
from service.engine.options import Inherited, TrainOptions
from service.jobs.child import report
from service.jobs.folders import folder_of, on_cluster
from service.jobs.reading import Description
from service.settings import Settings
from service.store import datasets, jobs, leases, releases, versions
from service.store.database import Database, Row
from service.store.jobs import DatasetIds, JobSpec
from service.store.leases import Commit
from service.store.refs import Version
from service.store.releases import Published, Release

_READ, _TRAINED = 0.05, 0.95


class TrainingPlan(BaseModel):
    options: TrainOptions
    release: Release
    based_on: str | None = None
    inherited: Inherited = Inherited()

    @property
    def validation_dataset(self) -> str | None:
        return self.options.holdout.dataset

    def work(self, dataset: DatasetIds) -> JobSpec:
        request = self.model_dump(mode="json", exclude_unset=True)
        return JobSpec("train", request, self.release.by, dataset, self.validation_dataset)


class UpdatePlan(BaseModel):
    version: Version
    keep: float | None
    release: Release


class Updated(Published):
    changes: list[ModelChange] = Field(description="What moved, and why.")


@contextmanager
def train(database: Database, job: Row, settings: Settings) -> Iterator[Commit]:
    plan = TrainingPlan.model_validate(job.request)
    report(0, "reading")
    with database.read() as connection:
        stored = datasets.get_all(connection, jobs.dataset_of(job))

    def held_out() -> pl.DataFrame | None:
        return datasets.load(database, job.validation_dataset) if job.validation_dataset else None

    if folder := folder_of(database, job, settings):
        with on_cluster(settings) as client:
            model = engine.fit_folder(
                folder, plan.options, client, held_out(), _report_learning, plan.inherited
            )
    else:  # No name here holds the tables, so `fit` can free them once they are encoded.
        model = engine.fit(
            datasets.read_together(database, stored),
            plan.options,
            held_out(),
            _report_learning,
            plan.inherited,
        )
    lineage = {"origin": "trained", "validation_dataset": job.validation_dataset, "based_on": plan.based_on}
    with _published(database, job, stored, model, plan.release, lineage) as commit:
        yield commit


@contextmanager
def update(database: Database, job: Row) -> Iterator[Commit]:
    plan = UpdatePlan.model_validate(job.request)
    report(0, "reading")
    earlier = versions.load(database, plan.version)
    with database.read() as connection:
        stored = datasets.get_all(connection, jobs.dataset_of(job))
    frame = stacked([_new_rows(database, dataset, earlier) for dataset in stored])
    model = engine.update(_knowing_markers(earlier, stored), frame, plan.keep, _report_learning)
    lineage = {"origin": "updated", "based_on": str(plan.version)}
    with _published(database, job, stored, model, plan.release, lineage) as commit:
        changes = model.training.changes or []
        yield lambda connection: Updated(**commit(connection), changes=changes).model_dump(mode="json")


def _knowing_markers(model: Model, stored: list[Row]) -> Model:
    """Have the model read as nulls the `missing` markers that its new rows had."""
    found = (Description.model_validate(row.description).reading.missing_found for row in stored)
    options = with_markers(model.options, found)

    def marked(column: Column) -> Column:
        missing = options.columns.get(column.name, column).missing
        is_same = missing == column.missing
        return column if is_same else Column.model_validate(column.model_dump() | {"missing": missing})

    columns, others = (list(map(marked, own)) for own in (model.columns, model.other_columns))
    return replace(model, options=options, columns=columns, other_columns=others)


def _new_rows(database: Database, dataset: Row, model: Model) -> pl.DataFrame:
    frame = datasets.read_frame(database, dataset)
    return without_open_loans(frame, model.target.name) if dataset.from_log else frame


def _report_learning(fraction: float, stage: str) -> None:
    report(_READ + fraction * (_TRAINED - _READ), stage)


@contextmanager
def _published(
    database: Database, job: Row, stored: list[Row], model: Model, release: Release, lineage: dict[str, Any]
) -> Iterator[Commit]:
    """Store the model that the job learned from these datasets. The commit makes it a version."""
    report(_TRAINED, "storing")
    ids = jobs.dataset_of(job)
    lineage = {**lineage, "job": job.id, **datasets.lineage_of(ids, stored)}
    with releases.drafted(database, model, release, ids, leases.blob_id(job)) as draft:
        yield lambda connection: draft.publish(connection, lineage).model_dump()

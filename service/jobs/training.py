"""The job that trains a model."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel

from service import engine
from service.engine.options import Inherited, TrainOptions
from service.jobs.child import report
from service.store import datasets, leases, releases
from service.store.database import Database, Row
from service.store.jobs import JobSpec
from service.store.leases import Commit
from service.store.releases import Release

_READ, _TRAINED = 0.05, 0.95


class TrainingPlan(BaseModel):
    options: TrainOptions
    release: Release
    based_on: str | None = None
    inherited: Inherited = Inherited()

    @property
    def validation_dataset(self) -> str | None:
        return self.options.holdout.dataset

    def work(self, dataset: str) -> JobSpec:
        request = self.model_dump(mode="json", exclude_unset=True)
        return JobSpec("train", request, self.release.by, dataset, self.validation_dataset)


@contextmanager
def train(database: Database, job: Row) -> Iterator[Commit]:
    plan = TrainingPlan.model_validate(job.request)
    report(0, "reading")
    with database.read() as connection:
        dataset = datasets.get(connection, job.dataset)
        validation = datasets.get(connection, job.validation_dataset) if job.validation_dataset else None
    model = engine.fit(  # No name here holds the tables, so `fit` can free them once they are encoded.
        datasets.read_frame(database, dataset),
        plan.options,
        datasets.read_frame(database, validation) if validation else None,
        lambda fraction, stage: report(_READ + fraction * (_TRAINED - _READ), stage),
        plan.inherited,
    )
    report(_TRAINED, "storing")
    lineage = {
        "origin": "trained",
        "job": job.id,
        "dataset": dataset.id,
        "dataset_sha256": dataset.description["sha256"],
        "validation_dataset": job.validation_dataset,
        "based_on": plan.based_on,
    }
    with releases.drafted(database, model, plan.release, dataset.id, leases.blob_id(job)) as draft:
        yield lambda connection: draft.publish(connection, lineage).model_dump()

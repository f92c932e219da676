"""The job that judges a version on a dataset."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel, Field

from service.engine.report.breakdowns import Comparison
from service.engine.report.evaluate import EvaluateOptions, Evaluation, evaluate
from service.jobs.child import report
from service.store import datasets, jobs, versions
from service.store.database import Database, Row
from service.store.leases import Commit
from service.store.refs import Version


class EvaluationPlan(BaseModel):
    version: Version
    against: Version | None
    options: EvaluateOptions


class NamedComparison(Comparison):
    model: str


class Evaluated(Evaluation):
    model: str = Field(description="The version that was judged.")
    against: NamedComparison | None = None


@contextmanager
def evaluate_dataset(database: Database, job: Row) -> Iterator[Commit]:
    plan = EvaluationPlan.model_validate(job.request)
    report(0, "reading")
    model = versions.load(database, plan.version)
    other = plan.against and versions.load(database, plan.against)
    found = evaluate(model, datasets.load(database, jobs.dataset_of(job)), plan.options, other, report)
    against = found.against and NamedComparison(**dict(found.against), model=str(plan.against))
    result = Evaluated(**{**dict(found), "against": against}, model=str(plan.version))
    yield lambda _: result.model_dump(mode="json")

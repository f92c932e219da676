"""The job that judges a version on a dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import not_

from pydantic import BaseModel, Field

from service.engine.cluster.evaluating import evaluate_folder
from service.engine.report.breakdowns import Comparison
from service.engine.report.evaluate import EvaluateOptions, Evaluation, evaluate_with_differences
from service.jobs.child import report
from service.jobs.folders import folder_of, on_cluster
from service.jobs.output import path_of, with_output
from service.settings import Settings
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
    output: str | None = Field(
        default=None,
        exclude_if=not_,
        description="With `against`, the path of the rows on which they differ.",
    )


@contextmanager
def evaluate_dataset(database: Database, job: Row, settings: Settings) -> Iterator[Commit]:
    plan = EvaluationPlan.model_validate(job.request)
    report(0, "reading")
    model = versions.load(database, plan.version)
    other = plan.against and versions.load(database, plan.against)
    if folder := folder_of(database, job, settings):
        with on_cluster(settings) as client:
            found, differing = evaluate_folder(model, folder, plan.options, other, client, report)
    else:
        frame = datasets.load(database, jobs.dataset_of(job))
        found, differing = evaluate_with_differences(model, frame, plan.options, other, report)
    against = found.against and NamedComparison(**dict(found.against), model=str(plan.against))
    output = None if differing is None else path_of(job)
    result = Evaluated(**{**dict(found), "against": against}, model=str(plan.version), output=output)
    with with_output(database, job, result, differing) as commit:
        yield commit

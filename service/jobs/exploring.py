"""The jobs that look into a dataset: screening its columns, and mining rules."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, Field

from service import engine
from service.engine.report.exploring import MinedRules, Screening
from service.engine.report.listings import mining_table, screening_table
from service.jobs.child import report
from service.jobs.output import OutputPath, path_of, with_output
from service.store import datasets, versions
from service.store.database import Database, Row
from service.store.leases import Commit
from service.store.refs import Version


class ExploringPlan(BaseModel):
    options: dict[str, Any]  # the keywords of `screen` or `mine_rules`
    after: Version | None


class Screened(Screening):
    output: OutputPath


class Mined(MinedRules):
    after: str | None = Field(description="The version whose approvals were searched.")
    output: OutputPath


@contextmanager
def screen_dataset(database: Database, job: Row) -> Iterator[Commit]:
    options = _options(database, job, ExploringPlan.model_validate(job.request))
    found = engine.screen(datasets.load(database, job.dataset), progress=report, **options)
    result = Screened(**dict(found), output=path_of(job))
    with with_output(database, job, result, screening_table(found)) as commit:
        yield commit


@contextmanager
def mine_dataset(database: Database, job: Row) -> Iterator[Commit]:
    plan = ExploringPlan.model_validate(job.request)
    options, after = _options(database, job, plan), plan.after and versions.load(database, plan.after)
    found = engine.mine_rules(datasets.load(database, job.dataset), after=after, progress=report, **options)
    result = Mined(**dict(found), after=plan.after and str(plan.after), output=path_of(job))
    with with_output(database, job, result, mining_table(found)) as commit:
        yield commit


def _options(database: Database, job: Row, plan: ExploringPlan) -> dict[str, Any]:
    """Put the table of `validation.dataset` in place of its id."""
    report(0, "reading")
    if job.validation_dataset is None:
        return plan.options
    table = datasets.load(database, job.validation_dataset)
    return plan.options | {"validation": plan.options["validation"] | {"dataset": table}}

"""The job that writes a version's validation report."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field

from service import engine
from service.engine.report.validation import ReportOptions
from service.errors import NotFound
from service.jobs.child import report
from service.jobs.output import OutputPath, path_of, with_output
from service.store import datasets, jobs, versions
from service.store.database import Database, Row
from service.store.leases import Commit
from service.store.refs import Version, parse_ref
from service.store.versions import Source


class ReportPlan(BaseModel):
    version: Version
    options: ReportOptions


class Reported(BaseModel):
    model: str = Field(description="The version that the report is about.")
    output: OutputPath


@contextmanager
def write_report(database: Database, job: Row) -> Iterator[Commit]:
    plan = ReportPlan.model_validate(job.request)
    report(0, "reading")
    with database.read() as connection:
        history = _history(connection, plan.version)
        stored = datasets.get_all(connection, jobs.dataset_of(job))
    workbook = engine.validation_report(
        versions.load(database, plan.version),
        datasets.read_together(database, stored) if stored else None,
        plan.options,
        history=history,
        dataset=", ".join(map(_title, stored)) or None,
        progress=report,
    )
    result = Reported(model=str(plan.version), output=path_of(job))
    with with_output(database, job, result, workbook) as commit:
        yield commit


def _history(connection: sa.Connection, version: Version) -> list[dict[str, Any]]:
    """Return the lineage of the version and of those that it was made from, as far as they still exist."""
    found = []
    with suppress(NotFound):
        while True:
            source = Source(**versions.get(connection, version).lineage, model=str(version))
            found.append(source.model_dump(mode="json"))
            # Training takes only its settings from `based_on`.
            earlier = None if source.origin == "trained" else source.based_on and parse_ref(source.based_on)
            if not isinstance(earlier, Version):
                break
            version = earlier
    return found


def _title(dataset: Row) -> str:
    return f"{name} ({dataset.id})" if (name := dataset.description["name"]) else str(dataset.id)

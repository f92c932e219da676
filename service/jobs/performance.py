"""The jobs on the decision log: measuring how the decisions turned out, and making a dataset of them."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field

from service.engine.data.column import named_fields
from service.engine.data.decision_log import as_dataset
from service.engine.data.notice import Notice
from service.engine.data.outcomes import Labels
from service.engine.data.profile import profile
from service.engine.files.reading import Reading
from service.engine.options import PolicyRule
from service.engine.report.performance import Performance, PerformanceOptions, fairness_fields, performance
from service.errors import Invalid
from service.jobs.evaluation import NamedComparison
from service.jobs.log_reading import LogPlan, LogReader
from service.jobs.reading import Description
from service.store import blobs, datasets, extracts, leases
from service.store.database import Database, Row
from service.store.leases import Commit
from service.store.refs import Version


class PerformancePlan(LogPlan):
    options: PerformanceOptions
    by_field: bool  # Whether `by` is a recorded field, and not one of the log's own columns.
    against: Version | None


class LivePerformance(Performance):
    model: str = Field(description="The alias whose decisions were judged, such as credit@live.")
    against: NamedComparison | None = None


class Extracted(BaseModel):
    model: str = Field(description="The alias whose decisions it holds.")
    dataset: str
    rows: int
    unlabelled_rows: int
    warnings: list[Notice] = Field(description="Of inputs that are null where a version did not record them.")


@contextmanager
def measure_performance(database: Database, job: Row) -> Iterator[Commit]:
    plan = PerformancePlan.model_validate(job.request)
    reader = LogReader(database, job, plan)
    other = plan.against and reader.load(plan.against)
    fields = named_fields(other.fields) if other else []
    names = [column.name for column in fields] + [str(plan.options.by)] * plan.by_field
    names += fairness_fields(reader.model, other)
    log = reader.read(list(dict.fromkeys(names)))
    # To take such a field for a null would show what `against` does with other applicants than these.
    for gap in _gaps(reader, (column.name for column in fields if not column.optional)):
        raise Invalid(gap.code, f"`against` cannot be run. {gap.detail}", field="against")
    rules: dict[str, PolicyRule] = {}
    for policy in filter(None, (model.options.policy for model in reader.answerers)):
        rules |= {rule.id: rule for rule in policy.rules if rule.id not in rules}
    found = performance(reader.model, log, list(rules.values()), plan.options, other)
    against = found.against and NamedComparison(**dict(found.against), model=str(plan.against))
    result = LivePerformance(**{**dict(found), "against": against}, model=str(plan.alias))

    def commit(connection: sa.Connection) -> dict[str, Any]:
        extracts.finish(connection, job.id)
        return result.model_dump(mode="json")

    yield commit


@contextmanager
def extract_dataset(database: Database, job: Row) -> Iterator[Commit]:
    plan = LogPlan.model_validate(job.request)
    reader = LogReader(database, job, plan)
    log, target = reader.read(None), reader.model.target
    if log.answers.is_empty():
        raise Invalid("no_rows", f"{plan.alias} recorded no decision in this period.")
    inputs = {column.name for model in reader.answerers for column in model.inputs}
    table, others = as_dataset(log, Labels(target, reader.model.options.exclude_labels), inputs)
    found, gaps = profile(table), _gaps(reader, filter(inputs.__contains__, table.columns))
    with TemporaryFile() as file:
        datasets.write_frame(table, file)
        size = file.tell()
        file.seek(0)
        description = Description(
            rows=found.rows,
            columns=found.columns,
            warnings=gaps + found.warnings,
            name=f"Decisions of {plan.alias}",
            sha256=hashlib.file_digest(file, "sha256").hexdigest(),
            size=size,
            reading=Reading(format="parquet"),
            not_inputs=others,
        ).model_dump(mode="json")
        file.seek(0)
        with blobs.staged(database, file, leases.blob_id(job)) as blob_id:

            def commit(connection: sa.Connection) -> dict[str, Any]:
                id = datasets.add(connection, blob_id, description, job.created_by, from_log=True).id
                extracts.finish(connection, job.id, id)
                counts = {"rows": table.height, "unlabelled_rows": table[target.name].null_count()}
                return Extracted(model=str(plan.alias), dataset=id, warnings=gaps, **counts).model_dump()

            yield commit


def _gaps(reader: LogReader, names: Iterable[str]) -> list[Notice]:
    detail = "{:,} decisions came from a version that did not record `{}`. Choose another period."
    return [
        Notice(code="not_recorded", feature=name, detail=detail.format(count, name))
        for name in names
        if (count := reader.lacking(name))
    ]

"""Routes that analyse a version: evaluation, batch scoring, the report, rules and drift."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from service.api.bodies import json_body
from service.api.context import AppState, Service, TrainKey, role
from service.api.downloads import attachment, in_formats, written_by_child
from service.api.openapi import json_of, takes
from service.api.routes.decisions import Since, Until, seconds
from service.api.routes.jobs import STARTS_JOB, DatasetIds, Job, JobStarter, Starting, readable_job
from service.api.routes.models import NamedVersion, RefText, load_if_named, offload
from service.engine.report.evaluate_options import EvaluateOptions, check_evaluation
from service.engine.report.score import ScoreOptions, check_scoring
from service.engine.report.validation import ReportOptions, check_report
from service.errors import Invalid
from service.jobs.analysis import (
    RulesQuery,
    VersionDrift,
    VersionRules,
    dataset_drift,
    decision_drift,
    rules_of,
)
from service.jobs.evaluation import EvaluationPlan
from service.jobs.folders import checked_output
from service.jobs.output import Format, write_converted, write_stored
from service.jobs.reporting import ReportPlan
from service.jobs.scoring import ScoringPlan
from service.store import datasets, outputs
from service.store.database import Row
from service.store.keys import Key
from service.store.refs import parse_ref

router = APIRouter(tags=["analysis"], dependencies=[role("train")])

_TABLES = {"score": "scores", "evaluate": "differences", "screen": "screening", "rules": "rules"}
_EXAMPLE = {"dataset": "the id from POST /datasets"}
_BLOCK = 20  # The drift of a single decision would show its inputs, which only an admin may read.


class EvaluateRequest(EvaluateOptions):
    dataset: DatasetIds = Field(description="A dataset's id, or a list of them whose rows are used together.")
    against: str | None = Field(default=None, description="A ref to compare with, on the same rows.")


class ScoreRequest(ScoreOptions):
    dataset: str = Field(description="A dataset's id.")
    output: str | None = Field(
        default=None, description="For a dataset that is a folder: the location of a new folder. Admins only."
    )


class ReportRequest(ReportOptions):
    dataset: DatasetIds | None = Field(
        default=None, description="Rows to measure it on. Without any, it has what the version itself stores."
    )


@router.post("/models/{ref}/evaluate", **STARTS_JOB, openapi_extra=takes(json_of(EvaluateRequest, _EXAMPLE)))
async def evaluate(
    ref: RefText, body: Annotated[EvaluateRequest, json_body(EvaluateRequest)], starter: Starting
) -> Job:
    """Judge a version on labelled rows. On its own dataset, those are its validation rows."""
    service = starter.service
    if not (job := await starter.earlier(body.model_dump())):
        loaded = await service.inference.load(parse_ref(ref, "ref"))
        other = await load_if_named(service, body.against, "against")
        model = await run_in_threadpool(body.tried_on, loaded.model)
        for stored in await run_in_threadpool(_uploads_or_folder, starter, body.dataset):
            check_evaluation(model, body, datasets.column_names(stored), other.model if other else None)
        plan = EvaluationPlan(version=loaded.version, against=other.version if other else None, options=body)
        job = await starter.queue("evaluate", plan, body.dataset)
    return await starter.answer(job)


@router.post("/models/{ref}/score", **STARTS_JOB, openapi_extra=takes(json_of(ScoreRequest, _EXAMPLE)))
async def score(
    ref: RefText, body: Annotated[ScoreRequest, json_body(ScoreRequest)], starter: Starting
) -> Job:
    """Answer for every row, into a file or a new folder. A row that cannot be read gets an `error`."""
    service = starter.service
    if not (job := await starter.earlier(body.model_dump())):
        loaded = await service.inference.load(parse_ref(ref, "ref"))
        (stored,) = await run_in_threadpool(_uploads_or_folder, starter, body.dataset)
        output = await _output(starter, stored, body.output)
        check_scoring(loaded.model, body, datasets.column_names(stored))
        plan = ScoringPlan(version=loaded.version, options=body, output=output)
        job = await starter.queue("score", plan, body.dataset)
    return await starter.answer(job)


async def _output(starter: JobStarter, dataset: Row, location: str | None) -> str | None:
    if not dataset.location:
        if location is not None:
            detail = (
                "`output` is for a dataset that is a folder. These scores come from GET /jobs/{id}/output."
            )
            raise Invalid("invalid_option", detail, field="output")
        return None
    starter.key.require("admin", "Scoring a folder")
    if location is None:
        detail = "Scoring a folder needs `output`: the location of a new folder under WHYTREE_DATA_ROOTS."
        raise Invalid("invalid_option", detail, field="output")
    service = starter.service
    return await service.readers.call(checked_output, service.database, location, service.settings)


@router.post("/models/{ref}/report", **STARTS_JOB, openapi_extra=takes(json_of(ReportRequest, _EXAMPLE)))
async def report(
    ref: RefText, body: Annotated[ReportRequest, json_body(ReportRequest)], starter: Starting
) -> Job:
    """Write the validation report, as one XLSX."""
    service = starter.service
    if not (job := await starter.earlier(body.model_dump())):
        loaded = await service.inference.load(parse_ref(ref, "ref"))
        tables = await dataset_columns(service, starter.key, body.dataset)
        for names in tables or (None,):
            check_report(loaded.model, body, names)
        job = await starter.queue("report", ReportPlan(version=loaded.version, options=body), body.dataset)
    return await starter.answer(job)


@router.get("/jobs/{id}/output", response_class=Response, responses=in_formats("csv", "parquet", "xlsx"))
async def read_output(
    key: TrainKey,
    id: str,
    service: Service,
    format: Annotated[
        Format | None, Query(description="By default `csv`. A report is always `xlsx`.")
    ] = None,
) -> Response:
    """A job's file: scores, the rows on which two versions differ, screening, mined rules or a report."""
    job = await run_in_threadpool(readable_job, service, key, id)
    blob_id = await run_in_threadpool(outputs.blob_of, service.database, id)
    if job.kind == "report":
        if format not in (None, "xlsx"):
            raise Invalid(
                "invalid_option", "A report is a workbook, so `format` must be xlsx.", field="format"
            )
        headers = attachment(ReportPlan.model_validate(job.request).version, "report.xlsx")
        return await written_by_child(service, headers, "xlsx", write_stored, blob_id)
    format = format or "csv"
    headers = attachment(f"{_TABLES[job.kind]}-{job.id}", format)
    if format == "parquet":
        return await written_by_child(service, headers, format, write_stored, blob_id)
    return await written_by_child(service, headers, format, write_converted, blob_id, format)


async def dataset_columns(service: AppState, key: Key, ids: DatasetIds | None) -> list[list[str]]:
    """Return each dataset's column names, and refuse a folder, or a dataset that the key may not use."""

    def read() -> list[list[str]]:
        with service.database.read() as connection:
            return list(map(datasets.column_names, datasets.get_uploads(connection, ids, "dataset", key)))

    return await run_in_threadpool(read)


def _uploads_or_folder(starter: JobStarter, ids: DatasetIds) -> list[Row]:
    with starter.service.database.read() as connection:
        return datasets.get_uploads_or_folder(connection, ids, starter.key)


@router.get("/models/{ref}/rules", response_model=VersionRules, responses=in_formats("csv", "xlsx"))
async def list_rules(
    key: TrainKey, version: NamedVersion, query: Annotated[RulesQuery, Query()], service: Service
) -> Response:
    """Every node as a rule, with how it fared in training and in validation."""
    await dataset_columns(service, key, query.dataset)
    file = await offload(service, version, rules_of, query, reads_rows=query.dataset is not None)
    headers = None if query.format == "json" else attachment(version, file.extension)
    return Response(file.content, 200, headers, file.media_type)


@router.get("/models/{ref}/drift")
async def measure_drift(
    key: TrainKey,
    version: NamedVersion,
    service: Service,
    dataset: Annotated[str | None, Query(description="Its rows, in place of the decisions.")] = None,
    since: Since = None,
    until: Until = None,
) -> VersionDrift:
    """The decisions that this version recorded, or a dataset, against its training rows."""
    if dataset is None:
        period, block = (seconds(since), seconds(until)), 1 if key.has("admin") else _BLOCK
        return await offload(service, version, decision_drift, *period, block, reads_rows=True)
    if since or until:
        detail = "`since` and `until` choose among recorded decisions. With `dataset`, leave them out."
        raise Invalid("invalid_option", detail, field="since" if since else "until")
    await dataset_columns(service, key, dataset)
    return await offload(service, version, dataset_drift, dataset, reads_rows=True)

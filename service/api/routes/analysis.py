"""Routes that analyse a version: evaluation, batch scoring, rules and drift."""

from collections.abc import Iterator
from typing import Annotated, BinaryIO

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from service.api import uploads
from service.api.bodies import json_body
from service.api.context import AppState, Service, TrainKey, role
from service.api.openapi import FILE, TEXT, answers, json_of, takes
from service.api.routes.decisions import Since, Until, seconds
from service.api.routes.jobs import STARTS_JOB, DatasetIds, Job, JobStarter, Starting, readable_job
from service.api.routes.models import NamedVersion, RefText, attachment, offload
from service.engine.report.evaluate import EvaluateOptions, check_evaluation
from service.engine.report.score import ScoreOptions, check_scoring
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
from service.jobs.scoring import Format, ScoringPlan, write_output
from service.settings import MIB
from service.store import datasets, outputs
from service.store.database import Row
from service.store.jobs import JobSpec
from service.store.keys import Key
from service.store.refs import parse_ref

router = APIRouter(tags=["analysis"], dependencies=[role("train")])

_MEDIA_TYPES = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet"}
_EXAMPLE = {"dataset": "the id from POST /datasets"}
_BLOCK = 20  # The drift of a single decision would show its inputs, which only an admin may read.


class EvaluateRequest(EvaluateOptions):
    dataset: DatasetIds = Field(description="A dataset's id, or a list of them whose rows are used together.")
    against: str | None = Field(default=None, description="A ref to compare with, on the same rows.")


class ScoreRequest(ScoreOptions):
    dataset: str = Field(description="An uploaded dataset's id.")


@router.post("/models/{ref}/evaluate", **STARTS_JOB, openapi_extra=takes(json_of(EvaluateRequest, _EXAMPLE)))
async def evaluate(
    ref: RefText, body: Annotated[EvaluateRequest, json_body(EvaluateRequest)], starter: Starting
) -> Job:
    """Judge a version on labelled rows. On its own dataset, those are its validation rows."""
    service = starter.service
    if not (job := await run_in_threadpool(starter.earlier, body.model_dump())):
        loaded = await service.inference.load(parse_ref(ref, "ref"))
        other = (
            None if body.against is None else await service.inference.load(parse_ref(body.against, "against"))
        )
        for names in await dataset_columns(service, starter.key, body.dataset):
            check_evaluation(loaded.model, body, names, other.model if other else None)
        plan = EvaluationPlan(version=loaded.version, against=other.version if other else None, options=body)
        job = await _queue(starter, "evaluate", plan, body.dataset)
    return await starter.answer(job)


@router.post("/models/{ref}/score", **STARTS_JOB, openapi_extra=takes(json_of(ScoreRequest, _EXAMPLE)))
async def score(
    ref: RefText, body: Annotated[ScoreRequest, json_body(ScoreRequest)], starter: Starting
) -> Job:
    """Answer for every row, into a file. A row that cannot be read gets an `error`, and the rest go on."""
    service = starter.service
    if not (job := await run_in_threadpool(starter.earlier, body.model_dump())):
        loaded = await service.inference.load(parse_ref(ref, "ref"))
        for names in await dataset_columns(service, starter.key, body.dataset):
            check_scoring(loaded.model, body, names)
        job = await _queue(starter, "score", ScoringPlan(version=loaded.version, options=body), body.dataset)
    return await starter.answer(job)


@router.get(
    "/jobs/{id}/output",
    response_class=Response,
    responses=answers({_MEDIA_TYPES["csv"]: TEXT, _MEDIA_TYPES["parquet"]: FILE}),
)
async def read_output(
    key: TrainKey, id: str, service: Service, folder: uploads.Folder, format: Format = "csv"
) -> Response:
    """A score job's file, with a row for each of the dataset's, in the same order."""
    await run_in_threadpool(readable_job, service, key, id)
    blob_id, path = await run_in_threadpool(outputs.blob_of, service.database, id), folder / "output"
    await service.readers.call(write_output, service.database, blob_id, format, path)
    # No Content-Length: with one, a caller has the whole file while this reply is still closing it, and
    # uvicorn drops a connection on which a large next request comes that early.
    headers = {"Content-Disposition": f'attachment; filename="scores-{id}.{format}"'}
    # The folder is gone before the sending starts, so a download that breaks off leaves nothing on disk.
    return StreamingResponse(_pieces(path.open("rb")), 200, headers, _MEDIA_TYPES[format])


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while piece := file.read(MIB):
            yield piece


async def dataset_columns(service: AppState, key: Key, ids: DatasetIds | None) -> list[list[str]]:
    """Return each dataset's column names, and refuse a dataset that the key may not use."""

    def read() -> list[list[str]]:
        with service.database.read() as connection:
            return list(map(datasets.column_names, datasets.get_all(connection, ids, "dataset", key)))

    return await run_in_threadpool(read)


async def _queue(starter: JobStarter, kind: str, plan: BaseModel, dataset: DatasetIds) -> Row:
    work = JobSpec(kind, plan.model_dump(mode="json"), str(starter.key), dataset)
    return await run_in_threadpool(starter.queue, lambda _: work)


@router.get("/models/{ref}/rules", response_model=VersionRules, responses=answers({"text/csv": TEXT}))
async def list_rules(
    key: TrainKey, version: NamedVersion, query: Annotated[RulesQuery, Query()], service: Service
) -> Response:
    """Every node as a rule, with how it fared in training and in validation."""
    await dataset_columns(service, key, query.dataset)
    file = await offload(service, version, rules_of, query, reads_rows=query.dataset is not None)
    headers = attachment(version, file.extension) if query.format == "csv" else None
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

"""The routes that start training and updating."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import Field, StrictBool

from service import jsontext
from service.api import uploads
from service.api.bodies import check_option_count, json_body
from service.api.context import AppState, role
from service.api.openapi import form_of, json_of, takes
from service.api.routes.analysis import dataset_columns
from service.api.routes.jobs import STARTS_JOB, DatasetIds, Job, JobStarter, Starting, Wait
from service.api.routes.models import RefText, load_if_named
from service.engine.data.checks import input_names, with_markers
from service.engine.data.large import check_partitioned, unsupported
from service.engine.data.preflight import check_options
from service.engine.data.stacking import check_together
from service.engine.files.reading import ReadOptions
from service.engine.model.preflight import check_rules
from service.engine.model.revision import resolve
from service.engine.model.updatable import check_update
from service.engine.options import Options, PolicyChange, Share, TrainOptions, parse
from service.engine.params import check_params, resolve_params
from service.errors import Invalid
from service.jobs.reading import Description, ParsedUpload, Upload, ignoring
from service.jobs.training import TrainingPlan, UpdatePlan
from service.settings import MIB
from service.store import datasets
from service.store.database import Row
from service.store.keys import Key
from service.store.refs import parse_ref
from service.store.releases import Release

router = APIRouter(tags=["jobs"])

_JSON_FIELDS = (
    "exclude_labels",
    "features",
    "ignore",
    "columns",
    "params",
    "validation",
    "policy",
    "promote",
    "force",
)
_TEXT_FIELDS = ("algorithm", "task", "positive_class", "weight", "based_on")
_EXAMPLE = {
    "name": "example",
    "target": "status",
    "positive_class": "bad",
    "rows": [{"income": 1000 * i, "status": "bad" if i < 5 else "good"} for i in range(1, 13)],
    "params": {"pruning": "none"},
    "validation": "none",
}


class Promotion(Options):
    promote: StrictBool = Field(default=False, description="Make the new version live. Admins only.")
    force: StrictBool = Field(default=False, description="Promote it even if the release check refuses.")


class JobOptions(Promotion):
    """What a training request says beyond the engine's options."""

    name: str
    dataset: DatasetIds | None = Field(
        default=None, description="A dataset's id, or a list of them, in place of `rows` or a file."
    )
    based_on: str | None = Field(
        default=None, description="A ref whose settings fill in those left out here."
    )


class UpdateRequest(Promotion):
    dataset: DatasetIds = Field(description="The id of new rows only, or a list of such ids.")
    keep: Share | None = Field(
        default=None, description="The weight left to what the version knew. It is chosen if left out."
    )


class TrainRequest(JobOptions, TrainOptions):
    policy: PolicyChange | None = None  # type: ignore[assignment]
    rows: list[dict[str, Any]] | None = None


class TrainQuery(ReadOptions):
    wait: Wait = 0


@router.post(
    "/train",
    **STARTS_JOB,
    openapi_extra=takes(
        json_of(TrainRequest, _EXAMPLE),
        form_of(
            "name", "target", **dict.fromkeys(_TEXT_FIELDS, "Text."), **dict.fromkeys(_JSON_FIELDS, "JSON.")
        ),
    ),
)
async def train(
    request: Request, query: Annotated[TrainQuery, Query()], starter: Starting, folder: uploads.Folder
) -> Job:
    """Train a new version on `rows`, a `dataset` or a multipart `file`. The query says how to read a file."""
    service = starter.service
    body, upload = await _receive(request, service, folder)
    check_option_count(body)
    reading = ReadOptions(**query.model_dump(exclude={"wait"}, exclude_defaults=True))
    if upload and not uploads.is_form(request):
        reading = reading.model_copy(update={"format": "json"})
    digest = await run_in_threadpool(upload.sha256) if upload and starter.idempotency_key else None
    job = await starter.earlier(body, digest, reading.model_dump())
    if job is None:
        job_options = parse(
            JobOptions, {name: body.pop(name) for name in JobOptions.model_fields if name in body}
        )
        plan = await _plan(service, starter.key, job_options, body)
        data = await _data(service, job_options, upload, reading)
        job = await run_in_threadpool(_queue, starter, plan, data)
    return await starter.answer(job)


@router.post(
    "/models/{ref}/update",
    **STARTS_JOB,
    dependencies=[role("train")],
    openapi_extra=takes(json_of(UpdateRequest, {"dataset": "the id from POST /datasets"})),
)
async def update(
    ref: RefText, body: Annotated[UpdateRequest, json_body(UpdateRequest)], starter: Starting
) -> Job:
    """Make a new version from this one and new rows alone. It keeps what still holds."""
    service, key = starter.service, starter.key
    if not (job := await starter.earlier(body.model_dump())):
        loaded = await service.inference.load(parse_ref(ref, "ref"))
        release = Release.by_key(key, loaded.version.name, body.promote, body.force).within(service.settings)
        for names in await dataset_columns(service, key, body.dataset):
            check_update(loaded.model, names, body.keep)
        plan = UpdatePlan(version=loaded.version, keep=body.keep, release=release)
        job = await starter.queue("update", plan, body.dataset)
    return await starter.answer(job)


async def _receive(request: Request, service: AppState, folder: Path) -> tuple[dict[str, Any], Upload | None]:
    if uploads.is_form(request):
        fields, file = await uploads.receive_form(request, service.settings, folder)
        # A browser's form sends its empty fields too.
        return {name: _form_value(name, text) for name, text in fields.items() if text}, file
    path = (await uploads.receive_body(request, service.settings, "max_train_body_bytes", folder)).path
    if path.stat().st_size < MIB and "rows" not in (body := jsontext.load_object(path.read_bytes())):
        return body, None  # It need not wait behind other callers' uploads.
    return await service.readers.split(path)


def _form_value(name: str, text: str) -> Any:
    is_json = name in _JSON_FIELDS and (name, text) != ("validation", "none")
    return jsontext.load(text.encode(), name) if is_json else text


async def _plan(service: AppState, key: Key, job_options: JobOptions, asked: dict[str, Any]) -> TrainingPlan:
    release = Release.by_key(key, job_options.name, job_options.promote, job_options.force)
    release = release.within(service.settings)
    base = await load_if_named(service, job_options.based_on or None, "based_on")
    options, inherited = await run_in_threadpool(resolve, asked, base and base.model)
    check_params(options)
    release.check_size(trees=options.params.n_estimators or 1)
    based_on = str(base.version) if base else None
    return TrainingPlan(options=options, release=release, based_on=based_on, inherited=inherited)


async def _data(
    service: AppState, job_options: JobOptions, upload: Upload | None, reading: ReadOptions
) -> ParsedUpload | DatasetIds:
    if upload and job_options.dataset is None:
        return await service.readers.read(upload, reading)
    if upload or job_options.dataset is None:
        detail = "Give the data in one way: `rows`, `dataset` (an id), or a multipart `file`."
        raise Invalid("invalid_option", detail, field="dataset")
    if given := list(reading.model_dump(exclude_defaults=True)):
        detail = f"`{given[0]}` says how to read a file, and a dataset has been read already."
        raise Invalid("invalid_option", detail, field=given[0])
    return job_options.dataset


def _queue(starter: JobStarter, plan: TrainingPlan, data: ParsedUpload | DatasetIds) -> Row:
    database = starter.service.database
    with database.read() as connection:
        datasets.get_uploads(connection, plan.validation_dataset, "validation.dataset", starter.key)
        if isinstance(data, ParsedUpload):
            described = {"": data.description}
        else:
            stored = datasets.get_uploads_or_folder(connection, data, starter.key)
            described = {row.id: Description.model_validate(row.description) for row in stored}
    first, *others = described.values()
    not_inputs = [name for each in described.values() for name in each.not_inputs]
    options = with_markers(plan.options, (each.reading.missing_found for each in described.values()))
    plan = plan.model_copy(update={"options": ignoring(options, not_inputs)})
    if others:
        check_together(plan.options, described, plan.inherited)
    elif first.files:
        _check_folder(plan, first)
    else:
        check_rules(plan.options, first)
        if task := check_options(plan.options, first, plan.inherited.columns):
            resolve_params(plan.options, task == "classification", first.rows)
    if not isinstance(data, ParsedUpload):
        return starter.queue_described(lambda _: plan.work(data))
    with data.staged(database, plan.release.by) as add_dataset:
        return starter.queue_described(lambda connection: plan.work(add_dataset(connection).id))


def _check_folder(plan: TrainingPlan, found: Description) -> None:
    """Its profile is of a sample, which may lack a class or a level, so only the job can check those."""
    check_partitioned(plan.options)
    types = {column.name: column.type for column in found.columns}
    for name in input_names(plan.options, list(types), found.rows, plan.inherited.columns):
        if types[name] == "items":
            raise unsupported(name, "A column of `items`")

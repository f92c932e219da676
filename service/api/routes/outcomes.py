"""Routes for what became of the decisions: their outcomes, live performance, and the log as a dataset."""

import time
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from service.api import uploads
from service.api.bodies import json_body
from service.api.context import AnyKey, AppState, Service, role
from service.api.openapi import FILE, form_of, json_of, takes
from service.api.routes.decisions import seconds
from service.api.routes.jobs import STARTS_JOB, Job, Starting
from service.api.routes.models import load_if_named
from service.engine.data.column import named_fields
from service.engine.data.frames import require_columns
from service.engine.data.outcomes import Labels
from service.engine.files.reading import Limits, ReadOptions
from service.engine.model import Model
from service.engine.options import Amount, Options
from service.engine.report.evaluate_options import check_comparable
from service.engine.report.performance import OWN_GROUPINGS, PerformanceOptions
from service.errors import Invalid
from service.jobs.log_reading import LogPlan
from service.jobs.outcomes import OutcomeReport, OutcomesRecorded, Reporting, is_report, record_outcomes
from service.jobs.performance import PerformancePlan
from service.settings import DAY_SECONDS
from service.store import aliases, versions
from service.store.refs import LIVE, Alias, Version, check_name

router = APIRouter(tags=["outcomes"])

_LIGHT_BYTES = 2**16
_OUTCOMES = {"outcomes": [{"reference": "A-1001", "outcome": "bad", "observed_at": "2026-03-31"}]}
_PERIOD = {"mature_days": 90}


class LogRequest(Options):
    mature_days: Amount = Field(description="A loan that was decided more lately is unlabelled, good or bad.")
    alias: str = Field(default=LIVE, description="Only what was asked of it is read, so a loan counts once.")
    since: datetime | None = Field(default=None, description="Included. UTC unless it has an offset.")
    until: datetime | None = Field(default=None, description="Not included.")


class PerformanceRequest(PerformanceOptions, LogRequest):
    against: str | None = Field(default=None, description="A ref to run over the recorded inputs.")


@router.post(
    "/models/{name}/outcomes",
    openapi_extra=takes(
        json_of(OutcomeReport, _OUTCOMES), form_of(), {"application/octet-stream": {"schema": FILE}}
    ),
)
async def report_outcomes(
    key: AnyKey,
    name: str,
    request: Request,
    options: Annotated[ReadOptions, Query()],
    service: Service,
    folder: uploads.Folder,
) -> OutcomesRecorded:
    """Say how cases turned out, as JSON or a file. Only an admin may report on others' decisions."""
    settings = service.settings
    version = await run_in_threadpool(_labeller, service, check_name(name))
    model = (await service.inference.load(version)).model
    upload = await uploads.receive_file(request, settings, "max_train_body_bytes", folder)
    labels = Labels(model.target, model.options.exclude_labels)
    reporting = Reporting(name, labels, await service.registry.readable_keys(key))
    limits = Limits(settings.max_upload_bytes, settings.max_columns)
    arguments = service.database, reporting, upload, options, limits
    if upload.path.stat().st_size <= _LIGHT_BYTES and is_report(upload.path.read_bytes()):
        return await run_in_threadpool(record_outcomes, *arguments)  # It need not wait behind uploads.
    return await service.readers.call_on_upload(record_outcomes, *arguments)


def _labeller(service: AppState, name: str) -> Version:
    """Return the version that says which labels the model has."""
    with service.database.read() as connection:
        return aliases.find(connection, Alias(name, LIVE)) or versions.latest(connection, name)


@router.post(
    "/models/{name}/performance",
    **STARTS_JOB,
    dependencies=[role("admin")],
    openapi_extra=takes(json_of(PerformanceRequest, _PERIOD)),
)
async def measure_performance(
    name: str, body: Annotated[PerformanceRequest, json_body(PerformanceRequest)], starter: Starting
) -> Job:
    """Judge an alias's decisions, as they were given, by their outcomes."""
    service = starter.service
    if not (job := await starter.earlier(body.model_dump(mode="json"))):
        plan = await _plan(service, name, body)
        recorded = await run_in_threadpool(_recorded_names, service, plan.alias)
        if body.by is not None and body.by.removeprefix("whytree_") not in OWN_GROUPINGS:
            require_columns([("by", body.by)], [*OWN_GROUPINGS, *recorded])
        other = await load_if_named(service, body.against, "against")
        if other:
            check_comparable((await service.inference.load(plan.version)).model, other.model)
            _check_recorded(other.model, recorded, plan.alias)
        options = PerformanceOptions(by=body.by, period=body.period, bins=body.bins)
        whole = PerformancePlan(
            **dict(plan),
            options=options,
            by_field=body.by in recorded,
            against=other.version if other else None,
        )
        job = await starter.queue("performance", whole, from_log=True)
    return await starter.answer(job)


@router.post(
    "/models/{name}/datasets",
    **STARTS_JOB,
    dependencies=[role("admin")],
    openapi_extra=takes(json_of(LogRequest, _PERIOD)),
)
async def extract_dataset(
    name: str, body: Annotated[LogRequest, json_body(LogRequest)], starter: Starting
) -> Job:
    """Make a dataset of an alias's decisions and their outcomes. It is erased with any of them."""
    if not (job := await starter.earlier(body.model_dump(mode="json"))):
        job = await starter.queue("dataset", await _plan(starter.service, name, body), from_log=True)
    return await starter.answer(job)


async def _plan(service: AppState, name: str, body: LogRequest) -> LogPlan:
    alias, now = Alias(check_name(name), check_name(body.alias, "alias")), time.time()
    since, until = seconds(body.since), seconds(body.until)
    if since is None and (days := service.settings.decision_days):
        # With the oldest decisions in it, the result would be erased within seconds.
        since = now - (days - min(days / 10, 1)) * DAY_SECONDS
    return LogPlan(
        alias=alias,
        version=await service.registry.resolve(alias),
        since=since or 0,
        until=now if until is None else min(until, now),
        mature_until=max(now - body.mature_days * DAY_SECONDS, 0),
    )


def _recorded_names(service: AppState, alias: Alias) -> list[str]:
    with service.database.read() as connection:
        return aliases.recorded_names(connection, alias)


def _check_recorded(other: Model, recorded: list[str], alias: Alias) -> None:
    for column in named_fields(other.fields):
        if not column.optional and column.name not in recorded:
            detail = (
                f"`against` reads `{column.name}`, which {alias} has never recorded. "
                "To record it from now on, add it to the policy's `keep`."
            )
            raise Invalid("not_recorded", detail, field="against")

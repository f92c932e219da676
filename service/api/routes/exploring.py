"""Routes that look into a dataset: screening and rule mining."""

from typing import Annotated

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from service.api.bodies import json_body
from service.api.context import role
from service.api.openapi import json_of, takes
from service.api.routes.jobs import STARTS_JOB, Job, JobStarter, Starting
from service.api.routes.models import load_if_named
from service.engine.report.exploring import MiningOptions, ScreenOptions
from service.engine.report.preflight import check_exploring
from service.jobs.exploring import ExploringPlan
from service.jobs.reading import Description, ignoring
from service.serving.cache import Loaded
from service.store import datasets
from service.store.database import Row

router = APIRouter(tags=["analysis"], dependencies=[role("train")])

_EXAMPLE = {"target": "status", "positive_class": "bad"}


class MiningRequest(MiningOptions):
    after: str | None = Field(default=None, description="A ref. Only the rows that it approves are searched.")


@router.post("/datasets/{id}/screen", **STARTS_JOB, openapi_extra=takes(json_of(ScreenOptions, _EXAMPLE)))
async def screen(id: str, body: Annotated[ScreenOptions, json_body(ScreenOptions)], starter: Starting) -> Job:
    """Bin every column against a target with two classes, and say how strong and how stable each is."""
    job = await starter.earlier(body.model_dump())
    return await starter.answer(job or await _queue(starter, "screen", id, body, None))


@router.post("/datasets/{id}/rules", **STARTS_JOB, openapi_extra=takes(json_of(MiningRequest, _EXAMPLE)))
async def mine_rules(
    id: str, body: Annotated[MiningRequest, json_body(MiningRequest)], starter: Starting
) -> Job:
    """Find short rules with a high bad rate, and measure them and those of `try` on held-out rows."""
    if not (job := await starter.earlier(body.model_dump())):
        after = await load_if_named(starter.service, body.after, "after")
        job = await _queue(starter, "rules", id, body, after)
    return await starter.answer(job)


async def _queue(
    starter: JobStarter, kind: str, id: str, options: ScreenOptions, after: Loaded | None
) -> Row:
    validation = options.for_training().holdout.dataset
    plan = await run_in_threadpool(_plan, starter, id, validation, options, after)
    return await starter.queue(kind, plan, id, validation)


def _plan(
    starter: JobStarter, id: str, validation: str | None, options: ScreenOptions, after: Loaded | None
) -> ExploringPlan:
    with starter.service.database.read() as connection:
        (stored,) = datasets.get_uploads(connection, id, None, starter.key)
        datasets.get_uploads(connection, validation, "validation.dataset", starter.key)
    found = Description.model_validate(stored.description)
    options = ignoring(options, found.not_inputs)
    check_exploring(options, found, after.model if after else None)
    given = options.model_dump(mode="json", exclude_unset=True, exclude={"after"})
    return ExploringPlan(options=given, after=after.version if after else None)

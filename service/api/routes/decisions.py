"""Routes for the decision log."""

import time
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from service import jsontext
from service.api.context import AnyKey, AppState, Service, role
from service.api.downloads import attachment, in_formats, written_by_child
from service.api.pages import Page, Paging, page_of
from service.api.routes.jobs import STARTS_JOB, Job, Starting
from service.api.routes.predict import Prediction
from service.jobs.erasure import ErasurePlan
from service.serving.decision_export import decisions_as_csv, write_decisions_xlsx
from service.store import decisions, versions
from service.store.database import Row
from service.store.decisions import Search
from service.store.ids import time_of
from service.store.jobs import JobSpec
from service.store.pages import PageSpec
from service.store.refs import Version, parse_ref, parse_scope

router = APIRouter(tags=["decisions"])

_MODEL = "credit (all its versions and aliases), credit:3, or credit@live (those asked of that alias)."
Since = Annotated[datetime | None, Query(description="Included. UTC unless it has an offset.")]
Until = Annotated[datetime | None, Query(description="Not included.")]


class Decision(BaseModel):
    id: str
    reference: str
    model: str = Field(description="The version that answered.")
    asked: str = Field(description="The ref in the request, such as credit@live.")
    decision: str | None
    created_at: datetime
    key_id: str
    inputs: dict[str, Any]
    answer: Prediction


def seconds(moment: datetime | None) -> float | None:
    """A time with no zone is in UTC."""
    return None if moment is None else moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


async def _search(
    model: Annotated[str | None, Query(description=_MODEL)] = None,
    reference: str | None = None,
    decision: Literal["approve", "review", "decline"] | None = None,
    since: Since = None,
    until: Until = None,
) -> Search:
    scope = None if model is None else parse_scope(model)
    return Search(scope, reference, decision, seconds(since), seconds(until))


@router.get(
    "/decisions",
    dependencies=[role("admin")],
    response_model=Page[Decision],
    response_model_exclude_unset=True,
    responses=in_formats("csv", "xlsx"),
)
async def list_decisions(
    search: Annotated[Search, Depends(_search)],
    paging: Paging,
    service: Service,
    format: Literal["json", "csv", "xlsx"] = "json",
) -> Page[Decision] | Response:
    """Newest first. A file has no pages: all that match come in it, with a column for each input."""
    if format == "json":
        return await run_in_threadpool(_page, service, search, paging)
    headers = attachment("decisions", format)
    if format == "xlsx":
        return await written_by_child(service, headers, format, write_decisions_xlsx, search)
    pieces = await run_in_threadpool(decisions_as_csv, service.database, search)
    return StreamingResponse(pieces, 200, headers, "text/csv")


@router.get("/decisions/{id}", response_model_exclude_unset=True)
async def read_decision(key: AnyKey, id: str, service: Service) -> Decision:
    """A key that is no admin's reads only the decisions that it, or a key of the same name, asked for.

    A `predict` key is not shown a protected column that the policy keeps.
    """
    row = await run_in_threadpool(_get, service, id)
    if not await service.registry.may_read(key, row.key_id):
        raise decisions.not_found()
    decision = _decision(row)
    if not key.has("train"):
        for name in (await service.inference.load(Version(row.name, row.number))).model.options.protected:
            decision.inputs.pop(name, None)
    return decision


@router.delete("/decisions", **STARTS_JOB, dependencies=[role("admin")])
async def erase_decisions(
    model: Annotated[str, Query(description=_MODEL)],
    until: Annotated[datetime, Query(description="Not included. UTC unless it has an offset.")],
    starter: Starting,
) -> Job:
    """Erase all that a model decided before a time, as a job. What it decides after this request stays."""

    def describe(connection: sa.Connection) -> JobSpec:
        versions.check_model(connection, parse_ref(model).name)
        plan = ErasurePlan(model=model, until=min(seconds(until) or 0, time.time()))
        return JobSpec("erase", plan.model_dump(), str(starter.key), None)

    job = await starter.earlier(model, seconds(until))
    return await starter.answer(job or await run_in_threadpool(starter.queue_described, describe))


@router.delete("/decisions/{id}", status_code=204, dependencies=[role("admin")])
def delete_decision(id: str, service: Service) -> None:
    """Erase it. Its reference becomes free."""
    decisions.erase(service.database, id)


def _page(service: AppState, search: Search, paging: PageSpec) -> Page[Decision]:
    with service.database.read() as connection:
        return page_of(decisions.newest(connection, search, paging), _decision)


def _get(service: AppState, id: str) -> Row:
    with service.database.read() as connection:
        return decisions.get(connection, id)


def _decision(row: Row) -> Decision:
    parsed = {name: jsontext.load(getattr(row, name).encode()) for name in ("inputs", "answer")}
    model = str(Version(row.name, row.number))
    return Decision.model_validate({**row._asdict(), **parsed, "model": model, "created_at": time_of(row.id)})

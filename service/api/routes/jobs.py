"""Routes for jobs, and what every route that starts one shares."""

import asyncio
import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import AfterValidator, BaseModel, Field

from service.api.connections import is_ending
from service.api.context import AppState, Service, TrainKey, role
from service.api.pages import Page, Paging, page_of
from service.api.problems import Problem, problem
from service.errors import NotFound, Unavailable
from service.jobs import events
from service.jobs.erasure import Erased
from service.jobs.evaluation import Evaluated
from service.jobs.exploring import Mined, Screened
from service.jobs.performance import Extracted, LivePerformance
from service.jobs.reporting import Reported
from service.jobs.scoring import Scored
from service.jobs.training import Updated
from service.store import datasets, extracts, jobs, outputs
from service.store.database import Row
from service.store.jobs import ACTIVE, Idempotency, JobSpec, Status
from service.store.keys import Key
from service.store.refs import Alias, Version
from service.store.releases import Published

router = APIRouter(tags=["jobs"], dependencies=[role("train")])


def _each_once(ids: list[str]) -> list[str]:
    if len(set(ids)) < len(ids):
        raise ValueError("name each dataset once, or its rows would count twice")
    return ids


DatasetIds = str | Annotated[list[str], Field(min_length=1, max_length=100), AfterValidator(_each_once)]
Wait = Annotated[
    float, Query(ge=0, le=86_400, description="Hold the answer this many seconds for the job to end.")
]


class Job(BaseModel):
    id: str
    kind: Literal[
        "train", "evaluate", "score", "erase", "update", "performance", "dataset", "screen", "rules", "report"
    ]
    status: Status
    progress: float = Field(description="From 0 to 1.")
    stage: str
    model: str | None = Field(description="The version, alias or model's name that it works on.")
    dataset: str | list[str] | None = Field(
        description="Null for work on the decision log, or on a version alone."
    )
    result: (
        Published
        | Updated
        | Evaluated
        | Scored
        | Erased
        | LivePerformance
        | Extracted
        | Screened
        | Mined
        | Reported
        | None
    )
    error: Problem | None
    attempt: int
    created_at: datetime
    created_by: str
    started_at: datetime | None
    ended_at: datetime | None


# The keywords of a route that starts a job.
STARTS_JOB: dict[str, Any] = {
    "status_code": 202,
    "responses": {200: {"model": Job, "description": "The job has ended."}},
    "response_model_exclude_unset": True,
}


@dataclass
class JobStarter:
    """Queues a request's job, once for each Idempotency-Key."""

    request: Request
    response: Response
    service: Service
    key: TrainKey
    wait: Wait = 0
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None

    async def earlier(self, *body: Any) -> Row | None:
        """Return any job that this same request started. Call it first, with all that the request says."""
        return await run_in_threadpool(self._find_earlier, body)

    def _find_earlier(self, body: tuple[Any, ...]) -> Row | None:
        self._idempotency = None
        if self.idempotency_key:
            retry_key = _digest(self.key.id, self.request.url.path, self.idempotency_key)
            self._idempotency = Idempotency(retry_key, _digest(*body))
        with self.service.database.read() as connection:
            if self._idempotency and (job := jobs.first_of(connection, self._idempotency)):
                return job
            jobs.check_room(connection, self.service.settings.max_queued_jobs)
        return None

    async def queue(
        self,
        kind: str,
        plan: BaseModel,
        dataset: DatasetIds | None = None,
        validation_dataset: str | None = None,
        from_log: bool = False,
    ) -> Row:
        request = plan.model_dump(mode="json")
        work = JobSpec(kind, request, str(self.key), dataset, validation_dataset, from_log)
        return await run_in_threadpool(self.queue_described, lambda _: work)

    def queue_described(self, describe: Callable[[sa.Connection], JobSpec]) -> Row:
        """Queue the job. `describe` runs in the transaction that adds the job."""
        with self.service.database.write() as connection:
            work = describe(connection)
            ids = datasets.listed(work.dataset) + datasets.listed(work.validation_dataset)
            if any(row.from_log for row in datasets.get_all(connection, ids, key=self.key)):
                extracts.refuse_overlap(connection, ids)
                work = work._replace(from_log=True)
            job, is_new = jobs.add(connection, work, self._idempotency)
            if not is_new:
                connection.rollback()
        events.job_queued.set()
        return job

    async def answer(self, job: Row) -> Job:
        job = await _ended(self.request, self.service, job, self.wait)
        self.response.status_code = 202 if job.status in ACTIVE else 200
        self.response.headers["Location"] = f"/jobs/{job.id}"
        return _job(job)


Starting = Annotated[JobStarter, Depends()]


@router.get("/jobs", response_model_exclude_unset=True)
def list_jobs(key: TrainKey, service: Service, paging: Paging, status: Status | None = None) -> Page[Job]:
    with service.database.read() as connection:
        return page_of(jobs.newest(connection, paging, status, key.has("admin")), _job)


@router.get("/jobs/{id}", response_model_exclude_unset=True)
async def read_job(key: TrainKey, id: str, request: Request, service: Service, wait: Wait = 0) -> Job:
    return _job(await _ended(request, service, await run_in_threadpool(readable_job, service, key, id), wait))


@router.post("/jobs/{id}/cancel", response_model_exclude_unset=True)
def cancel_job(key: TrainKey, id: str, service: Service) -> Job:
    with service.database.write() as connection:
        _check_role(key, jobs.get(connection, id))
        return _job(jobs.cancel(connection, id))


@router.delete("/jobs/{id}", status_code=204)
def delete_job(key: TrainKey, id: str, service: Service) -> None:
    """Erase a job that has ended, with its result and its file. A version that it made stays."""
    with suppress(NotFound):  # `erase_with_job` raises it, after finishing any earlier attempt.
        _check_role(key, _get(service, id))
    outputs.erase_with_job(service.database, id)


def readable_job(service: AppState, key: Key, id: str) -> Row:
    _check_readable(key, job := _get(service, id))
    return job


def _check_readable(key: Key, job: Row) -> None:
    if job.from_log:
        key.require("admin", "A job on what the decision log holds")


def _check_role(key: Key, job: Row) -> None:
    _check_readable(key, job)
    if job.kind == "erase":
        key.require("admin", "Cancelling or deleting an erasure")


async def _ended(request: Request, service: AppState, job: Row, seconds: float) -> Row:
    """Return the job once it has ended, or as it was last seen when the wait is over."""
    started = time.monotonic()
    with events.end_of(job.id) as ended:
        while (
            job.status in ACTIVE
            and not is_ending(request)
            and (waited := time.monotonic() - started) < seconds
        ):
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), min(0.02 + waited / 20, 0.25, seconds - waited))
            ended.clear()
            with suppress(Unavailable):  # A 503 would have the caller start the job again.
                job = await run_in_threadpool(_get, service, job.id)
    if job.status == "succeeded":
        await service.registry.refresh()  # Whoever hears that a version is live may use it at once.
    return job


def _get(service: AppState, id: str) -> Row:
    with service.database.read() as connection:
        return jobs.get(connection, id)


def _job(row: Row) -> Job:
    shown = {"dataset": jobs.dataset_of(row), "error": row.error and problem(**row.error)}
    return Job.model_validate(row._asdict() | shown | {"model": _model_of(row.request or {})})


def _model_of(plan: dict[str, Any]) -> str | None:
    if alias := plan.get("alias"):
        return str(Alias(*alias))
    if version := plan.get("version") or plan.get("after"):
        return str(Version(*version))
    name: str | None = plan["release"]["name"] if "release" in plan else plan.get("model")
    return name


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

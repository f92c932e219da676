"""Jobs as their callers see them. `leases` is the trainers' side of the same table."""

import json
from typing import Any, Literal, NamedTuple, TypeAlias

import sqlalchemy as sa

from service.errors import Busy, Conflict, Invalid, NotFound
from service.store.database import Row, now, upsert
from service.store.ids import new_id
from service.store.pages import PageSpec, Rows, page
from service.store.tables import jobs

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
DatasetIds: TypeAlias = str | list[str]  # The rows of a list are used together.
ACTIVE = ("queued", "running")
_RETRY_SECONDS = 24 * 3600
_QUOTING_NOTHING = ("train", "update", "score", "report")  # Their results repeat no cell of a dataset.


class JobSpec(NamedTuple):
    kind: str
    request: dict[str, Any]
    created_by: str
    dataset: DatasetIds | None
    validation_dataset: str | None = None
    from_log: bool = False


class Idempotency(NamedTuple):
    """What makes a repeated request the same one: who sent it where under which key, and what it said."""

    retry_key: str
    fingerprint: str


def add(connection: sa.Connection, work: JobSpec, idempotency: Idempotency | None = None) -> tuple[Row, bool]:
    """Return the job, and whether it is new: `idempotency` may already have one."""
    values: dict[str, Any] = {
        "id": new_id(),
        "status": "queued",
        "stage": "queued",
        "progress": 0,
        "attempt": 0,
        "crashes": 0,
    }
    if idempotency:
        lapsed = jobs.update().where(jobs.c.retry_key == idempotency.retry_key, ~_is_recent(connection))
        connection.execute(lapsed.values(retry_key=None))
        values |= idempotency._asdict()
    if isinstance(work.dataset, list):
        values |= {"dataset": work.dataset[0], "dataset_list": work.dataset}
    insert = upsert(connection, jobs).values(**work._asdict() | values, created_at=now(connection))
    # An update that changes nothing makes the statement return the holder of the key.
    insert = insert.on_conflict_do_update(index_elements=["retry_key"], set_={"retry_key": jobs.c.retry_key})
    job = connection.execute(insert.returning(jobs)).one()
    if idempotency:
        _check_same(job, idempotency)
    return job, job.id == values["id"]


def first_of(connection: sa.Connection, idempotency: Idempotency) -> Row | None:
    query = jobs.select().where(jobs.c.retry_key == idempotency.retry_key, _is_recent(connection))
    if job := connection.execute(query).first():
        _check_same(job, idempotency)
    return job


def check_room(connection: sa.Connection, most: int) -> None:
    if connection.execute(sa.select(sa.func.count()).where(jobs.c.status == "queued")).scalar_one() >= most:
        detail = f"The queue is full, at {most:,} jobs (WHYTREE_MAX_QUEUED_JOBS). Try again later."
        raise Busy("queue_full", detail)


def backlog(connection: sa.Connection) -> tuple[int, int, float]:
    """Return how many jobs are queued, how many are running, and the age of the oldest queued one."""
    is_queued = jobs.c.status == "queued"
    query = sa.select(
        sa.func.count().filter(is_queued),
        sa.func.count().filter(~is_queued),
        now(connection) - sa.func.min(jobs.c.created_at).filter(is_queued),
    )
    queued, running, age = connection.execute(query.where(jobs.c.status.in_(ACTIVE))).one()
    return queued, running, float(age or 0)


def get(connection: sa.Connection, id: str) -> Row:
    if job := connection.execute(jobs.select().where(jobs.c.id == id)).first():
        return job
    raise NotFound("job_not_found", "No job has that id. GET /jobs lists them.")


def dataset_of(job: Row) -> DatasetIds:
    ids: DatasetIds = job.dataset_list or job.dataset
    return ids


def newest(
    connection: sa.Connection, paging: PageSpec, status: Status | None = None, from_log: bool = True
) -> Rows:
    """`from_log` says whether to include the jobs that read the decision log, or a dataset made from it."""
    query = jobs.select() if from_log else jobs.select().where(~jobs.c.from_log)
    return page(connection, query, jobs.c.id, paging, {"status": status} if status else None)


def cancel(connection: sa.Connection, id: str) -> Row:
    """Cancel the job at once: a trainer that still runs the job can no longer commit."""
    active = jobs.update().where(jobs.c.id == id, jobs.c.status.in_(ACTIVE))
    connection.execute(active.values(ending(connection, "cancelled")))
    job = get(connection, id)
    if job.status != "cancelled":
        raise Conflict("job_ended", f"The job has already {job.status}, so it cannot be cancelled.")
    return job


def cancel_needing(connection: sa.Connection, dataset: str) -> None:
    active = jobs.update().where(jobs.c.status.in_(ACTIVE), _uses(dataset))
    connection.execute(active.values(ending(connection, "cancelled")))


def needing(connection: sa.Connection, dataset: str) -> str | None:
    """Return the id of a job that has yet to finish with the dataset."""
    query = sa.select(jobs.c.id).where(jobs.c.status.in_(ACTIVE), _uses(dataset))
    job = connection.execute(query.limit(1)).first()
    return job.id if job else None


def ids_using(dataset: str) -> sa.Select[tuple[str]]:
    return sa.select(jobs.c.id).where(_uses(dataset))


def is_training(connection: sa.Connection, name: str) -> bool:
    """Names are matched in Python, since Postgres cannot look into a JSON value that holds a NUL."""
    mentions = sa.cast(jobs.c.request, sa.Text).contains(json.dumps(name), autoescape=True)
    query = sa.select(jobs.c.request).where(jobs.c.status.in_(ACTIVE), jobs.c.kind == "train", mentions)
    return any(request["release"]["name"] == name for request in connection.scalars(query).all())


def delete(connection: sa.Connection, id: str) -> None:
    connection.execute(jobs.delete().filter_by(id=id))


def delete_if_succeeded(connection: sa.Connection, id: str) -> None:
    connection.execute(jobs.delete().filter_by(id=id, status="succeeded"))


def delete_quoting(connection: sa.Connection, dataset: str) -> None:
    """Delete the jobs whose result or error can repeat the dataset's cells."""
    quotes = jobs.c.kind.not_in(_QUOTING_NOTHING) | (jobs.c.status == "failed")
    connection.execute(jobs.delete().where(_uses(dataset), quotes))


def ending(connection: sa.Connection, status: Status) -> dict[str, Any]:
    return {"status": status, "stage": status, "ended_at": now(connection), "leased_until": None}


def _uses(dataset: str) -> sa.ColumnElement[bool]:
    is_listed = sa.cast(jobs.c.dataset_list, sa.Text).contains(json.dumps(dataset), autoescape=True)
    return (jobs.c.dataset == dataset) | (jobs.c.validation_dataset == dataset) | is_listed


def _is_recent(connection: sa.Connection) -> sa.ColumnElement[bool]:
    return jobs.c.created_at > now(connection) - _RETRY_SECONDS


def _check_same(job: Row, idempotency: Idempotency) -> None:
    if job.fingerprint != idempotency.fingerprint:
        detail = f"This Idempotency-Key started job {job.id} with another body. Use a new key."
        raise Invalid("idempotency_key_reused", detail, field="Idempotency-Key")

"""The queue: a trainer leases a job, and each of its writes holds only while that attempt is the latest."""

from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa

from service.errors import WhytreeError
from service.store.database import Row, now
from service.store.jobs import ending
from service.store.tables import jobs

# Stores what a job made and returns its result, in the transaction that marks its success.
Commit = Callable[[sa.Connection], dict[str, Any]]

MOST_CRASHES = 3
_QUEUED = {"status": "queued", "stage": "queued", "progress": 0, "leased_until": None}


def has_work(connection: sa.Connection) -> bool:
    """An idle trainer polls with this, without taking SQLite's write lock."""
    return bool(connection.scalar(sa.select(sa.exists().where(jobs.c.status == "queued"))))


def claim(connection: sa.Connection, seconds: float) -> Row | None:
    oldest = sa.select(jobs.c.id).where(jobs.c.status == "queued").order_by(jobs.c.id).limit(1)
    update = jobs.update().where(jobs.c.id == oldest.with_for_update(skip_locked=True).scalar_subquery())
    update = update.values(
        status="running",
        stage="starting",
        attempt=jobs.c.attempt + 1,
        started_at=now(connection),
        leased_until=now(connection) + seconds,
    )
    return connection.execute(update.returning(jobs)).first()


def renew(connection: sa.Connection, job: Row, seconds: float, **progress: Any) -> bool:
    """Return False if the job has ended, or has passed to another attempt."""
    return _update(connection, job, leased_until=now(connection) + seconds, **progress)


def hold(connection: sa.Connection, job: Row) -> None:
    """Raise if the lease is lost. Otherwise nobody can cancel the job until the transaction ends."""
    if not _update(connection, job, status="running"):
        raise lost()


def succeed(connection: sa.Connection, job: Row, result: dict[str, Any]) -> None:
    """Raise if the lease is lost, so that the rest of the transaction is undone."""
    if not _update(connection, job, **ending(connection, "succeeded"), progress=1, result=result):
        raise lost()


def lost() -> WhytreeError:
    return WhytreeError("lease_lost", "The job was cancelled, or has passed to another trainer.")


def fail(connection: sa.Connection, job: Row, error: WhytreeError) -> None:
    stored = {"kind": type(error).__name__, "code": error.code, "detail": error.detail, "where": error.where}
    _update(connection, job, **ending(connection, "failed"), error=stored)


def requeue(connection: sa.Connection, job: Row) -> None:
    """Queue the job again without counting a crash, as when its trainer is stopping."""
    _update(connection, job, **_QUEUED)


def retry(connection: sa.Connection, job: Row, cause: WhytreeError) -> None:
    """Queue the job again after a fault that may pass. The last attempt fails with `cause`."""
    if job.crashes + 1 < MOST_CRASHES:
        _update(connection, job, **_QUEUED, crashes=job.crashes + 1)
    else:
        fail(connection, job, cause)


def expired(connection: sa.Connection) -> Sequence[Row]:
    """Return the jobs whose leases have lapsed. None can be renewed until the transaction ends."""
    query = jobs.select().where(jobs.c.status == "running", jobs.c.leased_until < now(connection))
    return connection.execute(query.with_for_update(skip_locked=True)).all()


def blob_id(job: Row) -> str:
    """Return the id of what this attempt stores, so that whoever ends the attempt can erase it."""
    return f"{job.id}-{job.attempt}"


def _update(connection: sa.Connection, job: Row, **values: Any) -> bool:
    held = jobs.update().filter_by(id=job.id, attempt=job.attempt, status="running")
    return connection.execute(held.values(values)).rowcount == 1

"""The folders that jobs have begun to write, so that any trainer can clear up after one that died."""

from collections.abc import Sequence

import sqlalchemy as sa

from service.store.database import Row, now
from service.store.tables import jobs
from service.store.tables import unfinished_folders as folders

# A worker may finish a file after its job has ended, so a folder is cleared again after this long.
_GRACE_SECONDS = 120


def add(connection: sa.Connection, job: Row, location: str) -> None:
    connection.execute(folders.insert().values(job=job.id, attempt=job.attempt, location=location))


def remove(connection: sa.Connection, job: str, attempt: int) -> None:
    connection.execute(folders.delete().filter_by(job=job, attempt=attempt))


def abandoned(connection: sa.Connection) -> Sequence[Row]:
    """Return those that are due to be cleared: their attempt has ended, and not in success."""
    is_running = sa.exists().where(
        jobs.c.id == folders.c.job, jobs.c.attempt == folders.c.attempt, jobs.c.status == "running"
    )
    is_due = folders.c.cleared_at.is_(None) | (folders.c.cleared_at < now(connection) - _GRACE_SECONDS)
    return connection.execute(folders.select().where(is_due, ~is_running)).all()


def postpone(connection: sa.Connection, job: str, attempt: int) -> None:
    update = folders.update().filter_by(job=job, attempt=attempt)
    connection.execute(update.values(cleared_at=now(connection)))

"""The files that score jobs make. They repeat a dataset's cells, so they are erased with it."""

import sqlalchemy as sa

from service.errors import Conflict, NotFound
from service.store import blobs, jobs
from service.store.database import Database, Row, lock_log
from service.store.tables import outputs


def add(connection: sa.Connection, job: Row, blob_id: str) -> None:
    blobs.keep(connection, blob_id)
    connection.execute(outputs.insert().values(job=job.id, dataset=job.dataset, blob_id=blob_id))


def blob_of(database: Database, job_id: str) -> str:
    with database.read() as connection:
        job = jobs.get(connection, job_id)
        blob_id = connection.scalar(sa.select(outputs.c.blob_id).filter_by(job=job_id))
    if blob_id is not None:
        return str(blob_id)
    if job.kind != "score":
        raise NotFound("no_output", "Only a score job has a file. This one's answer is its `result`.")
    if job.status in jobs.ACTIVE:
        detail = f"The job is still {job.status}. GET /jobs/{job.id}?wait=60 waits for it to end."
        raise Conflict("job_not_ended", detail)
    if job.status != "succeeded":
        raise NotFound("no_output", f"The job's status is {job.status}, so it made no file.")
    raise NotFound("output_erased", "The file was erased with its dataset.")


def release(connection: sa.Connection, **owner: str) -> None:
    """Mark the files of a `dataset` or a `job` for the next sweep to erase."""
    deleted = outputs.delete().filter_by(**owner).returning(outputs.c.blob_id)
    for blob_id in connection.scalars(deleted).all():
        blobs.release(connection, blob_id)


def erase_with_job(database: Database, job_id: str) -> None:
    with blobs.erasing(database) as connection:
        lock_log(connection)
        if (status := jobs.get(connection, job_id).status) in jobs.ACTIVE:
            raise Conflict("job_not_ended", f"The job is still {status}. Wait for it to end, or cancel it.")
        release(connection, job=job_id)
        jobs.delete(connection, job_id)

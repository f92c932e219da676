"""The files that jobs make. They repeat the cells of the job's datasets, so they are erased with any."""

import sqlalchemy as sa

from service.errors import Conflict, NotFound
from service.store import blobs, jobs
from service.store.database import Database, Row, lock_log
from service.store.tables import outputs

_WITH_FILE = ("score", "screen", "rules", "report")


def add(connection: sa.Connection, job: Row, blob_id: str) -> None:
    blobs.keep(connection, blob_id)
    connection.execute(outputs.insert().values(job=job.id, blob_id=blob_id))


def blob_of(database: Database, job_id: str) -> str:
    with database.read() as connection:
        job = jobs.get(connection, job_id)
        blob_id = connection.scalar(sa.select(outputs.c.blob_id).filter_by(job=job_id))
    if blob_id is not None:
        return str(blob_id)
    if job.kind == "score" and job.request.get("output"):
        detail = "The scores of a folder are not kept here, but in the folder at the job's `result.output`."
        raise NotFound("no_output", detail)
    if job.kind not in _WITH_FILE and not (job.kind == "evaluate" and job.request["against"]):
        detail = "This job has no file, and its answer is its `result`. An evaluation has one with `against`."
        raise NotFound("no_output", detail)
    if job.status in jobs.ACTIVE:
        detail = f"The job is still {job.status}. GET /jobs/{job.id}?wait=60 waits for it to end."
        raise Conflict("job_not_ended", detail)
    if job.status != "succeeded":
        raise NotFound("no_output", f"The job's status is {job.status}, so it made no file.")
    raise NotFound("output_erased", "The file was erased with its dataset.")


def release(connection: sa.Connection, owners: list[str] | sa.Select[tuple[str]]) -> None:
    """Mark the files of the jobs with these ids for the next sweep to erase."""
    deleted = outputs.delete().where(outputs.c.job.in_(owners)).returning(outputs.c.blob_id)
    for blob_id in connection.scalars(deleted).all():
        blobs.release(connection, blob_id)


def erase_with_job(database: Database, job_id: str) -> None:
    with blobs.erasing(database) as connection:
        lock_log(connection)
        if (status := jobs.get(connection, job_id).status) in jobs.ACTIVE:
            raise Conflict("job_not_ended", f"The job is still {status}. Wait for it to end, or cancel it.")
        release(connection, [job_id])
        jobs.delete(connection, job_id)

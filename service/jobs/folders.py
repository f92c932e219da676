"""Datasets that are folders: registering one, opening it for a job, and writing a job's own folder."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa

from service.engine.cluster.connection import connect
from service.engine.data.profile import profile
from service.engine.files.reading import Limits, Reading
from service.engine.folders.folder import Folder, open_folder
from service.engine.folders.locations import checked, is_inside, is_local
from service.engine.folders.output import Output, in_dataset
from service.engine.report.trial import MOST_ROWS
from service.errors import Forbidden, WhytreeError
from service.jobs.child import most_job_bytes, report
from service.jobs.reading import Description, ParsedUpload
from service.settings import Settings
from service.store import datasets, jobs, leases, unfinished_folders
from service.store.database import Database, Row

_SAMPLE_CELLS = 10_000_000

log = logging.getLogger(__name__)


def read_folder(location: str, settings: Settings, path: Path) -> ParsedUpload:
    """Describe a folder, and write the sample that the database keeps of it to `path`."""
    folder = open_folder(location, settings.data_roots, limits=Limits(max_columns=settings.max_columns))
    sample = folder.sample(min(MOST_ROWS, _SAMPLE_CELLS // len(folder.names)))
    # A column that cannot be read is still listed, so that it can be ignored.
    blanks = {name: pl.repeat(None, sample.height, dtype=pl.String, eager=True) for name in folder.unreadable}
    columns = sample.to_dict() | blanks
    found = profile(pl.DataFrame({name: columns[name] for name in folder.names}))
    description = Description(
        rows=folder.height,
        columns=found.columns,
        warnings=folder.notices + found.warnings,
        name=folder.location.rpartition("/")[2],
        sha256=folder.identity,
        size=folder.size,
        reading=Reading(format="parquet"),
        files=folder.n_files,
        profiled_rows=sample.height,
    )
    with path.open("wb") as file:
        datasets.write_frame(sample, file)
    return ParsedUpload(path, description, folder.location)


def folder_of(database: Database, job: Row, settings: Settings) -> Folder | None:
    """Open the job's dataset if it is a folder. It must be unchanged, and under this process's roots."""
    with database.read() as connection:
        stored, *_ = datasets.get_all(connection, jobs.dataset_of(job))
    if not stored.location:
        return None
    return open_folder(stored.location, settings.data_roots, stored.description["sha256"])


@contextmanager
def on_cluster(settings: Settings) -> Iterator[Any]:
    """Give a Dask client."""
    report(0, "connecting")
    with connect(settings.dask_address, most_job_bytes(settings)) as client:
        yield client


def checked_output(database: Database, location: str, settings: Settings) -> str:
    """Resolve the location of a new folder, which must be under the roots and apart from every dataset."""
    found = checked(location, settings.data_roots, "output")
    with database.read() as connection:
        taken = datasets.locations(connection)
    if any(is_inside(found, other) or is_inside(other, found) for other in taken):
        raise in_dataset()
    if not any(is_inside(found.rpartition("/")[0], checked(root, None)) for root in settings.data_roots):
        raise Forbidden(
            "outside_roots", "`output` must be below a root, and not the root itself.", field="output"
        )
    Output(found, "").check_new()
    return found


def begin_output(database: Database, job: Row, location: str, settings: Settings) -> Output:
    """Note the folder in the database first, so that it is cleared however this attempt ends."""
    clear_abandoned(database, settings)  # An earlier attempt may have died just after publishing.
    output = _output(checked_output(database, location, settings), job.id, job.attempt)
    with database.write() as connection:
        unfinished_folders.add(connection, job, output.location)
    return output


def publisher(job: Row, output: Output) -> Callable[[sa.Connection], None]:
    """Return the step that gives the folder its name, in the transaction that marks the job's success.

    An object store has to copy every file, for which no transaction can wait, so there it is done at once.
    """
    if not is_local(output.location):
        output.publish()

    def publish(connection: sa.Connection) -> None:
        leases.hold(connection, job)
        unfinished_folders.remove(connection, job.id, job.attempt)
        if is_local(output.location):
            output.publish()

    return publish


def clear_abandoned(database: Database, settings: Settings) -> None:
    """Remove what was written by attempts that were cancelled, failed or died."""
    with database.read() as connection:
        abandoned = unfinished_folders.abandoned(connection)
    for row in abandoned:
        is_done = row.cleared_at is not None
        try:
            _output(checked(row.location, settings.data_roots), row.job, row.attempt).discard()
        except WhytreeError as error:
            log.warning("The unfinished folder of job %s will be cleared later: %s", row.job, error)
            is_done = False
        with database.write() as connection:
            if is_done:
                unfinished_folders.remove(connection, row.job, row.attempt)
            else:
                unfinished_folders.postpone(connection, row.job, row.attempt)


def _output(location: str, job: str, attempt: int) -> Output:
    return Output(location, f"{job}-{attempt}")

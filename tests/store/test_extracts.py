import time
from io import BytesIO

import pytest

from service.errors import Unavailable
from service.store import blobs, datasets, extracts, jobs
from service.store.ids import new_id
from service.store.jobs import JobSpec
from service.store.refs import Alias

ALIAS = Alias("m", "live")


def begun(database):
    """A job that reads the log, and the id of a decision in its period."""
    decision = new_id()
    with database.write() as connection:
        job = jobs.add(connection, JobSpec("dataset", {}, "a test", None))[0].id
        extracts.begin(connection, job, ALIAS, 0, time.time() + 1)
    return job, decision


def test_a_job_cannot_commit_what_was_erased_while_it_read(database):
    job, decision = begun(database)
    with database.write() as connection:
        extracts.erase_holding(connection, {str(ALIAS): [decision]})
    with pytest.raises(Unavailable, match="erased while"), database.write() as connection:
        extracts.finish(connection, job)


def test_an_erasure_does_not_wait_for_a_job_that_needs_the_dataset(database):
    job, decision = begun(database)
    with blobs.staged(database, BytesIO(b"rows")) as blob_id, database.write() as connection:
        dataset = datasets.add(connection, blob_id, {}, "a test", from_log=True).id
        extracts.finish(connection, job, dataset)
        training = jobs.add(connection, JobSpec("train", {}, "a test", ["another", dataset]))[0].id
    with database.write() as connection:
        extracts.erase_holding(connection, {str(ALIAS): [decision]})
        assert datasets.find(connection, dataset) is None
        assert jobs.get(connection, training).status == "cancelled"

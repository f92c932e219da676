from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from service.errors import Busy, Invalid, Unavailable, WhytreeError
from service.store import jobs, leases, tables
from service.store.database import Database
from service.store.jobs import Idempotency, JobSpec

WORK = JobSpec("train", {}, "someone", "a dataset")
DIED = Unavailable("process_died", "It died.")


def do(database, function, *arguments):
    with database.write() as connection:
        return function(connection, *arguments)


def test_each_job_goes_to_one_trainer_oldest_first(database, database_url):
    ids = [do(database, jobs.add, WORK)[0].id for _ in range(30)]

    def claim_all(_):
        with closing(Database(database_url)) as own:
            return [job.id for job in iter(lambda: do(own, leases.claim, 60), None)]

    with ThreadPoolExecutor(4) as threads:
        claimed = list(threads.map(claim_all, range(4)))
    assert sorted(id for own in claimed for id in own) == ids
    assert all(own == sorted(own) for own in claimed)


def test_a_trainer_that_wakes_after_its_lease_can_change_nothing(database):
    do(database, jobs.add, WORK)
    late = do(database, leases.claim, -1)
    (expired,) = do(database, leases.expired)
    do(database, leases.retry, expired, DIED)
    current = do(database, leases.claim, 60)

    assert not do(database, leases.renew, late, 60)
    with pytest.raises(WhytreeError, match="another trainer"):
        do(database, leases.succeed, late, {"by": "late"})
    do(database, leases.fail, late, DIED)
    do(database, leases.requeue, late)

    assert not do(database, leases.expired)
    do(database, leases.succeed, current, {"by": "current"})
    job = do(database, jobs.get, current.id)
    assert (job.status, job.result, job.attempt) == ("succeeded", {"by": "current"}, 2)


def test_three_crashes_fail_a_job_and_hand_backs_do_not_count(database):
    id = do(database, jobs.add, WORK)[0].id
    statuses = []
    for _ in range(3):
        do(database, leases.requeue, do(database, leases.claim, 60))
        do(database, leases.retry, do(database, leases.claim, 60), DIED)
        statuses.append(do(database, jobs.get, id).status)
    assert statuses == ["queued", "queued", "failed"]
    assert do(database, jobs.get, id).error["code"] == "process_died"


def test_a_cancelled_job_cannot_succeed(database):
    do(database, jobs.add, WORK)
    job = do(database, leases.claim, 60)
    assert do(database, jobs.cancel, job.id).status == "cancelled"
    with pytest.raises(WhytreeError, match="cancelled"):
        do(database, leases.succeed, job, {})


def test_a_retry_key_holds_for_a_day(database):
    first, _ = do(database, jobs.add, WORK, Idempotency("key", "body"))
    again, is_new = do(database, jobs.add, WORK, Idempotency("key", "body"))
    assert (again.id, is_new) == (first.id, False)
    with pytest.raises(Invalid):
        do(database, jobs.add, WORK, Idempotency("key", "another body"))

    with database.write() as connection:
        connection.execute(tables.jobs.update().values(created_at=tables.jobs.c.created_at - 86_401))
    assert do(database, jobs.first_of, Idempotency("key", "body")) is None
    assert do(database, jobs.add, WORK, Idempotency("key", "another body"))[1]


def test_only_waiting_jobs_fill_the_queue(database):
    do(database, jobs.add, WORK)
    with pytest.raises(Busy):
        do(database, jobs.check_room, 1)
    do(database, leases.claim, 60)
    do(database, jobs.check_room, 1)

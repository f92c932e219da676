"""Processes that are killed or paused, and jobs that pass their limits."""

import random
import signal
import time
from contextlib import ExitStack, suppress
from io import BytesIO

import httpx
import numpy as np
import polars as pl
import psutil
import pytest

from service.settings import MIB
from service.store import blobs, jobs, leases
from tests.calls import database_of, ok, predict, stored, train, upload
from tests.faults import load
from tests.servers import Server, Worker, eventually, have_ended, paused, postgres_in_soak


@postgres_in_soak
def test_every_acknowledged_decision_survives_a_kill(server, tmp_path, name):
    train(server.http, name)
    with (
        Server(tmp_path, "--trainers=0", **server.settings) as doomed,
        load.decisions(doomed, name, callers=8, pause=0) as traffic,
    ):
        eventually(lambda: len(traffic.calls) > 200)
        doomed.stop(signal.SIGKILL)
    assert traffic.statuses <= {200, None}
    load.assert_recorded(server.http, name, traffic)


def test_the_chunks_of_a_trainer_that_died_go_with_its_attempt(server):
    with database_of(server) as database:
        with database.write() as connection:
            jobs.add(connection, jobs.JobSpec("score", {}, "someone", "none"))
            job = leases.claim(connection, 60)
        before = stored(server)
        with blobs.staged(database, BytesIO(b"scores"), leases.blob_id(job)):
            assert stored(server)["chunks"] == before["chunks"] + 1
            with database.write() as connection:
                leases.renew(connection, job, -1, crashes=leases.MOST_CRASHES - 1)
            eventually(lambda: stored(server) == before)
    assert ok(server.http.get(f"/jobs/{job.id}"))["error"]["code"] == "process_died"


@pytest.mark.soak
def test_each_of_20_jobs_ends_once_whatever_is_killed_and_when(database_url, tmp_path):
    chance, ids, settings = random.Random(0), [], {"database_url": database_url, "lease_seconds": 2}
    server, worker = Server(tmp_path, "--workers=2", "--trainers=0", **settings), Worker(tmp_path, **settings)

    def kill_trainer():
        worker.spawned()[0].kill()

    def kill_supervisor():
        worker.stop(signal.SIGKILL)
        worker.start()

    def kill_api_process():
        process = chance.choice(server.spawned())
        family = [process, *process.children(recursive=True)]
        process.kill()
        eventually(lambda: have_ended(family))

    def post(number):
        with suppress(httpx.TransportError):
            return server.http.post("/train", json=body, headers={"Idempotency-Key": str(number)}).json()[
                "id"
            ]

    kills = [kill_trainer, kill_supervisor, kill_api_process] * 3 + [None] * 10
    chance.shuffle(kills)
    with server, worker:
        train(server.http, "live")
        body = load.boosting(server.http, "slow", trees=100)
        first = load.ended(server.http, post("first"))
        seconds = (row := load.job_row(server, first["id"])).ended_at - row.started_at
        with load.decisions(server, "live") as traffic:
            for number, kill in enumerate(kills):
                ids.append(eventually(lambda: post(number)))  # noqa: B023
                eventually(lambda: load.job_row(server, ids[-1]).attempt)
                if kill:
                    time.sleep(chance.uniform(0, seconds))
                    kill()
                eventually(lambda: load.job_row(server, ids[-1]).ended_at, 120)
            traffic.wait_for_success()

        with server.client() as api:
            ends = [first, *(load.ended(api, id) for id in ids)]
            assert [job["result"]["model"] for job in ends] == [f"slow:{number}" for number in range(1, 21)]
            assert max(job["attempt"] for job in ends) > 1
            files = [ok(api.get(f"/models/{job['result']['model']}/export")) for job in ends]
            assert [file.pop("lineage")["job"] for file in files] == [job["id"] for job in ends]
            assert all(file == files[0] for file in files)
            assert traffic.statuses <= {200, None}
            load.assert_recorded(api, "live", traffic)
        rows = stored(server)
        assert (rows["jobs"], rows["versions"], rows["blobs"]) == (21, 21, 21 + rows["datasets"])
        server.stop(signal.SIGKILL)


@pytest.mark.soak
def test_a_job_and_the_models_outlive_their_server(database_url, tmp_path):
    with Server(tmp_path, database_url=database_url, lease_seconds=2) as server:
        train(server.http, "early")
        answer = ok(predict(server.http, "early"))
        id = load.start(server.http, load.boosting(server.http, "slow", **load.ENDLESS))
        load.wait_until_at_work(server, id)
        server.stop(signal.SIGKILL)

        server.start()
        assert ok(predict(server.http, "early")) == answer
        load.wait_until_at_work(server, id, attempt=2)
        assert ok(server.http.post(f"/jobs/{id}/cancel"))["status"] == "cancelled"
        assert train(server.http, "slow")["model"] == "slow:1"


@pytest.mark.soak
def test_a_worker_that_wakes_after_its_lease_cannot_commit(database_url, tmp_path):
    settings = {"database_url": database_url, "lease_seconds": 2}
    with Server(tmp_path, "--trainers=0", **settings) as server, Worker(tmp_path, **settings) as late:
        id = load.start(server.http, load.boosting(server.http, "slow", **load.BRIEF))
        load.wait_until_at_work(server, id)
        (child,) = late.spawned()
        with ExitStack() as pause, database_of(server) as database:
            with database.write():  # Paused with SQLite's one lock, it would hold up every writer.
                pause.enter_context(paused([psutil.Process(late.process.pid), child]))
            with Worker(tmp_path, **settings):
                load.wait_until_at_work(server, id, attempt=2)
                child.resume()  # Alone, or its supervisor would stop it before it could try.
                job = load.ended(server.http, id)
                eventually(lambda: child.cpu_percent(0.5) == 0)
        eventually(lambda: "lease_lost" in late.log)
        assert (job["status"], job["attempt"]) == ("succeeded", 2)
        assert load.ended(server.http, id) == job
        assert [stored(server)[table] for table in ("versions", "blobs")] == [1, 2]
        assert train(server.http, "slow")["model"] == "slow:2"


@pytest.mark.soak
def test_a_job_past_a_limit_fails_with_that_cause_and_the_next_runs(database_url, tmp_path):
    with Server(tmp_path, "--trainers=0", database_url=database_url) as server:
        api, column = server.http, np.arange(2_000_000, dtype=np.int16) % 100
        wide = load.parquet(pl.DataFrame({f"x{number}": column + number for number in range(40)}))
        for limit, code, body in [
            ({"max_job_seconds": 2}, "out_of_time", load.boosting(api, "a", **load.ENDLESS)),
            (
                {"max_job_memory_bytes": 500 * MIB},
                "out_of_memory",
                {"name": "a", "dataset": upload(api, wide), "target": "x0"},
            ),
        ]:
            with Worker(tmp_path, **server.settings, **limit):
                id = load.start(api, body)
                assert train(api, code)["model"] == f"{code}:1"
            job = load.ended(api, id)
            assert (job["status"], job["attempt"], job["error"]["code"]) == ("failed", 1, code)
            assert next(iter(limit)).upper() in job["error"]["detail"]
        assert stored(server)["versions"] == 2

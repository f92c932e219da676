"""A database that is stopped, frozen, locked or full."""

import errno
import io
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import psycopg
import pyarrow.parquet
import pytest

from service.settings import MIB
from service.store import keys
from tests.calls import POOR, database_of, new_key, ok, predict, refused, stored, train, upload
from tests.faults import load
from tests.servers import POSTGRES_USER, ROOT, Postgres, Server, bearer, eventually, paused

needs_postgres = pytest.mark.skipif(not Postgres.programs(), reason="Postgres is not installed")

GOLDEN_MODEL = ROOT / "tests/golden/1/cart.model.json"
OTHER_SESSIONS = (
    "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
)


def assert_refused_meanwhile(traffic, seconds):
    assert traffic.statuses == {200, 503}
    refusals = [call for call in traffic.calls if call.status == 503]
    for call in refusals:
        refused(call.response, 503, "database_unavailable")
        assert call.response.headers["retry-after"]
    assert max(call.seconds for call in traffic.calls) < seconds
    return refusals


@needs_postgres
@pytest.mark.soak
def test_a_server_gets_over_frozen_sessions_and_a_short_outage(tmp_path):
    with (
        Postgres() as cluster,
        Server(tmp_path, "--trainers=0", database_url=cluster.new_database()) as server,
    ):
        api, (key_id, key) = server.http, new_key(server, "predict")
        ok(api.post("/models/live/import", content=GOLDEN_MODEL.read_bytes()), 201)
        case = {"model": "live", "record": {}, "absent": "missing"}
        first = ok(predict(api, **case, headers=key, reference="before"))
        with database_of(server) as database:
            with database.read() as connection:
                sessions = list(map(psutil.Process, connection.exec_driver_sql(OTHER_SESSIONS).scalars()))
            with paused(sessions):
                with database.write() as connection:
                    keys.revoke(connection, key_id)
                eventually(lambda: predict(api, **case, headers=key).status_code == 401, 15)
                ok(predict(api, **case, reference="frozen"))

        with cluster.stopped():
            ok(predict(api, **case))
            refused(predict(api, **case, reference="during"), 503, "database_unavailable")
        assert "replayed" not in ok(predict(api, **case, reference="during"))
        assert ok(predict(api, **case, reference="before")) == first | {"replayed": True}


@pytest.mark.soak
@pytest.mark.parametrize("fault", [Postgres.stopped, Postgres.frozen])
@needs_postgres
def test_predictions_and_a_job_go_on_through_30_seconds_without_postgres(tmp_path, fault):
    with (
        Postgres() as cluster,
        Server(tmp_path, "--trainers=2", database_url=cluster.new_database()) as server,
        Server(tmp_path, "--trainers=0", **server.settings, max_outage_seconds=10) as strict,
        ThreadPoolExecutor(1) as thread,
    ):
        api = server.http
        train(api, "live")
        ok(predict(strict.http, "live"))
        batch = {"model": "live", "records": [POOR] * 50}
        with (
            load.predictions(server, "live") as plain,
            load.Traffic(server, lambda http: http.post("/predict", json=batch), pause=0.1) as batches,
            load.decisions(server, "live", callers=4, pause=0.1) as recorded,
            load.Traffic(server, lambda http: http.get("/jobs"), callers=30, pause=1) as listing,
        ):
            waiting = thread.submit(
                api.post, "/train?wait=390", json=load.boosting(api, "slow", **load.BRIEF)
            )
            (job,) = eventually(lambda: ok(api.get("/jobs?status=running"))["items"])
            load.wait_until_at_work(server, job["id"])
            with ExitStack() as outage:
                with paused(server.spawned()):  # So that the job ends in the outage.
                    outage.enter_context(fault(cluster))
                time.sleep(30)
                ok(api.get("/readyz"))
                refused(predict(api, "live", headers=bearer("made meanwhile, perhaps")), 503)
                refused(predict(strict.http, "live"), 503, "database_unavailable")
                refused(strict.http.get("/readyz"), 503)
                assert not waiting.done()
            recorded.wait_for_success()
            listing.wait_for_success()

        assert plain.statuses == batches.statuses == {200}
        assert max(call.seconds for call in plain.calls + batches.calls) < 2
        for traffic in (recorded, listing):
            assert statistics.median(call.seconds for call in assert_refused_meanwhile(traffic, 10)) < 1
        load.assert_recorded(api, "live", recorded)
        ended = ok(waiting.result())
        assert (ended["id"], ended["status"], ended["attempt"]) == (job["id"], "succeeded", 1)
        eventually(lambda: predict(strict.http, "live").is_success)
        assert train(api, "slow")["model"] == "slow:2"


@pytest.mark.soak
def test_predictions_go_on_while_another_program_holds_sqlites_lock(tmp_path):
    with Server(tmp_path) as server:
        train(server.http, "live")
        with (
            load.predictions(server, "live") as plain,
            load.decisions(server, "live") as recorded,
            load.Traffic(server, lambda http: http.post("/jobs/none/cancel"), callers=8, pause=1) as writes,
        ):
            with database_of(server) as database, database.write():
                eventually(lambda: 503 in recorded.statuses and 503 in writes.statuses)
                ok(server.http.get("/models"))
            recorded.wait_for_success()
        assert plain.statuses == {200}
        assert_refused_meanwhile(recorded, 25)
        assert max(call.seconds for call in writes.calls) < 25
        load.assert_recorded(server.http, "live", recorded)


@pytest.fixture
def disk():
    """A folder on a file system of its own, of 112 MiB."""
    with TemporaryDirectory(prefix="whytree-disk-") as folder:
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=112m", "tmpfs", folder]).returncode:
            pytest.skip("Mounting a small disk needs root, on Linux")
        yield Path(folder)
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk, spare=0):
    ballast = disk / "ballast"
    try:
        ballast.write_bytes(bytes(shutil.disk_usage(disk).free - spare))
    except OSError as error:
        assert error.errno == errno.ENOSPC
    yield
    ballast.unlink()


@pytest.fixture
def url_on_disk(backend, disk):
    if backend == "sqlite":
        yield f"sqlite:///{disk}/whytree.db"
        return
    with Postgres() as cluster:  # Its log is elsewhere: Postgres stops when that is full.
        (disk / "tables").mkdir()
        shutil.chown(disk / "tables", POSTGRES_USER)
        with psycopg.connect(cluster.new_database(), autocommit=True) as connection:
            connection.execute(f"CREATE TABLESPACE small LOCATION '{disk}/tables'")
        yield cluster.new_database("TABLESPACE small")


@pytest.mark.soak
@pytest.mark.parametrize("backend", ["sqlite", pytest.param("postgres", marks=needs_postgres)])
def test_a_full_disk_is_named_and_leaves_nothing_half_written(url_on_disk, disk, tmp_path):
    with Server(tmp_path, database_url=url_on_disk) as server:
        api = server.http
        train(api, "live")
        body, before = load.boosting(api, "slow", **load.BRIEF), stored(server)
        with load.predictions(server, "live") as plain, load.decisions(server, "live") as recorded:
            id = load.start(api, body)
            load.wait_until_at_work(server, id)
            with ExitStack() as full:
                with paused(server.spawned()):
                    full.enter_context(filled(disk))
                refused(api.post("/datasets", content=load.noise()), 503, "disk_full")
                eventually(lambda: 503 in recorded.statuses and "The job stopped" in server.log, 400)
            recorded.wait_for_success()

        assert plain.statuses == {200}
        assert {call.response.json().get("code") for call in recorded.calls} == {None, "disk_full"}
        load.assert_recorded(api, "live", recorded)
        job = load.ended(api, id)
        assert (job["status"], job["attempt"], job["error"]["code"]) == ("failed", 1, "disk_full")
        left = ("blobs", "chunks", "datasets", "versions")
        eventually(lambda: all(stored(server)[table] == before[table] for table in left))
        assert train(api, "slow")["model"] == "slow:1"


@pytest.mark.soak
def test_uploads_leave_sqlite_the_room_to_record_and_to_delete(disk, tmp_path):
    with Server(tmp_path, database_url=f"sqlite:///{disk}/whytree.db") as server:
        api, file, ids = server.http, load.noise(300_000), []
        train(api, "live")
        with load.decisions(server, "live") as recorded:
            while (response := api.post("/datasets", content=file)).is_success:
                ids.append(response.json()["id"])
            refused(response, 503, "disk_full")
            ok(api.delete(f"/datasets/{ids[0]}"), 204)
            upload(api, file)
        assert recorded.statuses == {200}


@pytest.mark.soak
def test_an_upload_that_fills_the_temporary_folder_is_refused_and_removed(disk, tmp_path):
    server, counting = Server(tmp_path, "--trainers=0"), io.BytesIO()
    server.environment["TMPDIR"] = str(disk)
    packed = {"use_dictionary": False, "column_encoding": "DELTA_BINARY_PACKED"}
    pyarrow.parquet.write_table(pyarrow.table({"n": np.arange(3_000_000)}), counting, **packed)
    assert len(counting.getvalue()) < MIB
    with server:
        for file in (load.noise(200_000), counting.getvalue()):  # Too large itself; then only as a table.
            with filled(disk, 3 * MIB):
                refused(server.http.post("/datasets", content=file), 503, "disk_full")
                refused(server.http.post("/datasets", files={"file": file}), 503, "disk_full")
            assert not list(disk.iterdir())
            upload(server.http, file)

"""What the store assumes of SQLite, Postgres and psycopg, tried on each."""

import shutil
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import psycopg
import pytest
import sqlalchemy as sa

from service.errors import Invalid, Unavailable
from service.store import blobs, epoch, jobs, leases
from service.store import postgres as postgres_backend
from service.store import sqlite as sqlite_backend
from service.store.database import Database
from service.store.migration import migrated
from tests.servers import POSTGRES_USER, eventually, free_port, paused

on_postgres = pytest.mark.parametrize("backend", ["postgres"])
on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


def advance(database):
    with database.write() as connection:
        epoch.advance(connection)
        return epoch.current(connection)


def alter(url, setting):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {sa.make_url(url).database} SET {setting}")


def test_json_keeps_any_text_and_integer(database):
    request = {"nul\0": ["a\0b", "\ud800", "征信😀", 2**80, -(2**63) - 1, 5e-324]}
    with database.write() as connection:
        id = jobs.add(connection, jobs.JobSpec("train", request, "someone", "a dataset"))[0].id
    with database.read() as connection:
        assert jobs.get(connection, id).request == request


@on_postgres
def test_a_slow_statement_is_not_taken_for_a_frozen_server(database, monkeypatch):
    monkeypatch.setattr(postgres_backend, "_SILENT_SECONDS", 0.3)
    with database.read() as connection:
        assert connection.exec_driver_sql("SELECT 1, pg_sleep(0.6)").scalar() == 1


@on_postgres
def test_a_frozen_session_is_given_up_on_and_replaced(database, monkeypatch):
    monkeypatch.setattr(postgres_backend._Connection, "most_seconds", 0.5)

    def session(connection):
        return psutil.Process(connection.exec_driver_sql("SELECT pg_backend_pid()").scalar())

    with ExitStack() as frozen:
        with pytest.raises(Unavailable), database.read(0.3) as connection:
            frozen.enter_context(paused([session(connection)]))
            epoch.current(connection)
        with database.read() as connection:
            idle = session(connection)
        with paused([idle]):
            assert advance(database) == 1


@on_postgres
def test_a_wait_for_a_lock_ends_on_the_server_too(database):
    def waiting():
        with database.read() as connection:
            return connection.exec_driver_sql("SELECT count(*) FROM pg_locks WHERE NOT granted").scalar()

    with database.write() as holder:
        epoch.advance(holder)
        with pytest.raises(Unavailable), database.write(0.2) as connection:
            epoch.advance(connection)
        eventually(lambda: not waiting(), 5)


@on_postgres
def test_a_url_may_name_several_hosts(database, database_url):
    many = database_url.replace("@", f":a,b@127.0.0.1:{free_port()},")
    with closing(Database(f"{many}?application_name=ours")) as second, second.write() as connection:
        assert connection.exec_driver_sql("SHOW application_name").scalar() == "ours"
    alter(database_url, "default_transaction_read_only = on")
    with closing(Database(many)) as standby, pytest.raises(Unavailable), standby.read():
        pass


@on_postgres
def test_a_transaction_that_is_left_open_loses_its_locks(database, monkeypatch):
    with ThreadPoolExecutor(1) as thread, pytest.raises(Unavailable), monkeypatch.context() as patch:
        patch.setattr(postgres_backend, "_IDLE_SECONDS", 0.2)
        with database.write() as connection:
            patch.undo()
            epoch.advance(connection)
            assert thread.submit(advance, database).result(30) == 1
    assert advance(database) == 2


@on_postgres
def test_writers_take_turns_whatever_the_servers_isolation(database_url):
    alter(database_url, "default_transaction_isolation = serializable")
    with migrated(database_url) as database, ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(advance, [database] * 40)) == list(range(1, 41))


@on_postgres
def test_a_standby_is_an_outage(database, database_url):
    alter(database_url, "default_transaction_read_only = on")
    with closing(Database(database_url)) as standby, pytest.raises(Unavailable):
        advance(standby)


@on_postgres
def test_a_job_whose_row_is_locked_holds_up_no_other(database):
    with database.write() as connection:
        for _ in range(2):
            jobs.add(connection, jobs.JobSpec("train", {}, "someone", "a dataset"))
        locked, other = leases.claim(connection, -1), leases.claim(connection, -1)
    with database.write() as holder, database.write() as connection:
        leases.renew(holder, locked, 60)
        assert [job.id for job in leases.expired(connection)] == [other.id]


def test_a_database_that_cannot_hold_chinese_is_refused(postgres):
    url = postgres.new_database("ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(Invalid, match="LATIN1"), migrated(url):
        pass


@on_sqlite
def test_an_old_sqlite_is_refused(database_url, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(Invalid, match=r"3\.35"), migrated(database_url):
        pass


@on_sqlite
def test_a_full_sqlite_is_named(database):
    with pytest.raises(Unavailable) as refusal, database.write() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")  # It then stays at its present size.
        connection.exec_driver_sql("CREATE TABLE large AS SELECT zeroblob(1000000)")
    assert refusal.value.code == "disk_full"


@on_sqlite
def test_every_commit_but_a_bulk_one_is_synced(database):
    with blobs.staged(database, BytesIO(b"content")), database.write() as connection:
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2


@on_sqlite
def test_a_locked_sqlite_is_given_up_on(database, database_url, monkeypatch):
    monkeypatch.setattr(sqlite_backend, "_BUSY_SECONDS", 0.1)
    with database.write(), closing(Database(database_url)) as other, ThreadPoolExecutor(4) as threads:
        for attempt in [threads.submit(advance, other) for _ in range(4)]:
            assert attempt.exception(30).code == "database_unavailable"


@on_sqlite
def test_an_erasure_that_waits_for_a_backup_lets_others_write(database):
    with ThreadPoolExecutor(2) as threads, database.read() as backup:
        backup.exec_driver_sql("BEGIN")
        epoch.current(backup)
        advance(database)
        scrub = threads.submit(database.scrub)
        time.sleep(0.1)
        assert threads.submit(advance, database).result(5) == 2 and not scrub.done()
    scrub.result()


@on_sqlite
def test_no_checkpoint_runs_during_another_processs_write(database, database_url, monkeypatch):
    """SQLite's own locks would let it copy the log into the file."""
    monkeypatch.setattr(sqlite_backend, "_BUSY_SECONDS", 0.1)
    path = Path(database_url.removeprefix("sqlite:///"))
    with database.write() as connection:
        connection.exec_driver_sql("CREATE TABLE large AS SELECT zeroblob(100000)")
    size = path.stat().st_size
    with closing(Database(database_url)) as other:
        with database.write(), pytest.raises(Unavailable):
            other.scrub()
        assert path.stat().st_size == size
        other.scrub()
    assert path.stat().st_size > size


@on_sqlite
def test_no_write_starts_until_an_automatic_checkpoint_has_ended(database, database_url, monkeypatch):
    monkeypatch.setattr(sqlite_backend, "_BUSY_SECONDS", 0.1)
    path, sizes = Path(database_url.removeprefix("sqlite:///")), []

    def commit(driver):
        driver.commit()
        sizes.append(path.stat().st_size)
        with closing(Database(database_url)) as other, pytest.raises(Unavailable):
            advance(other)

    with database.write() as connection:
        monkeypatch.setattr(connection.dialect, "do_commit", commit)
        connection.exec_driver_sql("CREATE TABLE large AS SELECT zeroblob(5000000)")
    assert sizes[0] > 5_000_000


@contextmanager
def pgbouncer(url):
    """In transaction mode, with fewer sessions than it has callers."""
    address, port = sa.make_url(url), free_port()
    with TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        settings = Path(folder, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={address.port} user={address.username}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
        )
        pooled = address.set(port=port).render_as_string()
        with subprocess.Popen(["pgbouncer", "--quiet", settings], user=POSTGRES_USER) as process:
            try:
                eventually(lambda: answers(pooled))
                yield pooled
            finally:
                process.kill()


def answers(url):
    with suppress(Unavailable), closing(Database(url)) as database, database.read():
        return True


@pytest.mark.soak
@pytest.mark.skipif(not shutil.which("pgbouncer"), reason="PgBouncer is not installed")
def test_behind_pgbouncer_writes_work_and_a_frozen_server_is_noticed(postgres):
    with (
        pgbouncer(postgres.new_database()) as url,
        migrated(url) as database,
        ThreadPoolExecutor(6) as threads,
    ):
        assert sorted(threads.map(advance, [database] * 120)) == list(range(1, 121))
        with postgres.frozen():
            assert threads.submit(advance, database).exception(15).code == "database_unavailable"
        eventually(lambda: not threads.submit(advance, database).exception())

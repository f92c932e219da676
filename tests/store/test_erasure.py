"""Where a database would keep what was erased."""

import asyncio
import os
import random
import time
from contextlib import closing, contextmanager
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import pytest

from service.errors import NotFound, Unavailable
from service.jobs import erasure
from service.settings import MIB, Settings
from service.store import blobs, datasets, decisions, epoch
from service.store import sqlite as sqlite_backend
from service.store.database import Database
from service.store.decisions import Search
from service.store.migration import migrated
from tests.calls import sqlite_bytes
from tests.golden.test_generations import GENERATIONS, restore, unpacked
from tests.servers import eventually
from tests.store.test_database import on_postgres, on_sqlite
from tests.store.test_decisions import add_versions, made_up

DAY = 24 * 3600


def record(database, moments):
    add_versions(database)
    made = [
        each._replace(reference=f"secret-{place}-r", inputs=f"secret-{place}-i", answer=f"secret-{place}-a")
        for place, each in enumerate(made_up(moments))
    ]
    decisions.record(database, made)
    return made


def add_dataset(database, content):
    with blobs.staged(database, BytesIO(content)) as blob_id, database.write() as connection:
        return datasets.add(connection, blob_id, {}, "a test").id


def run(database, statement):
    with database.read() as connection:
        result = connection.exec_driver_sql(statement)
        return result.scalar() if result.returns_rows else None


def statistics(database):
    return run(database, "SELECT string_agg(pg_stats::text, '') FROM pg_stats WHERE schemaname = 'public'")


@contextmanager
def backup(database):
    with database.read() as connection:
        connection.exec_driver_sql("BEGIN")
        epoch.current(connection)
        yield


def keep_erasing(database, until, **settings):
    async def scenario():
        chore = asyncio.create_task(erasure.keep_erasing(Settings(**settings), database))
        await asyncio.to_thread(eventually, until, 10)
        chore.cancel()

    asyncio.run(scenario())


@on_postgres
def test_postgress_statistics_hold_nothing_of_an_erased_decision(database):
    made = record(database, range(3))
    run(database, "ANALYZE")
    assert all(each.reference in statistics(database) for each in made)
    for place, each in enumerate(made):
        decisions.erase(database, each.id)
        assert f"secret-{place}" not in statistics(database)


@on_postgres
def test_an_upgrade_drops_the_inputs_that_postgres_had_sampled(database_url):
    restore(unpacked(GENERATIONS[0] / "postgres.sql.gz"), database_url)
    with closing(Database(database_url)) as old:
        copy = "id || 'a', reference || 'a', asked, name, number, decision, key_id, inputs, answer"
        run(old, f"INSERT INTO decisions SELECT {copy} FROM decisions")
        run(old, "ANALYZE decisions")
        assert "debt_ratio" in statistics(old)
    with migrated(database_url) as database:
        assert "debt_ratio" not in statistics(database)
        run(database, "ANALYZE decisions")
        assert "debt_ratio" not in statistics(database)
        storage = "SELECT attstorage FROM pg_attribute WHERE attrelid = 'chunks'::regclass AND attnum = 3"
        assert run(database, storage) == "e"


@on_sqlite
@pytest.mark.parametrize("store", [decisions, datasets])
def test_an_erasure_that_a_backup_held_up_is_finished_by_its_retry(database_url, store, monkeypatch):
    monkeypatch.setattr(sqlite_backend, "_BUSY_SECONDS", 0.1)
    with migrated(database_url) as database:
        id = record(database, [0])[0].id if store is decisions else add_dataset(database, b"secret")
        with backup(database):
            for _ in range(2):
                with pytest.raises(Unavailable):
                    store.erase(database, id)
        assert b"secret" in sqlite_bytes(database_url)
        with pytest.raises(NotFound):
            store.erase(database, id)
        assert b"secret" not in sqlite_bytes(database_url)


@on_sqlite
def test_it_is_finished_without_a_retry_too(database_url, monkeypatch):
    monkeypatch.setattr(sqlite_backend, "_BUSY_SECONDS", 0.1)
    with migrated(database_url) as database:
        (made,) = record(database, [0])
        with backup(database), pytest.raises(Unavailable):
            decisions.erase(database, made.id)
        assert b"secret" in sqlite_bytes(database_url)
        keep_erasing(database, lambda: b"secret" not in sqlite_bytes(database_url))


@on_sqlite
def test_a_bulk_erasure_leaves_no_copy_that_sqlite_made_while_it_moved_rows(database, database_url):
    add_versions(database)
    size = random.Random(0).randrange
    made = [
        each._replace(inputs=f"secret-{each.name}", answer="x" * size(900)) for each in made_up(range(12_000))
    ]
    decisions.record(database, made)
    job = SimpleNamespace(request={"model": "a", "until": time.time()})
    with erasure.erase_decisions(database, job):
        left = sqlite_bytes(database_url)
    assert (left.count(b"secret-a"), left.count(b"secret-b")) == (0, decisions.count(database, Search()))


def test_decisions_expire_only_if_their_days_are_set(database, monkeypatch):
    monkeypatch.setattr(decisions, "_ERASED_PAGE", 2)
    monkeypatch.setattr(erasure, "_ROUND_SECONDS", 0.01)
    rounds, scrub = [], database.scrub
    monkeypatch.setattr(database, "scrub", lambda waits: rounds.append(scrub(waits)))
    made = record(database, [int(time.time() - days * DAY) for days in (900, 33, 32, 31, 30.01, 29.99, 0)])
    keep_erasing(database, lambda: rounds)
    assert decisions.count(database, Search()) == 7
    keep_erasing(
        database, lambda: len(rounds) > 2 and decisions.count(database, Search()) < 3, decision_days=30
    )
    assert [row.id for row in next(decisions.pages(database, Search(), 9))] == [made[6].id, made[5].id]


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_a_deleted_dataset_gives_its_space_back(backend, database_url, is_upgraded):
    def size():
        if backend == "sqlite":
            database.scrub()
            return Path(database_url.removeprefix("sqlite:///")).stat().st_size
        return run(database, "SELECT pg_total_relation_size('chunks')")

    if is_upgraded:
        restore(unpacked(GENERATIONS[0] / f"{backend}.sql.gz"), database_url)
    with migrated(database_url) as database:
        empty, (first, second) = size(), (os.urandom(9 * MIB) for _ in range(2))
        ids = [add_dataset(database, content) for content in (first, second)]
        datasets.erase(database, ids[0])
        ids[0] = add_dataset(database, first)
        assert empty + 17 * MIB < size() < empty + 20 * MIB
        with database.read() as connection:
            blobs.copy(database, datasets.get(connection, ids[1]).blob_id, kept := BytesIO())
        assert kept.getvalue() == second
        for id in ids:
            datasets.erase(database, id)
        assert size() < empty + MIB

import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from service.errors import Conflict, Invalid, Unavailable
from service.store import epoch
from service.store.database import Database
from service.store.migration import migrate, migrated, revisions
from service.store.tables import metadata
from tests.servers import ROOT, free_port


def test_the_migrations_produce_the_declared_schema(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_the_files_are_named_after_their_revisions_in_order():
    scripts = ScriptDirectory(str(ROOT / "migrations")).walk_revisions()
    assert revisions() == [script.revision for script in scripts][::-1]


def test_replicas_may_start_together(database_url):
    def start(_):
        with migrated(database_url) as database, database.read() as connection:
            return epoch.current(connection)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(start, range(4))) == [0] * 4


def test_a_newer_schema_is_refused(database):
    with database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Conflict, match="Upgrade whytree"):
        migrate(database)


def test_a_failed_transaction_leaves_nothing(database):
    with pytest.raises(ZeroDivisionError), database.write() as connection:
        epoch.advance(connection)
        raise ZeroDivisionError
    with database.read() as connection:
        assert epoch.current(connection) == 0


def test_sqlite_is_durable_and_private(tmp_path):
    with migrated(f"sqlite:///{tmp_path}/a.db") as database, database.read() as connection:
        pragmas = [
            connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("journal_mode", "synchronous")
        ]
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    assert pragmas == ["wal", 2]
    assert modes == dict.fromkeys(["a.db", "a.db-wal", "a.db-shm", "a.db-lock"], 0o600)


@pytest.mark.parametrize("url", ["mysql://me:secret@host/db", "sqlite://", "sqlite:///:memory:", "secret"])
def test_other_urls_are_refused_without_being_repeated(url):
    with pytest.raises(Invalid, match="WHYTREE_DATABASE_URL") as refusal:
        Database(url)
    assert "secret" not in refusal.value.detail


def test_an_unreachable_database_is_unavailable():
    with pytest.raises(Unavailable), migrated(f"postgresql://me@127.0.0.1:{free_port()}/db"):
        pass

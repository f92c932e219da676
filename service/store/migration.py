"""Bring a database up to this release's schema."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from service.errors import Conflict
from service.store.database import Database

_LOCK = int.from_bytes(b"whytree")
_PACKAGE = Path(__file__).parents[1]


@contextmanager
def migrated(url: str) -> Iterator[Database]:
    with closing(Database(url)) as database:
        migrate(database)
        yield database


def migrate(database: Database) -> None:
    database.check_suitable()
    config = Config()
    config.set_main_option("script_location", str(_scripts()).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with exclusively(database) as connection:
        current = MigrationContext.configure(connection).get_current_revision()
        if current is not None and current not in known:
            detail = f"The database has schema {current}, which this whytree does not know. Upgrade whytree."
            raise Conflict("newer_schema", detail)
        config.attributes["connection"] = connection
        command.upgrade(config, "head")


@contextmanager
def exclusively(database: Database) -> Iterator[sa.Connection]:
    """A transaction that replicas which start together enter one at a time. Alembic has no lock."""
    with database.write() as connection:
        if not database.is_sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))
        yield connection


def _scripts() -> Path:
    """The wheel has them inside the package, and a checkout beside it."""
    packaged = _PACKAGE / "migrations"
    return packaged if packaged.is_dir() else _PACKAGE.parent / "migrations"

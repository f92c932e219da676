"""Bring a database up to this release's schema."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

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
    known = revisions()
    with exclusively(database) as connection:
        current = _current(connection)
        if current is not None and current not in known:
            detail = f"The database has schema {current}, which this whytree does not know. Upgrade whytree."
            raise Conflict("newer_schema", detail)
        if current != known[-1]:
            _upgrade(connection)


def revisions() -> list[str]:
    """Oldest first. A migration's file is named after its revision."""
    return sorted(path.name.partition("_")[0] for path in _scripts().glob("versions/*.py"))


def _current(connection: sa.Connection) -> str | None:
    is_new = not sa.inspect(connection).has_table("alembic_version")
    return None if is_new else connection.scalar(sa.text("SELECT version_num FROM alembic_version"))


def _upgrade(connection: sa.Connection) -> None:
    from alembic import command, config  # Most starts have nothing to migrate, and are spared the import.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_scripts()).replace("%", "%%"))
    command.upgrade(settings, "head")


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

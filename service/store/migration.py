"""Bring a database up to this release's schema."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from service.errors import Conflict
from service.store.database import LONG_SECONDS, WAIT_SECONDS, Database, advisory_lock

_LOCK = int.from_bytes(b"whytree")
_PACKAGE = Path(__file__).parents[1]


@contextmanager
def migrated(url: str) -> Iterator[Database]:
    with closing(Database(url)) as database:
        migrate(database)
        yield database


def migrate(database: Database) -> None:
    database.check_suitable()
    with database.read() as connection:
        if _is_current(connection):
            return
    with exclusively(database, LONG_SECONDS) as connection:
        if _is_current(connection):  # Another replica came first.
            return
        _upgrade(connection)
    database.allow_shrinking()


def revisions() -> list[str]:
    """Return the revisions, oldest first. A migration's file is named after its revision."""
    return sorted(path.name.partition("_")[0] for path in _scripts().glob("versions/*.py"))


def _is_current(connection: sa.Connection) -> bool:
    if not sa.inspect(connection).has_table("alembic_version"):
        return False
    current, known = connection.scalar(sa.text("SELECT version_num FROM alembic_version")), revisions()
    if current is not None and current not in known:
        detail = f"The database has schema {current}, which this whytree does not know. Upgrade whytree."
        raise Conflict("newer_schema", detail)
    return bool(current == known[-1])


def _upgrade(connection: sa.Connection) -> None:
    from alembic import command, config  # Most starts have nothing to migrate, and are spared the import.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_scripts()).replace("%", "%%"))
    command.upgrade(settings, "head")


@contextmanager
def exclusively(database: Database, seconds: float = WAIT_SECONDS) -> Iterator[sa.Connection]:
    """A transaction that replicas which start together enter one at a time. Alembic has no lock."""
    with database.write(seconds) as connection:
        advisory_lock(connection, _LOCK)
        yield connection


def _scripts() -> Path:
    """The wheel has the migrations inside the package, and a checkout beside it."""
    packaged = _PACKAGE / "migrations"
    return packaged if packaged.is_dir() else _PACKAGE.parent / "migrations"

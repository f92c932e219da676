"""Connections and transactions, and all that differs between SQLite and Postgres."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import sqlalchemy as sa
from sqlalchemy import exc
from sqlalchemy.dialects import postgresql, sqlite

from service.errors import Invalid, Unavailable

Row: TypeAlias = sa.Row[*tuple[Any, ...]]

_BUSY_SECONDS = 30
_POOL = {"pool_size": 8, "max_overflow": 12, "pool_timeout": 10}
_POSTGRES_TIMEOUTS = {"connect_timeout": "3", "tcp_user_timeout": "10000", "keepalives_idle": "10"}


class Database:
    def __init__(self, url: str) -> None:
        self._url, address = url, _parse(url)
        self.is_sqlite = address.drivername == "sqlite"
        self._engine = _open_sqlite(address) if self.is_sqlite else _open_postgres(address)
        # SQLite's waiting writers poll, so those of one process queue here instead.
        self._writer: AbstractContextManager[Any] = threading.Lock() if self.is_sqlite else nullcontext()

    def __reduce__(self) -> tuple[Any, ...]:
        """Sent to a child process, it becomes that process's own pool of connections."""
        return _opened, (self._url,)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            detail = "The database is unreachable, busy or full. Try again shortly."
            raise Unavailable("database_unavailable", detail) from getattr(error, "orig", error)

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """One transaction, durable when the block ends. Keep it short: SQLite has one writer at a time."""
        with self._writer, self.read() as connection, connection.begin():
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def scrub(self) -> None:
        """Leave no copy of deleted rows in SQLite's log. Postgres leaves that to its own vacuum."""
        if not self.is_sqlite:
            return
        deadline = time.monotonic() + _BUSY_SECONDS
        # It does not wait for another connection's checkpoint, but says that it was blocked.
        while self._checkpoint_is_blocked():
            if time.monotonic() > deadline:
                detail = "The rows are deleted, but a long reader keeps a copy in SQLite's log until it ends."
                raise Unavailable("database_busy", detail)
            time.sleep(0.02)

    def _checkpoint_is_blocked(self) -> bool:
        with self._writer, self.read() as connection:
            return bool(connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar())

    def close(self) -> None:
        self._engine.dispose()


@cache
def _opened(url: str) -> Database:
    return Database(url)


def now(connection: sa.Connection) -> sa.ColumnElement[float]:
    """The database's clock, on which all machines agree."""
    if connection.dialect.name == "sqlite":
        return sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Double)
    return sa.literal_column("date_part('epoch', clock_timestamp())", sa.Double)


def upsert(connection: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that can take an ON CONFLICT clause."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def _parse(url: str) -> sa.URL:
    try:
        address = sa.make_url(url)
    except (exc.ArgumentError, ValueError):
        address = sa.URL.create("unknown")
    if address.get_backend_name() in ("postgres", "postgresql"):
        return address.set(drivername="postgresql+psycopg")
    if address.get_backend_name() == "sqlite" and address.database not in (None, "", ":memory:"):
        return address.set(drivername="sqlite")
    detail = "WHYTREE_DATABASE_URL must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE."
    raise Invalid("bad_setting", detail)


def _open_postgres(address: sa.URL) -> sa.Engine:
    address = address.update_query_dict({**_POSTGRES_TIMEOUTS, "client_encoding": "utf8", **address.query})
    return sa.create_engine(address, hide_parameters=True, pool_pre_ping=True, **_POOL)


def _open_sqlite(address: sa.URL) -> sa.Engine:
    path = Path(str(address.database))
    if not path.exists():  # Opening and closing a file would drop this process's locks on it.
        path.touch(mode=0o600)  # SQLite gives its log the same mode.
    arguments = {"isolation_level": None, "timeout": _BUSY_SECONDS}
    engine = sa.create_engine(address, hide_parameters=True, connect_args=arguments, **_POOL)
    sa.event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    _switch_to_wal(connection)
    for pragma in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """The switch ignores the busy timeout, so processes that start together must retry it."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.02)

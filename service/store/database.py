"""Connections and transactions, alike on SQLite and Postgres."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

import sqlalchemy as sa
from sqlalchemy import exc
from sqlalchemy.dialects import sqlite

from service.errors import Invalid, Unavailable, disk_full
from service.store.sqlite import Sqlite

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql

    from service.store.postgres import Postgres

Row: TypeAlias = sa.Row[*tuple[Any, ...]]

_OPTIONS = {"hide_parameters": True, "pool_size": 8, "max_overflow": 12, "pool_timeout": 10}
WAIT_SECONDS = 20
LONG_SECONDS = 3600  # For a statement whose time grows with its table.
_LOG_LOCK = int.from_bytes(b"whylog")
_HOSTS = re.compile(r"(postgres[^:]*://(?:[^:/]*(?::[^@]*)?@)?)([^/?@]*,[^/?@]*)((?:[/?].*)?)")


class Database:
    def __init__(self, url: str, outage_seconds: float = 0) -> None:
        """It waits for up to `outage_seconds` for a database that is down."""
        self._url, self._outage_seconds, address = url, outage_seconds, _parse(url)
        self.is_sqlite = address.drivername == "sqlite"
        self._backend = _backend_for(address, outage_seconds)
        self._bulk = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Sent to a child process, it becomes that process's own pool of connections."""
        return _opened, (self._url, self._outage_seconds)

    @contextmanager
    def read(self, seconds: float = WAIT_SECONDS) -> Iterator[sa.Connection]:
        """Connect without a transaction: each statement sees what is committed, and holds no lock after.

        A server has `seconds` to answer each statement.
        """
        with self._translating_errors(), self._backend.connection(seconds) as connection:
            yield connection

    @contextmanager
    def write(self, seconds: float = WAIT_SECONDS) -> Iterator[sa.Connection]:
        """Open a transaction that is durable when the block ends. Keep it short: SQLite has one writer."""
        with self._translating_errors(), self._backend.transaction(seconds) as connection:
            yield connection

    @contextmanager
    def write_bulk(self) -> Iterator[sa.Connection]:
        """Open a large transaction, durable with the next `write`. One runs at a time, to spare others."""
        with (
            self._bulk,
            self._translating_errors(),
            self._backend.bulk_transaction(WAIT_SECONDS) as connection,
        ):
            yield connection

    def yield_to_writers(self) -> None:
        """Call this between the transactions of a long run, or other writers may never get a turn."""
        self._backend.yield_to_writers()

    def check_suitable(self) -> None:
        with self.read() as connection:
            self._backend.check_suitable(connection)

    def scrub(self, waits: bool = True) -> None:
        """Leave no copy of deleted rows in SQLite's log or Postgres's statistics.

        A reader can prevent that. Unless it `waits`, it then leaves the work to a later call.
        """
        with self._translating_errors():
            self._backend.scrub(waits)

    def shrink(self, size: int) -> None:
        """Give back the space of chunks of `size` bytes that have just been deleted."""
        with self._translating_errors():
            self._backend.shrink(size)

    def compact(self) -> None:
        """Write the database afresh, where that holds up other writers only briefly."""
        with self._translating_errors():
            self._backend.compact()

    def allow_shrinking(self) -> None:
        with self._translating_errors():
            self._backend.allow_shrinking()

    def close(self) -> None:
        self._backend.engine.dispose()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = error.orig if isinstance(error, exc.DBAPIError) else error
            if not isinstance(cause, (exc.TimeoutError, *self._backend.TRANSIENT_ERRORS)):
                raise
            if self._backend.is_disk_full(cause):
                raise disk_full() from cause
            detail = "The database is unreachable or busy. Try again shortly."
            raise Unavailable("database_unavailable", detail) from cause


@cache
def _opened(url: str, outage_seconds: float) -> Database:
    return Database(url, outage_seconds)


def _backend_for(address: sa.URL, outage_seconds: float) -> "Sqlite | Postgres":
    if address.drivername == "sqlite":
        return Sqlite(address, outage_seconds, **_OPTIONS)
    from service.store.postgres import Postgres  # Its driver takes a tenth of a second to import.

    return Postgres(address, outage_seconds, **_OPTIONS)


def now(connection: sa.Connection) -> sa.ColumnElement[float]:
    """Return the database's clock, on which all machines agree."""
    if connection.dialect.name == "sqlite":
        return sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Double)
    return sa.literal_column("date_part('epoch', clock_timestamp())", sa.Double)


def upsert(connection: sa.Connection, table: sa.Table) -> "sqlite.Insert | postgresql.Insert":
    """Return an INSERT that can take an ON CONFLICT clause."""
    if connection.dialect.name == "sqlite":
        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)


def listed_rows(
    connection: sa.Connection, kinds: Sequence[str], rows: Sequence[Sequence[Any]]
) -> tuple[str, tuple[Any, ...]]:
    """Return the driver's SQL and parameters that give an INSERT these rows. `kinds` are Postgres's types."""
    if connection.dialect.name == "sqlite":
        row = f"({','.join('?' * len(kinds))})"
        return "VALUES " + ",".join([row] * len(rows)), tuple(chain.from_iterable(rows))
    arrays = ", ".join([f"%b::{kind}[]" for kind in kinds])
    return f"SELECT * FROM unnest({arrays})", tuple(map(list, zip(*rows, strict=True)))


def lock_log(connection: sa.Connection) -> None:
    """Keep erasures apart from whatever attaches to decisions, until the transaction ends.

    Recording does not wait for this lock.
    """
    advisory_lock(connection, _LOG_LOCK)


def advisory_lock(connection: sa.Connection, number: int) -> None:
    """Hold the lock with this number until the transaction ends. SQLite needs none: it has one writer."""
    if connection.dialect.name != "sqlite":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(number)))


def _parse(url: str) -> sa.URL:
    try:
        address = _of_many_hosts(*many.groups()) if (many := _HOSTS.fullmatch(url)) else sa.make_url(url)
    except (exc.ArgumentError, ValueError):
        address = sa.URL.create("unknown")
    if address.get_backend_name() in ("postgres", "postgresql"):
        return address.set(drivername="postgresql+psycopg")
    if address.get_backend_name() == "sqlite" and address.database not in (None, "", ":memory:"):
        return address.set(drivername="sqlite")
    detail = "WHYTREE_DATABASE_URL must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE."
    raise Invalid("bad_setting", detail)


def _of_many_hosts(start: str, hosts: str, end: str) -> sa.URL:
    """libpq tries each of `h1:5432,h2:5432`. SQLAlchemy takes such a list only in the query."""
    servers = [sa.make_url(f"postgresql://{host}") for host in hosts.split(",")]
    address = sa.make_url(start + end)
    query = {
        "host": ",".join(server.host or "" for server in servers),
        "port": ",".join(str(server.port or 5432) for server in servers),
        "target_session_attrs": "read-write",
    }
    return address.set(query={**query, **address.query})

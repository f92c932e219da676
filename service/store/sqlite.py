"""What is particular to SQLite: one writer at a time, and a file on this machine's disk."""

import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import sqlalchemy as sa

from service.errors import Invalid, Unavailable, disk_full

_BUSY_SECONDS = 10
_RESERVE_BYTES = 64 * 2**20
_PRAGMAS = ("fullfsync = ON", "foreign_keys = ON", "secure_delete = ON")


class Sqlite:
    PASSING_FAULTS = (sqlite3.OperationalError,)

    def __init__(self, address: sa.URL, patience: float, **options: Any) -> None:
        self._path, self._seconds = Path(str(address.database)), max(patience, _BUSY_SECONDS)
        if not self._path.exists():  # Opening and closing a file would drop this process's locks on it.
            self._path.touch(mode=0o600)  # SQLite gives its log the same mode.
        arguments = {"isolation_level": None, "timeout": _BUSY_SECONDS}
        self.engine = sa.create_engine(address, connect_args=arguments, **options)
        sa.event.listen(self.engine, "connect", _configure)
        self._writer = threading.Lock()  # Waiting writers poll, so those of one process queue here instead.

    @contextmanager
    def transaction(self, synchronous: str = "FULL") -> Iterator[sa.Connection]:
        deadline = time.monotonic() + self._seconds
        with self._turn(), self.engine.connect() as connection, connection.begin():
            _driver(connection).execute(f"PRAGMA synchronous = {synchronous}")
            _run_when_free(_driver(connection), "BEGIN IMMEDIATE", deadline)
            yield connection

    @contextmanager
    def bulk_transaction(self) -> Iterator[sa.Connection]:
        """It leaves a reserve: on a full disk no decision can be recorded, nor anything deleted."""
        with self.transaction("NORMAL") as connection:  # The next full commit syncs the same log.
            query = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
            reusable = connection.exec_driver_sql(query).scalar_one()
            if shutil.disk_usage(self._path).free + reusable < _RESERVE_BYTES:
                raise disk_full()
            yield connection

    def is_disk_full(self, fault: object) -> bool:
        return getattr(fault, "sqlite_errorname", "") == "SQLITE_FULL"

    def check_suitable(self, _: sa.Connection) -> None:
        if sqlite3.sqlite_version_info < (3, 35):  # The first with RETURNING.
            detail = (
                f"This Python has SQLite {sqlite3.sqlite_version}. Use one with 3.35 or later, or Postgres."
            )
            raise Invalid("unsuitable_database", detail)

    def scrub(self) -> None:
        deadline = time.monotonic() + self._seconds
        while self._checkpoint_is_blocked():
            if time.monotonic() > deadline:
                detail = "The rows are deleted, but a long reader keeps a copy in SQLite's log until it ends."
                raise Unavailable("database_busy", detail)
            time.sleep(0.02)

    def _checkpoint_is_blocked(self) -> bool:
        """It shuts out every writer while it waits for readers, and a backup may read for minutes."""
        with self._turn(), self.engine.connect() as connection, _waiting(_driver(connection), 0.02):
            return bool(connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar())

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if not self._writer.acquire(timeout=self._seconds):
            raise sqlite3.OperationalError("database is locked")
        try:
            yield
        finally:
            self._writer.release()


def _configure(connection: sqlite3.Connection, _: object) -> None:
    _run_when_free(connection, "PRAGMA journal_mode = WAL", time.monotonic() + _BUSY_SECONDS)
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _run_when_free(connection: sqlite3.Connection, statement: str, deadline: float) -> None:
    """SQLite's own wait backs off to 100 ms, and so misses the gaps between another process's chunks.

    The switch to WAL does not wait at all.
    """
    with _waiting(connection, 0):
        while True:
            try:
                connection.execute(statement).close()
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
                time.sleep(0.001)


@contextmanager
def _waiting(connection: sqlite3.Connection, seconds: float) -> Iterator[None]:
    connection.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
    try:
        yield
    finally:
        connection.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")


def _driver(connection: sa.Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)

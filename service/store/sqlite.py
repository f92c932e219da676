"""What is particular to SQLite: one writer at a time, and a file on this machine's disk.

From 3.7.0 to 3.51.2, SQLite can lose commits if one connection checkpoints while another writes: its
"WAL-reset bug". Its own locks allow that, so every write and checkpoint here first locks a file of ours.
An automatic checkpoint runs inside a commit, and so under that lock too.
"""

import fcntl
import logging
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import sqlalchemy as sa

from service.errors import Invalid, Unavailable, disk_full

_BUSY_SECONDS = 10
_POLL_SECONDS = 0.001
_PAUSE_SECONDS = 3 * _POLL_SECONDS  # It lets a writer in another process find the lock free.
_RESERVE_BYTES = 64 * 2**20
_PRAGMAS = ("fullfsync = ON", "foreign_keys = ON", "secure_delete = ON")
_INCREMENTAL = 2  # The value of `auto_vacuum` under which a file can be cut short.
_SHRINK_PAGES = 1024
_MOST_COMPACTED_BYTES = 128 * 2**20  # Writers wait about a second while this much is rewritten.

log = logging.getLogger(__name__)


class Sqlite:
    TRANSIENT_ERRORS = (sqlite3.OperationalError,)

    def __init__(self, address: sa.URL, outage_seconds: float, **options: Any) -> None:
        self._path, self._seconds = Path(str(address.database)), max(outage_seconds, _BUSY_SECONDS)
        if not self._path.exists():  # Opening and closing a file would drop this process's locks on it.
            self._path.touch(mode=0o600)  # SQLite gives its log the same mode.
        self._lock_path = _lock_file(self._path.resolve())
        arguments = {"isolation_level": None, "timeout": _BUSY_SECONDS}
        self.engine = sa.create_engine(address, connect_args=arguments, **options)
        sa.event.listen(self.engine, "connect", _configure)
        self._writer = threading.Lock()  # Waiting writers poll, so those of one process queue here instead.

    def connection(self, seconds: float) -> sa.Connection:
        """There is no server to give `seconds` to. Only locks are waited for, each for `_BUSY_SECONDS`."""
        return self.engine.connect()

    @contextmanager
    def transaction(self, seconds: float = 0, synchronous: str = "FULL") -> Iterator[sa.Connection]:
        with self._write_lock() as deadline, self.engine.connect() as connection, connection.begin():
            _driver(connection).execute(f"PRAGMA synchronous = {synchronous}")
            _run_when_free(_driver(connection), "BEGIN IMMEDIATE", deadline)
            yield connection

    @contextmanager
    def bulk_transaction(self, seconds: float) -> Iterator[sa.Connection]:
        """Leave a reserve of space: on a full disk no decision can be recorded, nor anything deleted."""
        with self.transaction(seconds, "NORMAL") as connection:  # The next full commit syncs the same log.
            query = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
            reusable = connection.exec_driver_sql(query).scalar_one()
            if shutil.disk_usage(self._path).free + reusable < _RESERVE_BYTES:
                raise disk_full()
            yield connection

    def yield_to_writers(self) -> None:
        time.sleep(_PAUSE_SECONDS)

    def is_disk_full(self, fault: object) -> bool:
        return getattr(fault, "sqlite_errorname", "") == "SQLITE_FULL"

    def check_suitable(self, _: sa.Connection) -> None:
        if sqlite3.sqlite_version_info < (3, 35):  # The first with RETURNING.
            detail = (
                f"This Python has SQLite {sqlite3.sqlite_version}. Use one with 3.35 or later, or Postgres."
            )
            raise Invalid("unsuitable_database", detail)

    def scrub(self, waits: bool) -> None:
        deadline = time.monotonic() + self._seconds
        while self._checkpoint_is_blocked() and waits:
            if time.monotonic() > deadline:
                detail = (
                    "The rows are deleted, but a backup or another long reader keeps a copy in SQLite's log. "
                    "That is erased within seconds of the reader's end."
                )
                raise Unavailable("database_busy", detail)
            time.sleep(0.02)

    def shrink(self, size: int) -> None:
        with self.engine.connect() as connection:
            pages = size // _pragma(connection, "page_size") + 1
        for _ in range(0, pages, _SHRINK_PAGES):
            with self._write_lock(), self.engine.connect() as connection:
                # `execute` would stop after the statement's first step, which frees one page.
                _driver(connection).executescript(f"PRAGMA incremental_vacuum({_SHRINK_PAGES})")
            self.yield_to_writers()

    def allow_shrinking(self) -> None:
        with self.engine.connect() as connection:
            is_allowed = _pragma(connection, "auto_vacuum") == _INCREMENTAL
        if not is_allowed:
            self._rewrite()

    def compact(self) -> None:
        """As SQLite moves rows between pages, it leaves a rare copy that `secure_delete` misses."""
        with self.engine.connect() as connection:
            used = _pragma(connection, "page_count") - _pragma(connection, "freelist_count")
            size = used * _pragma(connection, "page_size")
        if size <= _MOST_COMPACTED_BYTES:
            self._rewrite()

    def _rewrite(self) -> None:
        with self._write_lock(), self.engine.connect() as connection:
            try:
                _driver(connection).executescript(f"PRAGMA auto_vacuum = {_INCREMENTAL}; VACUUM")
            except sqlite3.OperationalError as error:
                log.warning("The database's file could not be rewritten: %s", error.sqlite_errorname)
        self.scrub(waits=False)

    def _checkpoint_is_blocked(self) -> bool:
        """Try briefly: a checkpoint blocks writers while it waits, and a backup may read for minutes."""
        with self._write_lock(), self.engine.connect() as connection, _waiting(_driver(connection), 0.02):
            return bool(connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar())

    @contextmanager
    def _write_lock(self) -> Iterator[float]:
        """Shut out whytree's other threads and processes, and give the deadline for further waits."""
        deadline = time.monotonic() + self._seconds
        if not self._writer.acquire(timeout=self._seconds):
            raise sqlite3.OperationalError("database is locked")
        try:
            with _locked(self._lock_path, deadline):
                yield deadline
        finally:
            self._writer.release()


def _lock_file(database: Path) -> Path:
    """Give the lock file the database's owner and mode, or a command run as root would lock us out."""
    path, like = Path(f"{database}-lock"), database.stat()
    with suppress(FileExistsError, PermissionError):
        path.touch(0o600, exist_ok=False)
        path.chmod(like.st_mode)
        os.chown(path, like.st_uid, like.st_gid)
    return path


@contextmanager
def _locked(path: Path, deadline: float) -> Iterator[None]:
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        while not _takes_lock(file):
            if time.monotonic() > deadline:
                raise sqlite3.OperationalError("database is locked")
            time.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(file)


def _takes_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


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
                time.sleep(_POLL_SECONDS)


@contextmanager
def _waiting(connection: sqlite3.Connection, seconds: float) -> Iterator[None]:
    connection.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
    try:
        yield
    finally:
        connection.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")


def _pragma(connection: sa.Connection, name: str) -> int:
    return int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())


def _driver(connection: sa.Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)

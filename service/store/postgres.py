"""What is particular to Postgres: a server that may stop, or fall silent with its connections open.

The kernel of a frozen server still acknowledges packets, so no timeout of libpq's ends a wait for it. A
statement that meets silence asks whether a new connection does too, and if so gives up at once. Otherwise it
is slow, or only its own session is frozen, and it waits until its deadline.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, cast

import psycopg
import sqlalchemy as sa
from psycopg.abc import RV, PQGen
from psycopg.errors import ConnectionTimeout

from service.errors import Invalid

_SILENT_SECONDS = 2
_REST_SECONDS = 1
_IDLE_SECONDS = 15  # A process that is paused or cut off in a transaction loses its locks after this.
_DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "10000", "keepalives_idle": "10"}
_UPKEEP_SECONDS = 60

# Of applicants' data, the statistics sample only references, which the planner needs.
# Only the table's owner can renew them.
_SAMPLES_ERASED = """
    SELECT FROM pg_stats, unnest(histogram_bounds::text::text[] || most_common_vals::text::text[]) AS sampled
    WHERE schemaname = current_schema() AND tablename = 'decisions' AND attname = 'reference'
    AND pg_has_role((SELECT relowner FROM pg_class WHERE oid = 'decisions'::regclass), 'USAGE')
    AND (SELECT 1 FROM decisions WHERE reference = sampled LIMIT 1) IS NULL
"""
# ANALYZE leaves an empty table's statistics as they are. Restating a column's type drops them.
_RESAMPLINGS = (
    "ANALYZE decisions (reference)",
    "SET LOCAL lock_timeout = '200ms'; ALTER TABLE decisions ALTER reference TYPE text",
)


class Postgres:
    TRANSIENT_ERRORS = (
        psycopg.OperationalError,
        psycopg.InterfaceError,
        psycopg.errors.IdleInTransactionSessionTimeout,
        psycopg.errors.ReadOnlySqlTransaction,  # A standby answers, in the midst of a failover.
    )

    def __init__(self, address: sa.URL, outage_seconds: float, **options: Any) -> None:
        address = address.update_query_dict({**_DEFAULTS, **address.query, "client_encoding": "utf8"})
        # A pooler such as PgBouncer hands each transaction any session, so nothing may be left in one.
        arguments = {"autocommit": True, "prepare_threshold": None}
        self.engine = sa.create_engine(address, connect_args=arguments, pool_pre_ping=True, **options)
        sa.event.listen(self.engine, "do_connect", self._connect, named=True)
        sa.event.listen(self.engine, "before_cursor_execute", _choose_format, named=True)
        self._outage_seconds, self._silent_until = outage_seconds, 0.0

    @contextmanager
    def connection(self, seconds: float) -> Iterator[sa.Connection]:
        with self.engine.connect() as connection:
            driver = cast(_Connection, connection.connection.driver_connection)
            driver.most_seconds = max(seconds, self._outage_seconds)
            try:
                yield connection
            finally:
                del driver.most_seconds

    @contextmanager
    def transaction(self, seconds: float) -> Iterator[sa.Connection]:
        """The server is told the deadline too, or its sessions would go on waiting for a lock."""
        with self.connection(seconds) as connection, connection.begin():
            # Whatever the server's default, a statement that waited for a lock must see its holder's work.
            connection.exec_driver_sql(
                "BEGIN ISOLATION LEVEL READ COMMITTED; "
                "SET LOCAL jit = off; "  # Compiling a page's statement takes longer than running it.
                f"SET LOCAL lock_timeout = '{max(seconds, self._outage_seconds)}s'; "
                f"SET LOCAL idle_in_transaction_session_timeout = '{_IDLE_SECONDS}s'"
            )
            yield connection

    # An asynchronous commit would not do: we may outlive a crash that loses it, and then keep half a blob.
    bulk_transaction = transaction

    def yield_to_writers(self) -> None:
        """Do nothing: writers do not queue for each other."""

    def is_disk_full(self, fault: object) -> bool:
        return isinstance(fault, psycopg.errors.DiskFull)

    def check_suitable(self, connection: sa.Connection) -> None:
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in ("UTF8", "SQL_ASCII"):  # The latter keeps whatever bytes it is given.
            detail = f"The database's {encoding} cannot hold all text. Create one with ENCODING 'UTF8'."
            raise Invalid("unsuitable_database", detail)

    def scrub(self, waits: bool) -> None:
        """Drop erased references from the planner's statistics. The rows' own bytes are left to vacuum."""
        for statement in _RESAMPLINGS:
            with self.transaction(_UPKEEP_SECONDS) as connection:
                if not connection.exec_driver_sql(f"SELECT EXISTS ({_SAMPLES_ERASED})").scalar():
                    return
                connection.exec_driver_sql(statement)

    def shrink(self, size: int) -> None:
        """Space at the table's end goes back to the disk, and the rest to later uploads."""
        with self.connection(_UPKEEP_SECONDS) as connection:
            connection.exec_driver_sql("VACUUM (SKIP_LOCKED) chunks")

    def compact(self) -> None:
        """Do nothing: rewriting a table would lock it, and so is left to the administrator."""

    def allow_shrinking(self) -> None:
        """Do nothing: every table can already be vacuumed."""

    def _connect(self, cparams: dict[str, Any], **_: Any) -> "_Connection":
        deadline = time.monotonic() + self._outage_seconds
        while time.monotonic() < deadline:
            with suppress(psycopg.OperationalError):
                return self._dial(cparams)
            time.sleep(_REST_SECONDS)
        return self._dial(cparams)

    def _dial(self, parameters: dict[str, Any]) -> "_Connection":
        """After a silence, one caller at a time waits to see whether it is over. The rest fail at once."""
        if time.monotonic() < self._silent_until:
            raise ConnectionTimeout("the server is silent")
        if self._silent_until:
            self._silent_until = math.inf
        until = 0.0
        try:
            connection = _Connection.connect(**parameters)
            connection.execute("SELECT 1")  # A pooler lets us in even when the server behind it is gone.
        except ConnectionTimeout:
            until = time.monotonic() + _REST_SECONDS
            raise
        finally:
            self._silent_until = until
        connection.server_is_silent = partial(self._is_silent, parameters)
        return connection

    def _is_silent(self, parameters: dict[str, Any]) -> bool:
        try:
            self._dial(parameters).close()
        except psycopg.OperationalError as error:
            return isinstance(error, ConnectionTimeout)  # "Too many connections" is an answer.
        return False


def _choose_format(cursor: psycopg.Cursor[Any], context: Any, **_: Any) -> None:
    """As text, bytes travel in hexadecimal. A query for many asks for `binary` in its execution options."""
    if context.execution_options.get("binary"):
        cursor.format = psycopg.pq.Format.BINARY


class _Connection(psycopg.Connection[Any]):
    server_is_silent: Callable[[], bool] | None = None
    most_seconds: float = _SILENT_SECONDS  # This is for the pool's ping, which reconnects if it fails.

    def wait(self, gen: PQGen[RV], *arguments: Any, **keywords: Any) -> RV:
        return super().wait(self._watched(gen), *arguments, **keywords)

    def _watched(self, exchange: PQGen[RV]) -> PQGen[RV]:
        """psycopg resumes an exchange ten times a second, whether or not its socket is ready."""
        try:
            awaited = next(exchange)
            heard_at = checked_at = time.monotonic()
            while True:
                if ready := (yield awaited):
                    heard_at = checked_at = time.monotonic()
                elif time.monotonic() > heard_at + self.most_seconds:
                    self._give_up()
                elif time.monotonic() > checked_at + _SILENT_SECONDS:
                    if self.server_is_silent and self.server_is_silent():
                        self._give_up()
                    checked_at = time.monotonic()
                awaited = exchange.send(ready)
        except StopIteration as end:
            result: RV = end.value
            return result

    def _give_up(self) -> None:
        self.close()
        raise ConnectionTimeout("the server is silent")

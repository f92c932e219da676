"""Large values, in chunks: both databases cap a value near 1 GB, and a long write would block SQLite.

A blob expires unless a transaction keeps it, so the chunks of a writer that died are swept away.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import sqlalchemy as sa

from service.errors import NotFound, Unavailable
from service.store.database import Database, now
from service.store.ids import new_id
from service.store.tables import blobs, chunks

CHUNK_BYTES = 4 * 2**20
_GRACE_SECONDS = 120


@contextmanager
def staged(database: Database, source: IO[bytes], id: str | None = None) -> Iterator[str]:
    """Store `source` and give its id. It is erased unless the block commits a `keep`."""
    id = id or new_id()
    with database.write_bulk() as connection:
        connection.execute(blobs.insert().values(id=id, size=0, expires_at=now(connection) + _GRACE_SECONDS))
    try:
        _write(database, id, source)
        yield id
    finally:
        with suppress(Unavailable):  # It must not hide the block's commit, or its error. A sweep will do it.
            erase_unless_kept(database, id)


def keep(connection: sa.Connection, id: str) -> None:
    _update_unexpired(connection, id, expires_at=None)


def release(connection: sa.Connection, id: str) -> None:
    """Mark the blob for the next `sweep` to erase."""
    connection.execute(blobs.update().where(blobs.c.id == id).values(expires_at=0))


@contextmanager
def erasing(database: Database) -> Iterator[sa.Connection]:
    """A transaction that leaves no copy of the rows that it deleted, nor of the blobs that it released.

    It sweeps even if it finds nothing to delete, since an earlier attempt may have stopped after its commit.
    """
    absence = None
    try:
        with database.write() as connection:
            yield connection
    except NotFound as error:
        absence = error
    sweep(database)
    database.scrub()
    if absence:
        raise absence


def copy(database: Database, id: str, target: IO[bytes]) -> None:
    with database.read() as connection:
        size = connection.scalar(sa.select(blobs.c.size).where(blobs.c.id == id))
        query, start = sa.select(chunks.c.content).filter_by(blob_id=id).execution_options(binary=True), 0
        while start != size:
            content = connection.scalar(query.where(chunks.c.start == start))
            if content is None:
                raise NotFound("deleted", "The dataset, file or model was deleted while it was being read.")
            start += target.write(content)


def sweep(database: Database) -> None:
    with database.read() as connection:
        expired = connection.scalars(sa.select(blobs.c.id).where(blobs.c.expires_at < now(connection))).all()
    for id in expired:
        erase_unless_kept(database, id)


def erase_unless_kept(database: Database, id: str) -> None:
    unkept = blobs.update().where(blobs.c.id == id, blobs.c.expires_at.is_not(None))
    with database.write() as connection:
        if not connection.execute(unkept.values(expires_at=0)).rowcount:
            return
        starts = connection.scalars(sa.select(chunks.c.start).filter_by(blob_id=id)).all()
    for start in starts:
        with database.write() as connection:
            connection.execute(chunks.delete().filter_by(blob_id=id, start=start))
    with database.write() as connection:
        size = connection.scalar(blobs.delete().where(blobs.c.id == id).returning(blobs.c.size))
    database.shrink(size or 0)
    database.scrub()


def _write(database: Database, id: str, source: IO[bytes]) -> None:
    size = 0
    while content := source.read(CHUNK_BYTES):
        with database.write_bulk() as connection:
            expires_at = now(connection) + _GRACE_SECONDS
            _update_unexpired(connection, id, size=size + len(content), expires_at=expires_at)
            connection.execute(chunks.insert(), {"blob_id": id, "start": size, "content": content})
        size += len(content)


def _update_unexpired(connection: sa.Connection, id: str, **values: object) -> None:
    unexpired = blobs.update().where(blobs.c.id == id, blobs.c.expires_at > now(connection))
    if not connection.execute(unexpired.values(values)).rowcount:
        raise Unavailable("write_expired", "Storing stalled for too long, and was abandoned. Try again.")

import random
from io import BytesIO

import pytest
import sqlalchemy as sa

from service.errors import NotFound, Unavailable
from service.store import blobs, tables

CONTENT = random.Random(0).randbytes(2500)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(blobs, "CHUNK_BYTES", 1000)


def chunk_count(database):
    with database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(tables.chunks))


def read(database, id):
    target = BytesIO()
    blobs.copy(database, id, target)
    return target.getvalue()


def test_a_blob_lasts_from_keep_to_release(database):
    with blobs.staged(database, BytesIO(CONTENT)) as id, database.write() as connection:
        blobs.keep(connection, id)
    blobs.sweep(database)
    assert (read(database, id), chunk_count(database)) == (CONTENT, 3)

    with database.write() as connection:
        blobs.release(connection, id)
    blobs.sweep(database)
    assert chunk_count(database) == 0
    with pytest.raises(NotFound):
        read(database, id)


def test_a_blob_goes_if_its_transaction_fails(database):
    with (
        pytest.raises(KeyError),
        blobs.staged(database, BytesIO(CONTENT)) as id,
        database.write() as connection,
    ):
        blobs.keep(connection, id)
        raise KeyError
    assert chunk_count(database) == 0


def test_only_a_stalled_write_is_swept_and_it_cannot_then_be_kept(database):
    with blobs.staged(database, BytesIO(CONTENT)) as id:
        blobs.sweep(database)
        assert chunk_count(database) == 3
        with database.write() as connection:
            connection.execute(tables.blobs.update().values(expires_at=tables.blobs.c.expires_at - 3600))
        blobs.sweep(database)
        assert chunk_count(database) == 0
        with pytest.raises(Unavailable, match="stalled"), database.write() as connection:
            blobs.keep(connection, id)

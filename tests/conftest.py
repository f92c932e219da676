"""Databases and servers. A fixture that takes `backend` runs its test on SQLite and on Postgres."""

import itertools
from contextlib import ExitStack
from functools import cache

import pytest

from service.store.migration import migrated
from tests.servers import Postgres, Server

_numbers = itertools.count()


@pytest.fixture(scope="session")
def postgres():
    if not Postgres.programs():
        pytest.skip("Postgres is not installed (Debian's package is postgresql)")
    with Postgres() as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def new_database_url(request, tmp_path_factory):
    def new(backend):
        if backend == "postgres":
            return request.getfixturevalue("postgres").new_database()
        return f"sqlite:///{tmp_path_factory.mktemp('sqlite')}/whytree.db"

    return new


@pytest.fixture
def database_url(new_database_url, backend):
    """Of an empty database."""
    return new_database_url(backend)


@pytest.fixture
def database(database_url):
    with migrated(database_url) as database:
        yield database


@pytest.fixture(scope="session")
def shared_server(new_database_url, tmp_path_factory):
    """One server for each backend and purpose. Tests share it, so each keeps to its own model name."""
    with ExitStack() as running:

        @cache
        def start(backend, purpose=None):
            folder = tmp_path_factory.mktemp("server")
            (root := folder / "tables").mkdir()
            server = Server(folder, database_url=new_database_url(backend), data_roots=root)
            return running.enter_context(server)

        yield start


@pytest.fixture
def server(shared_server, backend):
    return shared_server(backend)


@pytest.fixture
def api(server):
    """An httpx client with the admin key."""
    return server.http


@pytest.fixture
def sqlite_server(shared_server):
    """For what does not depend on the database."""
    return shared_server("sqlite")


@pytest.fixture
def place(sqlite_server, name):
    """A path of the test's own, under the root of `sqlite_server`."""
    return sqlite_server.settings["data_roots"] / name


@pytest.fixture
def name():
    """A model name that no other test uses."""
    return f"model{next(_numbers)}"

import pytest

from service.engine.cluster.local import local_cluster
from service.engine.data import large


@pytest.fixture(scope="session")
def client():
    with local_cluster(2, 1, 1 << 30) as client:
        yield client


@pytest.fixture(autouse=True)
def small_tables_are_large(monkeypatch):
    monkeypatch.setattr(large, "MOST_ROWS", 1000)

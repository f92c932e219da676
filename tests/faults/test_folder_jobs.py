"""Jobs on a folder that are cancelled, killed or over a limit leave neither files nor processes."""

import signal

import polars as pl
import pytest
import sqlalchemy as sa
from distributed import LocalCluster

from service.demo import synthetic_loans
from service.errors import WhytreeError
from service.jobs import folders
from service.settings import Settings
from service.store import jobs, leases, tables
from tests.calls import ok, register, train, upload
from tests.clusters import held_partitions, write_folder
from tests.servers import Server, Worker, eventually, have_ended

ROWS = 400_000


@pytest.fixture
def attempt(database, tmp_path):
    """A running job that has written all its parts, with its output and its settings."""
    settings = Settings(data_roots=[str(tmp_path)])
    with database.write() as connection:
        jobs.add(connection, jobs.JobSpec("score", {}, "someone", "none"))
        job = leases.claim(connection, 60)
    output = folders.begin_output(database, job, str(tmp_path / "scores"), settings)
    output.start()
    output.write(0, pl.DataFrame({"risk": [0.5]}))
    return job, output, settings


def test_a_cancel_just_before_the_commit_keeps_the_folder_from_appearing(database, attempt, tmp_path):
    job, output, settings = attempt
    publish = folders.publisher(job, output)
    folders.clear_abandoned(database, settings)
    assert len(list(tmp_path.rglob("*.parquet"))) == 1
    with database.write() as connection:
        jobs.cancel(connection, job.id)
    with pytest.raises(WhytreeError, match="cancelled"), database.write() as connection:
        publish(connection)
    assert not (tmp_path / "scores").exists()
    with database.write() as connection:
        jobs.delete(connection, job.id)
    folders.clear_abandoned(database, settings)
    assert list(tmp_path.iterdir()) == []


def test_a_retry_replaces_the_folder_of_an_attempt_that_died_in_its_commit(database, attempt, tmp_path):
    job, output, settings = attempt
    with pytest.raises(InterruptedError), database.write() as connection:
        folders.publisher(job, output)(connection)
        raise InterruptedError
    with database.write() as connection:
        leases.requeue(connection, job)
        again = leases.claim(connection, 60)
    output = folders.begin_output(database, again, output.location, settings)
    output.start()
    output.write(0, pl.DataFrame({"risk": [0.25]}))
    with database.write() as connection:
        folders.publisher(again, output)(connection)
        leases.succeed(connection, again, {})
        connection.execute(tables.unfinished_folders.update().values(cleared_at=0))
    folders.clear_abandoned(database, settings)
    assert pl.read_parquet(tmp_path / "scores/*.parquet")["risk"].to_list() == [0.25]
    with database.read() as connection:
        assert connection.scalar(sa.select(sa.func.count()).select_from(tables.unfinished_folders)) == 0


class Scoring:
    """A server with a model, and a folder that takes some seconds to score."""

    def __init__(self, server):
        self.api, self.root = server.http, server.settings["data_roots"]
        self.dataset = ok(register(self.api, self.root / "loans"), 201)["id"]
        boosted = {"algorithm": "gbdt", "params": {"n_estimators": 30, "early_stopping": False}}
        train(self.api, "credit", dataset=upload(self.api, synthetic_loans(2000).write_csv()), **boosted)

    def start(self):
        body = {"dataset": self.dataset, "output": str(self.root / "scores"), "contributions": True}
        return "/jobs/" + ok(self.api.post("/models/credit/score", json=body), 202)["id"]

    def under_way(self):
        job = self.start()
        eventually(lambda: ok(self.api.get(job))["stage"] == "scoring")
        assert not (self.root / "scores").exists()
        return job

    def names(self):
        return sorted(path.name for path in self.root.iterdir())


@pytest.fixture
def root(tmp_path):
    return write_folder(synthetic_loans(ROWS), tmp_path / "tables/loans").parent


def cluster_of(service):
    """The processes that its trainer's child has started."""
    return [worker for child in service.spawned() for worker in child.children(recursive=True)]


@pytest.mark.soak
def test_a_score_is_cancelled_and_then_outlives_its_trainer(new_database_url, root, tmp_path):
    settings = {"database_url": new_database_url("postgres"), "data_roots": root, "lease_seconds": 2}
    with Server(tmp_path, "--trainers=0", **settings) as server, Worker(tmp_path, **settings) as trainer:
        scoring = Scoring(server)
        job, workers = scoring.under_way(), cluster_of(trainer)
        ok(server.http.post(f"{job}/cancel"))
        assert workers and eventually(lambda: have_ended(workers) and scoring.names() == ["loans"])

        job = scoring.under_way()
        trainer.stop(signal.SIGKILL)  # It fails if a worker of the cluster lives on.
        assert "scores" not in scoring.names()
        trainer.start()
        ended = ok(server.http.get(f"{job}?wait=400"))
        assert (ended["status"], ended["attempt"], scoring.names()) == ("succeeded", 2, ["loans", "scores"])
        assert pl.read_parquet(root / "scores/*.parquet").height == ROWS
        assert cluster_of(trainer) == []


@pytest.mark.soak
def test_a_cancel_frees_the_cluster_at_an_address(root, tmp_path):
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        cluster.get_client() as client,
        Server(tmp_path, data_roots=root, dask_address=cluster.scheduler_address) as server,
    ):
        scoring = Scoring(server)
        job = scoring.under_way()
        assert eventually(lambda: held_partitions(client) == 1) and cluster_of(server) == []
        ok(server.http.post(f"{job}/cancel"))
        eventually(lambda: held_partitions(client) == 0 and scoring.names() == ["loans"])

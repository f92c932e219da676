"""Train and score folders on real Dask workers, against the same table in memory."""

import gc
import re
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from distributed import Client
from polars.testing import assert_frame_equal

from service.engine.cluster import scoring
from service.engine.cluster.local import local_cluster
from service.engine.data import large
from service.engine.folders.folder import open_folder
from service.errors import Conflict, Invalid, WhytreeError
from tests.clusters import (
    ALGORITHMS,
    eventually,
    held_partitions,
    kill_a_worker,
    loans,
    s3_server,
    trained,
    worker_pids,
    write_folder,
)
from whytree import read_table

LOANS = loans(6000)
POLICY = {"review": 0.15, "decline": 0.3}


class Cancelled(Exception):
    pass


def cancel_halfway(done, stage):
    if done > 0.5:
        raise Cancelled


def holds_rows():
    return any(type(own).__name__ in ("Binned", "RowState") for own in gc.get_objects())


@pytest.fixture
def folder(tmp_path):
    return write_folder(LOANS, tmp_path / "loans")


def test_a_folder_on_workers_gives_the_model_and_answers_of_the_table(client, folder, tmp_path, monkeypatch):
    model = trained(folder, cluster=client, policy=POLICY)
    assert model.to_json() == trained(LOANS, policy=POLICY).to_json()
    monkeypatch.setattr(scoring, "PART_CELLS", 10_000)
    faulty = LOANS.with_columns(
        pl.when(pl.col("id") % 1000 == 7).then(pl.lit("lots")).otherwise("income").alias("income")
    )
    options = {"keep": ["id"], "reason_texts": True, "progress": False}
    source, output = write_folder(faulty, tmp_path / "faulty"), tmp_path / "scores"
    found = model.score(source, output=output, cluster=client, **options).row(0, named=True)
    expected = model.score(faulty, **options)
    assert found == {"rows": 6000, "errors": 6, "columns": expected.columns, "output": str(output)}
    assert_frame_equal(pl.read_parquet(output / "*.parquet"), expected, check_exact=True)
    assert len(list(output.iterdir())) > 3 and (output / "_SUCCESS").exists()
    with pytest.raises(Conflict, match="already exists"):
        model.score(source, output=output, cluster=client)
    assert open_folder(str(output)).height == 6000
    assert model.evaluate(folder, cluster=client).metrics.rows == model.evaluation.metrics["rows"]


@pytest.mark.soak
def test_cancelled_work_leaves_nothing(client, folder, tmp_path):
    with pytest.raises(Cancelled):
        trained(folder, cluster=client, progress=cancel_halfway)
    eventually(lambda: not any(client.run(holds_rows).values()), 5)
    with pytest.raises(Cancelled):
        trained(LOANS).score(folder, output=tmp_path / "scores", cluster=client, progress=cancel_halfway)
    assert list(tmp_path.iterdir()) == [folder]
    eventually(lambda: held_partitions(client) == 0)


def test_what_cannot_be_done_is_refused_by_name(folder):
    model = trained(folder)
    with pytest.raises(Invalid, match="`gbdt`, `scorecard`, or `cart`"):
        trained(folder, validation={"folds": 3})
    with pytest.raises(Invalid, match="needs `output`"):
        model.score(folder)
    (view := folder.with_name("view")).mkdir()
    (view / "month=1").symlink_to(folder)
    for source in folder, view:
        with pytest.raises(Invalid, match="overlaps"):
            model.score(source, output=folder / "scores")
    with pytest.raises(Invalid, match="`cluster` is for a folder"):
        trained(LOANS, cluster="tls://127.0.0.1:1")
    with pytest.raises(Invalid, match="must be an open Dask client"):
        trained(folder, cluster=3)


@pytest.mark.parametrize("most_rows", [1000, len(LOANS)])
def test_a_column_that_cannot_be_read_matters_only_if_it_is_used(most_rows, monkeypatch, tmp_path):
    monkeypatch.setattr(large, "MOST_ROWS", most_rows)
    table = LOANS.with_columns(
        history=pl.concat_list(pl.struct(months=pl.concat_list("late_payments"))),
        closed=pl.when(pl.col("id") == 5000).then(-800_000).otherwise(0).cast(pl.Date),
    )
    folder = write_folder(table, tmp_path / "loans")
    assert trained(folder).to_json() == trained(table).to_json()
    for name in "history", "closed":
        with pytest.raises(Invalid, match=f"`{name}` (holds|has)"):
            trained(folder, features=["income", name])


def test_a_model_with_items_scores_and_is_evaluated_on_a_folder(tmp_path):
    apps = [
        [] if row < 3000 else ["lender" if own == "bad" else "news"]
        for row, own in enumerate(LOANS["status"])
    ]
    model = trained(table := LOANS.with_columns(apps=pl.Series(apps)), features=["income", "apps"])
    folder = write_folder(table, tmp_path / "loans")
    model.score(folder, output=tmp_path / "scores")
    assert_frame_equal(pl.read_parquet(tmp_path / "scores/*.parquet"), model.score(table), check_exact=True)
    found, expected = model.evaluate(folder), model.evaluate(table)
    assert found.metrics.measured_on == "validation" and found.metrics.confusion == expected.metrics.confusion
    with pytest.raises(Invalid, match="column of items"):
        trained(folder, features=["income", "apps"])


def test_a_file_that_changes_during_training_is_refused(folder):
    def rewrite(done, stage):
        if done > 0.5:
            LOANS.head(10).write_parquet(folder / "part-0.parquet")

    with pytest.raises(Conflict, match="has been rewritten"):
        trained(folder, progress=rewrite)


@pytest.mark.soak
def test_the_model_is_the_same_on_any_workers_and_files(tmp_path):
    table = LOANS.sort("employment", maintain_order=True)
    table = table.select(pl.exclude("employment"), "employment")
    folders = [write_folder(table, tmp_path / str(n_files), n_files) for n_files in (1, 17)]
    table.write_parquet(tmp_path / "hive", partition_by="employment")
    for path in (tmp_path / "hive").rglob("*.parquet"):  # As in Spark's files, only the path has the key.
        read_table(path).drop("employment").write_parquet(path)
    cases = [{"algorithm": name, "weight": weight} for name in ALGORITHMS for weight in (None, "weight")]
    cases += [{"validation": {"group": "customer", "fraction": 0.3}}]
    cases += [{"validation": {"column": "opened", "from": "2025-03-01"}}]
    cases += [{"target": "noise", "positive_class": None, "features": ["income", "employment"]}]
    expected = [trained(table, **case).to_json() for case in cases]
    for n_workers, threads in (1, 2), (3, 1):
        with local_cluster(n_workers, threads, 1 << 30) as own:
            for at, (case, model) in enumerate(zip(cases, expected, strict=True)):
                folder = [*folders, tmp_path / "hive"][(at + threads) % 3]
                assert trained(folder, cluster=own, **case).to_json() == model, (n_workers, folder, case)


@pytest.mark.soak
def test_a_worker_killed_in_mid_training_changes_nothing(client, folder):
    client.wait_for_workers(2)
    seen = []

    def kill_once(done, stage):
        if stage == "training" and done > 0.4 and "killed" not in seen:
            kill_a_worker(client)
            stage = "killed"
        seen.append(stage)

    model = trained(folder, cluster=client, progress=kill_once)
    assert "preparing" in seen[seen.index("killed") :]
    assert model.to_json() == trained(LOANS).to_json()


@pytest.mark.soak
def test_a_worker_killed_in_mid_scoring_loses_and_repeats_no_row(client, folder, tmp_path, monkeypatch):
    client.wait_for_workers(2)
    monkeypatch.setattr(scoring, "PART_CELLS", 1000)
    model, kills = trained(LOANS), [kill_a_worker]

    def kill_once(done, stage):
        if done and kills:
            kills.pop()(client)

    model.score(folder, output=tmp_path / "scores", cluster=client, progress=kill_once)
    assert not kills
    assert_frame_equal(pl.read_parquet(tmp_path / "scores/*.parquet"), model.score(LOANS), check_exact=True)


@pytest.fixture
def s3(monkeypatch, tmp_path):
    with s3_server(monkeypatch, tmp_path) as system:
        yield system


@pytest.mark.soak
def test_a_folder_on_s3_trains_and_is_scored_to_s3(s3, folder, monkeypatch):
    (folder / "_SUCCESS").touch()
    s3.put(str(folder), "lake/loans", recursive=True)
    s3.put(str(folder), "lake/loans2", recursive=True)
    s3.pipe("lake/loans/_temporary/0/part-9", b"half a file")
    monkeypatch.setattr(scoring, "PART_CELLS", 20_000)
    with local_cluster(2, 1, 1 << 30) as own:
        model = trained("s3a://lake/loans/", cluster=own)
        with pytest.raises(Cancelled):
            model.score("s3://lake/loans", output="s3://lake/scores", cluster=own, progress=cancel_halfway)
        assert s3.ls("lake") == ["lake/loans", "lake/loans2"]
        model.score("s3://lake/loans", output="s3://lake/scores", cluster=own)
    assert model.to_json() == trained(LOANS).to_json()
    assert s3.ls("lake") == ["lake/loans", "lake/loans2", "lake/scores"] and s3.exists("lake/scores/_SUCCESS")
    assert_frame_equal(open_folder("s3://lake/scores").sample(6000), model.score(LOANS), check_exact=True)
    with pytest.raises(Conflict, match="already exists"):
        model.score("s3://lake/loans", output="s3://lake/loans2")
    stored = open_folder("s3://lake/loans")
    s3.pipe("lake/loans/part-0.parquet", (folder / "part-0.parquet").read_bytes()[::-1])
    for read in stored.sample, lambda _: open_folder("s3://lake/loans", identity=stored.identity):
        with pytest.raises(Conflict, match="rewritten"):
            read(10)
    with pytest.raises(WhytreeError, match="does not exist"):
        open_folder("s3://nowhere/loans")


def train_and_score(address, security, folder):
    """Return the rows that were learned from and scored, and this process's peak memory."""
    with Client(address, security=security) as own:
        params = {"n_estimators": 3, "max_depth": 3}
        model = trained(folder, features=None, params=params, validation="none", cluster=own)
        scored = model.score(folder, output=f"{folder}-scores", max_reasons=1, cluster=own)
    metrics = model.evaluation.metrics
    assert metrics["auc"] > 0.7
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    return metrics["rows"], scored["rows"].item(), peak


@pytest.mark.soak
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_table_of_three_times_the_workers_memory_trains_and_scores(tmp_path):
    n_files, file_rows, n_columns, limit = 32, 250_000, 100, 1_066_000_000
    assert n_files * file_rows * n_columns * 8 >= 3 * 2 * limit
    random = np.random.default_rng(0)
    for at in range(n_files):
        values = random.integers(1000, size=(n_columns, file_rows), dtype=np.int16)
        is_bad = random.random(file_rows) * 2000 < values[0] + values[1]
        frame = pl.DataFrame({f"x{place}": own for place, own in enumerate(values)})
        (path := tmp_path / "all" / f"half={at * 2 // n_files}").mkdir(parents=True, exist_ok=True)
        frame.with_columns(status=pl.Series(["good", "bad"]).gather(is_bad * 1)).write_parquet(
            path / str(at), compression="lz4"
        )
    peaks = []
    with local_cluster(2, 1, limit) as own:
        pids = worker_pids(own)
        for folder, share in (tmp_path / "all", 1), (tmp_path / "all/half=0", 2):
            with ProcessPoolExecutor(1, get_context("spawn")) as apart:
                *rows, peak = apart.submit(
                    train_and_score, own.scheduler.address, own.security, folder
                ).result()
            assert rows == [n_files * file_rows // share] * 2
            peaks.append(peak)
        assert sorted(worker_pids(own)) == sorted(pids)
    assert peaks[0] < 1.1 * peaks[1]
    shutil.rmtree(tmp_path)

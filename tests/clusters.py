"""Folders of Parquet files, a local S3 server, and what a test does to a cluster's workers."""

import os
import signal
import subprocess
import sys
import time
import warnings
from contextlib import contextmanager

import fsspec
import numpy as np
import polars as pl
import psutil

from tests.servers import free_port
from whytree import ModelWarning, synthetic_loans, train


def write_folder(frame, path, n_files=3, seed=0):
    """Split the rows at random, so that some files may be empty."""
    path.mkdir(parents=True)
    cuts = [0, *np.sort(np.random.default_rng(seed).integers(frame.height, size=n_files - 1)), frame.height]
    for at in range(n_files):
        frame[cuts[at] : cuts[at + 1]].write_parquet(path / f"part-{at}.parquet")
    return path


def worker_pids(client):
    return list(client.run(os.getpid).values())


def _count_actors(dask_worker):
    return len(dask_worker.state.actors)


def held_partitions(client):
    return sum(client.run(_count_actors).values())


def kill_a_worker(client):
    os.kill(worker_pids(client)[-1], signal.SIGKILL)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def s3_server(monkeypatch, tmp_path):
    """Serve the bucket `lake`. The environment keeps every client to it, with keys that open nothing else."""
    port = free_port()
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    settings = {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "EC2_METADATA_DISABLED": "true"}
    settings |= {"ACCESS_KEY_ID": "testing", "SECRET_ACCESS_KEY": "testing", "DEFAULT_REGION": "us-east-1"}
    settings |= dict.fromkeys(("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"), str(tmp_path / "absent"))
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: psutil.Process(server.pid).net_connections())
            (system := fsspec.filesystem("s3", use_listings_cache=False)).mkdir("lake")
            yield system
        finally:
            fsspec.get_filesystem_class("s3").clear_instance_cache()
            server.kill()


def loans(n_rows, seed=0):
    """Loans with gaps, weights, dates, repeat customers and applicants who have no outcome."""
    random = np.random.default_rng(seed)
    frame = synthetic_loans(n_rows + seed)[seed:].with_columns(
        id=np.arange(n_rows),
        customer=random.integers(n_rows // 2, size=n_rows),
        opened=pl.Series(20_000 + random.integers(200, size=n_rows)).cast(pl.Date),
        weight=random.choice([0, 0.5, 1, 2.3], n_rows),
        amount=random.choice([0, 1000, 2500.5], n_rows),
        sex=random.choice(["f", "m"], n_rows),
        noise=random.normal(size=n_rows),
    )
    return frame.with_columns(
        pl.when(pl.Series(random.random(n_rows) > 0.1)).then(name).alias(name)
        for name in ("income", "status")
    )


FEATURES = ["income", "debt_ratio", "late_payments", "employment", "noise"]
OPTIONS = {"target": "status", "positive_class": "bad", "features": FEATURES, "progress": False}
ALGORITHMS = {
    "gbdt": {"n_estimators": 8},
    "scorecard": {},
    "cart": {"max_bins": 64, "max_depth": 4, "pruning": "none"},
}


def trained(source, algorithm="gbdt", **options):
    with warnings.catch_warnings(action="ignore", category=ModelWarning):
        return train(source, algorithm=algorithm, **{"params": ALGORITHMS[algorithm], **OPTIONS, **options})

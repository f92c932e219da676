"""Boosting on a folder of Parquet files with two Dask workers, beside `lightgbm.dask` and `xgboost.dask`.

Each is timed from the files to the model, on a new cluster. An argument gives another number of rows.
"""

import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import dask.dataframe as dd
import lightgbm
import numpy as np
import polars as pl
import xgboost.dask
from distributed import Client, LocalCluster, wait
from sklearn.metrics import roc_auc_score

from benchmarks.harness import QUICK, report
from benchmarks.tables import table
from service.engine.data import large
from service.engine.jit import thread_count
from whytree import train

WORKERS, COLUMNS, FILES, HELD_OUT, WARM_UP = 2, 20, 20, 100_000, 50_000
TREES, DEPTH, RATE = 10 if QUICK else 100, 6, 0.1
THREADS = max(thread_count() // WORKERS, 1)


def ours(client, folder):
    params = {"n_estimators": TREES, "max_depth": DEPTH, "learning_rate": RATE}
    params |= {"subsample": 1.0, "early_stopping": False}
    model = train(
        folder,
        target="y",
        positive_class=1,
        algorithm="gbdt",
        params=params,
        validation="none",
        cluster=client,
    )
    return lambda held: model.risk(held.frame())


def loaded(client, folder):
    frame = client.persist(dd.read_parquet(folder))
    wait(frame)
    client.rebalance()
    return frame.drop(columns="y"), frame["y"]


def by_lightgbm(client, folder):
    model = lightgbm.DaskLGBMClassifier(
        client=client,
        n_estimators=TREES,
        max_depth=DEPTH,
        num_leaves=2**DEPTH,
        learning_rate=RATE,
        verbose=-1,
    )
    model.fit(*loaded(client, folder))
    return lambda held: model.booster_.predict(held.values)


def by_xgboost(client, folder):
    params = {"objective": "binary:logistic", "tree_method": "hist", "max_depth": DEPTH, "eta": RATE}
    tracker = xgboost.collective.Config(tracker_host_ip="127.0.0.1")
    rows = xgboost.dask.DaskQuantileDMatrix(client, *loaded(client, folder))
    booster = xgboost.dask.train(client, params, rows, TREES, coll_cfg=tracker)["booster"]
    return lambda held: booster.inplace_predict(held.values, validate_features=False)


@contextmanager
def cluster():
    """Dask's own local cluster, with no limit on memory, so that no peer is slowed by spilling."""
    sizes = {"n_workers": WORKERS, "threads_per_worker": THREADS, "memory_limit": 0}
    with (
        LocalCluster(
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=50,
            **sizes,
        ) as own,
        Client(own) as client,
    ):
        yield client


def write(data, folder):
    folder.mkdir()
    frame = pl.DataFrame(data.frame())
    for at, part in enumerate(frame.iter_slices(-(-frame.height // FILES))):
        part.write_parquet(folder / f"part-{at:05}.parquet", compression="snappy")


def main(n_rows):
    seen, held = table(n_rows + HELD_OUT, COLUMNS).split(n_rows)
    held.values, held.y = np.array(held.values), np.array(held.y)
    with TemporaryDirectory() as temporary:
        folder, warm_up = Path(temporary, "table"), Path(temporary, "warm_up")
        write(seen, folder)
        write(seen.split(WARM_UP)[0], warm_up)
        del seen
        times, aucs = {}, {}
        for name, fit in {"whytree": ours, "lightgbm.dask": by_lightgbm, "xgboost.dask": by_xgboost}.items():
            with cluster() as client:
                with patch.object(large, "MOST_ROWS", 0):  # The workers load what a large table needs.
                    fit(client, warm_up)
                start = time.perf_counter()
                risk = fit(client, folder)
                times[name] = time.perf_counter() - start
                aucs[name] = roc_auc_score(held.y, risk(held))
    report(
        f"Boost {TREES} trees on {WORKERS} Dask workers, {n_rows:,} x {COLUMNS}", times.pop("whytree"), times
    )
    print("AUC:", ", ".join(f"{name} {auc:.4f}" for name, auc in aucs.items()), file=sys.stderr)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_200_000 if QUICK else 10_000_000)

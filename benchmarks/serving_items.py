"""POST /predict for records with 200 items, beside the same records with none."""

import tempfile

import numpy as np
import polars as pl

from benchmarks.harness import QUICK, report
from benchmarks.serving import in_turns
from service.engine import train
from tests.calls import ok
from tests.servers import Server

N_ITEMS = 100_000
MODELS = {
    "a tree": {"params": {"max_depth": 8, "pruning": "none"}},
    "boosted": {"algorithm": "gbdt", "params": {"n_estimators": 100, "early_stopping": False}},
}


def applicants(n_rows, n_apps, seed):
    """Five numbers, and apps whose popularity follows Zipf's law. The commonest 5,000 carry risk."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(0, 0.5, N_ITEMS)
    effects[5000:], popularity = 0, 1 / np.arange(10, N_ITEMS + 10)
    drawn = rng.choice(N_ITEMS, (n_rows, 2 * n_apps), p=popularity / popularity.sum()).tolist()
    cells = [list(dict.fromkeys(own))[:n_apps] for own in drawn]
    numbers = rng.normal(size=(n_rows, 5)).round(3)
    log_odds = numbers[:, 0] + np.array([effects[own].sum() for own in cells])
    status = log_odds - np.median(log_odds) + rng.logistic(size=n_rows) > 1
    apps = [[f"com.example.app{at}" for at in own] for own in cells]
    return pl.DataFrame(numbers).with_columns(apps=pl.Series(apps), status=status.astype(int))


def main():
    frame = applicants(10_000 if QUICK else 50_000, 50, 1)
    # Some cells are empty in training, so that an empty one raises no warning, which would slow it.
    frame = frame.with_columns(pl.col("apps").list.head(50 * (pl.int_range(pl.len()) % 50 > 0)))
    records = applicants(1000, 200, 2).drop("status").to_dicts()
    with tempfile.TemporaryDirectory() as folder, Server(folder, "--trainers=0") as server:
        for number, (name, options) in enumerate(MODELS.items(), 1):
            model = train(frame, target="status", positive_class=1, policy={"decline": 0.6}, **options)
            ok(server.http.post("/models/m/import", content=model.to_json()), 201)
            loads = [
                (
                    f"{server.url}/predict",
                    [{"model": f"m:{number}", "record": own | cell} for own in records],
                    16,
                )
                for cell in ({}, {"apps": []})
            ]
            ok(server.http.post("/predict", json=loads[0][1][0]))
            full, empty = in_turns(*loads)
            work = f"/predict, 200 items, {name} that tests {len(model.columns) - len(model.inputs):,}"
            report(work, full.rate, {"whytree with no items": empty.rate}, "req/s")


if __name__ == "__main__":
    main()

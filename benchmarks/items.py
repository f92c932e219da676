"""A column of items beside XGBoost, LightGBM and scikit-learn on the same sparse matrix."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import lightgbm
import numpy as np
import scipy.sparse
import xgboost
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from benchmarks.harness import QUICK, alone, peak_bytes, report, seconds
from service.engine import train
from service.engine.jit import thread_count

ROWS, HELD, TREES = (20_000, 5_000, 10) if QUICK else (200_000, 50_000, 100)
TREE = {"params": {"pruning": "none", "max_depth": 8}}
BOOSTED = {
    "algorithm": "gbdt",
    "params": {"n_estimators": TREES, "max_depth": 6, "early_stopping": False, "l2_regularization": 1.0},
}


class Table(NamedTuple):
    items: scipy.sparse.csr_array
    numbers: np.ndarray
    y: np.ndarray

    def frame(self):
        return {f"x{at}": own for at, own in enumerate(self.numbers.T)} | {"items": self.items, "y": self.y}

    def matrix(self):
        parts = [scipy.sparse.csr_matrix(own) for own in (self.numbers, self.items)]
        return scipy.sparse.hstack(parts, "csr", np.float32)

    def rows(self, part):
        return Table(*(own[part] for own in self))


def tables(n_items, per_row, n_numbers=0, skew=1.0, has_counts=False):
    """Return rows to learn from, and others. Popularity falls as a power of rank, and 200 items matter."""
    random, n_rows = np.random.default_rng(0), ROWS + HELD
    popularity, names = (np.arange(n_items) + 10.0) ** -skew, random.permutation(n_items).astype(np.int32)
    ranks = np.cumsum(popularity / popularity.sum()).searchsorted(random.random(n_rows * per_row))
    starts = np.arange(n_rows + 1, dtype=np.int32) * per_row
    items = scipy.sparse.csr_array((np.ones(len(ranks), np.float32), names[ranks], starts), (n_rows, n_items))
    items.sum_duplicates()
    items.data[:] = random.geometric(0.5, items.nnz) if has_counts else 1
    effects, numbers = np.zeros(n_items), random.normal(size=(n_rows, n_numbers))
    effects[names[random.choice(2_000, 200, replace=False)]] = random.normal(0, 1.2, 200)
    log_odds = items.log1p() @ effects + numbers @ random.normal(0, 0.3, n_numbers)
    whole = Table(items, numbers, log_odds - log_odds.mean() + random.logistic(size=n_rows) > 1.5)
    return whole.rows(slice(ROWS)), whole.rows(slice(ROWS, None))


def ours(seen, options):
    model = train(seen.frame(), target="y", validation="none", **options)
    return lambda held: model.predict_proba(held.frame())[:, 1]


def with_xgboost(matrix, y, depth, n_trees):
    params = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.1, "nthread": thread_count()}
    model = xgboost.train(params, xgboost.QuantileDMatrix(matrix, y), n_trees)
    return lambda held: model.inplace_predict(held.matrix())


def with_lightgbm(matrix, y, depth, n_trees):
    params = {"objective": "binary", "max_depth": depth, "num_leaves": 2**depth, "verbose": -1}
    model = lightgbm.train(params, lightgbm.Dataset(matrix, y), n_trees)
    return lambda held: model.predict(held.matrix())


def with_sklearn(matrix, y, depth, _):
    model = DecisionTreeClassifier(max_depth=depth).fit(matrix, y)
    return lambda held: model.predict_proba(held.matrix())[:, 1]


def measured(held, fit, *arguments):
    """Return the seconds to train, and the AUC on the `held` rows."""
    fitted = []
    time = seconds(lambda: fitted.append(fit(*arguments)))
    return time, f"(AUC {roc_auc_score(held.y, fitted[-1](held)):.4f})"


def contest(name, seen, held, peers):
    for work, options, size in (("One tree", TREE, (8, 1)), (f"{TREES} boosted trees", BOOSTED, (6, TREES))):
        own = {peer: fit for peer, fit in peers.items() if size[1] == 1 or fit is not with_sklearn}
        theirs = {peer: measured(held, fit, seen.matrix(), seen.y, *size) for peer, fit in own.items()}
        time, auc = measured(held, ours, seen, options)
        report(f"{work}, {name} {auc}", time, {f"{peer} {auc}": time for peer, (time, auc) in theirs.items()})


def peak_memory(seen, options):
    """In a new process, so that no freed memory is used again. The matrix itself is counted."""
    ours(seen.rows(slice(2_000)), options)
    size = sum(array.nbytes for array in (seen.items.data, seen.items.indices, seen.items.indptr))
    return 1 + peak_bytes(lambda: ours(seen, options)) / size


def main():
    peers = {"XGBoost": with_xgboost, "scikit-learn": with_sklearn}
    if "--lightgbm" in sys.argv:  # It takes minutes.
        peers["LightGBM"] = with_lightgbm
    seen, held = tables(100_000, 50)
    contest(f"{ROWS:,} rows with 50 of 100,000 items", seen, held, peers)
    mixed = tables(30_000, 30, n_numbers=15, skew=0.7, has_counts=True)
    contest("15 numbers, and counts of 30 of 30,000 items", *mixed, peers)
    wider, _ = tables(1_000_000, 50)
    for work, options in (("One tree", TREE), (f"{TREES} boosted trees", BOOSTED)):
        time, usual = (seconds(lambda: ours(own, options)) for own in (wider, seen))  # noqa: B023
        report(f"{work}, 50 of 1,000,000 items", time, {"itself with 100,000": usual})
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            alone(
                f"{work}: peak memory",
                process.submit(peak_memory, seen, options).result(),
                "times the matrix",
            )
    for algorithm in ("cart", "gbdt", "random_forest", "scorecard"):
        time, auc = measured(held, ours, seen, {"algorithm": algorithm})
        alone(f"The default {algorithm}, 50 of 100,000 items {auc}", time)


if __name__ == "__main__":
    main()

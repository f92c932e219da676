"""One tree, from arrays to a finished model, beside scikit-learn's and one tree of LightGBM's."""

import subprocess
import sys

import lightgbm
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.harness import QUICK, compare
from benchmarks.tables import table
from service.engine import train
from service.engine.compiled import thread_count
from tests import reference

DEPTH = 8
LARGE = 100_000 if QUICK else 1_000_000
SHAPES = {
    f"{LARGE:,} x 20": {"n_rows": LARGE, "n_columns": 20},
    f"{LARGE:,} x 20, weighted regression, 10% missing": {
        "n_rows": LARGE,
        "n_columns": 20,
        "n_classes": 0,
        "missing": 0.1,
        "weighted": True,
    },
    "100,000 x 50": {"n_rows": 100_000, "n_columns": 50},
    "100,000 x 20, 5 classes": {"n_rows": 100_000, "n_columns": 20, "n_classes": 5},
    "1,000 x 20": {"n_rows": 1_000, "n_columns": 20},
}


def ours(data):
    train(data.frame(), params={"max_depth": DEPTH, "pruning": "none"}, validation="none", **data.options())


def one_tree(name, shape):
    data, n_classes = table(**shape), shape.get("n_classes", 2)
    peer = (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(max_depth=DEPTH)
    peers = {"scikit-learn": lambda: peer.fit(data.values, data.y, data.weight)}
    params = {"objective": "binary" if n_classes else "l2", "max_depth": DEPTH, "num_leaves": 2**DEPTH}
    params |= {"min_data_in_leaf": 1, "num_threads": thread_count(), "verbose": -1}
    if n_classes <= 2:  # For more classes it has no single tree.
        peers["LightGBM, binned"] = lambda: lightgbm.train(
            params, lightgbm.Dataset(data.values, data.y, weight=data.weight), 1
        )
    compare(name, lambda: ours(data), peers)


def peak_memory():
    """In a new process: its peak while training, less what it held before the data was made."""
    script = f"""
import psutil, re
from benchmarks.training import ours, table
ours(table(1_000, 20))
before = psutil.Process().memory_info().rss
data = table({LARGE}, 20)
open("/proc/self/clear_refs", "w").write("5")
ours(data)
peak = 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(f"Peak memory, the data included: {{(peak - before) / data.values.nbytes:.1f}}x the data")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def self_tuned(name):
    frame, options = reference.dataset(name)
    inputs = frame.drop(options["target"], "fold").to_dummies(list(options["columns"])).to_numpy()
    y = frame[options["target"]].rank("dense").to_numpy()
    grid = {"min_samples_leaf": [1, 5, 20, 50], "ccp_alpha": [0, 1e-4, 4e-4, 1e-3, 4e-3]}
    search = GridSearchCV(DecisionTreeClassifier(), grid, cv=3, scoring="roc_auc", n_jobs=-1)
    peers = {"scikit-learn, 20 settings x 3 folds": lambda: search.fit(inputs, y)}
    compare(f"the whole default on {name}", lambda: train(frame, **options), peers)


def main(parts):
    if "trees" in parts:
        for name, shape in SHAPES.items():
            one_tree(name, shape)
    if "memory" in parts:
        peak_memory()
    if "default" in parts:
        self_tuned("adult")
        self_tuned("german_credit")


if __name__ == "__main__":
    main(sys.argv[1:] or ["trees", "memory", "default"])

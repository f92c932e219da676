"""Trainings that between them take every path through the learner.

`python -m tests.engine.learn.variety` prints a hash of each model. A change that should keep the trees as
they are must print the same lines as the commit before it, on the same machine.
"""

import hashlib

import numpy as np

from service.engine import train
from tests.engine.learn.tables import COLUMNS, mixed_table, sparse_table

UNPRUNED, FEW_TREES = {"pruning": "none"}, {"n_estimators": 4}
MONOTONE = COLUMNS | {"smooth": {"monotone": "increasing"}, "holed": {"monotone": "decreasing"}}
FOR_ANY_TARGET = [
    ("cart", {}),
    ("cart", {"teacher": "none"}),
    ("cart", UNPRUNED),
    ("cart", UNPRUNED | {"max_bins": 16, "max_leaf_nodes": 20}),
    ("cart", UNPRUNED | {"max_features": 2, "min_samples_leaf": 3}),
    ("cart", {"pruning": "reduced_error", "missing": "surrogate"}),
    ("random_forest", FEW_TREES),
    ("random_forest", FEW_TREES | {"max_features": 1}),
    ("gbdt", FEW_TREES),
    ("gbdt", FEW_TREES | {"early_stopping": False, "max_depth": None, "min_samples_leaf": 1}),
    ("gbdt", FEW_TREES | {"early_stopping": False, "max_leaf_nodes": 9}),
]
FOR_CLASSES = [
    ("cart", UNPRUNED | {"criterion": "entropy"}),
    ("cart", {"class_weight": "balanced"}),
    ("c4.5", {}),
    ("id3", {}),
    ("id3", {"pruning": "cost_complexity"}),
]


def tables(n_rows, n_classes):
    rng, mixed = np.random.default_rng(0), mixed_table(0, n_rows, n_classes)
    shops = [f"s{shop}" for shop in rng.integers(0, 300, n_rows)]
    noise = {f"noise{number}": rng.normal(size=n_rows) for number in range(3)}
    yield "mixed", mixed | noise | {"shop": shops}, {"columns": COLUMNS | {"shop": {"type": "categorical"}}}
    yield "weighted", mixed | {"w": rng.uniform(0.1, 3, n_rows)}, {"columns": COLUMNS, "weight": "w"}
    yield "sparse", sparse_table(0, n_rows, n_classes), {"columns": {"coded": COLUMNS["coded"]}}
    events = [{f"e{rng.zipf(1.3) % 80}": int(count) for count in rng.integers(-1, 4, 6)} for _ in shops]
    yield "items", mixed | {"events": [None, *events[1:]]}, {"columns": COLUMNS}
    if n_classes <= 2:
        yield "monotone", mixed, {"columns": MONOTONE, "positive_class": 1 if n_classes else None}


def models(n_rows):
    for n_classes in (0, 2, 4):
        for name, frame, options in tables(n_rows, n_classes):
            for algorithm, params in (
                FOR_ANY_TARGET + (FOR_CLASSES if n_classes else []) + [("scorecard", {})] * (n_classes == 2)
            ):
                if name not in ("monotone", "items") or not (
                    algorithm in ("c4.5", "id3") or "missing" in params
                ):
                    model = train(frame, target="y", algorithm=algorithm, params=params, **options)
                    yield f"{n_rows} rows, {name}, {n_classes} classes, {algorithm} {params}", model


if __name__ == "__main__":
    for n_rows in (150, 2_000, 50_000):
        for name, model in models(n_rows):
            print(hashlib.sha256(model.to_json()).hexdigest()[:12], name)

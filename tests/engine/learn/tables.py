"""Seeded tables with every kind of column, and ways to look inside the trees that they give."""

import numpy as np

from service.engine import train
from service.engine.data.encoding import encode_table
from service.engine.tree.routing import end_nodes

SPECIAL = [-9999, -1]
COLUMNS = {"coded": {"special": SPECIAL}, "grade": {"order": list("EDCBA")}}


def mixed_table(seed, n_rows, n_classes):
    """A number to predict if `n_classes` is 0."""
    rng = np.random.default_rng(seed)

    def holed(values, share):
        return np.where(rng.random(n_rows) < share, np.nan, values)

    level, grade = rng.integers(0, 6, n_rows), rng.integers(0, 5, n_rows)
    frame = {
        "smooth": rng.normal(size=n_rows),
        "holed": holed(rng.normal(size=n_rows), 0.2),
        "count": holed(rng.poisson(3, n_rows), 0.1),
        "coded": np.where(rng.random(n_rows) < 0.3, rng.choice(SPECIAL, n_rows), rng.normal(600, 50, n_rows)),
        "level": [None if own == 5 else "uvwxy"[own] for own in level],
        "grade": [list("EDCBA")[own] for own in grade],
    }
    signal = (
        frame["smooth"]
        + np.nan_to_num(frame["holed"], nan=1)
        + np.nan_to_num(frame["count"], nan=3) / 3
        + 1.5 * (frame["coded"] == -9999)
        + rng.normal(size=6)[level]
        + grade / 2
        + rng.normal(size=n_rows)
    )
    return frame | {"y": _target(signal, n_classes)}


def sparse_table(seed, n_rows, n_classes):
    """Most rows of each column share one value, and the rest have too many for a histogram."""
    rng = np.random.default_rng(seed)

    def mostly(value, others):
        return np.where(rng.random(n_rows) < 0.6, value, others)

    coded = np.where(rng.random(n_rows) < 0.1, rng.choice([np.nan, -1], n_rows), rng.normal(600, 50, n_rows))
    frame = {
        "middle": mostly(0, np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows))),
        "lowest": mostly(0, rng.exponential(size=n_rows)),
        "highest": mostly(1, rng.random(n_rows)),
        "absent": mostly(np.nan, rng.normal(size=n_rows)),
        "coded": mostly(-9999, coded),
    }
    signal = np.nan_to_num(np.sign(frame["middle"])) + (frame["lowest"] > 0) + (frame["highest"] < 1)
    signal += np.nan_to_num(frame["absent"], nan=0.5) + (frame["coded"] == -9999) + rng.normal(size=n_rows)
    return frame | {"y": _target(signal, n_classes)}


def _target(signal, n_classes):
    return (
        np.digitize(signal, np.quantile(signal, np.arange(1, n_classes) / n_classes)) if n_classes else signal
    )


def numeric_table(seed, n_rows, n_classes, n_columns=5):
    """Values are whole float32s, so that scikit-learn sees the same ones."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n_rows, n_columns)).astype(np.float32).astype(float)
    signal = values[:, 0] + values[:, 1] * values[:, 2] + rng.normal(size=n_rows)
    return values, _target(signal, n_classes)


def as_frame(values, y, **others):
    return {f"x{index}": column for index, column in enumerate(values.T)} | {"y": y, **others}


def grow(frame, algorithm="cart", params=None, **options):
    """Unpruned, unless `params` say otherwise."""
    params = params or {}
    if algorithm in ("cart", "c4.5", "id3") and "ccp_alpha" not in params:
        params = {"pruning": "none"} | params
    return train(frame, target="y", algorithm=algorithm, params=params, **{"validation": "none"} | options)


def tree_of(model):
    (tree,) = model.predictor.trees
    return tree


def rows_by_node(model, frame):
    tree = tree_of(model)
    ends = end_nodes(tree, encode_table(model.columns, frame))
    reaches = ends == np.arange(len(tree.nodes))[:, None]
    for node in range(len(tree.nodes) - 1, 0, -1):
        reaches[tree.parents[node]] |= reaches[node]
    return reaches


def split_of(model, node, surrogate=0):
    """The feature's name, and the test's cases as (value, child)."""
    tree = tree_of(model)
    test = tree.tests[tree.nodes["first_test"][node] + surrogate]
    cases = tree.cases[test["first_case"] :][: test["n_keys"] + test["n_ranges"]]
    return model.columns[test["feature"]].name, cases.tolist()


def shape_of(model):
    """All that decides where rows go."""
    return [
        (tree.nodes[["n_children", "missing", "unseen"]].tolist(), tree.tests.tolist(), tree.cases.tolist())
        for tree in model.predictor.trees
    ]

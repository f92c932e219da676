"""Models around the seeded trees, and records for them."""

import math
from dataclasses import replace

import numpy as np

from service.engine.data.encoding import decode
from service.engine.data.target import Target
from service.engine.model import Model, Summary
from service.engine.model.card import Training
from service.engine.options import TrainOptions
from service.engine.tree.packed import scale_of
from service.engine.tree.predictor import Predictor
from service.engine.tree.scorecard import PointsTable
from tests.engine.random_trees import COLUMNS, random_rows, random_tree

CLASSES = {0: [], 2: ["bad", "good"], 3: [1, 2, 3]}
ENSEMBLES = {  # link, classes, base
    "forest": ("mean", 2, None),
    "forest of classes": ("mean", 3, None),
    "forest of numbers": ("mean", 0, None),
    "boosted": ("logit", 2, [0.3]),
    "boosted classes": ("softmax", 3, [0.1, -0.2, 0.3]),
    "boosted numbers": ("identity", 0, [7.0]),
}


def model_of(trees, columns=COLUMNS, policy=None, link="identity", base=None, n_classes=None, summary=None):
    classes = CLASSES[trees[0].counts.shape[1] if n_classes is None else n_classes]
    positive = "bad" if len(classes) == 2 else None
    task = "classification" if classes else "regression"
    return Model(
        list(map(_counted, columns)),
        Target(name="status", task=task, classes=classes, positive_class=positive),
        Predictor(trees, link, base),
        TrainOptions(target="status", positive_class=positive, policy=policy),
        Training(algorithm="cart", params={}),
        summary=summary,
    )


def _counted(column):
    n_bins = 2 + len(column.levels) + len(column.edges) + len(column.special)
    return column if column.counts else column.model_copy(update={"counts": [1] * n_bins})


def random_model(seed, shape="everything", columns=COLUMNS, policy=None, **keywords):
    return model_of([random_tree(seed, shape, columns, **keywords)], columns, policy)


def random_ensemble(kind, seed=0, policy=None):
    link, n_classes, base = ENSEMBLES[kind]
    counted = n_classes if link == "mean" else 0
    trees = [random_tree([seed, index], n_classes=counted, depth=3) for index in range(6)]
    summary = Summary(random_tree(seed, "binary", n_classes=0), 0.8)
    return model_of(trees, COLUMNS, policy, link, base, n_classes, summary)


def random_scorecard(seed, columns=COLUMNS, policy=None):
    """A table for each column, with points from -30 to 30."""
    rng, trees = np.random.default_rng(seed), []
    for feature, column in enumerate(columns):
        if column.levels:
            table = PointsTable.of_levels(feature, rng.permutation([0, 1, *[1] * (len(column.levels) - 2)]))
        else:
            table = PointsTable.of_ranges(feature, sorted(rng.choice([1, 3, 6, 8], 3, False)), column.special)
        tree = table.tree
        tree.output[1:, 0] = rng.integers(-30, 31, len(tree.nodes) - 1)
        tree.nodes["samples"] = tree.nodes["weight"] = [10 * len(tree.nodes[1:]), *[10] * len(tree.nodes[1:])]
        trees.append(tree)
    params = {"base_score": 600, "base_odds": 50.0, "pdo": 20.0}
    return replace(
        model_of(trees, columns, policy, "logit", [600], 2),
        predictor=Predictor(trees, "logit", [600], scale=scale_of(params, 0)),
        training=Training(algorithm="scorecard", params=params),
    )


def record_of(row, columns=COLUMNS):
    return {
        column.name: None if math.isnan(value) else "new" if (cell := decode(column, value)) is None else cell
        for column, value in zip(columns, row, strict=True)
    }


def random_records(seed, n, columns=COLUMNS, odd=0.2):
    """Each encoded row with its record."""
    return [(row, record_of(row, columns)) for row in random_rows(seed, n, columns, odd)]

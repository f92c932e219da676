"""Models around the seeded trees, and records for them."""

import math

from service.engine.data.encoding import decode
from service.engine.data.target import Target
from service.engine.model import Model, Summary
from service.engine.model.card import Training
from service.engine.options import TrainOptions
from service.engine.tree.predictor import Predictor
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


def record_of(row, columns=COLUMNS):
    return {
        column.name: None if math.isnan(value) else "new" if (cell := decode(column, value)) is None else cell
        for column, value in zip(columns, row, strict=True)
    }


def random_records(seed, n, columns=COLUMNS, odd=0.2):
    """Each encoded row with its record."""
    return [(row, record_of(row, columns)) for row in random_rows(seed, n, columns, odd)]

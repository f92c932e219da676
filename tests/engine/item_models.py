"""Models whose last columns are items, and rows and records for them."""

import math
from dataclasses import replace

import numpy as np

from service.engine.data.column import Column, named_fields
from service.engine.data.names import written_name
from service.engine.data.sparse import UNREAD, ItemCells, ItemColumn, SparseRows
from service.engine.model import Summary
from service.engine.tree.predictor import Predictor
from tests.engine.random_models import model_of, random_scorecard, record_of
from tests.engine.random_trees import COLUMNS, random_rows, random_tree


def source(name, **settings):
    return Column(name=name, type="items", **{"missing_rate": 0.1, "empty_rate": 0.1} | settings)


def item(field, name, missing_rate=0.1):
    return Column(
        name=written_name(field, name), type="numeric", source=field, item=name, low=0, high=9, decimals=0,
        missing_rate=missing_rate, edges=[0], counts=[80, 10, 10],
    )  # fmt: skip


APPS = ["quick_loan", '借"钱', "bank", "7"]
WITH_ITEMS = (
    source("apps"), *COLUMNS[:3], source("page events"),
    *(item("apps", name) for name in APPS[:2]), item("page events", "faq"),
    *(item("apps", name) for name in APPS[2:]),
)  # fmt: skip


def item_tree(seed, shape="everything", columns=WITH_ITEMS, **keywords):
    """A random tree that tests all but the whole cells."""
    features = np.flatnonzero([column.type != "items" for column in columns])
    tree = random_tree(seed, shape, [columns[feature] for feature in features], **keywords)
    tree.tests["feature"] = features[tree.tests["feature"]]
    return tree


KINDS = ["tree", "boosted", "forest", "scorecard"]


def item_model(kind, seed=0, columns=WITH_ITEMS, policy=None):
    if kind == "tree":
        return model_of([item_tree(seed, columns=columns, depth=5)], columns, policy)
    if kind == "scorecard":
        model = random_scorecard(seed, columns, policy)
        trees = [
            tree for tree, own in zip(model.predictor.trees, columns, strict=True) if own.type != "items"
        ]
        return replace(model, predictor=Predictor(trees, "logit", [600], scale=model.predictor.scale))
    link, n_counted, base = ("logit", 0, [0.3]) if kind == "boosted" else ("mean", 2, None)
    trees = [item_tree([seed, at], columns=columns, n_classes=n_counted, depth=3) for at in range(6)]
    summary = Summary(item_tree(seed, "binary", columns, n_classes=0), 0.8)
    return model_of(trees, columns, policy, link, base, 2, summary)


def item_record(row, columns=WITH_ITEMS):
    inputs = named_fields(columns)
    record = record_of(row[: len(inputs)], inputs)
    for at, column in enumerate(inputs):
        if column.type == "items" and not math.isnan(row[at]):
            own = zip(columns, row.tolist(), strict=True)
            record[column.name] = {c.item: int(n) for c, n in own if c.source == column.name and n}
    return record


def item_rows(seed, n, columns=WITH_ITEMS):
    """Dense rows, in which half of the items are absent, and those of a null cell are null."""
    rows, rng = random_rows(seed, n, columns), np.random.default_rng([seed, 1])
    for at, column in enumerate(columns):
        if column.type == "items":
            own = [feature for feature, other in enumerate(columns) if other.source == column.name]
            counts = np.nan_to_num(rows[:, own]) * (rng.random((n, len(own))) < 0.5)
            rows[:, at] = np.count_nonzero(counts, axis=1) + rows[:, at] * 0
            rows[:, own] = counts + rows[:, [at]] * 0
    return rows


def sparse_rows(rows, columns=WITH_ITEMS):
    """Compress dense rows. An item's id is its feature."""
    n_dense, items = sum(column.source is None for column in columns), []
    for at, column in enumerate(columns):
        if column.type == "items":
            features = np.array([f if own.source == column.name else UNREAD for f, own in enumerate(columns)])
            owners, ids = np.nonzero(np.nan_to_num(rows) * (features != UNREAD))
            spans = np.searchsorted(owners, np.arange(len(rows))[:, None] + [0, 1])
            cells = ItemCells(spans, ids.astype(np.int32), rows[owners, ids])
            items.append(ItemColumn(at, cells, features.astype(np.int32)))
    return SparseRows(np.asfortranarray(rows[:, :n_dense]), tuple(items), len(columns))

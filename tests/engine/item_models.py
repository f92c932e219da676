"""Models whose last columns are items, and rows and records for them."""

import numpy as np

from service.engine.data.column import Column
from service.engine.data.names import written_name
from service.engine.data.sparse import UNREAD, ItemCells, ItemColumn, SparseRows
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

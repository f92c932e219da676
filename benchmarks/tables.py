"""Seeded synthetic tables, in the forms that whytree and its peers take."""

from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from itertools import compress

import numpy as np


@dataclass
class Table:
    values: np.ndarray  # a category is its level's number
    y: np.ndarray
    categorical: range = range(0)
    weight: np.ndarray | None = None
    signs: list[int] | None = None  # each column's monotone direction
    bins: int = 255  # that a peer which bins needs

    @property
    def names(self):
        return [f"x{index}" for index in range(self.values.shape[1])]

    @property
    def kinds(self):
        """As XGBoost names them."""
        return ["c" if index in self.categorical else "q" for index in range(len(self.names))]

    @cached_property
    def n_classes(self):
        return int(self.y.max()) + 1 if self.y.dtype.kind == "i" else 0

    def frame(self):
        weight = {} if self.weight is None else {"w": self.weight}
        return dict(zip(self.names, self.values.T, strict=True)) | {"y": self.y} | weight

    def options(self):
        columns = {f"x{index}": {"type": "categorical"} for index in self.categorical}
        options = {"target": "y", "columns": columns, "weight": None if self.weight is None else "w"}
        if self.signs:
            columns |= {name: {"monotone": "increasing"} for name in compress(self.names, self.signs)}
            options["positive_class"] = 1
        return options | ({"task": "classification"} if self.n_classes > 10 else {})

    def split(self, n_rows):
        return [
            Table(self.values[part], self.y[part], self.categorical)
            for part in (slice(n_rows), slice(n_rows, None))
        ]


def table(
    n_rows, n_columns, n_classes=2, n_categorical=0, missing=0.0, weighted=False, seed=0, zeros=0.0, levels=0
):
    """The target (a number, with 0 classes) depends on up to ten columns and their products, with noise."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n_rows, n_columns))
    if zeros:
        values[rng.random(values.shape) < zeros] = 0
    useful = rng.permutation(n_columns)[:10]
    effects = values[:, useful]
    categorical = range(n_columns - n_categorical, n_columns)
    for index in categorical:
        n_levels = levels or rng.choice([3, 5, 8, 12, 30])
        values[:, index] = codes = rng.integers(0, n_levels, n_rows)
        effects[:, useful == index] = rng.normal(size=n_levels)[codes][:, None]
    signal = effects @ rng.uniform(0.2, 1, len(useful)) + (effects[:, :2] * effects[:, -2:]).sum(axis=1)
    signal += rng.logistic(size=n_rows)
    if missing:
        values[rng.random(values.shape) < missing] = np.nan
    y = np.digitize(signal, np.quantile(signal, np.arange(1, n_classes) / n_classes)) if n_classes else signal
    return Table(values, y, categorical, rng.lognormal(0, 0.5, n_rows) if weighted else None)


def redundant(n_rows):
    """Ten columns, five copies and five constants."""
    data = table(n_rows, 10)
    return Table(np.hstack([data.values, data.values[:, :5], np.ones((n_rows, 5))]), data.y)


def in_order(n_rows):
    """Every column ascends or descends with the rows, as in a time series."""
    values = np.sort(table(n_rows, 20).values, axis=0) * np.resize([1, -1], 20)
    noise = np.random.default_rng(1).logistic(size=n_rows)
    return Table(values, (2 * np.sin(9 * values[:, 0]) + noise > 0).astype(int))


def staircase(n_rows, n_steps, n_columns=5):
    """The class alternates with a column's value, so a full tree peels off one value at each level.

    The first `n_steps + 1` rows have every value, so they alone make a tree of the full depth.
    """
    values = table(n_rows, n_columns).values
    values[:, 0] = steps = np.arange(n_rows) % (n_steps + 1)
    return Table(values, steps % 2, bins=2 * n_steps)


def as_parquet(frame, compression="lz4"):
    frame.write_parquet(file := BytesIO(), compression=compression)
    return file.getvalue()

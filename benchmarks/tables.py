"""Seeded synthetic tables, in the forms that whytree and its peers take."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Table:
    values: np.ndarray  # a category is its level's number
    y: np.ndarray
    categorical: range = range(0)
    weight: np.ndarray | None = None

    @property
    def names(self):
        return [f"x{index}" for index in range(self.values.shape[1])]

    def frame(self):
        weight = {} if self.weight is None else {"w": self.weight}
        return dict(zip(self.names, self.values.T, strict=True)) | {"y": self.y} | weight

    def options(self):
        columns = {f"x{index}": {"type": "categorical"} for index in self.categorical}
        return {"target": "y", "columns": columns, "weight": None if self.weight is None else "w"}

    def split(self, n_rows):
        return [
            Table(self.values[part], self.y[part], self.categorical)
            for part in (slice(n_rows), slice(n_rows, None))
        ]


def table(n_rows, n_columns, n_classes=2, n_categorical=0, missing=0.0, weighted=False, seed=0):
    """The target (a number, with 0 classes) depends on up to ten columns and their products, with noise."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n_rows, n_columns))
    useful = rng.permutation(n_columns)[:10]
    effects = values[:, useful]
    categorical = range(n_columns - n_categorical, n_columns)
    for index in categorical:
        n_levels = rng.choice([3, 5, 8, 12, 30])
        values[:, index] = levels = rng.integers(0, n_levels, n_rows)
        effects[:, useful == index] = rng.normal(size=n_levels)[levels][:, None]
    signal = effects @ rng.uniform(0.2, 1, len(useful)) + (effects[:, :2] * effects[:, -2:]).sum(axis=1)
    signal += rng.logistic(size=n_rows)
    if missing:
        values[rng.random(values.shape) < missing] = np.nan
    y = np.digitize(signal, np.quantile(signal, np.arange(1, n_classes) / n_classes)) if n_classes else signal
    return Table(values, y, categorical, rng.lognormal(0, 0.5, n_rows) if weighted else None)

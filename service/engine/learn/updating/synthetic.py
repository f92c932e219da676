"""Make up applicants who are like the declined, for an ensemble's update to hold the risk of.

A sum of trees moves everywhere when it moves anywhere. So it is not enough to hold the declined rows of the
table, which may have none.
"""

from collections.abc import Callable

import numpy as np

from service.engine.data.column import Column
from service.engine.data.parsing import UNSEEN
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.tree.nodes import spans

_ROWS = 10_000  # in a generation, and at most in the result
_GENERATIONS = 6
_EVEN = 0.3  # of the mutations


def stored_draws(model: Model) -> Array:
    """Return (rows, inputs), with each input drawn on its own from the distribution that the model stores."""
    rng = np.random.default_rng(0)
    return np.array([rng.choice(values, _ROWS, p=shares) for values, shares in map(_stored, model.columns)]).T


def synthetic_rows(model: Model, values: Array, is_wanted: Callable[[Array, Array], Array]) -> Array:
    """Mutate the rows of `values`, and return the distinct ones that `is_wanted` marks.

    `is_wanted` takes rows and their risks. Each generation descends from the wanted or riskiest rows of the
    last, so even a rare kind is reached.
    """
    rng, found = np.random.default_rng(0), []
    features, cuts = _thresholds(model)
    pools = {at: _pool(model.columns[at], cuts[features == at]) for at in model.predictor.features.tolist()}
    for _ in range(_GENERATIONS):
        rows = values.T.take(rng.integers(len(values), size=_ROWS), axis=1).T
        rates = rng.random(_ROWS) ** 2  # Most rows keep most of their cells, and so their correlations.
        for at, (pool, shares) in pools.items():
            mutated = np.flatnonzero(rng.random(_ROWS) < np.maximum(rates, 1 / len(pools)))
            rows[mutated, at] = rng.choice(pool, len(mutated), p=shares)
        risk = model.predictor.outputs(rows)[:, model.target.positive_index]
        found.append(rows[wanted := is_wanted(rows, risk)])
        if sum(map(len, found)) >= _ROWS:
            break
        values = rows[wanted | (risk >= np.quantile(risk, 0.7))]
    rows = np.ascontiguousarray(np.concatenate(found)[:_ROWS])
    return rows[np.unique(rows.view(f"V{rows.itemsize * rows.shape[1]}"), return_index=True)[1]]


def _stored(column: Column) -> tuple[Array, Array]:
    """Return the values that the column's statistics list, and the share of the rows that each stands for."""
    values, counts = [*range(len(column.levels)), UNSEEN, np.nan], np.array(column.counts, float)
    if column.type != "categorical":
        ranges, others = np.split(counts, [len(counts) - len(column.special) - 1])
        values = [*column.percentiles, *column.special, np.nan]
        counts = np.append(np.full(len(column.percentiles), ranges.sum() / 101), others)
    return np.array(values), counts / counts.sum()


def _thresholds(model: Model) -> tuple[Array, Array]:
    """Return the input and the value of each case in the trees' tests."""
    tests = np.concatenate([tree.tests for tree in model.predictor.trees])
    cuts = [
        tree.cases["value"][spans(tree.tests["first_case"], tree.tests["n_keys"] + tree.tests["n_ranges"])]
        for tree in model.predictor.trees
    ]
    return np.repeat(tests["feature"], tests["n_keys"] + tests["n_ranges"]), np.concatenate(cuts)


def _pool(column: Column, cuts: Array) -> tuple[Array, Array]:
    """Return the values that a cell may mutate to, and their probabilities.

    Some of that is spread evenly, since the statistics forget the declined after updates without them.
    """
    values, shares = _stored(column)
    even = np.unique(np.append(values[shares > 0], cuts[np.isfinite(cuts)]))
    return np.append(values, even), np.append((1 - _EVEN) * shares, np.full(len(even), _EVEN / len(even)))

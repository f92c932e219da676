"""Loss functions, and boosting's raw scores, which are (trees of a round, rows)."""

from collections.abc import Callable

import numpy as np

from service.engine.jit import Array
from service.engine.tree.nodes import Tree

_CALIBRATING_STEPS = 50


def summed_error(outputs: Array, y: Array, weight: Array) -> float:
    """Sum the rows' weighted Brier scores or squared errors. Of two classes, only one is counted."""
    if outputs.shape[1] <= 2:
        errors = (outputs[:, -1] - y) ** 2
    else:
        errors = (outputs**2).sum(axis=1) + 1 - 2 * outputs[np.arange(len(y)), y.astype(np.intp)]
    return float((weight * errors).sum())  # BLAS would round a long product by its number of threads.


def node_errors(held: Tree, output: Array, centre: Array) -> Array:
    """Return the `summed_error` of each node's `output` on its `held` rows, less that of `centre`."""
    shift = output - centre
    errors = shift * (held.nodes["weight"][:, None] * (shift + 2 * centre) - 2 * held.totals)
    return np.asarray(errors.sum(axis=-1) / (2 if len(centre) == 2 else 1))


def first_scores(y: Array, weight: Array, n_classes: int) -> Array:
    if not n_classes:
        return np.array([np.average(y, weights=weight)])
    return scores_of_totals(np.bincount(y.astype(np.intp), weight, n_classes))


def scores_of_totals(totals: Array) -> Array:
    """Return the scores that give each class its share of the `totals`."""
    return as_scores(np.log(np.maximum(totals / totals.sum(), 1e-12)))


def as_scores(logs: Array) -> Array:
    """Turn each class's log-probability into raw scores. Two classes share one, the log-odds."""
    return logs[1:] - logs[:1] if len(logs) == 2 else logs


def outputs(scores: Array, n_classes: int) -> Array:
    """Apply the link to raw scores, giving (rows, classes) or one column, as a predictor does."""
    if n_classes == 2:
        both = np.empty((scores.shape[1], 2))
        with np.errstate(over="ignore"):
            np.reciprocal(1 + np.exp(-scores[0]), out=both[:, 1])
        np.subtract(1, both[:, 1], out=both[:, 0])
        return both
    if not n_classes:
        return np.ascontiguousarray(scores.T)
    odds = np.exp(scores - scores.max(axis=0))  # NumPy's own sum would round a lone row in another order.
    return np.ascontiguousarray((odds / sum(odds)).T)


def calibrating_shift(wanted: Array, mean_outputs: Callable[[Array], Array]) -> Array:
    """Find the shift of the scores that gives the `mean_outputs` the `wanted` scores."""
    shift = np.zeros(len(wanted))
    for _ in range(_CALIBRATING_STEPS):
        step = wanted - as_scores(np.log(np.maximum(mean_outputs(shift), 1e-12)))
        shift += step
        if np.abs(step).max() < 1e-4:
            break
    return shift


def row_losses(scores: Array, y: Array, n_classes: int) -> Array:
    """Return each row's log loss, or for regression its squared error."""
    if not n_classes:
        errors = (scores[0] - y) ** 2
    elif n_classes == 2:
        errors = np.log1p(np.exp(np.minimum(scores[0] * (1 - 2 * y), 700)))
    else:
        errors = -np.log(np.maximum(outputs(scores, n_classes)[np.arange(len(y)), y.astype(np.intp)], 1e-300))
    return np.asarray(errors)

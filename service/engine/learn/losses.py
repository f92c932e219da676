"""How wrong outputs are. Boosting's scores have a row for each tree of a round."""

import numpy as np

from service.engine.jit import Array
from service.engine.tree.counts import NodeCounts

_CALIBRATING_STEPS = 50


def summed_error(outputs: Array, y: Array, weight: Array) -> float:
    """Of each row's Brier score, or the square of its miss. With two classes, just one of them counts."""
    if outputs.shape[1] <= 2:
        errors = (outputs[:, -1] - y) ** 2
    else:
        errors = (outputs**2).sum(axis=1) + 1 - 2 * outputs[np.arange(len(y)), y.astype(np.intp)]
    return float((weight * errors).sum())  # BLAS would round a long product by its number of threads.


def node_errors(held: NodeCounts, output: Array, centre: Array) -> Array:
    """The same, summed over the rows that each node holds, less the error of answering `centre` to them."""
    shift = output - centre
    errors = shift * (held.weight[:, None] * (shift + 2 * centre) - 2 * held.totals)
    return np.asarray(errors.sum(axis=-1) / (2 if len(centre) == 2 else 1))


def first_scores(y: Array, weight: Array, n_classes: int) -> Array:
    if not n_classes:
        return np.array([np.average(y, weights=weight)])
    totals = np.bincount(y.astype(np.intp), weight, n_classes)
    return as_scores(np.log(np.maximum(totals / totals.sum(), 1e-12)))


def as_scores(logs: Array) -> Array:
    """From a log-probability for each class."""
    return logs[1:] - logs[:1] if len(logs) == 2 else logs


def outputs(scores: Array, n_classes: int) -> Array:
    """From `scores` (trees of a round, rows) to what a predictor gives: (rows, classes), or one column."""
    if n_classes == 2:
        both = np.empty((scores.shape[1], 2))
        with np.errstate(over="ignore"):
            np.reciprocal(1 + np.exp(-scores[0]), out=both[:, 1])
        np.subtract(1, both[:, 1], out=both[:, 0])
        return both
    odds = np.exp(scores - scores.max(axis=0)) if n_classes else scores
    return np.ascontiguousarray((odds / odds.sum(axis=0) if n_classes else odds).T)


def calibrating_shift(scores: Array, y: Array, weight: Array, n_classes: int) -> Array:
    """What to add to the scores for each class's mean probability to be its share of the weight."""
    wanted, shift = first_scores(y, weight, n_classes), np.zeros(len(scores))
    for _ in range(_CALIBRATING_STEPS):
        means = np.average(outputs(scores + shift[:, None], n_classes), axis=0, weights=weight)
        step = wanted - as_scores(np.log(np.maximum(means, 1e-12)))
        shift += step
        if np.abs(step).max() < 1e-4:
            break
    return shift


def mean_loss(scores: Array, y: Array, weight: Array, n_classes: int) -> float:
    """Log loss, or squared error."""
    if not n_classes:
        return float(np.average((scores[0] - y) ** 2, weights=weight))
    of_truth = outputs(scores, n_classes)[np.arange(len(y)), y.astype(np.intp)]
    return float(np.average(-np.log(np.maximum(of_truth, 1e-300)), weights=weight))

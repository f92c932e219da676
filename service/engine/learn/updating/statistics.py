"""What every update shares: its result, sums by node, and the test of whether one answer beats another."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from service.engine.jit import Array
from service.engine.learn.grower.nodes import sum_upward
from service.engine.learn.problem import Fit, TrainingProblem
from service.engine.model.card import ModelChange
from service.engine.tree.nodes import Tree

KEEPS = (1.0, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.0)  # that an update chooses among
_JUDGING_SHARE, _FEWEST_ROWS = 0.3, 50


@dataclass(frozen=True, eq=False)
class Updated(Fit):
    keep: float = 1.0
    changes: list[ModelChange] = field(default_factory=list)


class Gain(NamedTuple):
    """A fall in the summed squared error, and its standard error."""

    amount: float
    error: float

    def beyond(self, z: float) -> float:
        return self.amount - z * self.error


def judging_rows(problem: TrainingProblem) -> Array:
    """Return the rows that proposals are made without, and then tested on. A tiny table has none."""
    return problem.held_out(_JUDGING_SHARE, 4) if len(problem.rows) >= _FEWEST_ROWS else problem.rows[:0]


def gain_of(before: Array, after: Array, y: Array, weight: Array) -> Gain:
    """Compare two sets of outputs on rows that neither learned from. All but `weight` are (outputs, rows)."""
    step, middle = after - before, (after + before) / 2
    gains = 2 * (step * (y - middle)).sum(axis=0)
    variance = (weight**2 * gains**2).sum()
    if len(y) > 1:  # Rows that all happen to be good would make any lower risk look certain.
        spread = (middle * step**2).sum(axis=0) - (middle * step).sum(axis=0) ** 2
        variance = max(variance, 4 * (weight**2 * spread).sum())
    return Gain(float((weight * gains).sum()), float(np.sqrt(variance)))


def as_outputs(y: Array, n_classes: int) -> Array:
    """Return labels as the (outputs, rows) of a perfect model."""
    return (y == np.arange(n_classes)[:, None]).astype(float) if n_classes else y[None]


def effective_weights(weight: Array) -> Array:
    """Scale weights so that they add up to the number of equal rows that would be as precise (Kish 1965)."""
    return np.asarray(weight * (weight.sum() / ((weight**2).sum() or 1)))


def summed_upward(tree: Tree, table: Array) -> Array:
    """Return `table` (nodes, k) with each inner node's row the sum of its leaves'."""
    table = np.array(table, float, order="C")
    sum_upward(tree.nodes.view(np.uint8).copy().view(tree.nodes.dtype), np.empty((len(table), 0)), table)
    return table


def node_means(tree: Tree, ends: Array, weight: Array, values: Array) -> tuple[Array, Array]:
    """Return each node's weight, and its (nodes, k) means of `values` (k, rows), or 0 if it is empty."""
    sums = [np.bincount(ends, own, len(tree.nodes)) for own in (weight, *(weight * values))]
    table = summed_upward(tree, np.column_stack(sums))
    return table[:, 0], table[:, 1:] / np.maximum(table[:, :1], 1e-300)

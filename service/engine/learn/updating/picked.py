"""Find where most new applicants were declined. The few with outcomes there were picked, and flatter it."""

from dataclasses import replace

import numpy as np

from service.engine.data.column import Column
from service.engine.data.sample import Sample, weights_of
from service.engine.jit import Array
from service.engine.learn.grower.dataset import build_dataset
from service.engine.learn.grower.grower import BINARY
from service.engine.learn.problem import TrainingProblem
from service.engine.learn.updating.evidence import in_rows, node_means
from service.engine.tree.nodes import Tree
from service.engine.tree.routing import end_nodes

_FEWEST_EXPECTED = 5  # rows, for their absence to mean anything
_LEFT_OUT_BELOW = 0.2  # of the rows that were expected
_REGIONS = {"max_depth": None, "max_leaf_nodes": 32, "min_samples_leaf": 5, "random_state": 0}


def mostly_unlabelled(tree: Tree, ends: Array, everyone: Sample) -> Array:
    """Mark the leaves in which over half of the new rows have no label. `ends` has each row's node."""
    return np.asarray(
        tree.is_leaf & (node_means(tree, ends, weights_of(everyone), everyone.y[None])[1][:, 0] > 0.5)
    )


def left_out(tree: Tree, ends: Array, everyone: Sample, positive: int) -> Array:
    """Mark the risky leaves that have next to no new rows, as when a table lists only the loans made."""
    weight = in_rows(weights_of(everyone))
    expected = tree.nodes["weight"] / tree.nodes["weight"][0] * weight.sum()
    is_scarce = np.bincount(ends, weight, len(expected)) < _LEFT_OUT_BELOW * expected
    is_risky = tree.output[:, positive] > tree.output[0, positive]
    return np.asarray(tree.is_leaf & is_risky & is_scarce & (expected >= _FEWEST_EXPECTED))


def picked_regions(problem: TrainingProblem, everyone: Sample, risk: Array) -> Array:
    """Return each row's region if most rows there have no label, and otherwise -1.

    An ensemble has no leaves of its own to ask. So a small tree learns who has no label, from the inputs and
    from the `risk` by which they were declined.
    """
    if not everyone.y.any():
        return np.full(len(everyone), -1)
    columns = [Column(name="risk", type="numeric"), *problem.columns]
    values = np.vstack([risk, everyone.values.T]).T
    sample = replace(everyone, values=without_unseen(columns, values))
    data = build_dataset(sample.values, columns)
    finder = TrainingProblem(
        columns, problem.target, sample, data, BINARY, _REGIONS, weights_of(sample), None
    )
    grown = finder.grow(finder.grower_params(is_regularised=True, min_decrease=4 / len(sample))).tree
    tree = grown.collapsed(grown.is_leaf)
    ends = end_nodes(tree, sample.values)
    return np.where(mostly_unlabelled(tree, ends, everyone)[ends], ends, -1)


def without_unseen(columns: list[Column], values: Array) -> Array:
    """Return the values with a null for each unseen level, which a grower has no bin for."""
    is_unseen = (values < 0) & [column.type == "categorical" for column in columns]
    return np.asfortranarray(np.where(is_unseen, np.nan, values)) if is_unseen.any() else values

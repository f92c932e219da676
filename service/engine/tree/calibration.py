"""Keep outputs that came from elsewhere, such as a teacher, within what a tree's own rows make plausible."""

from collections.abc import Sequence

import numpy as np

from service.engine.data.column import Column
from service.engine.data.target import Target
from service.engine.jit import Array
from service.engine.tree.estimates import MOST_LEAVES, directions, estimated, made_monotone, observed
from service.engine.tree.nodes import Tree

_Z = 1.96


def wilson(hits: Array, misses: Array, z_squared: Array | float) -> tuple[Array, Array]:
    """Return the ends of Wilson's interval for the share of `hits`."""
    n = hits + misses + 1e-300
    centre, spread = hits + z_squared / 2, np.sqrt(z_squared * (hits * misses / n + z_squared / 4))
    return (centre - spread) / (n + z_squared), (centre + spread) / (n + z_squared)


def plausible(tree: Tree) -> tuple[Array, Array]:
    """Return the 95% interval of each node's mean, or Wilson's of its rate of the second of two classes."""
    mean, n = np.nan_to_num(observed(tree)[:, -1]), np.maximum(tree.nodes["samples"], 1e-9)
    if tree.counts.size:
        low, high = wilson(n * mean, n * np.maximum(1 - mean, 0), _Z**2)
        return np.maximum(low, 0), np.minimum(high, 1)
    radius = np.where(n > 1e-9, _Z * np.sqrt(tree.nodes["impurity"] / np.maximum(n - 1, 1)), np.inf)
    return mean - radius, mean + radius


def calibrated(tree: Tree, columns: Sequence[Column], target: Target, keeps_mean: bool = True) -> Tree:
    """Move the leaves' outputs so that each is `plausible` and, if it `keeps_mean`, so that their mean is the
    training rows' own. Only a monotone constraint can then move one further."""
    weight, (low, high) = tree.nodes["weight"] * tree.is_leaf, plausible(tree)
    values, signs = np.clip(tree.output[:, -1], low, high), directions(columns, target)
    excess = (weight * values).sum() - tree.totals[0, -1]
    room = np.where(weight > 0, values - (low if excess > 0 else high), 0)
    if keeps_mean and (all_room := (weight * room).sum()):
        values -= room * min(excess / all_room, 1)
    tree = tree.with_output(_as_output(values, tree))
    if signs.any() and tree.n_leaves > MOST_LEAVES:
        return estimated(tree, signs)
    return _with_inner_means(made_monotone(tree, signs, target.positive_index or 0) if signs.any() else tree)


def _as_output(values: Array, tree: Tree) -> Array:
    return np.column_stack([1 - values, values]) if tree.counts.size else values[:, None]


def _with_inner_means(tree: Tree) -> Tree:
    """Give each split, in place, the weighted mean of its two children's outputs."""
    weight, lefts = tree.nodes["weight"].tolist(), tree.nodes["first_child"].tolist()
    values = tree.output[:, -1].tolist()
    for node in np.flatnonzero(~tree.is_leaf)[::-1].tolist():
        left = lefts[node]
        gap = values[left + 1] - values[left]
        values[node] = values[left] + gap * weight[left + 1] / (weight[node] or 1)
    tree.output[~tree.is_leaf] = _as_output(np.array(values)[~tree.is_leaf], tree)
    return tree

"""Impurities, gains and importances. Any `class_weight` applies as it did when the splits were chosen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from service.engine.jit import Array
from service.engine.tree.nodes import Tree


def _class_weighted(tree: Tree, class_weight: Array | None) -> Array:
    if class_weight is None or not tree.counts.size:  # A boosted tree's gains are class-weighted already.
        return tree.nodes["weight"]
    return np.asarray(tree.totals @ class_weight)


def class_impurities(tree: Tree, criterion: str, class_weight: Array | None) -> Array:
    """Return each node's Gini impurity, or its entropy in bits."""
    totals = tree.totals if class_weight is None else tree.totals * class_weight
    shares = totals / np.maximum(totals.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    surprise = -np.log2(np.where(shares > 0, shares, 1)) if criterion == "entropy" else 1 - shares
    return np.asarray((shares * surprise).sum(axis=1))


def remeasured(tree: Tree, impurities: Array, changed: Array, class_weight: Array | None) -> Tree:
    """Update the impurity and gain of the `changed` nodes, whose rows or splits have been altered."""
    nodes, weights = tree.nodes.copy(), _class_weighted(tree, class_weight)
    below = np.bincount(tree.parents[1:], (weights * impurities)[1:], len(nodes))
    gains = np.where(tree.is_leaf, 0, impurities - below / np.where(weights > 0, weights, 1))
    nodes["impurity"][changed], nodes["gain"][changed] = impurities[changed], np.maximum(gains[changed], 0)
    return replace(tree, nodes=nodes)


def importances(trees: Sequence[Tree], names: Sequence[str], class_weight: Array | None) -> dict[str, float]:
    """Return each feature's share of all the gain, largest first."""
    gains = np.zeros(len(names))
    for tree in trees:
        inner = ~tree.is_leaf
        amounts = (tree.nodes["gain"] * _class_weighted(tree, class_weight))[inner]
        gains += np.bincount(tree.tests["feature"][tree.nodes["first_test"][inner]], amounts, len(names))
    return ranked(names, gains / (gains.sum() or 1))


def ranked(names: Sequence[str], amounts: Array) -> dict[str, float]:
    return {names[index]: float(amounts[index]) for index in np.argsort(-amounts, kind="stable")}

"""Prunings that compare a subtree with the leaf that could replace it. Each marks the nodes to collapse."""

import math

import numpy as np

from service.engine.jit import Array, kernel
from service.engine.tree.nodes import Tree

_COLLAPSE_SLACK = 1e-3
_TIE = 1e-9


def useless(tree: Tree, totals: Array) -> Array:
    """Subtrees that make as many training errors as one leaf would. C4.5 always removes them."""
    errors = _errors(totals)
    return np.asarray(_over_leaves(tree, errors) >= errors - _COLLAPSE_SLACK)


def pessimistic(tree: Tree, totals: Array) -> Array:
    """Quinlan (1987): half an error is added for each leaf, and a subtree must win by a standard error."""
    weight = totals.sum(axis=1)
    errors = _errors(totals) + 0.5 * (weight > 0)
    below = _over_leaves(tree, errors)
    spread = np.sqrt(below * np.maximum(weight - below, 0) / np.where(weight > 0, weight, 1))
    return np.asarray(errors <= below + spread + _TIE)


def mdl(tree: Tree, totals: Array, n_features: int) -> Array:
    """The subtree that sends itself and the labels in the fewest bits. A node takes one bit. A leaf's
    labels take their Krichevsky-Trofimov code. A split names its feature, and its cut or its subset."""
    lengths = np.empty(len(totals))
    _label_lengths(totals, lengths)
    tests = tree.tests[tree.nodes["first_test"]] if len(tree.tests) else np.zeros(1, tree.tests.dtype)
    cuts = np.where(tests["n_ranges"] == 2, np.log2(np.maximum(tree.nodes["samples"] - 1, 1)), 0)
    subsets = np.where(
        (tests["n_ranges"] == 0) & (tree.nodes["n_children"] == 2), np.maximum(tests["n_keys"] - 2, 0), 0
    )
    return cheapest(tree, 1 + lengths, 1 + math.log2(n_features) + cuts + subsets)


def cheapest(tree: Tree, as_leaf: Array, as_split: Array | float = 0.0) -> Array:
    """The smallest of the subtrees whose nodes cost least in all."""
    to_leaves = np.zeros(len(as_leaf), np.bool_)
    _cheapest(tree.nodes, as_leaf.copy(), as_split + np.zeros(len(as_leaf)), to_leaves)
    return to_leaves


def _errors(totals: Array) -> Array:
    return np.asarray(totals.sum(axis=1) - totals.max(axis=1))


def _over_leaves(tree: Tree, amounts: Array) -> Array:
    """Each node's sum over the leaves below it: its least cost, if no inner node can be a leaf."""
    sums = np.where(tree.is_leaf, amounts, np.inf)
    _cheapest(tree.nodes, sums, np.zeros(len(sums)), np.zeros(len(sums), np.bool_))
    return sums


@kernel
def _cheapest(nodes: Array, costs: Array, as_split: Array, to_leaves: Array) -> None:
    for parent in range(len(nodes) - 1, -1, -1):
        node, below = nodes[parent], as_split[parent]
        for child in range(node.first_child, node.first_child + node.n_children):
            below += costs[child]
        to_leaves[parent] = node.n_children == 0 or costs[parent] <= below + _TIE * abs(below)
        if not to_leaves[parent]:
            costs[parent] = below


@kernel
def _label_lengths(totals: Array, bits: Array) -> None:
    half_classes = totals.shape[1] / 2
    for node in range(len(totals)):
        weight, nats = 0.0, 0.0
        for count in totals[node]:
            weight += count
            nats -= math.lgamma(count + 0.5) - math.lgamma(0.5)
        bits[node] = (nats + math.lgamma(weight + half_classes) - math.lgamma(half_classes)) / math.log(2)

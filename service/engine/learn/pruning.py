"""Choose the nodes to collapse: by training errors, description length, or cost-complexity.

Cost-complexity pruning (Breiman et al. 1984) is on impurity, with `ccp_alpha` on scikit-learn's scale.
"""

import heapq
import math

import numpy as np

from service.engine.jit import Array, allocating_kernel, kernel
from service.engine.learn.grower.grower import GrownTree
from service.engine.learn.grower.state import WEIGHT
from service.engine.tree.nodes import Tree

_COLLAPSE_SLACK = 1e-3
_TIE = 1e-9
_ALPHA_TIE = 1e-10  # relative


def useless(tree: Tree, totals: Array) -> Array:
    """Mark the subtrees that make as many training errors as one leaf. C4.5 always removes them."""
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
    """Prune to the minimum description length. A node takes one bit, a leaf's labels take their
    Krichevsky-Trofimov code, and a split names its feature and its threshold or subset."""
    lengths = np.empty(len(totals))
    _label_lengths(totals, lengths)
    tests = tree.tests[tree.nodes["first_test"]] if len(tree.tests) else np.zeros(1, tree.tests.dtype)
    thresholds = np.where(tests["n_ranges"] == 2, np.log2(np.maximum(tree.nodes["samples"] - 1, 1)), 0)
    subsets = np.where(
        (tests["n_ranges"] == 0) & (tree.nodes["n_children"] == 2), np.maximum(tests["n_keys"] - 2, 0), 0
    )
    return cheapest(tree, 1 + lengths, 1 + math.log2(n_features) + thresholds + subsets)


def cheapest(tree: Tree, as_leaf: Array, as_split: Array | float = 0.0) -> Array:
    """Mark the leaves of the smallest subtree of least cost, given each node's cost as a leaf and a split."""
    to_leaves = np.zeros(len(as_leaf), np.bool_)
    _cheapest(tree.nodes, as_leaf.copy(), as_split + np.zeros(len(as_leaf)), to_leaves)
    return to_leaves


def _errors(totals: Array) -> Array:
    return np.asarray(totals.sum(axis=1) - totals.max(axis=1))


def _over_leaves(tree: Tree, amounts: Array) -> Array:
    """Sum `amounts` over the leaves below each node. That is its least cost, if no split can collapse."""
    sums = np.where(tree.is_leaf, amounts, np.inf)
    _cheapest(tree.nodes, sums, np.zeros(len(sums)), np.zeros(len(sums), np.bool_))
    return sums


@kernel
def _cheapest(nodes: Array, costs: Array, as_split: Array, to_leaves: Array) -> None:
    """Lower `costs` to each subtree's least, and fill `to_leaves`. All arrays are (nodes,)."""
    for parent in range(len(nodes) - 1, -1, -1):
        node, below = nodes[parent], as_split[parent]
        for child in range(node.first_child, node.first_child + node.n_children):
            below += costs[child]
        to_leaves[parent] = node.n_children == 0 or costs[parent] <= below + _TIE * abs(below)
        if not to_leaves[parent]:
            costs[parent] = below


@kernel
def _label_lengths(totals: Array, bits: Array) -> None:
    """Fill `bits` (nodes,) with the code lengths of the labels in `totals` (nodes, classes)."""
    half_classes = totals.shape[1] / 2
    for node in range(len(totals)):
        weight, nats = 0.0, 0.0
        for count in totals[node]:
            weight += count
            nats -= math.lgamma(count + 0.5) - math.lgamma(0.5)
        bits[node] = (nats + math.lgamma(weight + half_classes) - math.lgamma(half_classes)) / math.log(2)


def impurity_decreases(grown: GrownTree) -> Array:
    """Return the impurity that each split removes, as a share of the root's weight."""
    tree = grown.tree
    costs = tree.nodes["impurity"] * grown.sums[:, WEIGHT] / grown.sums[0, WEIGHT]
    below = np.bincount(tree.parents[1:], costs[1:], len(costs))
    return np.where(tree.is_leaf, 0, np.maximum(costs - below, 0))


def critical_alphas(grown: GrownTree, saved: Array) -> Array:
    """Return the least `ccp_alpha` that makes each node a leaf, or removes it; -1 for a leaf."""
    tree = grown.tree
    # Empty branches cost nothing: they hold no rows to overfit.
    n_filled = np.bincount(tree.parents[1:], tree.nodes["samples"][1:] > 0, len(saved))
    added, alphas = np.where(tree.is_leaf, 0, np.maximum(n_filled - 1, 1.0)), np.full(len(saved), -1.0)
    _critical_alphas(tree.parents, saved.copy(), added, np.arange(len(saved)), alphas)
    return alphas


def alpha_cutoffs(ccp_alphas: Array | float) -> Array:
    """Return the critical alpha that a split must exceed to stay. As in scikit-learn, 0 keeps them all."""
    return np.where(np.asarray(ccp_alphas) > 0, ccp_alphas * (1 + _ALPHA_TIE), -0.5)


def path_alphas(alphas: Array) -> Array:
    """Return 0 and each `ccp_alpha` at which the tree shrinks, ascending."""
    ascending = np.unique(np.append(alphas[alphas > 0], 0.0))
    return ascending.compress(np.append(True, ascending[1:] > ascending[:-1] * (1 + _ALPHA_TIE)))


def sum_over_kept(alphas: Array, amounts: Array, ccp_alphas: Array) -> Array:
    """For each `ccp_alpha`, sum `amounts` (nodes, k) over the splits that it keeps."""
    order = np.argsort(-alphas, kind="stable")[: np.count_nonzero(alphas >= 0)]
    sums = np.concatenate([np.zeros_like(amounts[:1]), np.cumsum(amounts[order], axis=0)])
    return np.asarray(sums[np.searchsorted(-alphas[order], -alpha_cutoffs(ccp_alphas))])


@allocating_kernel
def _critical_alphas(parents: Array, saved: Array, added: Array, leader: Array, alphas: Array) -> None:
    """Find the weakest links in n log n. `saved` and `added` (nodes,) are each split's impurity and leaves.

    A split that saves more per leaf than its parent is pruned together with it, so the two are merged.
    `leader` (nodes,) follows the merges, and `alphas` (nodes,) receives the result.
    """
    heap = [(-saved[node] / added[node], node, added[node]) for node in range(len(parents)) if added[node]]
    heapq.heapify(heap)
    while heap:
        rate, node, size = heapq.heappop(heap)
        if size != added[node]:
            continue
        above = parents[node] if node else 0
        while leader[above] != above:
            leader[above] = leader[leader[above]]
            above = leader[above]
        if node == 0 or alphas[above] >= 0:
            alphas[node] = -rate if node == 0 else min(-rate, alphas[above])
        else:
            leader[node] = above
            saved[above] += saved[node]
            added[above] += added[node]
            heapq.heappush(heap, (-saved[above] / added[above], above, added[above]))
    for node in range(len(parents)):
        alphas[node] = alphas[leader[node]]

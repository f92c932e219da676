"""Cost-complexity pruning (Breiman et al. 1984) on impurity, with `ccp_alpha` on scikit-learn's scale."""

import heapq

import numpy as np

from service.engine.jit import Array, allocating_kernel
from service.engine.learn.grower.grower import GrownTree
from service.engine.learn.grower.state import WEIGHT

_TIE = 1e-10  # relative


def savings(grown: GrownTree) -> Array:
    """The impurity that each split removes, as a share of the root's weight."""
    tree = grown.tree
    costs = tree.nodes["impurity"] * grown.sums[:, WEIGHT] / grown.sums[0, WEIGHT]
    below = np.bincount(tree.parents[1:], costs[1:], len(costs))
    return np.where(tree.is_leaf, 0, np.maximum(costs - below, 0))


def critical_alphas(grown: GrownTree, saved: Array) -> Array:
    """The least `ccp_alpha` that makes each node a leaf, or removes it; -1 for a leaf."""
    tree = grown.tree
    # Empty branches cost nothing: they hold no rows to overfit.
    n_filled = np.bincount(tree.parents[1:], tree.nodes["samples"][1:] > 0, len(saved))
    return _critical_alphas(
        tree.parents, saved.copy(), np.where(tree.is_leaf, 0, np.maximum(n_filled - 1, 1.0))
    )


def bars(ccp_alphas: Array | float) -> Array:
    """A split stays if its alpha is above this. As in scikit-learn, 0 keeps even one that saves nothing."""
    return np.where(np.asarray(ccp_alphas) > 0, ccp_alphas * (1 + _TIE), -0.5)


def steps(alphas: Array) -> Array:
    """0, and each `ccp_alpha` at which the tree shrinks, ascending."""
    ascending = np.unique(np.append(alphas[alphas > 0], 0.0))
    return ascending.compress(np.append(True, ascending[1:] > ascending[:-1] * (1 + _TIE)))


def sum_over_kept(alphas: Array, amounts: Array, ccp_alphas: Array) -> Array:
    """For each `ccp_alpha`, the sum of `amounts` (nodes x anything) over the splits that it keeps."""
    order = np.argsort(-alphas, kind="stable")[: np.count_nonzero(alphas >= 0)]
    sums = np.concatenate([np.zeros_like(amounts[:1]), np.cumsum(amounts[order], axis=0)])
    return np.asarray(sums[np.searchsorted(-alphas[order], -bars(ccp_alphas))])


@allocating_kernel
def _critical_alphas(parents: Array, saved: Array, added: Array) -> Array:
    """A split that saves more for each leaf than the one above it stands or falls with that one, so it joins
    its group. Taking the best first settles the whole path in n log n, on a tree of any depth."""
    alphas, leader = np.full(len(parents), -1.0), np.arange(len(parents))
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
    return alphas

"""The inner nodes of a model's trees in the order in which contributions read them: depth first.

Contributions pass every node for every row. Laid out so, that is one sweep through memory, in which a
plain cut needs no look-up and leaves need no turn of their own.
"""

from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, inlined, kernel
from service.engine.jit.intrinsics import LANES
from service.engine.tree.packed import Packed

# `position` is among its siblings, and `exits` counts the subtrees that end here. `threshold` is NaN unless
# the test is a plain cut with the low values first.
_SPLIT = np.dtype(
    [
        ("threshold", "f8"),
        ("share", "f8"),
        *((name, "i4") for name in ("node", "feature", "position", "exits")),
    ],
    align=True,
)
LEAF_MEAN = 2


class Tour(NamedTuple):
    splits: Array
    firsts: Array  # each tree's first split, and one past the last
    leaves: (
        Array  # [output column, split]: the first two children's `leaf_value`, and all children's by share
    )
    points: Array  # rows of LANES points, each followed by a row of their weights over t (1 - t)


def build_tour(packed: Packed, n_features: int) -> Tour:
    n_inner = np.count_nonzero(packed.nodes["n_children"])
    tour = Tour(
        np.zeros(n_inner, _SPLIT),
        np.zeros(len(packed.roots) + 1, np.int64),
        np.zeros((packed.output.shape[1], n_inner, LEAF_MEAN + 1)),
        _quadrature(min(packed.depth, n_features)),
    )
    _order(packed, tour, np.empty((packed.depth + 1, 2), np.int64))
    return tour


def _quadrature(n_players: int) -> Array:
    """With n points the rule is exact for paths that test up to 2n features."""
    roots, weights = np.polynomial.legendre.leggauss(LANES * max(-(-n_players // (2 * LANES)), 1))
    points, scaled = (1 + roots) / 2, 2 * weights / ((1 + roots) * (1 - roots))
    return np.hstack([points.reshape(-1, LANES), scaled.reshape(-1, LANES)]).reshape(-1, LANES)


@kernel
def _order(packed: Packed, tour: Tour, stack: Array) -> None:
    """`stack` holds each open node, and how many of its children have been passed."""
    count = 0
    for tree, root in enumerate(packed.roots):
        node, position, depth = root, 0, 0
        while True:
            if packed.nodes[node].n_children:
                _describe(packed, tour, root, node, position, count)
                stack[depth, 0], stack[depth, 1] = node, 0
                depth, count = depth + 1, count + 1
            while depth and stack[depth - 1, 1] == packed.nodes[stack[depth - 1, 0]].n_children:
                tour.splits[count - 1].exits += 1
                depth -= 1
            if depth == 0:
                break
            position = stack[depth - 1, 1]
            node = packed.nodes[stack[depth - 1, 0]].first_child + position
            stack[depth - 1, 1] += 1
        tour.firsts[tree + 1] = count


@inlined
def _describe(packed: Packed, tour: Tour, root: int, index: int, position: int, at: int) -> None:
    node, split = packed.nodes[index], tour.splits[at]
    test, cases = packed.tests[node.first_test], packed.cases[packed.tests[node.first_test].first_case :]
    is_cut = test.n_keys == 0 and test.n_ranges == 2 and cases[0].child == 0 and cases[1].child == 1
    split.threshold, split.share = cases[0].value if is_cut else np.nan, node.share
    split.node, split.feature, split.position = index, test.feature, position
    for column in range(packed.output.shape[1]):
        for child in range(node.n_children):
            value = leaf_value(packed, root, node.first_child + child, column)
            tour.leaves[column, at, LEAF_MEAN] += packed.nodes[node.first_child + child].share * value
            if child < LEAF_MEAN:
                tour.leaves[column, at, child] = value


@inlined
def leaf_value(packed: Packed, root: int, node: int, column: int) -> float:
    """0 for an inner node. Outputs count from the root's, and so keep their digits where all are near 1e9."""
    is_leaf = packed.nodes[node].n_children == 0
    return packed.output[node, column] - packed.output[root, column] if is_leaf else 0.0

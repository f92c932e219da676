"""Exact path-dependent Shapley values, in one walk of each tree.

If each feature is known with probability t, a tree's expected output is a polynomial in t, and a feature's
Shapley value is the integral over t of what knowing it adds. Gauss-Legendre points give that
integral exactly. At each point the walk only averages and scales by numbers in [0, 1], so no depth loses
precision, and it holds LANES points at a time, so its memory is a few hundred bytes for each level.
"""

from typing import Any, NamedTuple

import numpy as np

from service.engine.jit import Array, allocating_kernel, inlined, kernel
from service.engine.jit.intrinsics import LANES, load, spread, store
from service.engine.tree.nodes import FRACTIONAL
from service.engine.tree.packed import LOGIT, MEAN, SOFTMAX, Packed
from service.engine.tree.routing import branch

# A split whose subtrees are being summed. `cover` is its feature's, from before it. `lift` is how much
# likelier it is to be reached when its parent's feature is known.
_FRAME = np.dtype(
    [("cover", "f8"), ("share", "f8"), ("lift", "f8"), ("route", "i4"), ("feature", "i4")], align=True
)
# A frame's lanes: the chance to reach it; that its feature is known, given that; the output with the feature
# unknown; and what knowing it adds.
_REACH, _KNOWN, _AVERAGE, _GAIN, _SLOTS = range(5)
_TINY = 1e-300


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


class Workspace(NamedTuple):
    frames: Array  # by depth, after one that stands above the root
    slots: Array
    sums: Array  # for each feature, by lane
    covers: Array  # for each feature, the product of the shares at its tests so far; inf off the row's way


@allocating_kernel
def workspace(depth: int, n_features: int) -> Workspace:
    """Lanes start on a cache line: a load that spans two cannot be served from the store before it."""
    n_rows = _SLOTS * (depth + 1) + n_features
    spare = np.zeros((n_rows + 1) * LANES)
    start = -np.int64(spare.ctypes.data) % 64 // 8
    lanes, frames = spare[start : start + n_rows * LANES].reshape(n_rows, LANES), np.empty(depth + 1, _FRAME)
    frames[0].route = FRACTIONAL
    return Workspace(frames, lanes[n_features:], lanes[:n_features], np.ones(n_features))


@inlined
def explained(packed: Packed, output: int) -> tuple[range, int, float]:
    """The trees behind an output's score, their column, and what scales their sum."""
    n_trees = len(packed.roots)
    if packed.link == SOFTMAX:
        return range(output, n_trees, len(packed.base)), 0, 1.0
    if packed.link == LOGIT:
        return range(n_trees), 0, 1.0 if output == 1 else -1.0
    return range(n_trees), output, 1 / n_trees if packed.link == MEAN else 1.0


@inlined
def contribute(packed: Packed, tour: Tour, output: int, row: Array, work: Workspace, out: Array) -> None:
    trees, column, scale = explained(packed, output)
    for feature in range(len(row)):
        store(work.sums, feature, spread(0.0))
    for tree in trees:
        for first in range(0, len(tour.points), 2):
            store(work.slots, _REACH, load(tour.points, first + 1))
            _walk(packed, tour, tree, column, load(tour.points, first), row, work)
    for feature in range(len(row)):
        total = 0.0
        for lane in range(LANES):
            total += work.sums[feature, lane]
        out[feature] = total * scale + 0.0  # The sum turns -0.0 into 0.0.


@inlined
def _walk(packed: Packed, tour: Tour, tree: int, column: int, t: Any, row: Array, work: Workspace) -> None:
    splits = tour.splits[tour.firsts[tree] : tour.firsts[tree + 1]]
    leaves, depth = tour.leaves[column, tour.firsts[tree] :], 0
    for at in range(len(splits)):
        split, value = splits[at], row[np.uint32(splits[at].feature)]
        if (value <= split.threshold) | (value > split.threshold):
            route, feature = int(value > split.threshold), int(split.feature)
            gain = leaves[at, np.uint32(route)] - leaves[at, LEAF_MEAN]
        else:
            route, feature, taken = _ask(packed, packed.roots[tree], split.node, column, row)
            gain = taken - leaves[at, LEAF_MEAN]
        _enter(work, depth, split, route, feature, t)
        depth += 1
        store(work.slots, depth * _SLOTS + _AVERAGE, spread(leaves[at, LEAF_MEAN]))
        store(work.slots, depth * _SLOTS + _GAIN, spread(gain))
        for _ in range(split.exits):
            _leave(work, depth)
            depth -= 1


@inlined
def _ask(packed: Packed, root: int, node: int, column: int, row: Array) -> tuple[int, int, float]:
    """The route, the feature whose test chose it, and the output if the path ends with it."""
    route, _, test = branch(packed.nodes, packed.tests, packed.cases, node, row)
    if route >= 0:
        value = leaf_value(packed, root, packed.nodes[node].first_child + route, column)
    else:
        value = packed.output[node, column] - packed.output[root, column]
    return route, packed.tests[test].feature, value


@inlined
def _enter(work: Workspace, depth: int, split: Any, route: int, feature: int, t: Any) -> None:
    above, frame, at = work.frames[np.uint32(depth)], work.frames[np.uint32(depth + 1)], depth * _SLOTS
    is_taken = above.route == split.position
    if above.route != FRACTIONAL:
        # Arithmetic, since a branch here cannot be predicted. _TINY keeps inf x 0 out of it.
        off_way = 0.0 if is_taken else np.inf
        work.covers[np.uint32(above.feature)] = above.cover * (split.share + _TINY) + off_way
    cover, lift = work.covers[np.uint32(feature)], is_taken - split.share
    frame.cover, frame.share, frame.lift, frame.route, frame.feature = (
        cover,
        split.share,
        lift,
        route,
        feature,
    )
    chance = spread(split.share) + load(work.slots, at + _KNOWN) * spread(lift)
    store(work.slots, at + _SLOTS + _REACH, load(work.slots, at + _REACH) * chance)
    # At a blend it makes no difference whether the feature is known.
    unknown = (spread(1.0) - t) * spread(np.inf if route == FRACTIONAL else cover)
    store(work.slots, at + _SLOTS + _KNOWN, t / (t + unknown))


@inlined
def _leave(work: Workspace, depth: int) -> None:
    """Credit a split's feature, and add the split's output to its parent's sums."""
    frame, slots, at = work.frames[np.uint32(depth)], work.slots, depth * _SLOTS
    known = load(slots, at + _KNOWN)
    gain = known * load(slots, at + _GAIN)
    credit = load(slots, at + _REACH) * (spread(1.0) - known) * gain
    store(work.sums, frame.feature, load(work.sums, frame.feature) + credit)
    work.covers[np.uint32(frame.feature)] = frame.cover
    value, at = load(slots, at + _AVERAGE) + gain, at - _SLOTS
    store(slots, at + _AVERAGE, load(slots, at + _AVERAGE) + spread(frame.share) * value)
    store(slots, at + _GAIN, load(slots, at + _GAIN) + spread(frame.lift) * value)


def base_of(packed: Packed, output: int) -> float:
    """An output's score when no feature is known: the average over the training rows."""
    trees, _, scale = explained(packed, output)
    total = float(np.cumsum(node_means(packed, output)[packed.roots[trees]])[-1])
    if packed.link == LOGIT:
        return float(scale * (packed.base[0] + total))
    return float(packed.base[output] + scale * total)


def node_means(packed: Packed, output: int) -> Array:
    """For each node, the average of the leaves below it."""
    means = np.empty(len(packed.nodes))
    _average(packed, explained(packed, output)[1], means)
    return means


@kernel
def _average(packed: Packed, column: int, means: Array) -> None:
    for index in range(len(packed.nodes) - 1, -1, -1):
        node = packed.nodes[index]
        means[index] = 0.0 if node.n_children else packed.output[index, column]
        for child in range(node.first_child, node.first_child + node.n_children):
            means[index] += packed.nodes[child].share * means[child]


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

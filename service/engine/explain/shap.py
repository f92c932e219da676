"""Contributions: exact path-dependent SHAP values, in one walk of each tree.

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
from service.engine.tree.packed import LOGIT, MEAN, SOFTMAX, Packed, log_odds_of, log_odds_per_unit
from service.engine.tree.routing import branch

# A stack frame is a split whose subtrees are being summed. `cover` is its feature's cover above the split.
# `lift` is how much likelier the split is to be reached when its parent's feature is known.
_FRAME = np.dtype(
    [("cover", "f8"), ("share", "f8"), ("lift", "f8"), ("route", "i4"), ("feature", "i4")], align=True
)
# Each frame has four vectors, with a lane for each point: the chance of reaching the split; the chance that
# its feature is known, once it is reached; its output with the feature unknown; and what knowing it adds.
_REACH, _KNOWN, _AVERAGE, _GAIN, _SLOTS = range(5)
_TINY = 1e-300


# `position` is a split's place among its siblings, and `exits` counts the subtrees that end with it.
# `threshold` is NaN unless the test is a single threshold that sends the low values to the first child.
_SPLIT = np.dtype(
    [
        ("threshold", "f8"),
        ("share", "f8"),
        *((name, "i4") for name in ("node", "feature", "position", "exits")),
    ],
    align=True,
)
_LEAF_MEAN = 2


class Preorder(NamedTuple):
    """The inner nodes, depth first. Each row passes every one, which in this order is one sweep of memory."""

    splits: Array  # (inner nodes,) of `_SPLIT`
    firsts: Array  # (trees + 1,): each tree's first split
    leaves: Array  # (output columns, splits, 3): two children's `_leaf_value`, then all children's mean
    points: Array  # rows of LANES points, each followed by a row of their weights over t (1 - t)


class Workspace(NamedTuple):
    frames: Array  # (depth + 1,): the first stands above the root
    slots: Array  # (frames * _SLOTS, LANES)
    sums: Array  # (features, LANES)
    covers: Array  # (features,): the product of the shares at its tests so far; inf off the row's path


@allocating_kernel
def workspace(depth: int, n_features: int) -> Workspace:
    """Align the vectors to cache lines: a load that spans two cannot be forwarded from an earlier store."""
    n_rows = _SLOTS * (depth + 1) + n_features
    spare = np.zeros((n_rows + 1) * LANES)
    start = -np.int64(spare.ctypes.data) % 64 // 8
    lanes, frames = spare[start : start + n_rows * LANES].reshape(n_rows, LANES), np.empty(depth + 1, _FRAME)
    frames[0].route = FRACTIONAL
    return Workspace(frames, lanes[n_features:], lanes[:n_features], np.ones(n_features))


@inlined
def trees_of_output(packed: Packed, output: int) -> tuple[range, int, float]:
    """Return the trees that add up to an output's score, their output column, and the scale of their sum."""
    n_trees = len(packed.roots)
    if packed.link == SOFTMAX:
        return range(output, n_trees, len(packed.base)), 0, 1.0
    if packed.link == LOGIT:
        return range(n_trees), 0, (2 * output - 1) * log_odds_per_unit(packed.scale)
    return range(n_trees), output, 1 / n_trees if packed.link == MEAN else 1.0


@inlined
def shap_values(
    packed: Packed, layout: Preorder, output: int, row: Array, work: Workspace, out: Array
) -> None:
    """Write the contributions of `row` to `out`. Both are (features,)."""
    trees, column, scale = trees_of_output(packed, output)
    for feature in range(len(row)):
        store(work.sums, feature, spread(0.0))
    for tree in trees:
        for first in range(0, len(layout.points), 2):
            store(work.slots, _REACH, load(layout.points, first + 1))
            _walk(packed, layout, tree, column, load(layout.points, first), row, work)
    for feature in range(len(row)):
        total = 0.0
        for lane in range(LANES):
            total += work.sums[feature, lane]
        out[feature] = total * scale + 0.0  # The sum turns -0.0 into 0.0.


@inlined
def _walk(
    packed: Packed, layout: Preorder, tree: int, column: int, t: Any, row: Array, work: Workspace
) -> None:
    splits = layout.splits[layout.firsts[tree] : layout.firsts[tree + 1]]
    leaves, depth = layout.leaves[column, layout.firsts[tree] :], 0
    for at in range(len(splits)):
        split, value = splits[at], row[np.uint32(splits[at].feature)]
        if (value <= split.threshold) | (value > split.threshold):
            route, feature = int(value > split.threshold), int(split.feature)
            gain = leaves[at, np.uint32(route)] - leaves[at, _LEAF_MEAN]
        else:
            route, feature, taken = _route(packed, packed.roots[tree], split.node, column, row)
            gain = taken - leaves[at, _LEAF_MEAN]
        _enter(work, depth, split, route, feature, t)
        depth += 1
        store(work.slots, depth * _SLOTS + _AVERAGE, spread(leaves[at, _LEAF_MEAN]))
        store(work.slots, depth * _SLOTS + _GAIN, spread(gain))
        for _ in range(split.exits):
            _leave(work, depth)
            depth -= 1


@inlined
def _route(packed: Packed, root: int, node: int, column: int, row: Array) -> tuple[int, int, float]:
    """Return the row's route at any kind of node, the feature that chose it, and the leaf value there."""
    test = packed.nodes[node].first_test
    level, first = row[packed.tests[test].feature], packed.tests[test].first_case
    # Most tests list the levels from 0 on, which spares the search that takes most of the time in `branch`.
    if 0 <= level < packed.tests[test].n_keys and packed.cases[first + int(level)].value == level:
        route = int(packed.cases[first + int(level)].child)
    else:
        route, _, test = branch(packed.nodes, packed.tests, packed.cases, node, row)
    if route >= 0:
        value = _leaf_value(packed, root, packed.nodes[node].first_child + route, column)
    else:
        value = packed.output[node, column] - packed.output[root, column]
    return route, packed.tests[test].feature, value


@inlined
def _enter(work: Workspace, depth: int, split: Any, route: int, feature: int, t: Any) -> None:
    above, frame, at = work.frames[np.uint32(depth)], work.frames[np.uint32(depth + 1)], depth * _SLOTS
    is_taken = above.route == split.position
    if above.route != FRACTIONAL:
        # This is arithmetic, since a branch here would be mispredicted. _TINY keeps inf x 0 out of it.
        off_path = 0.0 if is_taken else np.inf
        work.covers[np.uint32(above.feature)] = above.cover * (split.share + _TINY) + off_path
    cover, lift = work.covers[np.uint32(feature)], is_taken - split.share
    frame.cover, frame.share, frame.lift = cover, split.share, lift
    frame.route, frame.feature = route, feature
    chance = spread(split.share) + load(work.slots, at + _KNOWN) * spread(lift)
    store(work.slots, at + _SLOTS + _REACH, load(work.slots, at + _REACH) * chance)
    # Under fractional routing it makes no difference whether the feature is known.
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


def expected_value(packed: Packed, output: int) -> float:
    """Return an output's score when no feature is known: the average over the training rows."""
    trees, _, scale = trees_of_output(packed, output)
    total = float(np.cumsum(node_means(packed, output)[packed.roots[trees]])[-1])
    if packed.link == LOGIT:
        return (2 * output - 1) * log_odds_of(packed.scale, float(packed.base[0] + total))
    return float(packed.base[output] + scale * total)


def node_means(packed: Packed, output: int) -> Array:
    """Return each node's weighted average of the leaves below it."""
    means = np.empty(len(packed.nodes))
    _average(packed, trees_of_output(packed, output)[1], means)
    return means


@kernel
def _average(packed: Packed, column: int, means: Array) -> None:
    for index in range(len(packed.nodes) - 1, -1, -1):
        node = packed.nodes[index]
        means[index] = 0.0 if node.n_children else packed.output[index, column]
        for child in range(node.first_child, node.first_child + node.n_children):
            means[index] += packed.nodes[child].share * means[child]


def preorder_layout(packed: Packed, n_features: int) -> Preorder:
    n_inner = np.count_nonzero(packed.nodes["n_children"])
    layout = Preorder(
        np.zeros(n_inner, _SPLIT),
        np.zeros(len(packed.roots) + 1, np.int64),
        np.zeros((packed.output.shape[1], n_inner, _LEAF_MEAN + 1)),
        _quadrature(min(packed.depth, n_features)),
    )
    _fill_layout(packed, layout, np.empty((packed.depth + 1, 2), np.int64))
    return layout


def _quadrature(n_players: int) -> Array:
    """Return Gauss-Legendre points and weights. n points are exact for paths that test 2n features."""
    roots, weights = np.polynomial.legendre.leggauss(LANES * max(-(-n_players // (2 * LANES)), 1))
    points, scaled = (1 + roots) / 2, 2 * weights / ((1 + roots) * (1 - roots))
    return np.hstack([points.reshape(-1, LANES), scaled.reshape(-1, LANES)]).reshape(-1, LANES)


@kernel
def _fill_layout(packed: Packed, layout: Preorder, stack: Array) -> None:
    """`stack` is (depth + 1, 2): each open node, and how many of its children have been passed."""
    count = 0
    for tree, root in enumerate(packed.roots):
        node, position, depth = root, 0, 0
        while True:
            if packed.nodes[node].n_children:
                _add_split(packed, layout, root, node, position, count)
                stack[depth, 0], stack[depth, 1] = node, 0
                depth, count = depth + 1, count + 1
            while depth and stack[depth - 1, 1] == packed.nodes[stack[depth - 1, 0]].n_children:
                layout.splits[count - 1].exits += 1
                depth -= 1
            if depth == 0:
                break
            position = stack[depth - 1, 1]
            node = packed.nodes[stack[depth - 1, 0]].first_child + position
            stack[depth - 1, 1] += 1
        layout.firsts[tree + 1] = count


@inlined
def _add_split(packed: Packed, layout: Preorder, root: int, index: int, position: int, at: int) -> None:
    node, split = packed.nodes[index], layout.splits[at]
    test, cases = packed.tests[node.first_test], packed.cases[packed.tests[node.first_test].first_case :]
    is_threshold = test.n_keys == 0 and test.n_ranges == 2 and cases[0].child == 0 and cases[1].child == 1
    split.threshold, split.share = cases[0].value if is_threshold else np.nan, node.share
    split.node, split.feature, split.position = index, test.feature, position
    for column in range(packed.output.shape[1]):
        for child in range(node.n_children):
            value = _leaf_value(packed, root, node.first_child + child, column)
            layout.leaves[column, at, _LEAF_MEAN] += packed.nodes[node.first_child + child].share * value
            if child < _LEAF_MEAN:
                layout.leaves[column, at, child] = value


@inlined
def _leaf_value(packed: Packed, root: int, node: int, column: int) -> float:
    """Return 0 for an inner node. A leaf counts from the root, to keep its digits if all are near 1e9."""
    is_leaf = packed.nodes[node].n_children == 0
    return packed.output[node, column] - packed.output[root, column] if is_leaf else 0.0

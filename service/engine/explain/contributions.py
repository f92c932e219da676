"""Exact path-dependent Shapley values, in one walk of each tree.

If each feature is known with probability t, a tree's expected output is a polynomial in t, and a feature's
Shapley value is the integral over t of what knowing it adds. Gauss-Legendre points give that
integral exactly. At each point the walk only averages and scales by numbers in [0, 1], so no depth loses
precision, and it holds LANES points at a time, so its memory is a few hundred bytes for each level.
"""

from typing import Any, NamedTuple

import numpy as np

from service.engine.explain.tour import LEAF_MEAN, Tour, leaf_value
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

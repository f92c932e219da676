"""Exact path-dependent Shapley values, in one walk of each tree.

If each feature is known with probability t, a tree's expected output is a polynomial in t, and a feature's
Shapley value is the integral over t of what knowing it adds (Owen 1972). Gauss-Legendre points give that
integral exactly. At each point the walk only averages and scales by numbers in [0, 1], so no depth loses
precision, and it holds LANES points at a time, so its memory is a few hundred bytes for each level.
"""

from typing import NamedTuple

import numpy as np

from service.engine.compiled import Array, allocating_kernel, inlined, kernel
from service.engine.explain.lanes import LANES, load, spread, store
from service.engine.tree.nodes import BLEND, STOP
from service.engine.tree.packed import LOGIT, MEAN, SOFTMAX, Packed
from service.engine.tree.predictor import Predictor
from service.engine.tree.routing import branch

# An inner node whose children are being summed. `cover` is its feature's, from before the node.
_FRAME = np.dtype(
    [("child", "i4"), ("end", "i4"), ("taken", "i4"), ("feature", "i4"), ("cover", "f8")], align=True
)
# A frame's lanes: the chance to reach it; that its feature is known, given that; the output with the feature
# unknown; and what knowing it adds.
_REACH, _KNOWN, _AVERAGE, _GAIN, _SLOTS = range(5)
_NO_CHILD, _ANY_CHILD = -1, -2


class Workspace(NamedTuple):
    frames: Array
    slots: Array
    sums: Array  # for each feature, by lane
    covers: Array  # for each feature, the product of the shares at its tests so far; inf off the row's way


def quadrature(predictor: Predictor) -> Array:
    """Rows of LANES points, each followed by a row of their weights over t (1 - t)."""
    n_players = min(predictor.packed.depth, len(predictor.features))
    roots, weights = np.polynomial.legendre.leggauss(LANES * max(-(-n_players // (2 * LANES)), 1))
    points, scaled = (1 + roots) / 2, 2 * weights / ((1 + roots) * (1 - roots))
    return np.hstack([points.reshape(-1, LANES), scaled.reshape(-1, LANES)]).reshape(-1, LANES)


@allocating_kernel
def workspace(depth: int, n_features: int) -> Workspace:
    lanes = _aligned(_SLOTS * (depth + 1) + n_features)
    return Workspace(np.empty(depth + 1, _FRAME), lanes[n_features:], lanes[:n_features], np.ones(n_features))


@allocating_kernel
def _aligned(n_rows: int) -> Array:
    """A load that spans two cache lines cannot be served from the store before it."""
    spare = np.empty((n_rows + 1) * LANES)
    start = np.int64(-np.int64(spare.ctypes.data) % 64 // 8)
    return spare[start : start + n_rows * LANES].reshape(n_rows, LANES)


@inlined
def explained(packed: Packed, output: int) -> tuple[Array, int, float]:
    """The roots of the trees behind an output's score, their column, and what scales their sum."""
    if packed.link == SOFTMAX:
        return packed.roots[output :: len(packed.base)], 0, 1.0
    if packed.link == LOGIT:
        return packed.roots[::1], 0, 1.0 if output == 1 else -1.0
    return packed.roots[::1], output, 1 / len(packed.roots) if packed.link == MEAN else 1.0


@kernel
def contribute(packed: Packed, points: Array, output: int, row: Array, work: Workspace, out: Array) -> None:
    roots, column, scale = explained(packed, output)
    for feature in range(len(row)):
        store(work.sums, feature, spread(0.0))
    for root in roots:
        for first in range(0, len(points) if packed.nodes[root].n_children else 0, 2):
            _walk(packed, root, column, points[first:], row, work)
    for feature in range(len(row)):
        total = 0.0
        for lane in range(LANES):
            total += work.sums[feature, lane]
        out[feature] = total * scale + 0.0  # The sum turns -0.0 into 0.0.


@kernel
def _walk(packed: Packed, root: int, column: int, points: Array, row: Array, work: Workspace) -> None:
    nodes, slots, t, one = packed.nodes, work.slots, load(points, 0), spread(1.0)
    centre = packed.output[root, column]  # Differences keep their digits where all outputs are near 1e9.
    store(slots, _REACH, load(points, 1))
    depth, node = 0, root
    while True:
        frame, at = work.frames[depth], depth * _SLOTS
        route, _, test = branch(nodes, packed.tests, packed.cases, node, row)
        frame.child, frame.feature = nodes[node].first_child, packed.tests[test].feature
        frame.end, frame.cover = frame.child + nodes[node].n_children, work.covers[frame.feature]
        frame.taken = frame.child + route if route >= 0 else _ANY_CHILD if route == BLEND else _NO_CHILD
        store(slots, at + _KNOWN, t / (t + (one - t) * spread(np.inf if route == BLEND else frame.cover)))
        store(slots, at + _AVERAGE, spread(0.0))
        store(slots, at + _GAIN, spread(packed.output[node, column] - centre if route == STOP else 0.0))
        while frame.child == frame.end or nodes[frame.child].n_children == 0:
            if frame.child < frame.end:
                value = spread(packed.output[frame.child, column] - centre)
            else:
                known, gain = load(slots, at + _KNOWN), load(slots, at + _GAIN)
                credit = load(slots, at + _REACH) * known * (one - known) * gain
                store(work.sums, frame.feature, load(work.sums, frame.feature) + credit)
                work.covers[frame.feature] = frame.cover
                if depth == 0:
                    return
                value = load(slots, at + _AVERAGE) + known * gain
                depth -= 1
                frame, at = work.frames[depth], depth * _SLOTS
            share = nodes[frame.child].share
            lift = (frame.child == frame.taken) - share
            store(slots, at + _AVERAGE, load(slots, at + _AVERAGE) + spread(share) * value)
            store(slots, at + _GAIN, load(slots, at + _GAIN) + spread(lift) * value)
            frame.child += 1
        node, share = frame.child, nodes[frame.child].share
        if frame.taken != _ANY_CHILD:
            on_way = (node == frame.taken) & (frame.cover <= 1)
            work.covers[frame.feature] = frame.cover * share if on_way else np.inf
        chance = spread(share) + load(slots, at + _KNOWN) * spread((node == frame.taken) - share)
        store(slots, at + _SLOTS + _REACH, load(slots, at + _REACH) * chance)
        depth += 1


def base_of(packed: Packed, output: int) -> float:
    """An output's score when no feature is known: the average over the training rows."""
    return _base_of(packed, output, np.empty(len(packed.nodes)))


@kernel
def _base_of(packed: Packed, output: int, means: Array) -> float:
    roots, column, scale = explained(packed, output)
    for index in range(len(packed.nodes) - 1, -1, -1):
        node = packed.nodes[index]
        means[index] = 0.0 if node.n_children else packed.output[index, column]
        for child in range(node.first_child, node.first_child + node.n_children):
            means[index] += packed.nodes[child].share * means[child]
    total = 0.0
    for root in roots:
        total += means[root]
    if packed.link == LOGIT:
        return float(scale * (packed.base[0] + total))
    return float(packed.base[output] + scale * total)

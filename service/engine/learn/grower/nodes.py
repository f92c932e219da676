"""A node's life in either grower: opened, drawn features for, queued with its best split, and split."""

import numpy as np

from service.engine.jit import Array, array_view, inlined, kernel, subroutine
from service.engine.jit.hashing import mixed
from service.engine.learn.grower.criteria import add, bounded_mean, fill
from service.engine.learn.grower.state import (
    NO_GAIN,
    NO_SLOT,
    NO_THRESHOLD,
    WEIGHT,
    GrowerParams,
    OpenNode,
    SplitInfo,
    TreeBuffers,
)

SLACK = 1e-6  # J48's, in comparisons of weights, and of gains in bits
ROUNDING = 1e-12  # of a node's squares; nearer gains in MSE are ties


@inlined
def add_root(params: GrowerParams, tree: TreeBuffers) -> None:
    root = tree.open_nodes[0]
    root.seed, root.floor, root.ceiling, root.slot = params.seed, -np.inf, np.inf, NO_SLOT
    tree.progress.n_nodes = tree.progress.n_leaves = 1


@inlined
def is_large_enough(params: GrowerParams, depth: int, rows: float, weight: float) -> bool:
    """Whether the limits on depth and size leave room for a split."""
    return bool(
        depth < params.max_depth
        and rows >= max(params.min_split, 2 * params.min_leaf)
        and weight >= 2 * max(params.min_branch, params.min_weight) - SLACK
    )


@subroutine
def draw_features(node: OpenNode, n_drawn: int, splits: Array, deck: Array) -> None:
    """Mark in `splits` (features,) the next few of the node's own shuffle. `deck` is working space."""
    n_features = len(splits)
    for index in range(n_features):
        splits[index].is_drawn, deck[index] = n_drawn == n_features, index
    last = min(node.n_tried + n_drawn, n_features)
    for i in range(last if n_drawn < n_features else 0):
        other = i + np.int64(mixed(node.seed, -2 - i) % np.uint64(n_features - i))
        deck[i], deck[other] = deck[other], deck[i]
        splits[deck[i]].is_drawn = i >= node.n_tried
    node.n_tried = last


@inlined
def best_feature(splits: Array, tolerance: float) -> int:
    """The first of the features whose `splits` (features,) score best, or -1 if none has a split."""
    chosen, bar = -1, NO_GAIN
    for feature in range(len(splits)):
        if splits[feature].score > bar:
            chosen, bar = feature, splits[feature].score + tolerance
    return chosen


@subroutine
def queue_split(params: GrowerParams, tree: TreeBuffers, index: int, best: SplitInfo) -> bool:
    """End the node's search. If its split gains enough, it is queued, and the caller writes its test."""
    node, gain = tree.open_nodes[index], best.score if params.is_regularised else best.gain
    node.is_open = False
    if not params.scale * gain + params.scale * node.tolerance >= params.min_decrease * tree.sums[0, WEIGHT]:
        return False
    tree.nodes[index].gain = max(params.scale * best.gain / tree.sums[index, WEIGHT], 0.0)
    node.score, node.rank, node.n_fractional = best.score, best.rank, best.n_missing
    heap, hole = tree.queue, tree.progress.n_queued
    tree.progress.n_queued += 1
    while hole and _goes_first(params, tree.open_nodes, index, heap[(hole - 1) // 2]):
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    heap[hole] = index
    return True


@inlined
def _goes_first(params: GrowerParams, nodes: Array, index: int, other: int) -> bool:
    """Without a limit on leaves the newest goes first, which keeps its rows in the processor's cache."""
    if not params.max_leaves:
        return index > other
    score, other_score = nodes[index].score, nodes[other].score
    return bool(score > other_score or (score == other_score and index < other))


@subroutine
def split_next(params: GrowerParams, tree: TreeBuffers) -> int:
    """Take the first node off the queue, give it children, and return it."""
    heap, progress, nodes, index = tree.queue, tree.progress, tree.open_nodes, tree.queue[0]
    progress.n_queued -= 1
    last, hole, below = heap[progress.n_queued], 0, 1
    while below < progress.n_queued:
        below += below + 1 < progress.n_queued and _goes_first(params, nodes, heap[below + 1], heap[below])
        if not _goes_first(params, nodes, heap[below], last):
            break
        heap[hole], hole, below = heap[below], below, 2 * below + 1
    heap[hole], parent = last, nodes[index]
    tree.nodes[index].first_child, tree.nodes[index].n_children = progress.n_nodes, parent.arity
    for number in range(parent.arity):
        child = nodes[progress.n_nodes + number]
        # A node's seed comes from its path alone, so the order of growth changes nothing.
        child.parent, child.depth, child.seed = index, parent.depth + 1, mixed(parent.seed, number)
        child.floor, child.ceiling, child.slot = parent.floor, parent.ceiling, NO_SLOT
    progress.n_nodes += parent.arity
    progress.n_leaves += parent.arity - 1
    return int(index)


@array_view
def children_of(tree: TreeBuffers, index: int) -> Array:
    first = tree.nodes[index].first_child
    return tree.open_nodes[first : first + tree.nodes[index].n_children]


@inlined
def feature_of(tree: TreeBuffers, index: int) -> int:
    return int(np.int64(tree.tests[tree.nodes[index].first_test].feature))


@inlined
def bound_children(params: GrowerParams, tree: TreeBuffers, index: int, sign: float) -> None:
    """Below a monotone threshold, one side stays under the middle of the two means, and the other over it."""
    if sign and tree.open_nodes[index].rank != NO_THRESHOLD:
        first, nodes, middle = tree.nodes[index].first_child, tree.open_nodes, 0.0
        for child in range(first, first + 2):
            middle += bounded_mean(params, nodes[child], tree.sums[child, WEIGHT], tree.sums[child, -1])
        nodes[first + (sign < 0)].ceiling = nodes[first + (sign > 0)].floor = middle / 2


@inlined
def take_slot(tree: TreeBuffers) -> int:
    tree.progress.n_free -= 1
    return int(tree.free_slots[tree.progress.n_free])


@inlined
def release_slot(tree: TreeBuffers, node: OpenNode) -> None:
    if node.slot != NO_SLOT:
        tree.free_slots[tree.progress.n_free], node.slot = node.slot, NO_SLOT
        tree.progress.n_free += 1


@kernel
def sum_upward(nodes: Array, counts: Array, totals: Array) -> None:
    """Make each inner node the sum of its children. The arrays are as in `Tree`."""
    for parent in range(len(nodes) - 1, -1, -1):
        node = nodes[parent]
        if node.n_children:
            node.samples = node.weight = 0.0
            fill(counts[parent], 0.0)
            fill(totals[parent], 0.0)
        for child in range(node.first_child, node.first_child + node.n_children):
            node.samples += nodes[child].samples
            node.weight += nodes[child].weight
            add(counts[parent], counts[child], 1.0)
            add(totals[parent], totals[child], 1.0)

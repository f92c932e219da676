"""The exact grower's loop, compiled because most nodes of a deep tree take less time than a call from Python.

Each round searches the new nodes, chooses their splits, and makes some of those. The splitter's three stages
come as addresses, so this one loop serves every algorithm.
"""

from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, inlined, subroutine, summing_kernel
from service.engine.jit.stages import run
from service.engine.learn.grower import nodes
from service.engine.learn.grower.criteria import add_row, purity_of
from service.engine.learn.grower.partition import DataPartition, ids_of, stats_of
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.grower.split.surrogates import MOST_SURROGATES
from service.engine.learn.grower.state import (
    ENTROPY,
    FINISHED,
    MSE,
    NEEDS_ROOM,
    NEEDS_SEARCH,
    NO_SLOT,
    ROWS,
    SUMS,
    WEIGHT,
    GrowerParams,
    OpenNode,
    Progress,
    Targets,
    TreeBuffers,
)

_ALL_FEATURES = -1  # the last task of a search, which no thread shares
_NODE_COST = 32  # what a node costs a search beyond its rows, in rows
_LEAST_SUBTRACTED = 64  # rows; the histogram of fewer is as quick to build afresh


class Loop(NamedTuple):
    search: int  # the addresses of the splitter's stages
    choose: int
    partition: int
    shared_from: int  # rows. A round with as many goes back to Python, whose threads share its search.
    features: Array
    splits: Array  # as in `Batch`
    deck: Array  # (features,) working space
    xlogx: Array


@subroutine
def advance(
    loop: Loop, params: GrowerParams, tree: TreeBuffers, rows: DataPartition, targets: Targets, _: int
) -> None:
    """Run rounds until the tree is finished or the caller must help, and say which in `progress.status`."""
    progress = tree.progress
    progress.status = NEEDS_ROOM
    while _has_room(params, tree):
        if _choose_splits(loop, params, tree, rows, targets):
            progress.first = progress.last
            if progress.first == progress.n_nodes:
                _make_nodes(loop, params, tree, rows, targets)
            if progress.first == progress.n_nodes:
                progress.status = NEEDS_ROOM if progress.n_queued else FINISHED
                return
            progress.last = min(progress.n_nodes, progress.first + len(loop.splits) - 1)
        n_rows = 0
        for index in range(progress.first, progress.last):
            node = tree.open_nodes[index]
            if node.is_open:
                nodes.draw_features(node, params.n_drawn, loop.splits[index - progress.first], loop.deck)
                n_rows += node.end - node.start + _NODE_COST
        progress.rows_searched += n_rows
        if n_rows >= loop.shared_from:
            progress.status = NEEDS_SEARCH
            return
        run(loop.search, _ALL_FEATURES)


@inlined
def room_needed(params: GrowerParams, progress: Progress) -> tuple[int, int, int]:
    """Nodes, tests and cases: for the tests of the nodes being searched, and then for one more split."""
    n_tests = progress["last"] - progress["first"] + MOST_SURROGATES + 1
    return (
        progress["n_nodes"] + params["most_children"],
        progress["n_tests"] + n_tests,
        progress["n_cases"] + n_tests * params["most_cases"],
    )


@inlined
def _has_room(params: GrowerParams, tree: TreeBuffers) -> bool:
    n_nodes, n_tests, n_cases = room_needed(params, tree.progress)
    return bool(n_nodes <= len(tree.nodes) and n_tests <= len(tree.tests) and n_cases <= len(tree.cases))


@inlined
def _choose_splits(
    loop: Loop, params: GrowerParams, tree: TreeBuffers, rows: DataPartition, targets: Targets
) -> bool:
    """False if a node's drawn features offered no split, and it has others to try."""
    is_done = True
    for index in range(tree.progress.first, tree.progress.last):
        node = tree.open_nodes[index]
        node.is_stale = False
        if node.is_open:
            for column in range(len(loop.features) if index == 0 else 0):
                loop.splits[-1, column] = loop.splits[0, column]
            run(loop.choose, index)
        if node.is_open and node.n_tried < len(loop.features):
            is_done = False
        elif not node.arity and not node.is_counted:
            _make_leaf(params, tree, rows, targets, index)
    return is_done


@inlined
def _make_nodes(
    loop: Loop, params: GrowerParams, tree: TreeBuffers, rows: DataPartition, targets: Targets
) -> None:
    """Make the root, or the children of some queued nodes."""
    progress = tree.progress
    if not progress.n_nodes:
        nodes.add_root(params, tree)
        root = tree.open_nodes[0]
        root.end, root.is_stale = _place_rows(rows, targets), True
        root.slot = nodes.take_slot(tree) if progress.n_free else NO_SLOT
        return _open(params, root, stats_of(rows, root), tree.nodes, tree.sums, 0, loop.xlogx)
    for _ in range(params.splits_per_round):
        while progress.n_queued and progress.n_leaves == params.max_leaves:
            progress.n_queued -= 1
            _make_leaf(params, tree, rows, targets, tree.queue[progress.n_queued])
        if not progress.n_queued:
            break
        node = tree.open_nodes[tree.queue[0]]
        if params.is_fractional:
            progress.positions_needed = node.end + node.n_fractional * min(node.arity, node.end - node.start)
        if not _has_room(params, tree) or progress.positions_needed >= len(rows.sides):
            break
        first, index = progress.n_nodes, nodes.split_next(params, tree)
        run(loop.partition, index)
        for number in range(first, progress.n_nodes):
            child = tree.open_nodes[number]
            _open(params, child, stats_of(rows, child), tree.nodes, tree.sums, number, loop.xlogx)
            tree.open_nodes[first].is_stale |= child.is_open
        nodes.bound_children(params, tree, index, loop.features[nodes.feature_of(tree, index)].sign)
        _pass_histogram(tree, node, nodes.children_of(tree, index))
    return None


@inlined
def _place_rows(rows: DataPartition, targets: Targets) -> int:
    """Give the root the rows that have weight, and count them."""
    count = 0
    for row in range(len(targets.y)):
        is_there = targets.weight[row] > 0
        rows.moved[row], rows.ids[0, count] = count if is_there else INDEX, row
        rows.stats[0, count].weight, rows.stats[0, count].target = targets.weight[row], targets.y[row]
        count += is_there
    return count


@inlined
def _pass_histogram(tree: TreeBuffers, parent: OpenNode, children: Array) -> None:
    """The larger child takes over its parent's histogram, if there is a slot for the smaller's."""
    if parent.slot != NO_SLOT and tree.progress.n_free and parent.end - parent.start >= _LEAST_SUBTRACTED:
        larger = int(children[0].end - children[0].start <= children[1].end - children[1].start)
        if children[larger].is_open:
            children[larger].slot, children[1 - larger].slot = parent.slot, nodes.take_slot(tree)
            parent.slot = NO_SLOT
    nodes.release_slot(tree, parent)


@subroutine
def _open(
    params: GrowerParams, node: OpenNode, stats: Array, written: Array, sums: Array, index: int, xlogx: Array
) -> None:
    """Sum a new node's `stats` (its rows,) into `sums[index]`, and open it if it could be split."""
    if not len(stats):
        return
    if params.criterion == MSE:
        impurity = _sum_targets(node, stats, sums[index])
    else:
        impurity = _sum_classes(params, node, stats, sums, index, xlogx)
    node.weight = sums[index, WEIGHT]
    written[index].impurity = params.scale * impurity / node.weight
    node.is_open = impurity > 0 and nodes.is_large_enough(params, node.depth, len(stats), node.weight)


@inlined
def _sum_targets(node: OpenNode, stats: Array, sums: Array) -> float:
    """They are measured from one of the node's own, so that a large common offset costs no precision."""
    origin = stats[0].target
    weight, amount, squares, weight_squares = _moments(stats, origin)
    node.pivot = origin + amount / weight
    sums[ROWS], sums[WEIGHT], sums[SUMS] = len(stats), weight, amount - weight * (node.pivot - origin)
    error = max(squares - amount * amount / weight, 0.0)
    node.tolerance, node.noise = nodes.ROUNDING * error, error * weight_squares / weight**2
    return error


@summing_kernel
def _moments(stats: Array, origin: float) -> tuple[float, float, float, float]:
    weight = amount = squares = weight_squares = 0.0
    for i in range(len(stats)):
        own, offset = stats[i].weight, stats[i].target - origin
        weight += own
        amount += own * offset
        squares += own * offset * offset
        weight_squares += own * own
    return weight, amount, squares, weight_squares


@inlined
def _sum_classes(
    params: GrowerParams, node: OpenNode, stats: Array, sums: Array, index: int, xlogx: Array
) -> float:
    weight_squares, is_entropy = 0.0, params.criterion == ENTROPY
    for i in range(len(stats)):
        add_row(params.criterion, sums, index, stats[i], 0.0)
        weight_squares += stats[i].weight ** 2
    weight, largest, n_present = sums[index, WEIGHT], 0.0, 0
    for k in range(SUMS, sums.shape[1]):
        largest, n_present = max(largest, sums[index, k]), n_present + (sums[index, k] > 0)
    if n_present < 2 or weight - largest < params.min_minority:
        return 0.0
    impurity = (0.0 if is_entropy else weight) - purity_of(params, sums[index], xlogx)
    node.tolerance = weight * params.class_tolerance
    node.noise = ((n_present - 1) / 2 if is_entropy else impurity / weight) * weight_squares / weight
    return float(max(impurity, 1e-300))


@subroutine
def _make_leaf(
    params: GrowerParams, tree: TreeBuffers, rows: DataPartition, targets: Targets, index: int
) -> None:
    """Count the node's rows now, since fractional rows of later nodes may take their positions."""
    node, counts, totals = tree.open_nodes[index], tree.counts[index], tree.totals[index]
    ids, stats = ids_of(rows, node), stats_of(rows, node)
    node.is_open, node.is_counted = False, True
    nodes.release_slot(tree, node)
    samples = weight = summed = 0.0
    for i in range(len(ids)):
        row = ids[i]
        share = stats[i].weight / targets.weight[row] if params.is_fractional else 1.0
        own = share * targets.population[row] if len(targets.population) else stats[i].weight
        samples, weight = samples + share, weight + own
        if len(targets.leaves):
            targets.leaves[row] = index
        if len(counts):
            counts[np.uint8(stats[i].target)] += share
            totals[np.uint8(stats[i].target)] += own
        else:
            summed += own * stats[i].target
    tree.nodes[index].samples, tree.nodes[index].weight = samples, weight
    if not len(counts):
        totals[0] = summed

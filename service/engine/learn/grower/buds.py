"""A node's life before and after its search: summed, drawn features for, queued, or closed as a leaf."""

import numpy as np

from service.engine.jit import Array, inlined, subroutine, summing_kernel
from service.engine.jit.hashing import mixed
from service.engine.learn.grower.criteria import add_row, score_of
from service.engine.learn.grower.many_way import SLACK
from service.engine.learn.grower.state import (
    BINARY,
    ENTROPY,
    GAIN_RATIO,
    ROWS,
    SQUARES,
    SUMS,
    WEIGHT,
    Growth,
    Record,
)

_ROUNDING = 1e-12  # of a node's squares about its pivot, or of its weight


@inlined
def open_node(growth: Growth, index: int) -> None:
    recipe, node, bud = growth.recipe, growth.built.nodes[index], growth.built.buds[index]
    stats, sums = growth.rows.stats[bud.depth & 1, bud.start : bud.end], growth.built.sums
    bud.histogram, bud.is_prepared = -1, True
    if not len(stats):
        return
    if recipe.criterion == SQUARES:
        impurity = _sum_targets(recipe, bud, stats, sums[index])
    else:
        impurity = _sum_classes(recipe, bud, stats, sums, index, growth.xlogx)
    node.impurity = recipe.scale * impurity / sums[index, WEIGHT]
    bud.is_open = (
        impurity > 0
        and bud.depth < recipe.max_depth
        and len(stats) >= max(recipe.min_split, 2 * recipe.min_leaf)
        and sums[index, WEIGHT] >= 2 * max(recipe.least_branch, recipe.min_weight) - SLACK
    )


@inlined
def _sum_targets(recipe: Record, bud: Record, stats: Array, sums: Array) -> float:
    """Measured from one of the node's own targets, so that a large common offset costs no precision."""
    origin = stats[0].target if recipe.is_centred else 0.0
    weight, amount, squares, weight_squares = _moments(stats, origin)
    bud.pivot = origin + amount / weight if recipe.is_centred else 0.0
    sums[ROWS], sums[WEIGHT], sums[SUMS] = len(stats), weight, amount - weight * (bud.pivot - origin)
    error = max(squares - amount * amount / weight, 0.0)
    bud.tolerance = _ROUNDING * (error if recipe.is_centred else squares)
    bud.noise = error * weight_squares / weight**2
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


@subroutine
def _sum_classes(recipe: Record, bud: Record, stats: Array, sums: Array, index: int, table: Array) -> float:
    weight_squares = 0.0
    for i in range(len(stats)):
        add_row(recipe.criterion, sums, index, stats[i], 0.0)
        weight_squares += stats[i].weight ** 2
    weight, largest, n_present = sums[index, WEIGHT], 0.0, 0
    for k in range(SUMS, sums.shape[1]):
        largest, n_present = max(largest, sums[index, k]), n_present + (sums[index, k] > 0)
    if n_present < 2 or (recipe.style == GAIN_RATIO and weight - largest < SLACK):
        return 0.0
    impurity = (0.0 if recipe.criterion == ENTROPY else weight) - score_of(recipe, sums[index], table)
    bud.tolerance = weight * (SLACK / recipe.scale if recipe.style == GAIN_RATIO else 10 * _ROUNDING)
    bud.noise = (
        ((n_present - 1) / 2 if recipe.criterion == ENTROPY else impurity / weight) * weight_squares / weight
    )
    return float(max(impurity, 1e-300))


@inlined
def close_node(growth: Growth, index: int) -> None:
    built, labels, bud = growth.built, growth.labels, growth.built.buds[index]
    ids, stats = (
        growth.rows.ids[bud.depth & 1, bud.start : bud.end],
        growth.rows.stats[bud.depth & 1, bud.start :],
    )
    bud.is_open, bud.is_closed = False, True
    _count_rows(
        labels,
        ids,
        stats,
        growth.recipe.style != BINARY,
        index,
        built.nodes[index],
        built.counts[index],
        built.totals[index],
    )


@subroutine
def _count_rows(
    labels: Record,
    ids: Array,
    stats: Array,
    may_blend: bool,
    index: int,
    node: Record,
    counts: Array,
    totals: Array,
) -> None:
    samples = weight = summed = 0.0
    for i in range(len(ids)):
        row = ids[i]
        share = stats[i].weight / labels.weight[row] if may_blend else 1.0
        own = share * labels.population[row] if len(labels.population) else stats[i].weight
        samples, weight = samples + share, weight + own
        if len(labels.ends):
            labels.ends[row] = index
        if len(counts):
            counts[np.uint8(stats[i].target)] += share
            totals[np.uint8(stats[i].target)] += own
        else:
            summed += own * stats[i].target
    node.samples, node.weight = samples, weight
    if not len(counts):
        totals[0] = summed


@subroutine
def draw_features(bud: Record, n_drawn: int, candidates: Array, deck: Array) -> None:
    """Mark the next few features of the node's own shuffle."""
    n_features = len(candidates)
    for index in range(n_features):
        candidates[index].is_drawn, deck[index] = n_drawn == n_features, index
    last = min(bud.n_tried + n_drawn, n_features)
    for i in range(last if n_drawn < n_features else 0):
        other = i + np.int64(mixed(bud.seed, -2 - i) % np.uint64(n_features - i))
        deck[i], deck[other] = deck[other], deck[i]
        candidates[deck[i]].is_drawn = i >= bud.n_tried
    bud.n_tried = last


@inlined
def _goes_first(buds: Array, by_merit: bool, node: int, other: int) -> bool:
    """Without a limit on leaves the newest goes first, which keeps its rows in the processor's cache."""
    if not by_merit:
        return node > other
    return bool(
        buds[node].merit > buds[other].merit or (buds[node].merit == buds[other].merit and node < other)
    )


@subroutine
def push(heap: Array, progress: Record, buds: Array, by_merit: bool, node: int) -> None:
    hole = progress.n_waiting
    progress.n_waiting += 1
    while hole and _goes_first(buds, by_merit, node, heap[(hole - 1) // 2]):
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    heap[hole] = node


@subroutine
def pop(heap: Array, progress: Record, buds: Array, by_merit: bool) -> None:
    progress.n_waiting -= 1
    node, hole, child = heap[progress.n_waiting], 0, 1
    while child < progress.n_waiting:
        child += child + 1 < progress.n_waiting and _goes_first(buds, by_merit, heap[child + 1], heap[child])
        if not _goes_first(buds, by_merit, heap[child], node):
            break
        heap[hole], hole, child = heap[child], child, 2 * child + 1
    heap[hole] = node

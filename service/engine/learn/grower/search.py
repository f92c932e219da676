"""Every new node's best split on each of some features. Threads run this on features of their own."""

from service.engine.jit import Array, inlined, kernel
from service.engine.learn.grower.classes import scan_classes
from service.engine.learn.grower.criteria import add, copy, fill
from service.engine.learn.grower.gathering import Gathered, can_be_split, gather
from service.engine.learn.grower.groups import TOGETHER
from service.engine.learn.grower.levels import credibility, cut_levels, has_own_order, measure_levels
from service.engine.learn.grower.many_way import gain_of_groups, least_side_weight, rate_by_ratio
from service.engine.learn.grower.ordered import locate, search_ordered
from service.engine.learn.grower.partition import prepare
from service.engine.learn.grower.state import (
    ABSENT,
    BASE,
    EVERY_VALUE,
    GAIN_RATIO,
    LEFT,
    NO_CUT,
    NO_GAIN,
    TOTAL,
    WEIGHT,
    Growth,
    Record,
    Scratch,
)
from service.engine.learn.grower.subsets import best_subset

_NEAR = 8  # tolerances; cuts this near an earlier feature's are still found, so that ties fall as without it


@kernel
def search(growth: Growth, scratch: Scratch, last_feature: int) -> None:
    """Siblings are searched a few features at a time, while those are still in the cache."""
    progress, buds, first = growth.progress, growth.built.buds, growth.progress.first
    while first < progress.last:
        last = first + 1
        while last < progress.last and buds[last].parent == buds[first].parent:
            last += 1
        for start in range(scratch.first_feature, last_feature, TOGETHER):
            stop = min(start + TOGETHER, last_feature)
            prepare(growth, scratch, first, start, stop)
            for node in range(first, last):
                for feature in range(start, stop if buds[node].is_open else start):
                    best = growth.candidates[node - progress.first, feature]
                    best.gain = best.merit = best.to_beat = NO_GAIN
                    if node and feature > scratch.first_feature:  # The card shows all the root's splits.
                        earlier = growth.candidates[node - progress.first, feature - 1]
                        best.to_beat = max(earlier.to_beat, earlier.merit)
                    is_left_out = growth.ranks.features[feature].is_left_out
                    if best.is_drawn and not (is_left_out and node):
                        _search_feature(growth, scratch, node, feature, best)
                    if is_left_out:
                        best.merit = NO_GAIN
        first = last


@inlined
def _search_feature(growth: Growth, scratch: Scratch, node: int, index: int, best: Record) -> None:
    recipe, bud, feature = growth.recipe, growth.built.buds[node], growth.ranks.features[index]
    vectors, table = scratch.vectors, growth.xlogx
    copy(vectors[TOTAL], growth.built.sums[node])
    best.at, best.cut, best.n_cuts = -1, NO_CUT, 0
    rows = gather(growth, scratch, bud, index, best)
    if not can_be_split(rows):
        return
    sides = growth.code_sides[node - growth.progress.first, feature.first_code :][: feature.n_codes]
    fill(sides, ABSENT)
    if recipe.style == EVERY_VALUE:
        best.gain = best.merit = gain_of_groups(recipe, rows.groups, vectors[TOTAL], table)
    elif recipe.style == GAIN_RATIO:
        _search_as_c45(growth, scratch, node, index, rows, best)
    elif feature.is_ordered:
        best.gain = bar = best.to_beat - _NEAR * bud.tolerance
        search_ordered(growth, scratch, bud, index, rows, sides, best)
        best.gain = best.merit = best.gain if best.gain > bar else NO_GAIN
    else:
        _search_levels(growth, scratch, node, index, rows, sides, best)
    if recipe.is_centred and recipe.l2 and best.gain > 0:  # Report the plain gain, not the one compared.
        left, right = best.left_weight, best.right_weight
        best.gain *= (1 / left + 1 / right) / (1 / (left + recipe.l2) + 1 / (right + recipe.l2))


@inlined
def _search_levels(
    growth: Growth, scratch: Scratch, node: int, index: int, rows: Gathered, sides: Array, best: Record
) -> None:
    recipe, bud, vectors, table = growth.recipe, growth.built.buds[node], scratch.vectors, growth.xlogx
    groups, ranks = rows.groups, rows.ranks
    effects = growth.effects[growth.ranks.features[index].first_code :][: len(sides)]
    trust = credibility(recipe, bud, groups, vectors[TOTAL], table) if recipe.is_cautious else 1.0
    if recipe.orders_once and node == 0:
        measure_levels(groups, ranks, vectors[TOTAL], effects)
        growth.trust[index] = trust
    if recipe.orders_once and (len(groups) == 2 or not has_own_order(trust, growth.trust[index])):
        cut_levels(recipe, bud, groups, ranks, effects, scratch.order, vectors, table, sides, best)
        trust = trust if len(groups) == 2 else growth.trust[index]
    else:
        best_subset(recipe, bud, groups, ranks, scratch.order, vectors, table, sides, best)
    best.merit = best.gain * trust if best.gain > 0 else best.gain


@inlined
def _search_as_c45(
    growth: Growth, scratch: Scratch, node: int, index: int, rows: Gathered, best: Record
) -> None:
    """Each level or special code has a branch of its own, and the ordered values are cut among themselves."""
    recipe, bud, known, numbers = (
        growth.recipe,
        growth.built.buds[node],
        scratch.vectors[BASE],
        scratch.vectors[TOTAL],
    )
    groups, entries = rows.groups, rows.entries
    copy(known, numbers)
    for i in range(len(groups)):
        add(numbers, groups[i], -1.0)
    best.gain = 0.0
    if len(entries):
        fill(scratch.vectors[LEFT], 0.0)
        stats, ids = growth.rows.stats[bud.depth & 1], growth.rows.ids[bud.depth & 1]
        least_gap = growth.ranks.features[index].least_gap
        spacing = growth.ranks.values[index], ids, least_gap, least_side_weight(recipe, numbers)
        scan_classes(recipe, bud, 0.0, entries, stats, scratch.vectors, growth.xlogx, spacing, best)
    else:
        fill(numbers, 0.0)
    rate_by_ratio(recipe, bud, groups, numbers, known, growth.built.sums[node, WEIGHT], growth.xlogx, best)
    if best.at >= 0:
        locate(growth, bud, index, rows, best)

"""Every new node's best split on each of some features. Threads run this on features of their own."""

from typing import NamedTuple

from service.engine.compiled import Array, inlined, kernel
from service.engine.learn.grower.blocks import cut_by_squares, sum_blocks
from service.engine.learn.grower.criteria import add, copy, fill, score_of
from service.engine.learn.grower.cuts import cut_bins, cut_by_classes, try_left
from service.engine.learn.grower.groups import TOGETHER, empty, groups_of_entries, groups_of_histogram, tally
from service.engine.learn.grower.keys import INDEX
from service.engine.learn.grower.levels import credibility, cut_levels, has_own_order, measure_levels
from service.engine.learn.grower.many_way import gain_of_groups, least_side_weight, rate_by_ratio
from service.engine.learn.grower.partition import prepare, sort_late
from service.engine.learn.grower.ranks import MISSING
from service.engine.learn.grower.state import (
    ABSENT,
    BASE,
    EVERY_VALUE,
    GAIN_RATIO,
    LEARNED,
    LEFT,
    NO_CUT,
    NO_GAIN,
    ROWS,
    SQUARES,
    TOTAL,
    WEIGHT,
    Growth,
    Record,
    Scratch,
)
from service.engine.learn.grower.subsets import best_subset, order_groups


@kernel
def search(growth: Growth, scratch: Scratch, last_feature: int) -> None:
    """Siblings are searched a few features at a time, while those are still in the cache."""
    progress, cells, first = growth.progress, growth.built.cells, growth.progress.first
    while first < progress.last:
        last = first + 1
        while last < progress.last and cells[last].parent == cells[first].parent:
            last += 1
        for start in range(scratch.first_feature, last_feature, TOGETHER):
            stop = min(start + TOGETHER, last_feature)
            prepare(growth, scratch, first, start, stop)
            for node in range(first, last):
                for feature in range(start, stop if cells[node].is_open else start):
                    best = growth.candidates[node - progress.first, feature]
                    best.gain = best.merit = NO_GAIN
                    if best.is_drawn:
                        _search_feature(growth, scratch, node, feature, best)
        first = last


class _Rows(NamedTuple):
    """A node's rows in one column: those with codes in groups, and the ordered ones as entries or in bins."""

    groups: Array
    ranks: Array  # of the groups
    entries: Array
    bins: Array
    shift: float  # of the node's pivot from the bins'


@inlined
def _search_feature(growth: Growth, scratch: Scratch, node: int, index: int, best: Record) -> None:
    rules, cell, feature = growth.rules, growth.built.cells[node], growth.ranks.features[index]
    vectors, table = scratch.vectors, growth.xlogx
    copy(vectors[TOTAL], growth.built.sums[node])
    best.at, best.cut, best.n_cuts = -1, NO_CUT, 0
    rows = _gather(growth, scratch, cell, index, best)
    n_ranks = len(rows.groups) + len(rows.bins) + min(len(rows.entries), 1)
    if n_ranks + (len(rows.entries) > 1 and rows.entries[0] >> 32 != rows.entries[-1] >> 32) < 2:
        return
    sides = growth.code_sides[node - growth.progress.first, feature.first_code :][: feature.n_codes]
    fill(sides, ABSENT)
    if rules.style == EVERY_VALUE:
        best.gain = best.merit = gain_of_groups(rules, rows.groups, vectors[TOTAL], table)
    elif rules.style == GAIN_RATIO:
        _search_as_c45(growth, scratch, node, index, rows, best)
    elif feature.is_ordered:
        _search_ordered(growth, scratch, cell, index, rows, sides, best)
        best.merit = best.gain
    else:
        _search_levels(growth, scratch, node, index, rows, sides, best)
    if rules.is_centred and rules.l2 and best.gain > 0:  # Report the plain gain, not the one compared.
        left, right = best.left_weight, best.right_weight
        best.gain *= (1 / left + 1 / right) / (1 / (left + rules.l2) + 1 / (right + rules.l2))


@inlined
def _search_levels(
    growth: Growth, scratch: Scratch, node: int, index: int, rows: _Rows, sides: Array, best: Record
) -> None:
    rules, cell, vectors, table = growth.rules, growth.built.cells[node], scratch.vectors, growth.xlogx
    groups, ranks = rows.groups, rows.ranks
    effects = growth.effects[growth.ranks.features[index].first_code :][: len(sides)]
    trust = credibility(rules, cell, groups, vectors[TOTAL], table) if rules.is_cautious else 1.0
    if rules.orders_once and node == 0:
        measure_levels(groups, ranks, vectors[TOTAL], effects)
        growth.trust[index] = trust
    if rules.orders_once and (len(groups) == 2 or not has_own_order(trust, growth.trust[index])):
        cut_levels(rules, cell, groups, ranks, effects, scratch.order, vectors, table, sides, best)
        trust = trust if len(groups) == 2 else growth.trust[index]
    else:
        best_subset(rules, cell, groups, ranks, scratch.order, vectors, table, sides, best)
    best.merit = best.gain * trust if best.gain > 0 else best.gain


@inlined
def _gather(growth: Growth, scratch: Scratch, cell: Record, index: int, best: Record) -> _Rows:
    """Unless missing values learn a side, they are taken out of the total and counted in `best`."""
    feature, rules = growth.ranks.features[index], growth.rules
    stats, entries = growth.rows.stats[cell.depth & 1], growth.rows.entries[index, cell.start : cell.end]
    groups, ranks, bins, shift = scratch.groups, scratch.group_ranks, scratch.bins[: feature.n_bins], 0.0
    if not feature.is_counted:
        entries = growth.rows.entries[sort_late(growth, scratch, cell, index), cell.start : cell.end]
        count, taken = groups_of_entries(
            rules.criterion, cell, entries, stats, feature.n_codes, groups, ranks
        )
    else:
        if cell.histogram >= 0:
            bins, shift = growth.histograms[cell.histogram][feature.first_bin :][: feature.n_bins], cell.pivot
        else:
            empty(bins)
            ids = growth.rows.ids[cell.depth & 1, cell.start : cell.end]
            tally(rules.criterion, growth.ranks.bins[index], ids, stats[cell.start :], cell.pivot, bins)
        n_grouped = len(bins) if rules.style == EVERY_VALUE else feature.n_codes
        count = groups_of_histogram(rules.criterion, bins[:n_grouped], shift, groups, ranks)
        bins, taken = bins[n_grouped:], len(entries)
    first = best.n_missing = 0
    if rules.missing != LEARNED and count and ranks[0] == MISSING:
        add(scratch.vectors[TOTAL], groups[0], -1.0)
        first, best.n_missing = 1, int(groups[0, ROWS])
    return _Rows(groups[first:count], ranks[first:count], entries[taken:], bins, shift)


@inlined
def _search_ordered(
    growth: Growth, scratch: Scratch, cell: Record, index: int, rows: _Rows, sides: Array, best: Record
) -> None:
    """Scan the ordered values once for each way to place the codes. In order of their means, the codes that
    go left are the first few or the last few."""
    rules, vectors, table, order = growth.rules, scratch.vectors, growth.xlogx, scratch.order
    n_codes = len(rows.groups)
    if n_codes:
        order_groups(rows.groups, vectors, 0.0, order)
    if rules.criterion == SQUARES:
        sum_blocks(rows.entries, growth.rows.stats[cell.depth & 1], cell.pivot, scratch.blocks)
    for placement in range(max(2 * n_codes, 1)):
        first, last = max(placement - n_codes, 0), min(placement, n_codes)
        fill(vectors[LEFT], 0.0)
        copy(vectors[BASE], vectors[TOTAL])
        for i in range(n_codes):
            if first <= i < last:
                add(vectors[LEFT], rows.groups[order[i] & INDEX], 1.0)
            else:
                add(vectors[BASE], rows.groups[order[i] & INDEX], -1.0)
        before = best.gain
        if len(rows.entries):
            _cut_entries(growth, scratch, cell, index, rows.entries, 0.0, best)
        else:
            cut_bins(rules, cell, growth.signs[index], rows.bins, rows.shift, vectors, table, best)
        if best.gain > before:
            _locate(growth, cell, index, rows, best)
        if last - first < n_codes:  # The other codes may stand alone, against every ordered value.
            copy(vectors[LEFT], vectors[BASE])
            if try_left(rules, cell, 0.0, -1, score_of(rules, vectors[TOTAL], table), vectors, table, best):
                best.cut = NO_CUT
        if best.gain > before:
            for i in range(n_codes):
                sides[rows.ranks[order[i] & INDEX]] = not first <= i < last


@inlined
def _search_as_c45(
    growth: Growth, scratch: Scratch, node: int, index: int, rows: _Rows, best: Record
) -> None:
    """Each level or special code has a branch of its own, and the ordered values are cut among themselves."""
    rules, cell, known, numbers = (
        growth.rules,
        growth.built.cells[node],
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
        _cut_entries(growth, scratch, cell, index, entries, least_side_weight(rules, numbers), best)
    else:
        fill(numbers, 0.0)
    rate_by_ratio(rules, cell, groups, numbers, known, growth.built.sums[node, WEIGHT], growth.xlogx, best)
    if best.at >= 0:
        _locate(growth, cell, index, rows, best)


@inlined
def _cut_entries(
    growth: Growth,
    scratch: Scratch,
    cell: Record,
    index: int,
    entries: Array,
    least_weight: float,
    best: Record,
) -> None:
    rules, sign, vectors = growth.rules, growth.signs[index], scratch.vectors
    stats, ids = growth.rows.stats[cell.depth & 1], growth.rows.ids[cell.depth & 1]
    if rules.criterion == SQUARES:
        cut_by_squares(rules, cell, sign, entries, stats, scratch.blocks, vectors, best)
    else:
        values, gap = growth.ranks.values[index], growth.ranks.features[index].least_gap
        cut_by_classes(
            rules, cell, sign, entries, stats, vectors, growth.xlogx, values, ids, gap, least_weight, best
        )


@inlined
def _locate(growth: Growth, cell: Record, index: int, rows: _Rows, best: Record) -> None:
    """From a scan's position to the rank and the values at the cut."""
    ranks = growth.ranks
    if len(rows.entries):
        values, ids = ranks.values[index], growth.rows.ids[cell.depth & 1]
        below, above = rows.entries[best.at], rows.entries[best.at + 1]
        best.cut, best.low, best.high = below >> 32, values[ids[below & INDEX]], values[ids[above & INDEX]]
    else:
        best.cut, step = ranks.features[index].n_codes + best.at, 1
        while not rows.bins[best.at + step, ROWS]:
            step += 1
        best.low, best.high = ranks.highest[index, best.cut], ranks.lowest[index, best.cut + step]

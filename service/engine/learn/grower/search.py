"""Every new node's best split on each of some features. Threads run this on features of their own."""

from service.engine.compiled import Array, inlined, kernel
from service.engine.learn.grower.blocks import cut_by_squares, sum_blocks
from service.engine.learn.grower.criteria import add, copy, fill, score_of
from service.engine.learn.grower.cuts import cut_by_classes, cut_groups, try_left
from service.engine.learn.grower.groups import groups_of_entries, groups_of_histogram, tally
from service.engine.learn.grower.keys import INDEX
from service.engine.learn.grower.many_way import gain_of_groups, least_side_weight, rate_by_ratio
from service.engine.learn.grower.partition import prepare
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
from service.engine.learn.grower.subsets import best_subset, credibility, order_groups


@kernel
def search(growth: Growth, scratch: Scratch, first_feature: int, last_feature: int) -> None:
    progress = growth.progress
    for node in range(progress.first, progress.last):
        prepare(growth, scratch, node, first_feature, last_feature)
        if growth.built.cells[node].is_open:
            for feature in range(first_feature, last_feature):
                best = growth.candidates[node - progress.first, feature]
                best.gain = best.merit = NO_GAIN
                if best.is_drawn:
                    _search_feature(growth, scratch, node, feature, best)


@inlined
def _search_feature(growth: Growth, scratch: Scratch, node: int, index: int, best: Record) -> None:
    rules, cell, feature = growth.rules, growth.built.cells[node], growth.ranks.features[index]
    vectors, table = scratch.vectors, growth.xlogx
    n_groups, entries = _gather(growth, scratch, cell, index)
    copy(vectors[TOTAL], growth.built.sums[node])
    best.at, best.cut, best.n_cuts, best.n_missing = -1, NO_CUT, 0, 0
    first = 0
    if rules.missing != LEARNED and n_groups and scratch.group_ranks[0] == MISSING:
        add(vectors[TOTAL], scratch.groups[0], -1.0)
        first, best.n_missing = 1, int(scratch.groups[0, ROWS])
    groups, ranks = scratch.groups[first:n_groups], scratch.group_ranks[first:n_groups]
    if len(groups) + min(len(entries), 1) + (len(entries) > 1 and entries[0] >> 32 != entries[-1] >> 32) < 2:
        return
    sides = growth.code_sides[node - growth.progress.first, feature.first_code :][: feature.n_codes]
    fill(sides, ABSENT)
    if rules.style == EVERY_VALUE:
        best.gain = best.merit = gain_of_groups(rules, groups, vectors[TOTAL], table)
    elif rules.style == GAIN_RATIO:
        _search_as_c45(growth, scratch, node, index, groups, entries, best)
    elif feature.is_ordered:
        _search_ordered(growth, scratch, cell, index, groups, ranks, entries, sides, best)
        best.merit = best.gain
    else:
        best_subset(rules, cell, groups, ranks, scratch.order, vectors, table, sides, best)
        best.merit = best.gain
        if rules.caution and best.gain > 0:
            best.merit *= credibility(rules, cell, groups, vectors[TOTAL], table)
    if rules.is_centred and rules.l2 and best.gain > 0:  # Report the plain gain, not the one compared.
        left, right = best.left_weight, best.right_weight
        best.gain *= (1 / left + 1 / right) / (1 / (left + rules.l2) + 1 / (right + rules.l2))


@inlined
def _gather(growth: Growth, scratch: Scratch, cell: Record, index: int) -> tuple[int, Array]:
    """Fills the scratch's groups. Returns their number, and the entries that are left ungrouped."""
    feature, criterion = growth.ranks.features[index], growth.rules.criterion
    stats, entries = growth.rows.stats[cell.depth & 1], growth.rows.entries[index, cell.start : cell.end]
    groups, ranks = scratch.groups, scratch.group_ranks
    if not feature.is_counted:
        count, taken = groups_of_entries(criterion, cell, entries, stats, feature.n_codes, groups, ranks)
        return count, entries[taken:]
    if cell.histogram >= 0:
        histogram = growth.histograms[cell.histogram, feature.first_bin :][: feature.n_bins]
    else:
        histogram, ids = (
            scratch.bins[: feature.n_bins],
            growth.rows.ids[cell.depth & 1, cell.start : cell.end],
        )
        tally(criterion, growth.ranks.bins[index], ids, stats[cell.start :], cell.pivot, histogram)
    shift = cell.pivot if cell.histogram >= 0 else 0.0
    return groups_of_histogram(criterion, histogram, shift, cell.histogram < 0, groups, ranks), entries[:0]


@inlined
def _search_ordered(
    growth: Growth,
    scratch: Scratch,
    cell: Record,
    index: int,
    groups: Array,
    ranks: Array,
    entries: Array,
    sides: Array,
    best: Record,
) -> None:
    """Scan the ordered values once for each way to place the codes. In order of their means, the codes that
    go left are the first few or the last few."""
    rules, vectors, table, order = growth.rules, scratch.vectors, growth.xlogx, scratch.order
    n_codes = 0
    while n_codes < len(ranks) and ranks[n_codes] < len(sides):
        n_codes += 1
    if n_codes:
        order_groups(groups[:n_codes], vectors, 0.0, order)
    if rules.criterion == SQUARES:
        sum_blocks(entries, growth.rows.stats[cell.depth & 1], cell.pivot, scratch.blocks)
    for placement in range(max(2 * n_codes, 1)):
        first, last = max(placement - n_codes, 0), min(placement, n_codes)
        fill(vectors[LEFT], 0.0)
        copy(vectors[BASE], vectors[TOTAL])
        for i in range(n_codes):
            if first <= i < last:
                add(vectors[LEFT], groups[order[i] & INDEX], 1.0)
            else:
                add(vectors[BASE], groups[order[i] & INDEX], -1.0)
        before = best.gain
        if len(entries):
            _cut_entries(growth, scratch, cell, index, entries, 0.0, best)
        else:
            cut_groups(rules, cell, growth.signs[index], groups[n_codes:], order[:0], vectors, table, best)
        if best.gain > before:
            _locate(growth, cell, index, ranks[n_codes:], entries, best)
        if last - first < n_codes:  # The other codes may stand alone, against every ordered value.
            copy(vectors[LEFT], vectors[BASE])
            if try_left(rules, cell, 0.0, -1, score_of(rules, vectors[TOTAL], table), vectors, table, best):
                best.cut = NO_CUT
        if best.gain > before:
            for i in range(n_codes):
                sides[ranks[order[i] & INDEX]] = not first <= i < last


@inlined
def _search_as_c45(
    growth: Growth, scratch: Scratch, node: int, index: int, groups: Array, entries: Array, best: Record
) -> None:
    """Each level or special code has a branch of its own, and the ordered values are cut among themselves."""
    rules, cell, known, numbers = (
        growth.rules,
        growth.built.cells[node],
        scratch.vectors[BASE],
        scratch.vectors[TOTAL],
    )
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
        _locate(growth, cell, index, entries, entries, best)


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
        values = growth.ranks.values[index]
        cut_by_classes(
            rules, cell, sign, entries, stats, vectors, growth.xlogx, values, ids, least_weight, best
        )


@inlined
def _locate(growth: Growth, cell: Record, index: int, ranks: Array, entries: Array, best: Record) -> None:
    """From a scan's position to the rank and the values at the cut."""
    if len(entries):
        values, ids = growth.ranks.values[index], growth.rows.ids[cell.depth & 1]
        below, above = entries[best.at], entries[best.at + 1]
        best.cut, best.low, best.high = below >> 32, values[ids[below & INDEX]], values[ids[above & INDEX]]
    else:
        best.cut = ranks[best.at]
        best.low = growth.ranks.highest[index, best.cut]
        best.high = growth.ranks.lowest[index, ranks[best.at + 1]]

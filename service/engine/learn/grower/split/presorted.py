"""Scans of a presorted column, which are most of exact training. They find what trying every threshold would.

Entries are first summed in blocks. The sums bound the gain of any threshold inside a block, and only the few
blocks whose bound reaches the best gain so far are scanned row by row.
"""

from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.jit.intrinsics import AHEAD, prefetch
from service.engine.learn.grower.criteria import (
    Scan,
    add,
    copy,
    is_allowed,
    mse_beats,
    mse_purity,
    purity,
    purity_of,
    record_split,
    term,
    try_split,
    x_log_x,
)
from service.engine.learn.grower.histogram import sum_entries, weights_by_label
from service.engine.learn.grower.presort import prefetch_ahead
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.grower.state import ENTROPY, MSE, ROWS, SUMS, WEIGHT, GrowerParams

BLOCK = 32  # entries, for MSE
NO_GAP = -1
BELOW, DEFAULT, START = range(3)  # the rows of `Entries.sums`

_BLOCK_WEIGHT, _RISE, _FALL = range(3)
_FEWEST_BLOCKS = 8  # The bounds of MSE are too loose to rule out any of fewer.
_FEWEST_CLASS_BLOCKS = 6
_ROWS_A_CLASS = 12  # in a block, at least; a bound costs as much as scanning a few
_FAR_BELOW = 0.4  # of the best gain; under it, the next block is twice as long
_UNCACHED_FROM = 40_000  # rows; those of a smaller node stay in the cache with no prefetch


class Entries(NamedTuple):
    """A node's rows among a presorted column's ordered values."""

    entries: Array  # (listed rows,)
    gap: int  # how many of them are below the default value, if that is ordered and the node has it
    stats: Array  # (positions,)
    ids: Array  # (positions,)
    values: Array  # (rows,)
    sums: Array  # (3, sums) of the rows below the default, of its own, and working space
    blocks: Array  # (blocks, 3) each one's weight, and how far its rows could raise and lower a sum


@inlined
def _part(column: Entries, part: int) -> tuple[Array, Array]:
    """The entries below the default value, or those above it, and their blocks."""
    end = len(column.entries) if column.gap == NO_GAP else column.gap
    if part:
        return column.entries[end:], column.blocks[end // BLOCK :]
    return column.entries[:end], column.blocks


@inlined
def _count_blocks(entries: Array) -> int:
    """The last entry is in none, since no threshold follows it."""
    count = (len(entries) - 1) // BLOCK
    return count if count >= _FEWEST_BLOCKS else 0


@inlined
def sum_blocks(scan: Scan, column: Entries) -> None:
    """MSE's blocks are summed once, for all the scans of a column."""
    for part in range(1 + (column.gap != NO_GAP) if scan.params.criterion == MSE else 0):
        entries, blocks = _part(column, part)
        if _count_blocks(entries):
            _sum_blocks(scan.params, entries, column.stats, scan.node.pivot, blocks)


@subroutine
def sum_part(scan: Scan, column: Entries, part: int, sums: Array) -> None:
    """Fill `sums` (sums,) for the entries below the default value or above it, once blocks are summed."""
    entries, blocks = _part(column, part)
    n_blocks = _count_blocks(entries) if scan.params.criterion == MSE else 0
    sum_entries(scan.params, entries[n_blocks * BLOCK :], column.stats, scan.node.pivot, sums)
    for block in range(n_blocks):
        sums[WEIGHT] += blocks[block, _BLOCK_WEIGHT]
        sums[SUMS] += blocks[block, _RISE] - blocks[block, _FALL]
    sums[ROWS] = len(entries)


@subroutine
def _sum_blocks(params: GrowerParams, entries: Array, stats: Array, pivot: float, blocks: Array) -> None:
    last = len(entries) - 1
    for block in range(_count_blocks(entries)):
        own = entries[block * BLOCK :][:BLOCK]
        if params.has_label_bits:
            of_0, of_1 = weights_by_label(params, own)
            weight, rise, fall = of_0 + of_1, of_1 * (1 - pivot), of_0 * pivot
        else:
            ahead = entries[min(block * BLOCK + AHEAD, last - BLOCK) :]
            weight = amount = size = 0.0
            for i in range(BLOCK):
                if last >= _UNCACHED_FROM:
                    prefetch(stats, ahead[i] & INDEX)
                stat = stats[own[i] & INDEX]
                step = stat.weight * (stat.target - pivot)
                weight, amount, size = weight + stat.weight, amount + step, size + abs(step)
            rise, fall = (size + amount) / 2, (size - amount) / 2
        blocks[block, _BLOCK_WEIGHT], blocks[block, _RISE], blocks[block, _FALL] = weight, rise, fall


@inlined
def scan_entries(scan: Scan, column: Entries, classes: Array | None) -> None:
    """Try each threshold between two values. In `best.at`, the default value counts as one entry."""
    best, gap, at_first = scan.best, column.gap, scan.best.gain
    copy(column.sums[START], scan.left)
    for part in range(1 + (gap != NO_GAP)):
        entries, blocks = _part(column, part)
        if part:
            copy(scan.left, column.sums[START])
            for side in range(2):
                add(scan.left, column.sums[DEFAULT if side else BELOW], 1.0)
                if len(entries) if side else gap:
                    whole = purity_of(scan.params, scan.total, scan.xlogx)
                    try_split(scan, scan.feature.sign, gap - 1 + side, whole)
        before = best.gain
        if classes is not None and scan.params.criterion != MSE:
            _scan_class_blocks(scan, entries, column.stats, classes)
        else:
            _scan_by_mse(scan, entries, column.stats, blocks[: _count_blocks(entries)])
        if part and best.gain > before:
            best.at += gap + 1
    if best.gain > at_first:
        locate(scan, column)


@inlined
def locate(scan: Scan, column: Entries) -> None:
    """From the place where a scan found the best threshold, fill in its rank and the values beside it."""
    scan.best.rank, scan.best.low = _rank_and_value(scan, column, scan.best.at)
    _, scan.best.high = _rank_and_value(scan, column, scan.best.at + 1)


@inlined
def _rank_and_value(scan: Scan, column: Entries, at: int) -> tuple[int, float]:
    if at == column.gap:
        return scan.feature.default_rank, column.values[scan.feature.default_row]
    entry = column.entries[at - (0 <= column.gap < at)]
    return entry >> 32, column.values[column.ids[entry & INDEX]]


@subroutine
def _scan_by_mse(scan: Scan, entries: Array, stats: Array, blocks: Array) -> None:
    l2, tolerance, pivot, sign = scan.params.l2, scan.node.tolerance, scan.node.pivot, scan.feature.sign
    whole_amount, whole_weight = scan.total[SUMS], scan.total[WEIGHT] + 2 * l2
    whole = whole_amount**2 / (scan.total[WEIGHT] + l2)
    bar = whole + scan.best.gain + tolerance
    bar = max(bar, _best_between_blocks(scan, entries, blocks, bar) - 2 * tolerance)
    next_weight, next_amount = scan.left[WEIGHT] + l2, scan.left[SUMS]
    for block in range(len(blocks) + 1):
        weight, amount, first, last = next_weight, next_amount, block * BLOCK, len(entries) - 1
        if block < len(blocks):
            lowest, highest = amount - blocks[block, _FALL], amount + blocks[block, _RISE]
            last = first + BLOCK
            next_weight, next_amount = weight + blocks[block, _BLOCK_WEIGHT], highest - blocks[block, _FALL]
            most, other_most = max(-lowest, highest), max(whole_amount - lowest, highest - whole_amount)
            other_weight = max(whole_weight - next_weight, 1e-300)
            could_win = weight == 0 or mse_beats(bar, most, weight, other_most, other_weight)
            if not could_win or entries[first] >> 32 == entries[last] >> 32:
                continue
        own = entries[first : last + 1]
        for i in range(len(own) - 1):
            stat = stats[own[i] & INDEX]
            weight += stat.weight
            amount += stat.weight * (stat.target - pivot)
            if (
                mse_beats(bar, amount, weight, whole_amount - amount, whole_weight - weight)
                and own[i] >> 32 != own[i + 1] >> 32
                and is_allowed(scan, sign, scan.left[ROWS] + first + i + 1, weight - l2, amount)
            ):
                both = mse_purity(amount, weight, whole_amount, whole_weight)
                record_split(scan, both - whole, first + i, weight - l2)
                bar = both + tolerance


@inlined
def _best_between_blocks(scan: Scan, entries: Array, blocks: Array, bar: float) -> float:
    l2, sign = scan.params.l2, scan.feature.sign
    whole_amount, whole_weight = scan.total[SUMS], scan.total[WEIGHT] + 2 * l2
    weight, amount = scan.left[WEIGHT] + l2, scan.left[SUMS]
    for block in range(len(blocks)):
        weight, end = weight + blocks[block, _BLOCK_WEIGHT], (block + 1) * BLOCK
        amount = amount + blocks[block, _RISE] - blocks[block, _FALL]
        if (
            mse_beats(bar, amount, weight, whole_amount - amount, whole_weight - weight)
            and entries[end - 1] >> 32 != entries[end] >> 32
            and is_allowed(scan, sign, scan.left[ROWS] + end, weight - l2, amount)
        ):
            bar = mse_purity(amount, weight, whole_amount, whole_weight)
    return bar


@subroutine
def _scan_class_blocks(scan: Scan, entries: Array, stats: Array, classes: Array) -> None:
    """Blocks grow while their bounds are far below the best gain, and halve when one is above it."""
    best, block, first, last = scan.best, classes[2], 0, len(entries) - 1
    size = least = _ROWS_A_CLASS * (len(block) - SUMS)
    while first < last:
        own, before = entries[first : first + size + 1], best.gain
        if last >= _FEWEST_CLASS_BLOCKS * least:
            sum_entries(scan.params, own[:-1], stats, scan.node.pivot, block)
            most = _most_gain(scan, block) if own[0] >> 32 != own[-1] >> 32 else -np.inf
            if most <= before:
                add(scan.left, block, 1.0)
                first, size = first + size, 2 * size if most < _FAR_BELOW * before else size
                continue
            if size > least:
                size //= 2
                continue
        else:
            own = entries
        scan_by_classes(scan, own, stats, classes, None)
        if best.gain > before:
            best.at += first
        first += len(own) - 1


@inlined
def _most_gain(scan: Scan, block: Array) -> float:
    """A gain is a sum over classes. Each one's part is convex in its weight on the left and the left's whole
    weight, so it is greatest at a corner: with none or all of its rows in the block, and of the others'."""
    left, total, gain = scan.left, scan.total, 0.0
    for k in range(SUMS, len(left)):
        most = -np.inf
        for own in (0.0, block[k]):
            for others in (0.0, block[WEIGHT] - block[k]):
                amount, weight = left[k] + own, left[WEIGHT] + own + others
                other_side = _class_purity(scan, total[k] - amount, total[WEIGHT] - weight)
                most = max(most, _class_purity(scan, amount, weight) + other_side)
        gain += most - _class_purity(scan, total[k], total[WEIGHT])
    return gain


@inlined
def _class_purity(scan: Scan, amount: float, weight: float) -> float:
    """One class's part of a side's purity."""
    if weight <= 0:
        return 0.0
    if scan.params.criterion == ENTROPY:
        return x_log_x(amount, scan.xlogx) - amount * x_log_x(weight, scan.xlogx) / weight
    return float(amount * amount / (weight + scan.params.l2))


@subroutine
def scan_by_classes(
    scan: Scan, entries: Array, stats: Array, classes: Array, spacing: tuple[Array, Array, float] | None
) -> None:
    """Moving a row changes one class's term on each side, so many classes cost no more than two.
    C4.5 gives a `spacing`: the column's values, the row at each position, and the least weight of a side."""
    params, best, left, total, xlogx = scan.params, scan.best, scan.left, scan.total, scan.xlogx
    criterion, whole = params.criterion, purity_of(params, total, xlogx)
    terms, other_terms = classes[0], classes[1]
    weight, summed, other_summed, afresh_below = left[WEIGHT], 0.0, 0.0, 2 * total[WEIGHT]
    for i in range(len(entries) - 1):
        if total[WEIGHT] - weight < afresh_below:
            # The right side's sum shrinks, and would be left with the rounding errors of its large past.
            summed, other_summed, afresh_below = 0.0, 0.0, (total[WEIGHT] - weight) / 2
            for k in range(SUMS, len(left)):
                terms[k] = term(criterion, left[k], xlogx)
                other_terms[k] = term(criterion, total[k] - left[k], xlogx)
                summed, other_summed = summed + terms[k], other_summed + other_terms[k]
        prefetch_ahead(stats, entries, i)
        stat = stats[entries[i] & INDEX]
        k = SUMS + (int(stat.target) & INDEX)
        weight += stat.weight
        left[k] += stat.weight
        own, other = term(criterion, left[k], xlogx), term(criterion, total[k] - left[k], xlogx)
        summed, other_summed = summed + (own - terms[k]), other_summed + (other - other_terms[k])
        terms[k], other_terms[k] = own, other
        other_weight = total[WEIGHT] - weight
        if entries[i] >> 32 == entries[i + 1] >> 32:
            continue
        if spacing is not None:
            values, ids, least_weight = spacing
            low, high = values[ids[entries[i] & INDEX]], values[ids[entries[i + 1] & INDEX]]
            if min(weight, other_weight) < least_weight or low + scan.feature.least_gap >= high:
                continue
            best.n_thresholds += 1
        both = purity(params, weight, summed, xlogx) + purity(params, other_weight, other_summed, xlogx)
        is_better = both - whole > best.gain + scan.node.tolerance
        if is_better and is_allowed(scan, scan.feature.sign, left[ROWS] + i + 1, weight, left[-1]):
            record_split(scan, both - whole, i, weight)
    left[ROWS], left[WEIGHT] = left[ROWS] + len(entries) - 1, weight

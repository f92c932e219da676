"""The scan for entropy, and for the Gini of many classes. As in `blocks`, bounds rule out most rows."""

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.criteria import add, is_allowed, note, score, score_of, term, x_log_x
from service.engine.learn.grower.groups import sum_entries
from service.engine.learn.grower.keys import INDEX
from service.engine.learn.grower.machine import AHEAD, prefetch
from service.engine.learn.grower.state import (
    ENTROPY,
    LEFT,
    NEXT_BLOCK,
    OTHER_TERMS,
    ROWS,
    SUMS,
    TERMS,
    TOTAL,
    WEIGHT,
    Record,
)

_ROWS_A_CLASS = 12  # in a block, at least; a bound costs as much as scanning a few
_FEWEST_BLOCKS = 6
_FAR_BELOW = 0.4  # of the best gain; under it, the next block is twice as long


@subroutine
def cut_by_classes(
    recipe: Record,
    bud: Record,
    sign: float,
    entries: Array,
    stats: Array,
    vectors: Array,
    table: Array,
    best: Record,
) -> None:
    left, block, total = vectors[LEFT], vectors[NEXT_BLOCK], vectors[TOTAL]
    size = least = _ROWS_A_CLASS * (len(left) - SUMS)
    first, last = 0, len(entries) - 1
    while first < last:
        own, before = entries[first : first + size + 1], best.gain
        if last >= _FEWEST_BLOCKS * least:
            sum_entries(recipe, own[:-1], stats, bud.pivot, block)
            most = _most_gain(recipe, left, block, total, table) if own[0] >> 32 != own[-1] >> 32 else -np.inf
            if most <= before:
                add(left, block, 1.0)
                first, size = first + size, 2 * size if most < _FAR_BELOW * before else size
                continue
            if size > least:
                size //= 2
                continue
        else:
            own = entries
        scan_classes(recipe, bud, sign, own, stats, vectors, table, None, best)
        if best.gain > before:
            best.at += first
        first += len(own) - 1


@inlined
def _most_gain(recipe: Record, left: Array, block: Array, total: Array, table: Array) -> float:
    """A gain is a sum over classes. Each one's part is convex in its weight on the left and the left's whole
    weight, so it is greatest at a corner: with none or all of its rows in the block, and of the others'."""
    gain, whole = 0.0, total[WEIGHT]
    for k in range(SUMS, len(left)):
        most = -np.inf
        for own in (0.0, block[k]):
            for others in (0.0, block[WEIGHT] - block[k]):
                amount, weight = left[k] + own, left[WEIGHT] + own + others
                other_side = _part(recipe, total[k] - amount, whole - weight, table)
                most = max(most, _part(recipe, amount, weight, table) + other_side)
        gain += most - _part(recipe, total[k], whole, table)
    return gain


@inlined
def _part(recipe: Record, amount: float, weight: float, table: Array) -> float:
    """One class's part of a side's `score`."""
    if weight <= 0:
        return 0.0
    if recipe.criterion == ENTROPY:
        return x_log_x(amount, table) - amount * x_log_x(weight, table) / weight
    return float(amount * amount / (weight + recipe.l2))


@subroutine
def scan_classes(
    recipe: Record,
    bud: Record,
    sign: float,
    entries: Array,
    stats: Array,
    vectors: Array,
    table: Array,
    spacing: tuple[Array, Array, float, float] | None,
    best: Record,
) -> None:
    """Moving a row changes one class's term on each side, so many classes cost no more than two.

    C4.5 gives a `spacing`: the values, their rows, the least gap at a cut, and the least weight of a side.
    """
    left, total, terms, other_terms = vectors[LEFT], vectors[TOTAL], vectors[TERMS], vectors[OTHER_TERMS]
    criterion, whole = recipe.criterion, score_of(recipe, total, table)
    weight, summed, other_summed, afresh_below = left[WEIGHT], 0.0, 0.0, 2 * total[WEIGHT]
    for i in range(len(entries) - 1):
        if total[WEIGHT] - weight < afresh_below:
            # The right side's sum shrinks, and would be left with the rounding errors of its large past.
            summed, other_summed, afresh_below = 0.0, 0.0, (total[WEIGHT] - weight) / 2
            for k in range(SUMS, len(left)):
                terms[k] = term(criterion, left[k], table)
                other_terms[k] = term(criterion, total[k] - left[k], table)
                summed, other_summed = summed + terms[k], other_summed + other_terms[k]
        prefetch(stats, entries[min(i + AHEAD, len(entries) - 1) & INDEX] & INDEX)
        stat = stats[entries[i] & INDEX]
        k = SUMS + (int(stat.target) & INDEX)
        weight += stat.weight
        left[k] += stat.weight
        own, other = term(criterion, left[k], table), term(criterion, total[k] - left[k], table)
        summed, other_summed = summed + (own - terms[k]), other_summed + (other - other_terms[k])
        terms[k], other_terms[k] = own, other
        other_weight = total[WEIGHT] - weight
        if entries[i] >> 32 == entries[i + 1] >> 32:
            continue
        if spacing is not None:
            values, ids, least_gap, least_weight = spacing
            if min(weight, other_weight) < least_weight:
                continue
            if values[ids[entries[i] & INDEX]] + least_gap >= values[ids[entries[i + 1] & INDEX]]:
                continue
            best.n_cuts += 1
        gain = score(recipe, weight, summed, table) + score(recipe, other_weight, other_summed, table) - whole
        if gain > best.gain + bud.tolerance and is_allowed(
            recipe, bud, sign, left[ROWS] + i + 1, weight, left[-1], total
        ):
            note(best, gain, i, weight, total)
    left[ROWS], left[WEIGHT] = left[ROWS] + len(entries) - 1, weight

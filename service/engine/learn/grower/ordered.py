"""The best cut of a column's ordered values, with its codes on whichever sides suit it."""

from service.engine.jit import Array, inlined
from service.engine.learn.grower.blocks import BLOCK, cut_by_squares, sum_blocks
from service.engine.learn.grower.classes import cut_by_classes
from service.engine.learn.grower.criteria import add, copy, fill, score_of
from service.engine.learn.grower.cuts import cut_bins, try_left
from service.engine.learn.grower.gathering import Gathered
from service.engine.learn.grower.keys import INDEX
from service.engine.learn.grower.state import (
    BASE,
    BELOW,
    BULK,
    LEFT,
    NO_CUT,
    ROWS,
    SQUARES,
    START,
    TOTAL,
    Growth,
    Record,
    Scratch,
)
from service.engine.learn.grower.subsets import order_groups


@inlined
def search_ordered(
    growth: Growth, scratch: Scratch, bud: Record, index: int, rows: Gathered, sides: Array, best: Record
) -> None:
    """Scan the ordered values once for each way to place the codes. In order of their means, the codes that
    go left are the first few or the last few."""
    recipe, vectors, table, order = growth.recipe, scratch.vectors, growth.xlogx, scratch.order
    n_codes, whole = len(rows.groups), score_of(recipe, vectors[TOTAL], table)
    if n_codes:
        order_groups(rows.groups, vectors, 0.0, order)
    for part in range(1 + (rows.gap >= 0) if recipe.criterion == SQUARES else 0):
        entries, blocks = _part(rows, scratch, part)
        sum_blocks(recipe, entries, growth.rows.stats[bud.depth & 1], bud.pivot, blocks)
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
            _cut_entries(growth, scratch, bud, index, rows, whole, best)
        else:
            cut_bins(recipe, bud, growth.signs[index], rows.bins, rows.shift, vectors, table, best)
        if best.gain > before:
            locate(growth, bud, index, rows, best)
        if last - first < n_codes:  # The other codes may stand alone, against every ordered value.
            copy(vectors[LEFT], vectors[BASE])
            if try_left(recipe, bud, 0.0, -1, whole, vectors, table, best):
                best.cut = NO_CUT
        if best.gain > before:
            for i in range(n_codes):
                sides[rows.ranks[order[i] & INDEX]] = not first <= i < last


@inlined
def _part(rows: Gathered, scratch: Scratch, part: int) -> tuple[Array, Array]:
    """The entries below the bulk, or those above it, and their blocks."""
    end = rows.gap if rows.gap >= 0 else len(rows.entries)
    return (
        (rows.entries[end:], scratch.blocks[end // BLOCK :]) if part else (rows.entries[:end], scratch.blocks)
    )


@inlined
def _cut_entries(
    growth: Growth, scratch: Scratch, bud: Record, index: int, rows: Gathered, whole: float, best: Record
) -> None:
    """In `best.at`, the bulk counts as one entry."""
    recipe, sign, vectors, table = growth.recipe, growth.signs[index], scratch.vectors, growth.xlogx
    stats = growth.rows.stats[bud.depth & 1]
    copy(vectors[START], vectors[LEFT])
    for part in range(1 + (rows.gap >= 0)):
        entries, blocks = _part(rows, scratch, part)
        if part:
            copy(vectors[LEFT], vectors[START])
            for side in range(2):
                add(vectors[LEFT], vectors[BULK if side else BELOW], 1.0)
                if len(entries) if side else rows.gap:
                    try_left(recipe, bud, sign, rows.gap - 1 + side, whole, vectors, table, best)
        before = best.gain
        if recipe.criterion == SQUARES:
            cut_by_squares(recipe, bud, sign, entries, stats, blocks, vectors, best)
        else:
            cut_by_classes(recipe, bud, sign, entries, stats, vectors, table, best)
        if part and best.gain > before:
            best.at += rows.gap + 1


@inlined
def locate(growth: Growth, bud: Record, index: int, rows: Gathered, best: Record) -> None:
    """From a scan's position to the rank and the values at the cut."""
    ranks = growth.ranks
    if len(rows.entries):
        best.cut, best.low = _rank_and_value(growth, bud, index, rows, best.at)
        _, best.high = _rank_and_value(growth, bud, index, rows, best.at + 1)
    else:
        best.cut, step = ranks.features[index].n_codes + best.at, 1
        while not rows.bins[best.at + step, ROWS]:
            step += 1
        best.low, best.high = ranks.highest[index, best.cut], ranks.lowest[index, best.cut + step]


@inlined
def _rank_and_value(growth: Growth, bud: Record, index: int, rows: Gathered, at: int) -> tuple[int, float]:
    feature, values = growth.ranks.features[index], growth.ranks.values[index]
    if at == rows.gap:
        return feature.bulk, values[feature.bulk_row]
    entry = rows.entries[at - (0 <= rows.gap < at)]
    return entry >> 32, values[growth.rows.ids[bud.depth & 1, entry & INDEX]]

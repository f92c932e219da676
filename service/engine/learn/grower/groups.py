"""A node's rows summed by rank: a counted column's histogram, or the codes that lead a sorted one."""

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.criteria import add, add_row, copy, fill
from service.engine.learn.grower.flags import class_weights
from service.engine.learn.grower.keys import INDEX
from service.engine.learn.grower.machine import LANES, add_lanes
from service.engine.learn.grower.state import ROWS, SQUARES, SUMS, WEIGHT, Record

TOGETHER = 4  # columns; their histograms fit in the first-level cache


@inlined
def empty(histogram: Array) -> None:
    fill(histogram.reshape(histogram.size), 0.0)  # As one row, the loop takes several numbers at once.


@inlined
def subtract(histogram: Array, part: Array) -> None:
    add(histogram.reshape(histogram.size), part.reshape(part.size), -1.0)


@subroutine
def tally(criterion: int, bins: Array, ids: Array, stats: Array, pivot: float, histogram: Array) -> None:
    if criterion == SQUARES:
        for i in range(len(ids)):
            weight = stats[i].weight
            add_lanes(histogram, bins[ids[i]] * LANES, (1.0, weight, weight * (stats[i].target - pivot)))
    else:
        for i in range(len(ids)):
            add_row(criterion, histogram, bins[ids[i]], stats[i], pivot)


@subroutine
def tally_together(bins: Array, firsts: Array, ids: Array, stats: Array, histograms: Array) -> None:
    """Several columns' sums in one pass, which reads each row once. `firsts` are their first bins."""
    starts = (firsts[0] & INDEX, firsts[1] & INDEX, firsts[2] & INDEX, firsts[3] & INDEX)
    for i in range(len(ids)):
        row, sums = ids[i], (1.0, stats[i].weight, stats[i].weight * stats[i].target)
        for column in range(TOGETHER):
            add_lanes(histograms, (starts[column] + bins[column, row]) * LANES, sums)


@subroutine
def sum_entries(recipe: Record, entries: Array, stats: Array, pivot: float, sums: Array) -> None:
    fill(sums, 0.0)
    weight = amount = 0.0
    if recipe.is_flagged:
        of_0, of_1 = class_weights(recipe, entries)
        weight, amount = of_0 + of_1, of_1 * (1 - pivot) - of_0 * pivot
        if recipe.criterion != SQUARES:
            sums[SUMS], sums[SUMS + 1] = of_0, of_1
    elif recipe.criterion == SQUARES:
        for i in range(len(entries)):
            stat = stats[entries[i] & INDEX]
            weight, amount = weight + stat.weight, amount + stat.weight * (stat.target - pivot)
    else:
        for i in range(len(entries)):
            stat = stats[entries[i] & INDEX]
            weight += stat.weight
            sums[SUMS + (int(stat.target) & INDEX)] += stat.weight
    sums[ROWS], sums[WEIGHT] = len(entries), weight
    if recipe.criterion == SQUARES:
        sums[SUMS] = amount


@subroutine
def groups_of_histogram(criterion: int, histogram: Array, shift: float, groups: Array, ranks: Array) -> int:
    """The bins that have rows, measured from a pivot that is higher by `shift`."""
    count = 0
    for rank in range(len(histogram)):
        if histogram[rank, ROWS]:
            copy(groups[count], histogram[rank])
            if criterion == SQUARES:
                groups[count, SUMS] -= shift * groups[count, WEIGHT]
            ranks[count] = rank
            count += 1
    return count


@inlined
def groups_of_entries(
    criterion: int, bud: Record, entries: Array, stats: Array, n_codes: int, groups: Array, ranks: Array
) -> tuple[int, int]:
    """How many groups the leading codes make, and how many entries they take."""
    count = taken = 0
    while taken < len(entries) and entries[taken] >> 32 < n_codes:
        if count == 0 or ranks[count - 1] != entries[taken] >> 32:
            fill(groups[count], 0.0)
            ranks[count] = entries[taken] >> 32
            count += 1
        add_row(criterion, groups, count - 1, stats[entries[taken] & INDEX], bud.pivot)
        taken += 1
    return count, taken

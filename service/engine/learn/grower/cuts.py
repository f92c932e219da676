"""The scans that find a column's best cut. Each starts from what `vectors[LEFT]` holds, and notes in `best`
only a cut that beats it by more than rounding could, so the lowest of equal cuts wins."""

from service.engine.compiled import Array, inlined, kernel
from service.engine.learn.grower.criteria import (
    add,
    beats,
    is_allowed,
    note,
    score,
    score_of,
    score_of_rest,
    term,
)
from service.engine.learn.grower.keys import INDEX
from service.engine.learn.grower.machine import AHEAD, prefetch
from service.engine.learn.grower.state import (
    GAIN_RATIO,
    LEFT,
    OTHER_TERMS,
    ROWS,
    SQUARES,
    SUMS,
    TERMS,
    TOTAL,
    WEIGHT,
    Record,
)


@kernel
def cut_by_classes(
    rules: Record,
    cell: Record,
    sign: float,
    entries: Array,
    stats: Array,
    vectors: Array,
    table: Array,
    values: Array,
    ids: Array,
    least_gap: float,
    least_weight: float,
    best: Record,
) -> None:
    """Moving a row changes one class's term on each side, so many classes cost no more than two."""
    left, total, terms, other_terms = vectors[LEFT], vectors[TOTAL], vectors[TERMS], vectors[OTHER_TERMS]
    criterion, whole = rules.criterion, score_of(rules, total, table)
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
        if entries[i] >> 32 == entries[i + 1] >> 32 or min(weight, other_weight) < least_weight:
            continue
        if rules.style == GAIN_RATIO:
            if values[ids[entries[i] & INDEX]] + least_gap >= values[ids[entries[i + 1] & INDEX]]:
                continue
            best.n_cuts += 1
        gain = score(rules, weight, summed, table) + score(rules, other_weight, other_summed, table) - whole
        if gain > best.gain + cell.tolerance and is_allowed(
            rules, cell, sign, left[ROWS] + i + 1, weight, left[-1], total
        ):
            note(best, gain, i, weight, total)


@inlined
def try_left(
    rules: Record,
    cell: Record,
    sign: float,
    at: int,
    whole: float,
    vectors: Array,
    table: Array,
    best: Record,
) -> bool:
    """Try the split whose left side is `vectors[LEFT]`."""
    left, total = vectors[LEFT], vectors[TOTAL]
    gain = score_of(rules, left, table) + score_of_rest(rules, left, total, table) - whole
    if gain > best.gain + cell.tolerance and is_allowed(
        rules, cell, sign, left[ROWS], left[WEIGHT], left[-1], total
    ):
        note(best, gain, at, left[WEIGHT], total)
        return True
    return False


@kernel
def cut_bins(
    rules: Record,
    cell: Record,
    sign: float,
    bins: Array,
    shift: float,
    vectors: Array,
    table: Array,
    best: Record,
) -> None:
    """`bins` are measured from a pivot that is lower than the node's by `shift`."""
    left, total, last = vectors[LEFT], vectors[TOTAL], len(bins) - 1
    while last > 0 and not bins[last, ROWS]:
        last -= 1
    whole = score_of(rules, total, table)
    if rules.criterion != SQUARES:
        for i in range(last):
            if bins[i, ROWS]:
                add(left, bins[i], 1.0)
                try_left(rules, cell, sign, i, whole, vectors, table, best)
        return
    whole_sum, whole_weight, bar = (
        total[SUMS],
        total[WEIGHT] + 2 * rules.l2,
        whole + best.gain + cell.tolerance,
    )
    rows, weight, amount = left[ROWS], left[WEIGHT] + rules.l2, left[SUMS]
    for i in range(last):
        rows, weight = rows + bins[i, ROWS], weight + bins[i, WEIGHT]
        amount += bins[i, SUMS] - shift * bins[i, WEIGHT]
        if (
            beats(bar, amount**2, weight, (whole_sum - amount) ** 2, whole_weight - weight)
            and bins[i, ROWS]
            and is_allowed(rules, cell, sign, rows, weight - rules.l2, amount, total)
        ):
            gain = amount**2 / weight + (whole_sum - amount) ** 2 / (whole_weight - weight) - whole
            note(best, gain, i, weight - rules.l2, total)
            bar = whole + gain + cell.tolerance

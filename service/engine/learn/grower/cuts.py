"""Try one split, or every cut between bins. Like all scans, these start from what `vectors[LEFT]` holds,
and note in `best` only a cut that beats it by more than rounding could, so the lowest of equal cuts wins."""

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.criteria import add, beats, is_allowed, note, score_of, score_of_rest
from service.engine.learn.grower.state import LEFT, ROWS, SQUARES, SUMS, TOTAL, WEIGHT, Record


@inlined
def try_left(
    recipe: Record,
    bud: Record,
    sign: float,
    at: int,
    whole: float,
    vectors: Array,
    table: Array,
    best: Record,
) -> bool:
    """Try the split whose left side is `vectors[LEFT]`."""
    left, total = vectors[LEFT], vectors[TOTAL]
    gain = score_of(recipe, left, table) + score_of_rest(recipe, left, total, table) - whole
    if gain > best.gain + bud.tolerance and is_allowed(
        recipe, bud, sign, left[ROWS], left[WEIGHT], left[-1], total
    ):
        note(best, gain, at, left[WEIGHT], total)
        return True
    return False


@subroutine
def cut_bins(
    recipe: Record,
    bud: Record,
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
    whole = score_of(recipe, total, table)
    if recipe.criterion != SQUARES:
        for i in range(last):
            if bins[i, ROWS]:
                add(left, bins[i], 1.0)
                try_left(recipe, bud, sign, i, whole, vectors, table, best)
        return
    whole_sum, whole_weight, bar = (
        total[SUMS],
        total[WEIGHT] + 2 * recipe.l2,
        whole + best.gain + bud.tolerance,
    )
    rows, weight, amount = left[ROWS], left[WEIGHT] + recipe.l2, left[SUMS]
    for i in range(last):
        rows, weight = rows + bins[i, ROWS], weight + bins[i, WEIGHT]
        amount += bins[i, SUMS] - shift * bins[i, WEIGHT]
        if (
            beats(bar, amount**2, weight, (whole_sum - amount) ** 2, whole_weight - weight)
            and bins[i, ROWS]
            and is_allowed(recipe, bud, sign, rows, weight - recipe.l2, amount, total)
        ):
            gain = amount**2 / weight + (whole_sum - amount) ** 2 / (whole_weight - weight) - whole
            note(best, gain, i, weight - recipe.l2, total)
            bar = whole + gain + bud.tolerance

"""The scan for one sum a row, which is most of all training. It finds the same cut as trying every one would.

Entries are first summed in blocks. The sums bound the gain of any cut inside a block, and only the few blocks
whose bound reaches the best cut between blocks are then scanned row by row.
"""

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.criteria import beats, is_allowed, note
from service.engine.learn.grower.flags import class_weights
from service.engine.learn.grower.keys import INDEX
from service.engine.learn.grower.machine import AHEAD, UNCACHED_FROM, prefetch
from service.engine.learn.grower.state import LEFT, ROWS, SUMS, TOTAL, WEIGHT, Record

BLOCK = 32
_FEWEST_BLOCKS = 8  # Bounds are too loose to rule out any of fewer.
_BLOCK_WEIGHT, _RISE, _FALL = range(3)


@inlined
def _count_blocks(entries: Array) -> int:
    """The last entry is in none, since no cut follows it."""
    count = (len(entries) - 1) // BLOCK
    return count if count >= _FEWEST_BLOCKS else 0


@subroutine
def sum_blocks(recipe: Record, entries: Array, stats: Array, pivot: float, blocks: Array) -> None:
    last = len(entries) - 1
    for block in range(_count_blocks(entries)):
        if recipe.is_flagged:
            of_0, of_1 = class_weights(recipe, entries[block * BLOCK :][:BLOCK])
            blocks[block, _BLOCK_WEIGHT] = of_0 + of_1
            blocks[block, _RISE], blocks[block, _FALL] = of_1 * (1 - pivot), of_0 * pivot
            continue
        own, ahead = entries[block * BLOCK :], entries[min(block * BLOCK + AHEAD, last - BLOCK) :]
        weight = amount = size = 0.0
        for i in range(BLOCK):
            if last >= UNCACHED_FROM:
                prefetch(stats, ahead[i] & INDEX)
            stat = stats[own[i] & INDEX]
            step = stat.weight * (stat.target - pivot)
            weight, amount, size = weight + stat.weight, amount + step, size + abs(step)
        blocks[block, _BLOCK_WEIGHT] = weight
        blocks[block, _RISE], blocks[block, _FALL] = (size + amount) / 2, (size - amount) / 2


@subroutine
def cut_by_squares(
    recipe: Record,
    bud: Record,
    sign: float,
    entries: Array,
    stats: Array,
    blocks: Array,
    vectors: Array,
    best: Record,
) -> None:
    left, total = vectors[LEFT], vectors[TOTAL]
    whole_sum, whole_weight = total[SUMS], total[WEIGHT] + 2 * recipe.l2
    whole = whole_sum**2 / (total[WEIGHT] + recipe.l2)
    n_blocks, bar = _count_blocks(entries), whole + best.gain + bud.tolerance
    bar = max(
        bar,
        _best_between_blocks(recipe, bud, sign, entries, blocks[:n_blocks], vectors, bar) - 2 * bud.tolerance,
    )
    before, before_sum = left[WEIGHT] + recipe.l2, left[SUMS]
    for block in range(n_blocks + 1):
        weight, amount, first, last = before, before_sum, block * BLOCK, len(entries) - 1
        if block < n_blocks:
            lowest, highest, last = (
                amount - blocks[block, _FALL],
                amount + blocks[block, _RISE],
                first + BLOCK,
            )
            before, before_sum = weight + blocks[block, _BLOCK_WEIGHT], highest - blocks[block, _FALL]
            most, other_most = max(-lowest, highest), max(whole_sum - lowest, highest - whole_sum)
            could_win = weight == 0 or beats(
                bar, most**2, weight, other_most**2, max(whole_weight - before, 1e-300)
            )
            if not could_win or entries[first] >> 32 == entries[last] >> 32:
                continue
        own = entries[first : last + 1]
        for i in range(len(own) - 1):
            stat = stats[own[i] & INDEX]
            weight += stat.weight
            amount += stat.weight * (stat.target - bud.pivot)
            if (
                beats(bar, amount**2, weight, (whole_sum - amount) ** 2, whole_weight - weight)
                and own[i] >> 32 != own[i + 1] >> 32
                and is_allowed(
                    recipe, bud, sign, left[ROWS] + first + i + 1, weight - recipe.l2, amount, total
                )
            ):
                score = amount**2 / weight + (whole_sum - amount) ** 2 / (whole_weight - weight)
                note(best, score - whole, first + i, weight - recipe.l2, total)
                bar = score + bud.tolerance


@inlined
def _best_between_blocks(
    recipe: Record, bud: Record, sign: float, entries: Array, blocks: Array, vectors: Array, bar: float
) -> float:
    left, total = vectors[LEFT], vectors[TOTAL]
    whole_sum, whole_weight = total[SUMS], total[WEIGHT] + 2 * recipe.l2
    weight, amount = left[WEIGHT] + recipe.l2, left[SUMS]
    for block in range(len(blocks)):
        weight, amount = (
            weight + blocks[block, _BLOCK_WEIGHT],
            amount + blocks[block, _RISE] - blocks[block, _FALL],
        )
        end = (block + 1) * BLOCK
        if (
            beats(bar, amount**2, weight, (whole_sum - amount) ** 2, whole_weight - weight)
            and entries[end - 1] >> 32 != entries[end] >> 32
            and is_allowed(recipe, bud, sign, left[ROWS] + end, weight - recipe.l2, amount, total)
        ):
            bar = amount**2 / weight + (whole_sum - amount) ** 2 / (whole_weight - weight)
    return bar

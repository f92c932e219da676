"""What a split gains, and whether it is allowed. Gains are sums over rows, not averages."""

import numpy as np

from service.engine.jit import Array, inlined
from service.engine.learn.grower.state import ENTROPY, ROWS, SQUARES, SUMS, WEIGHT, Record


@inlined
def x_log_x(x: float, table: Array) -> float:
    whole = np.uint64(max(x, 0.0))
    if whole == x and whole < len(table):
        return float(table[whole])
    return float(x * np.log(x)) if x > 0 else 0.0


@inlined
def term(criterion: int, amount: float, table: Array) -> float:
    return x_log_x(amount, table) if criterion == ENTROPY else amount * amount


@inlined
def score(recipe: Record, weight: float, terms: float, table: Array) -> float:
    """A side's purity, from its summed terms. A split gains its sides' scores less the whole's."""
    if recipe.criterion == ENTROPY:
        return terms - x_log_x(weight, table)
    return float(terms / (weight + recipe.l2))


@inlined
def score_of(recipe: Record, sums: Array, table: Array) -> float:
    terms = 0.0
    for k in range(SUMS, len(sums)):
        terms += term(recipe.criterion, sums[k], table)
    return score(recipe, sums[WEIGHT], terms, table)


@inlined
def score_of_rest(recipe: Record, part: Array, total: Array, table: Array) -> float:
    terms = 0.0
    for k in range(SUMS, len(part)):
        terms += term(recipe.criterion, total[k] - part[k], table)
    return score(recipe, total[WEIGHT] - part[WEIGHT], terms, table)


@inlined
def beats(bar: float, squared: float, weight: float, other_squared: float, other_weight: float) -> bool:
    """Whether two sides score above the bar; cross-multiplied, to spare the divisions."""
    return squared * other_weight + other_squared * weight > bar * weight * other_weight


@inlined
def mean_of(recipe: Record, bud: Record, weight: float, amount: float) -> float:
    """The mean target, or the last class's share, held within the node's monotone bounds."""
    return float(min(max(bud.pivot + amount / (weight + recipe.l2), bud.floor), bud.ceiling))


@inlined
def is_allowed(
    recipe: Record, bud: Record, sign: float, rows: float, weight: float, amount: float, total: Array
) -> bool:
    """`rows`, `weight` and `amount` (the last of the sums) are the left side's."""
    rest = total[WEIGHT] - weight
    if min(rows, total[ROWS] - rows) < recipe.min_leaf or min(weight, rest) <= recipe.min_weight:
        return False
    if sign == 0 and bud.floor == -np.inf and bud.ceiling == np.inf:
        return True
    left, right = mean_of(recipe, bud, weight, amount), mean_of(recipe, bud, rest, total[-1] - amount)
    return left != right and (right - left) * sign >= 0


@inlined
def note(best: Record, gain: float, at: int, weight: float, total: Array) -> None:
    best.gain, best.at = gain, at
    best.left_weight, best.right_weight = weight, total[WEIGHT] - weight


@inlined
def add_row(criterion: int, sums: Array, index: int, stat: Record, pivot: float) -> None:
    sums[index, ROWS] += 1.0
    sums[index, WEIGHT] += stat.weight
    if criterion == SQUARES:
        sums[index, SUMS] += stat.weight * (stat.target - pivot)
    else:
        sums[index, SUMS + np.uint8(stat.target)] += stat.weight


@inlined
def add(sums: Array, other: Array, times: float) -> None:
    for k in range(len(sums)):
        sums[k] += times * other[k]


@inlined
def copy(sums: Array, other: Array) -> None:
    for k in range(len(sums)):
        sums[k] = other[k]


@inlined
def fill(array: Array, value: float) -> None:
    for k in range(len(array)):
        array[k] = value

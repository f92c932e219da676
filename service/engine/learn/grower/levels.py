"""Cautious splits of a category, whose levels would otherwise let a tree fit noise."""

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.criteria import add, fill, score_of
from service.engine.learn.grower.cuts import try_left
from service.engine.learn.grower.keys import INDEX, order_key, sort_order
from service.engine.learn.grower.many_way import gain_of_groups
from service.engine.learn.grower.ranks import MISSING
from service.engine.learn.grower.state import LEFT, NO_GAIN, ROWS, SUMS, TOTAL, WEIGHT, Record

SMOOTHING = 2.0  # rows at the node's own mean, that each level's mean is taken with
_RARE_BELOW = 3  # rows
_CLEARER = 0.3


@subroutine
def measure_levels(groups: Array, ranks: Array, total: Array, effects: Array) -> None:
    """Each level's smoothed mean, less the mean of all. Rare levels share one, unless all are rare."""
    mean, prior = total[-1] / total[WEIGHT], SMOOTHING * total[WEIGHT] / total[ROWS]
    rare_rows = rare_weight = rare_sum = 0.0
    for i in range(len(groups)):
        if groups[i, ROWS] < _RARE_BELOW:
            rare_rows, rare_weight = rare_rows + groups[i, ROWS], rare_weight + groups[i, WEIGHT]
            rare_sum += groups[i, -1]
    fill(effects, (rare_sum - mean * rare_weight) / (rare_weight + prior))
    for i in range(len(groups)):
        if groups[i, ROWS] >= _RARE_BELOW or rare_rows == total[ROWS]:
            effects[ranks[i]] = (groups[i, -1] - mean * groups[i, WEIGHT]) / (groups[i, WEIGHT] + prior)


@subroutine
def cut_levels(
    recipe: Record,
    bud: Record,
    groups: Array,
    ranks: Array,
    effects: Array,
    order: Array,
    vectors: Array,
    table: Array,
    sides: Array,
    best: Record,
) -> None:
    """The best cut of the levels in the order of their effects, which also places those that are not here."""
    for i in range(len(groups)):
        order[i] = order_key(effects[ranks[i]], i)
    sort_order(order, len(groups))
    fill(vectors[LEFT], 0.0)
    whole = score_of(recipe, vectors[TOTAL], table)
    for i in range(len(groups) - 1):
        add(vectors[LEFT], groups[order[i] & INDEX], 1.0)
        if order[i] | INDEX != order[i + 1] | INDEX:
            try_left(recipe, bud, 0.0, i, whole, vectors, table, best)
    if best.gain > NO_GAIN:
        middle = (effects[ranks[order[best.at] & INDEX]] + effects[ranks[order[best.at + 1] & INDEX]]) / 2
        for code in range(MISSING + 1, len(sides)):
            sides[code] = effects[code] > middle
        for i in range(len(groups)):
            sides[ranks[order[i] & INDEX]] = i > best.at


@subroutine
def credibility(recipe: Record, bud: Record, groups: Array, total: Array, table: Array) -> float:
    """The share of a category's gain to believe. Levels differ by chance alone, the more so the more there
    are. This is the evidence against chance (a chi-square tail exponent), over what two levels would give."""
    per_level = max(groups.shape[1] - SUMS - 1, 1)
    chi_square = gain_of_groups(recipe, groups, total, table) / bud.noise * per_level
    freedom = (len(groups) - 1.0) * per_level
    if len(groups) == 2:
        return 1.0
    if chi_square <= freedom:
        return 0.0
    return _evidence(chi_square, freedom) / _evidence(chi_square, per_level)


@inlined
def has_own_order(here: float, at_root: float) -> bool:
    """By credibility: whether levels differ so much more clearly in a node than in all the rows that they
    must mean something else there."""
    return here > at_root + _CLEARER


@inlined
def _evidence(chi_square: float, freedom: float) -> float:
    return float(chi_square - freedom - freedom * np.log(chi_square / freedom))

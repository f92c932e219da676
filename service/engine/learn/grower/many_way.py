"""How C4.5 and ID3 score a feature, and how C4.5 picks one. The constants are those of Weka's J48."""

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.criteria import score_of, x_log_x
from service.engine.learn.grower.state import NO_GAIN, ROWS, SUMS, WEIGHT, Record

SLACK = 1e-6  # in comparisons of weights, and of gains in bits
_MOST_LEAST_WEIGHT = 25.0
_AVERAGE_SLACK = 1e-3
_MANY_VALUED = 0.3  # levels for each training row


@inlined
def gain_of_groups(recipe: Record, groups: Array, total: Array, table: Array) -> float:
    gain = -score_of(recipe, total, table)
    for i in range(len(groups)):
        gain += score_of(recipe, groups[i], table)
    return gain


@inlined
def least_side_weight(recipe: Record, numbers: Array) -> float:
    """The least weight on each side of a cut; infinite if the rows are too few to cut at all."""
    least = 0.1 * numbers[WEIGHT] / (len(numbers) - SUMS)
    least = recipe.least_branch if least <= recipe.least_branch + SLACK else min(least, _MOST_LEAST_WEIGHT)
    return float(least - SLACK if numbers[ROWS] >= 2 * least - SLACK else np.inf)


@subroutine
def rate_by_ratio(
    recipe: Record,
    bud: Record,
    groups: Array,
    numbers: Array,
    known: Array,
    weight: float,
    table: Array,
    best: Record,
) -> None:
    """Each group is a branch, and so are the `numbers`, or the two sides of the cut that `best` holds.
    The unknown weight counts as one more branch in the split information."""
    gain = best.gain - np.log(max(best.n_cuts, 1))  # The cost of saying which cut it is (Quinlan 1996).
    if gain <= bud.tolerance:
        gain, best.at, best.left_weight, best.right_weight = 0.0, -1, numbers[WEIGHT], 0.0
    gain += gain_of_groups(recipe, groups, known, table) + score_of(recipe, numbers, table)
    information = x_log_x(weight, table) - x_log_x(weight - known[WEIGHT], table)
    n_large = 0
    for i in range(-2, len(groups)):
        branch = groups[i, WEIGHT] if i >= 0 else best.left_weight if i == -1 else best.right_weight
        information -= x_log_x(branch, table)
        n_large += branch >= recipe.least_branch - SLACK
    if n_large < 2:
        best.gain = best.merit = NO_GAIN
    else:
        best.gain = gain if gain > SLACK * np.log(2) * weight / known[WEIGHT] else 0.0
        best.merit = best.gain / information if information > SLACK else 0.0


@subroutine
def pick_by_ratio(candidates: Array, features: Array, n_rows: int, per_bit: float) -> int:
    """The best gain ratio among features of at least average gain; -1 if there is none."""
    all_many_valued = True
    for index in range(len(features)):
        all_many_valued &= _is_many_valued(features[index], n_rows)
    summed, count = 0.0, 0
    for index in range(len(features)):
        if candidates[index].gain > NO_GAIN and (
            all_many_valued or not _is_many_valued(features[index], n_rows)
        ):
            summed, count = summed + candidates[index].gain, count + 1
    chosen, ratio = -1, 0.0
    for index in range(len(features) if count else 0):
        candidate = candidates[index]
        if candidate.gain >= summed / count - _AVERAGE_SLACK * per_bit and candidate.merit > ratio + SLACK:
            chosen, ratio = index, candidate.merit
    return chosen


@inlined
def _is_many_valued(feature: Record, n_rows: int) -> bool:
    return bool(not feature.is_ordered and feature.n_levels >= _MANY_VALUED * n_rows - SLACK)

"""The best way to part codes that have no order into two, and how far to believe what that gains.

`classes` (3, sums) is working space for GINI and ENTROPY. With MSE it is None, and numba leaves its code out.
"""

from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.binning import MISSING
from service.engine.learn.grower.criteria import Scan, add, fill, multiway_gain, purity_of, try_split
from service.engine.learn.grower.histogram import Codes
from service.engine.learn.grower.sorting import INDEX, order_key, sort_order
from service.engine.learn.grower.state import ABSENT, NO_GAIN, ROWS, SUMS, WEIGHT

_MOST_EXHAUSTIVE = 12  # codes; more would take exponential time
_POWER_STEPS = 8
_REFINING_PASSES = 4
_SMOOTHING = 2.0  # rows at the node's own mean, that each level's mean is taken with
_RARE_BELOW = 3  # rows
_CLEARER = 0.3  # of credibility. Levels that differ so much more in a node must mean something else there.


class Placement(NamedTuple):
    """Where one feature's codes go."""

    sides: Array  # (the feature's codes,) the child of each, under the best split so far
    order: Array  # working space for `sort_order`


@inlined
def find_subset(scan: Scan, codes: Codes, placement: Placement, classes: Array | None) -> None:
    """With two classes or a number, the best subset is a prefix of the codes in order of their means
    (Breiman et al. 1984, theorem 4.5)."""
    has_many_classes = len(scan.total) > SUMS + 2
    if classes is not None and has_many_classes and len(codes.ranks) <= _MOST_EXHAUSTIVE:
        return _try_all_subsets(scan, codes, placement.sides)
    prior_weight = _SMOOTHING * scan.params.is_regularised * scan.total[WEIGHT] / scan.total[ROWS]
    order_codes(scan.total, codes.sums, prior_weight, placement.order, classes)
    _scan_in_order(scan, codes, placement, False)
    if classes is not None and has_many_classes and scan.best.gain > NO_GAIN:
        _refine(scan, codes, placement.sides)
    return None


@subroutine
def _scan_in_order(scan: Scan, codes: Codes, placement: Placement, keeps_ties: bool) -> None:
    """Try each prefix of the sorted `placement.order`. If it `keeps_ties`, equal keys stay together."""
    order, whole = placement.order, purity_of(scan.params, scan.total, scan.xlogx)
    fill(scan.left, 0.0)
    for i in range(len(codes.ranks) - 1):
        add(scan.left, codes.sums[order[i] & INDEX], 1.0)
        if not keeps_ties or order[i] | INDEX != order[i + 1] | INDEX:
            try_split(scan, 0.0, i, whole)
    for i in range(len(codes.ranks)):
        placement.sides[codes.ranks[order[i] & INDEX]] = i > scan.best.at


@subroutine
def order_codes(total: Array, sums: Array, prior_weight: float, order: Array, classes: Array | None) -> None:
    """Sort the codes' `sums` (codes, sums) into `order`: by mean, or with many classes along the first
    principal component (Coppersmith et al. 1999)."""
    if classes is not None and len(total) > SUMS + 2:
        _find_axis(total, sums, classes[0], classes[1])
    for i in range(len(sums)):
        distance = sums[i, -1] - sums[i, WEIGHT] * (total[-1] / total[WEIGHT])
        if classes is not None and len(total) > SUMS + 2:
            distance = _along(classes[0], total, sums[i])
        order[i] = order_key(distance / (sums[i, WEIGHT] + prior_weight), i)
    sort_order(order, len(sums))


@inlined
def _along(axis: Array, total: Array, part: Array) -> float:
    """How far the part's sums lie from its share of the total's."""
    distance = 0.0
    for k in range(SUMS, len(total)):
        distance += (part[k] - part[WEIGHT] * (total[k] / total[WEIGHT])) * axis[k]
    return distance


@inlined
def _find_axis(total: Array, sums: Array, axis: Array, following: Array) -> None:
    for k in range(SUMS, len(axis)):
        axis[k] = np.sqrt(k)  # Any start will do that is not at a right angle to whole counts.
    for _ in range(_POWER_STEPS):
        fill(following, 0.0)
        for i in range(len(sums)):
            distance = _along(axis, total, sums[i])
            for k in range(SUMS, len(axis)):
                following[k] += distance * (sums[i, k] / sums[i, WEIGHT] - total[k] / total[WEIGHT])
        largest = 1e-300
        for k in range(SUMS, len(axis)):
            largest = max(largest, abs(following[k]))
        for k in range(SUMS, len(axis)):
            axis[k] = following[k] / largest


@subroutine
def _try_all_subsets(scan: Scan, codes: Codes, sides: Array) -> None:
    """They come in Gray code order, so that one code moves at each step. The last stays on the right."""
    whole, on_left = purity_of(scan.params, scan.total, scan.xlogx), 0
    fill(scan.left, 0.0)
    for step in range(1, 1 << (len(codes.ranks) - 1)):
        code = 0
        while not (step >> code) & 1:
            code += 1
        on_left ^= 1 << code
        add(scan.left, codes.sums[code], 1.0 if (on_left >> code) & 1 else -1.0)
        try_split(scan, 0.0, on_left, whole)
    for i in range(len(codes.ranks)):
        sides[codes.ranks[i]] = 1 - ((scan.best.at >> i) & 1)


@subroutine
def _refine(scan: Scan, codes: Codes, sides: Array) -> None:
    """Move single codes across while that gains."""
    whole, ranks = purity_of(scan.params, scan.total, scan.xlogx), codes.ranks
    fill(scan.left, 0.0)
    for i in range(len(ranks)):
        add(scan.left, codes.sums[i], 1.0 - sides[ranks[i]])
    for _ in range(_REFINING_PASSES):
        before = scan.best.gain
        for i in range(len(ranks)):
            toward_left = 2.0 * sides[ranks[i]] - 1.0
            add(scan.left, codes.sums[i], toward_left)
            if try_split(scan, 0.0, 0, whole):
                sides[ranks[i]] ^= 1
            else:
                add(scan.left, codes.sums[i], -toward_left)
        if scan.best.gain == before:
            break


@subroutine
def credibility(scan: Scan, codes: Codes) -> float:
    """The share of a category's gain to believe. Levels differ by chance alone, the more so the more there
    are. This is the evidence against chance (a chi-square tail exponent), over what two levels would give."""
    if len(codes.ranks) == 2 or not scan.params.is_regularised:
        return 1.0
    per_level = max(len(scan.total) - SUMS - 1.0, 1.0)
    chi_square = multiway_gain(scan, scan.total, codes.sums) / scan.node.noise * per_level
    freedom = (len(codes.ranks) - 1.0) * per_level
    return 0.0 if chi_square <= freedom else _evidence(chi_square, freedom) / _evidence(chi_square, per_level)


@inlined
def _evidence(chi_square: float, freedom: float) -> float:
    return float(chi_square - freedom - freedom * np.log(chi_square / freedom))


@inlined
def discount(scan: Scan, credible: float) -> None:
    scan.best.score = scan.best.gain * credible if scan.best.gain > 0 else scan.best.gain


@subroutine
def find_level_split(
    scan: Scan, codes: Codes, placement: Placement, at_root: Array, classes: Array | None
) -> None:
    """`at_root` (the feature's codes + 1,) keeps each level's effect at the root, and then their credibility.
    A node has too few rows to order many levels anew, so with `orders_at_root` it mostly uses that order."""
    credible, effects = credibility(scan, codes), at_root[:-1]
    if scan.params.orders_at_root and scan.node.depth == 0:
        _measure_effects(scan.total, codes, effects)
        at_root[-1] = credible
    if not scan.params.orders_at_root or (len(codes.ranks) > 2 and credible > at_root[-1] + _CLEARER):
        find_subset(scan, codes, placement, classes)
        return discount(scan, credible)
    order, ranks = placement.order, codes.ranks
    for i in range(len(ranks)):
        order[i] = order_key(effects[ranks[i]], i)
    sort_order(order, len(ranks))
    _scan_in_order(scan, codes, placement, True)
    if scan.best.gain > NO_GAIN:  # The root's order also places the levels that this node lacks.
        at = scan.best.at
        middle = (effects[ranks[order[at] & INDEX]] + effects[ranks[order[at + 1] & INDEX]]) / 2
        for code in range(MISSING + 1, len(effects)):
            if placement.sides[code] == ABSENT:
                placement.sides[code] = effects[code] > middle
    return discount(scan, credible if len(ranks) == 2 else at_root[-1])


@inlined
def _measure_effects(total: Array, codes: Codes, effects: Array) -> None:
    """A level's effect is its smoothed mean less the total's. Rare levels share one, unless all are rare."""
    mean, prior, sums = total[-1] / total[WEIGHT], _SMOOTHING * total[WEIGHT] / total[ROWS], codes.sums
    rare_rows = rare_weight = rare_sum = 0.0
    for i in range(len(sums)):
        if sums[i, ROWS] < _RARE_BELOW:
            rare_rows, rare_weight = rare_rows + sums[i, ROWS], rare_weight + sums[i, WEIGHT]
            rare_sum += sums[i, -1]
    fill(effects, (rare_sum - mean * rare_weight) / (rare_weight + prior))
    for i in range(len(sums)):
        if sums[i, ROWS] >= _RARE_BELOW or rare_rows == total[ROWS]:
            effects[codes.ranks[i]] = (sums[i, -1] - mean * sums[i, WEIGHT]) / (sums[i, WEIGHT] + prior)

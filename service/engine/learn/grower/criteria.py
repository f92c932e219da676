"""What a split gains, and whether it is allowed. Gains are sums over rows, not averages."""

from typing import Any, NamedTuple

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.state import (
    ENTROPY,
    MSE,
    ROWS,
    SUMS,
    WEIGHT,
    GrowerParams,
    OpenNode,
    SplitInfo,
)


class Scan(NamedTuple):
    """The search of one feature in one node. A scan starts with `left` already on the left side. It records
    in `best` only a split that beats it by more than rounding could, so the first of equal splits wins."""

    params: GrowerParams
    node: OpenNode
    feature: Any
    best: SplitInfo
    total: Array  # (sums,)
    left: Array  # (sums,)
    xlogx: Array  # x log x for whole x, or empty


@inlined
def x_log_x(x: float, table: Array) -> float:
    whole = np.uint64(max(x, 0.0))
    if whole == x and whole < len(table):
        return float(table[whole])
    return float(x * np.log(x)) if x > 0 else 0.0


@inlined
def term(criterion: int, amount: float, xlogx: Array) -> float:
    return x_log_x(amount, xlogx) if criterion == ENTROPY else amount * amount


@inlined
def purity(params: GrowerParams, weight: float, terms: float, xlogx: Array) -> float:
    """A side's purity, from the sum of its classes' terms. A split gains its sides' less the whole's."""
    if params.criterion == ENTROPY:
        return terms - x_log_x(weight, xlogx)
    return float(terms / (weight + params.l2))


@inlined
def purity_of(params: GrowerParams, sums: Array, xlogx: Array) -> float:
    terms = 0.0
    for k in range(SUMS, len(sums)):
        terms += term(params.criterion, sums[k], xlogx)
    return purity(params, sums[WEIGHT], terms, xlogx)


@subroutine
def multiway_gain(scan: Scan, total: Array, branches: Array) -> float:
    """The gain of parting `total` (sums,) into `branches` (branches, sums)."""
    gain = -purity_of(scan.params, total, scan.xlogx)
    for i in range(len(branches)):
        gain += purity_of(scan.params, branches[i], scan.xlogx)
    return gain


@inlined
def mse_purity(amount: float, weight: float, whole_amount: float, whole_weight: float) -> float:
    """Of both sides, from the left's sums. Its weight includes `l2`, and the whole's includes it twice."""
    return amount**2 / weight + (whole_amount - amount) ** 2 / (whole_weight - weight)


@inlined
def mse_beats(bar: float, amount: float, weight: float, other_amount: float, other_weight: float) -> bool:
    """Whether `mse_purity` is above the bar. It is cross-multiplied, to spare the divisions."""
    return amount**2 * other_weight + other_amount**2 * weight > bar * weight * other_weight


@inlined
def bounded_mean(params: GrowerParams, node: OpenNode, weight: float, amount: float) -> float:
    """The mean target, or the last class's share, held within the node's monotone bounds."""
    return float(min(max(node.pivot + amount / (weight + params.l2), node.floor), node.ceiling))


@inlined
def is_allowed(scan: Scan, sign: float, rows: float, weight: float, amount: float) -> bool:
    """`rows`, `weight` and `amount` (the last of the sums) are the left side's."""
    params, node, rest = scan.params, scan.node, scan.total[WEIGHT] - weight
    if min(rows, scan.total[ROWS] - rows) < params.min_leaf or min(weight, rest) <= params.min_weight:
        return False
    if sign == 0 and node.floor == -np.inf and node.ceiling == np.inf:
        return True
    left = bounded_mean(params, node, weight, amount)
    right = bounded_mean(params, node, rest, scan.total[-1] - amount)
    return left != right and (right - left) * sign >= 0


@inlined
def record_split(scan: Scan, gain: float, at: int, weight: float) -> None:
    scan.best.gain, scan.best.at = gain, at
    scan.best.left_weight, scan.best.right_weight = weight, scan.total[WEIGHT] - weight


@subroutine
def try_split(scan: Scan, sign: float, at: int, whole: float) -> bool:
    """Try the split whose left side is `scan.left`. `whole` is the purity of the total."""
    params, left, total, terms = scan.params, scan.left, scan.total, 0.0
    for k in range(SUMS, len(left)):
        terms += term(params.criterion, total[k] - left[k], scan.xlogx)
    right = purity(params, total[WEIGHT] - left[WEIGHT], terms, scan.xlogx)
    gain = purity_of(params, left, scan.xlogx) + right - whole
    is_better = gain > scan.best.gain + scan.node.tolerance
    if is_better and is_allowed(scan, sign, left[ROWS], left[WEIGHT], left[-1]):
        record_split(scan, gain, at, left[WEIGHT])
        return True
    return False


@inlined
def add_row(criterion: int, sums: Array, index: int, stat: Any, pivot: float) -> None:
    """Add a row's weight and target to `sums[index]`."""
    sums[index, ROWS] += 1.0
    sums[index, WEIGHT] += stat.weight
    if criterion == MSE:
        sums[index, SUMS] += stat.weight * (stat.target - pivot)
    else:
        sums[index, SUMS + np.uint8(stat.target)] += stat.weight


@inlined
def add(array: Array, other: Array, times: float) -> None:
    for k in range(len(array)):
        array[k] += times * other[k]


@inlined
def copy(array: Array, other: Array) -> None:
    for k in range(len(array)):
        array[k] = other[k]


@inlined
def fill(array: Array, value: float) -> None:
    for k in range(len(array)):
        array[k] = value

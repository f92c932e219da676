"""Boosting's gradients as whole numbers, which add up to the same bits in any order, on any number of shards.

A histogram's bin is two int64: the negative gradient, and the hessian above a count of rows. A row's own two
numbers are rounded to the 24 bits of a float32, which halves the time that a large table takes to fetch them.
A hessian of 0 marks a row as outside the round's sample, so any other row's is at least 1.

Packed so, a hessian keeps 62 - 2 log2(rows) bits. Workers therefore pack only a run of rows at a time, and
add it to wide bins, which have a third int64 for the count.
"""

import math
from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.jit.hashing import mixed
from service.engine.learn.grower.criteria import fill
from service.engine.learn.grower.histogram import flat
from service.engine.learn.grower.state import GrowerParams

GRADIENT, HESSIAN = range(2)
COUNT = -1  # the place in a bin that holds its count: the hessian's, unless the bin is wide

_RESIDUAL_ROOM = 8.0  # times the largest first residual. A later one beyond that is cut short.
_FARTHEST = 40.0  # log-odds; beyond them a probability is as good as 0 or 1


class Objective(NamedTuple):
    y: Array  # (rows,)
    weight: Array  # (rows,) that trees are fitted with
    scores: Array  # (trees of a round, rows), to which each tree adds its outputs
    n_classes: int  # 0 for squared error
    subsample: float


class Units(NamedTuple):
    """What 1 stands for in each kind of sum: as little as lets the sum of all rows fit."""

    gradient: float
    hessian: float
    square: float  # in squares of the gradient's unit
    fraction: float  # of that unit. A second sum keeps what each square has beyond a whole number of them.
    count_bits: int  # below the hessian; 0 in a wide bin
    largest_residual: float
    squares_per_hessian: bool = False  # Each square is divided by its hessian, as a tree's impurity needs.


class Weights(NamedTuple):
    """Totals of the rows that trees are fitted to."""

    n_rows: int
    total: float
    squares: float


def units_for(objective: Objective) -> Units:
    weight, residual = objective.weight, 0.0
    if not objective.n_classes:
        residual = np.abs(objective.y - objective.scores).max()
    weights = Weights(len(weight), weight.sum(), (weight**2).sum())
    return units_of(weights, weights, objective.n_classes, residual)


def units_of(whole: Weights, packed: Weights, n_classes: int, first_residual: float) -> Units:
    """`packed` bounds the rows whose hessians and count are ever summed in one int64."""
    residual, count_bits = (
        1.0 if n_classes else _RESIDUAL_ROOM * first_residual or 1.0,
        packed.n_rows.bit_length(),
    )
    gradient = unit_for(residual * whole.total, 61)
    hessian = unit_for(packed.total / (4 if n_classes else 1), 62 - count_bits)
    square = unit_for((residual / gradient) ** 2 * whole.squares, 61)
    return Units(gradient, hessian, square, unit_for(whole.n_rows, 61), count_bits, residual)


def unit_for(total: float, bits: int) -> float:
    """The least power of two in which the total takes no more bits. Scaling by one rounds nothing."""
    return math.ldexp(1.0, max(math.frexp(total)[1] - bits, -1000))


@inlined
def as_floats(units: Units, gradient: int, hessian: int, count: int) -> tuple[float, float, float]:
    """A bin's ROWS, WEIGHT and SUMS."""
    rows = count & (1 << (units.count_bits or 62)) - 1
    return float(rows), (hessian >> units.count_bits) * units.hessian, gradient * units.gradient


@inlined
def sums_of(units: Units, bins: Array, at: int) -> tuple[float, float, float]:
    return as_floats(units, bins[at, GRADIENT], bins[at, HESSIAN], bins[at, COUNT])


@subroutine
def compute_gradients(
    objective: Objective,
    params: GrowerParams,
    units: Units,
    starts: Array,
    out: Array,
    spare: Array,
    block: int,
) -> None:
    """`starts` has each block's first row."""
    part = slice(starts[block], starts[block + 1])
    own = objective.y[part], objective.weight[part]
    fill_gradients(objective, params, units, own, part, starts[block], out, spare)


@inlined
def fill_gradients(
    objective: Objective,
    params: GrowerParams,
    units: Units,
    targets: tuple[Array, Array],
    part: slice,
    first: int,
    out: Array,
    spare: Array,
) -> None:
    """Fill a `part` of `out` (trees of a round, rows, 2), with 0 for a row outside the round's sample. The
    part's `targets` are its y and weights, and `first` is its first row's number for that draw. `spare`
    (2, rows of a part) is working space."""
    seed, per_gradient, per_hessian = params.seed, 1 / units.gradient, 1 / units.hessian
    n_trees, limit, drawn_below = len(objective.scores), units.largest_residual, objective.subsample * 2.0**53
    (y, weight), normaliser, predicted = targets, spare[0], spare[1]
    if n_trees > 1:
        _log_sum_exp(objective.scores, part, normaliser[: len(y)], predicted)
    for k in range(n_trees):
        scores, gradients, label = objective.scores[k][part], flat(out[k][part]), k if n_trees > 1 else 1
        if n_trees > 1:
            for i in range(len(y)):
                predicted[i] = _exp(scores[i] - normaliser[i])
        elif objective.n_classes:
            for i in range(len(y)):
                predicted[i] = 1 / (1 + _exp(-scores[i]))
        for i in range(len(y)):
            own, residual, hessian = weight[i], min(max(y[i] - scores[i], -limit), limit), 1.0
            if objective.n_classes:
                residual, hessian = (y[i] == label) - predicted[i], predicted[i] * (1 - predicted[i])
            if objective.subsample < 1:
                own *= np.int64(mixed(seed, first + i) >> np.uint64(11)) < drawn_below
            gradients[2 * i + GRADIENT] = np.rint(own * residual * per_gradient)
            gradients[2 * i + HESSIAN] = max(np.rint(own * hessian * per_hessian), 1.0 * (own > 0))


@inlined
def _exp(x: float) -> float:
    """A loop takes several of these at once, as it cannot with the C library's. Where a probability is not
    negligible it is good to about 1e-13, and it is the same on every processor."""
    small, power = min(max(x, -_FARTHEST), _FARTHEST) / 256, 1 / 5040
    for coefficient in (1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        power = power * small + coefficient
    for _ in range(8):
        power *= power
    return power


@inlined
def _log_sum_exp(scores: Array, part: slice, largest: Array, sums: Array) -> None:
    """Fill `largest` with the logarithm of the softmax's divisor, for part of `scores` (classes, rows)."""
    fill(largest, -np.inf)
    fill(sums, 0.0)
    for k in range(len(scores)):
        for i, score in enumerate(scores[k][part]):
            largest[i] = max(largest[i], score)
    for k in range(len(scores)):
        own = scores[k][part]
        for i in range(len(own)):
            sums[i] += _exp(own[i] - largest[i])
    for i in range(len(largest)):
        largest[i] += np.log(sums[i])

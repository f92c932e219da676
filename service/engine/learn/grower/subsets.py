"""The best way to part groups that have no order into two."""

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.criteria import add, fill, score_of
from service.engine.learn.grower.cuts import try_left
from service.engine.learn.grower.keys import INDEX, order_key, sort_order
from service.engine.learn.grower.levels import SMOOTHING
from service.engine.learn.grower.state import (
    LEFT,
    NO_GAIN,
    OTHER_TERMS,
    ROWS,
    SUMS,
    TERMS,
    TOTAL,
    WEIGHT,
    Record,
)

MOST_EXHAUSTIVE = 12  # groups; more would take exponential time
_POWER_STEPS = 8
_REFINING_PASSES = 4


@subroutine
def order_groups(groups: Array, vectors: Array, prior_weight: float, order: Array) -> None:
    """By mean, or with many classes along the first principal component (Coppersmith et al. 1999)."""
    total, axis = vectors[TOTAL], vectors[TERMS]
    fill(axis, 0.0)
    axis[-1] = 1.0
    if len(total) > SUMS + 2:
        _find_axis(groups, total, axis, vectors[OTHER_TERMS])
    for i in range(len(groups)):
        mean = _along(groups[i], total, axis) / (groups[i, WEIGHT] + prior_weight)
        order[i] = order_key(mean, i)
    sort_order(order, len(groups))


@inlined
def _along(group: Array, total: Array, axis: Array) -> float:
    """How far the group's sums lie from its share of the total's."""
    distance = 0.0
    for k in range(SUMS, len(total)):
        distance += (group[k] - group[WEIGHT] * (total[k] / total[WEIGHT])) * axis[k]
    return distance


@inlined
def _find_axis(groups: Array, total: Array, axis: Array, following: Array) -> None:
    for k in range(SUMS, len(axis)):
        axis[k] = np.sqrt(k)  # Any start will do that is not at a right angle to whole counts.
    for _ in range(_POWER_STEPS):
        fill(following, 0.0)
        for i in range(len(groups)):
            distance = _along(groups[i], total, axis)
            for k in range(SUMS, len(axis)):
                following[k] += distance * (groups[i, k] / groups[i, WEIGHT] - total[k] / total[WEIGHT])
        largest = 1e-300
        for k in range(SUMS, len(axis)):
            largest = max(largest, abs(following[k]))
        for k in range(SUMS, len(axis)):
            axis[k] = following[k] / largest


@subroutine
def best_subset(
    recipe: Record,
    bud: Record,
    groups: Array,
    ranks: Array,
    order: Array,
    vectors: Array,
    table: Array,
    sides: Array,
    best: Record,
) -> None:
    """Writes each group's side to `sides[rank]`. With two classes or a number, the best subset is a prefix of
    the groups in order of their means (Breiman et al. 1984, theorem 4.5)."""
    has_many_classes = groups.shape[1] > SUMS + 2
    fill(vectors[LEFT], 0.0)
    if has_many_classes and len(groups) <= MOST_EXHAUSTIVE:
        _try_all(recipe, bud, groups, vectors, table, best)
        for i in range(len(groups)):
            sides[ranks[i]] = 1 - ((best.at >> i) & 1)
        return
    prior_weight = SMOOTHING * recipe.is_cautious * vectors[TOTAL, WEIGHT] / vectors[TOTAL, ROWS]
    order_groups(groups, vectors, prior_weight, order)
    whole = score_of(recipe, vectors[TOTAL], table)
    for i in range(len(groups) - 1):
        add(vectors[LEFT], groups[order[i] & INDEX], 1.0)
        try_left(recipe, bud, 0.0, i, whole, vectors, table, best)
    for i in range(len(groups)):
        sides[ranks[order[i] & INDEX]] = i > best.at
    if has_many_classes and best.gain > NO_GAIN:
        _refine(recipe, bud, groups, ranks, vectors, table, sides, best)


@inlined
def _try_all(recipe: Record, bud: Record, groups: Array, vectors: Array, table: Array, best: Record) -> None:
    """In Gray code order, so that one group moves at each step. The last stays on the right."""
    whole, on_left = score_of(recipe, vectors[TOTAL], table), 0
    for step in range(1, 1 << (len(groups) - 1)):
        group = 0
        while not (step >> group) & 1:
            group += 1
        on_left ^= 1 << group
        add(vectors[LEFT], groups[group], 1.0 if (on_left >> group) & 1 else -1.0)
        try_left(recipe, bud, 0.0, on_left, whole, vectors, table, best)


@inlined
def _refine(
    recipe: Record,
    bud: Record,
    groups: Array,
    ranks: Array,
    vectors: Array,
    table: Array,
    sides: Array,
    best: Record,
) -> None:
    """Move single groups across while that gains."""
    whole, left = score_of(recipe, vectors[TOTAL], table), vectors[LEFT]
    fill(left, 0.0)
    for i in range(len(groups)):
        add(left, groups[i], 1.0 - sides[ranks[i]])
    for _ in range(_REFINING_PASSES):
        before = best.gain
        for i in range(len(groups)):
            toward_left = 2.0 * sides[ranks[i]] - 1.0
            add(left, groups[i], toward_left)
            if try_left(recipe, bud, 0.0, 0, whole, vectors, table, best):
                sides[ranks[i]] ^= 1
            else:
                add(left, groups[i], -toward_left)
        if best.gain == before:
            break

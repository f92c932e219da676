"""Tests on other features that best mimic a split, for the rows it cannot place, ranked as rpart does."""

import numpy as np

from service.engine.compiled import Array, inlined, kernel
from service.engine.learn.grower.criteria import fill
from service.engine.learn.grower.keys import INDEX, first_of_rank
from service.engine.learn.grower.lowering import threshold_of, write_test
from service.engine.learn.grower.ranks import MISSING
from service.engine.learn.grower.state import ABSENT, NO_CUT, Growth, Record

MOST_SURROGATES = 5
_TIE = 1e-10  # of the node's weight


@inlined
def add_surrogates(growth: Growth, index: int, majority: int) -> None:
    """Every feature is a sorted one here. The first candidates and sides are free between two searches."""
    node, cell, progress = growth.built.nodes[index], growth.built.cells[index], growth.progress
    tests, candidates, features = growth.built.tests, growth.candidates[0], growth.ranks.features
    stats, sides, ids = growth.rows.stats[cell.depth & 1], growth.rows.sides, growth.rows.ids[cell.depth & 1]
    primary = tests[node.first_test].feature
    _, left, right = _placed(growth.rows.entries[primary, cell.start : cell.end], stats, sides)
    tie = _TIE * (left + right)
    for other in range(len(features)):
        feature, best = features[other], candidates[other]
        entries = growth.rows.entries[other, cell.start : cell.end]
        code_sides = growth.code_sides[0, feature.first_code :][: feature.n_codes]
        best.merit = _agreement(entries, stats, sides, tie, code_sides, best) if other != primary else 0.0
        if other != primary and best.cut != NO_CUT:
            values = growth.ranks.values[other]
            best.low, best.high = (
                values[ids[entries[best.cut] & INDEX]],
                values[ids[entries[best.cut + 1] & INDEX]],
            )
    tests[progress.n_tests] = tests[node.first_test]
    node.first_test = progress.n_tests
    progress.n_tests += 1
    for _ in range(MOST_SURROGATES):
        chosen, bar = -1, max(left, right)  # It must beat sending every row with the majority.
        for other in range(len(features)):
            if candidates[other].merit > bar + tie:
                chosen, bar = other, candidates[other].merit
        if chosen < 0:
            break
        best, code_sides = candidates[chosen], growth.code_sides[0, features[chosen].first_code :]
        write_test(growth, chosen, threshold_of(growth, chosen, best), best.at, code_sides, majority)
        best.merit = 0.0
        node.n_tests += 1


@kernel
def _placed(entries: Array, stats: Array, sides: Array) -> tuple[int, float, float]:
    """The rows that the primary placed, and their weight on each side."""
    rows, left, right = 0, 0.0, 0.0
    for i in range(len(entries)):
        position = entries[i] & INDEX
        rows += sides[position] >= 0
        left += stats[position].weight * (sides[position] == 0)
        right += stats[position].weight * (sides[position] == 1)
    return rows, left, right


@kernel
def _agreement(
    entries: Array, stats: Array, sides: Array, tie: float, code_sides: Array, best: Record
) -> float:
    """The weight that the feature can send the primary's way. Each code goes where most of its rows go."""
    fill(code_sides, ABSENT)
    known = entries[first_of_rank(entries, MISSING + 1) :]
    rows, left, right = _placed(known, stats, sides)
    on_a_tie, agreeing = 0 if left > right else 1, 0.0
    while len(known) and known[0] >> 32 < len(code_sides):
        code = known[0] >> 32
        end = first_of_rank(known, code + 1)
        own_rows, own_left, own_right = _placed(known[:end], stats, sides)
        if own_rows:
            code_sides[code] = on_a_tie if own_left == own_right else own_right > own_left
        agreeing += max(own_left, own_right)
        known, rows, left, right = known[end:], rows - own_rows, left - own_left, right - own_right
    # `best.cut` is an entry's index here, and `best.at` the side that low values take.
    most, best.cut, best.at = max(left, right), NO_CUT, int(right > left)
    lead, below = 0.0, 0  # how much more of the weight below the cut goes left than right
    for i in range(len(known) - 1):
        side = sides[known[i] & INDEX]
        below += side >= 0
        lead += stats[known[i] & INDEX].weight * (np.float64(side == 0) - np.float64(side == 1))
        here = max(right + lead, left - lead)
        if here > most + tie and known[i] >> 32 != known[i + 1] >> 32 and min(below, rows - below) >= 2:
            most, best.cut, best.at = here, len(entries) - len(known) + i, int(left - lead > right + lead)
    return float(agreeing + most)

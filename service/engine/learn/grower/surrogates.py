"""Tests on other features that best mimic a split, for the rows it cannot place, ranked as rpart does."""

from typing import TypeAlias

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.criteria import fill
from service.engine.learn.grower.keys import INDEX, first_of_rank
from service.engine.learn.grower.lowering import threshold_of, write_test
from service.engine.learn.grower.ranks import MISSING
from service.engine.learn.grower.state import ABSENT, NO_CUT, Growth, Record, Scratch

MOST_SURROGATES = 5
_TIE = 1e-10  # of the node's weight

_Placed: TypeAlias = tuple[int, float, float]  # rows that the primary placed, and their weight on each side


@inlined
def add_surrogates(growth: Growth, scratch: Scratch, index: int, majority: int) -> None:
    """Every feature is a sorted one here. The first candidates and sides are free between two searches."""
    node, bud, progress = growth.built.nodes[index], growth.built.buds[index], growth.progress
    tests, candidates, features = growth.built.tests, growth.candidates[0], growth.ranks.features
    stats, sides, ids = growth.rows.stats[bud.depth & 1], growth.rows.sides, growth.rows.ids[bud.depth & 1]
    primary = tests[node.first_test].feature
    leans = scratch.spare.view(np.float64)
    for position in range(bud.start, bud.end):
        leans[position] = stats[position].weight * (np.float64(sides[position] == 0) - (sides[position] == 1))
    placed = _placed(growth.rows.entries[primary, bud.start : bud.end], leans)
    _, left, right = placed
    tie = _TIE * (left + right)
    for other in range(len(features)):
        feature, best = features[other], candidates[other]
        entries = growth.rows.entries[other, bud.start : bud.end]
        code_sides = growth.code_sides[0, feature.first_code :][: feature.n_codes]
        best.merit = _agreement(entries, leans, placed, tie, code_sides, best) if other != primary else 0.0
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


@subroutine
def _placed(entries: Array, leans: Array) -> _Placed:
    """A row's lean is its weight if the primary sent it left, less that if right, and otherwise 0."""
    rows, left, right = 0, 0.0, 0.0
    for i in range(len(entries)):
        lean = leans[entries[i] & INDEX]
        rows, left, right = rows + (lean != 0), left + max(lean, 0.0), right + max(-lean, 0.0)
    return rows, left, right


@subroutine
def _agreement(
    entries: Array, leans: Array, placed: _Placed, tie: float, code_sides: Array, best: Record
) -> float:
    """The weight that the feature can send the primary's way. Each code goes where most of its rows go."""
    fill(code_sides, ABSENT)
    (rows, left, right), known, on_a_tie, agreeing = placed, entries, 0, 0.0
    code = MISSING
    while code < len(code_sides):
        end = first_of_rank(known, code + 1)
        own_rows, own_left, own_right = _placed(known[:end], leans)
        known, rows, left, right = known[end:], rows - own_rows, left - own_left, right - own_right
        if code == MISSING:
            on_a_tie = 0 if left > right + tie else 1
        elif own_rows:
            code_sides[code] = on_a_tie if own_left == own_right else own_right > own_left
            agreeing += max(own_left, own_right)
        code = known[0] >> 32 if len(known) else len(code_sides)
    # `best.cut` is an entry's index here, and `best.at` the side that low values take.
    most, best.cut, best.at = max(left, right), NO_CUT, int(right > left + tie)
    lead, below = 0.0, 0  # how much more of the weight below the cut goes left than right
    for i in range(len(known) - 1):
        lean = leans[known[i] & INDEX]
        lead, below = lead + lean, below + (lean != 0)
        here = max(right + lead, left - lead)
        if here > most + tie and known[i] >> 32 != known[i + 1] >> 32 and min(below, rows - below) >= 2:
            most, best.cut, best.at = here, len(entries) - len(known) + i, int(left - lead > right + lead)
    return float(agreeing + most)

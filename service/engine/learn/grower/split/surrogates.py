"""Tests on other features that best mimic a split, for the rows it cannot place, ranked as rpart does.

A row's lean is its weight if the primary test sent it left, less that if right, and otherwise 0.
"""

from typing import TypeAlias

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.binning import MISSING
from service.engine.learn.grower.criteria import fill
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.nodes import children_of, feature_of
from service.engine.learn.grower.partition import DataPartition, SortSpace, mark_sides, move_in_two, side_of
from service.engine.learn.grower.presort import count_below
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.grower.split.write import write_binary_test
from service.engine.learn.grower.state import ABSENT, NO_THRESHOLD, Batch, SplitInfo, TreeBuffers
from service.engine.tree.nodes import FRACTIONAL

MOST_SURROGATES = 5
_TIE = 1e-10  # of the node's weight

_Placed: TypeAlias = tuple[int, float, float]  # rows that the primary placed, and their weight on each side


@subroutine
def partition_with_surrogates(
    data: Dataset, tree: TreeBuffers, rows: DataPartition, space: SortSpace, batch: Batch, index: int
) -> None:
    """Every column is presorted here. The batch is free between two searches, and is working space."""
    node, written = tree.open_nodes[index], tree.nodes[index]
    majority, written.missing = written.missing, FRACTIONAL  # That marks the rows that the primary leaves.
    mark_sides(data, tree, rows, space, index)
    written.missing, leans, sides = majority, space.spare.view(np.float64), rows.sides
    stats, ids = rows.stats[node.depth & 1], rows.ids[node.depth & 1]
    for position in range(node.start, node.end):
        leans[position] = stats[position].weight * (np.float64(sides[position] == 0) - (sides[position] == 1))
    _add_surrogates(data, tree, rows, leans, batch, index)
    for position in range(node.start, node.end):
        if sides[position] == FRACTIONAL:
            sides[position] = side_of(data, tree, index, ids[position])
    move_in_two(rows, node, children_of(tree, index))


@inlined
def _add_surrogates(
    data: Dataset, tree: TreeBuffers, rows: DataPartition, leans: Array, batch: Batch, index: int
) -> None:
    node, written, primary = tree.open_nodes[index], tree.nodes[index], feature_of(tree, index)
    splits, sides, ids = batch.splits[0], batch.code_sides[0], rows.ids[node.depth & 1]
    placed = _placed(rows.entries[primary, node.start : node.end], leans)
    _, left, right = placed
    tie = _TIE * (left + right)
    for column in range(len(splits)):
        feature, best = data.features[column], splits[column]
        entries = rows.entries[column, node.start : node.end]
        own_sides = sides[feature.first_code : feature.first_code + feature.n_codes]
        best.score = _agreement(entries, leans, placed, tie, own_sides, best) if column != primary else 0.0
        if column != primary and best.rank != NO_THRESHOLD:
            best.low = data.values[column, ids[entries[best.rank] & INDEX]]
            best.high = data.values[column, ids[entries[best.rank + 1] & INDEX]]
    tree.tests[tree.progress.n_tests] = tree.tests[written.first_test]  # A node's tests must be adjacent.
    written.first_test = tree.progress.n_tests
    tree.progress.n_tests += 1
    for _ in range(MOST_SURROGATES):
        chosen, bar = -1, max(left, right)  # It must beat sending every row with the majority.
        for column in range(len(splits)):
            if splits[column].score > bar + tie:
                chosen, bar = column, splits[column].score
        if chosen < 0:
            break
        write_binary_test(data, tree, chosen, splits[chosen], splits[chosen].at, sides, written.missing)
        splits[chosen].score = 0.0
        written.n_tests += 1


@subroutine
def _placed(entries: Array, leans: Array) -> _Placed:
    rows, left, right = 0, 0.0, 0.0
    for i in range(len(entries)):
        lean = leans[entries[i] & INDEX]
        rows, left, right = rows + (lean != 0), left + max(lean, 0.0), right + max(-lean, 0.0)
    return rows, left, right


@subroutine
def _agreement(
    entries: Array, leans: Array, placed: _Placed, tie: float, sides: Array, best: SplitInfo
) -> float:
    """The weight that a feature can send the primary's way. Each code goes where most of its rows go.
    `best.rank` becomes the index of the last entry below the threshold, and `best.at` those entries' side."""
    fill(sides, ABSENT)
    (rows, left, right), known, on_a_tie, agreeing = placed, entries, 0, 0.0
    code = MISSING
    while code < len(sides):
        end = count_below(known, code + 1)
        own_rows, own_left, own_right = _placed(known[:end], leans)
        known, rows, left, right = known[end:], rows - own_rows, left - own_left, right - own_right
        if code == MISSING:
            on_a_tie = 0 if left > right + tie else 1
        elif own_rows:
            sides[code] = on_a_tie if own_left == own_right else own_right > own_left
            agreeing += max(own_left, own_right)
        code = known[0] >> 32 if len(known) else len(sides)
    most, best.rank, best.at = max(left, right), NO_THRESHOLD, int(right > left + tie)
    lead, below = 0.0, 0  # how much more of the weight below the threshold goes left than right
    for i in range(len(known) - 1):
        lean = leans[known[i] & INDEX]
        lead, below = lead + lean, below + (lean != 0)
        here = max(right + lead, left - lead)
        if here > most + tie and known[i] >> 32 != known[i + 1] >> 32 and min(below, rows - below) >= 2:
            most, best.rank, best.at = here, len(entries) - len(known) + i, int(left - lead > right + lead)
    return float(agreeing + most)

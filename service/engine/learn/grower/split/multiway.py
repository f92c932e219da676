"""The splitters of C4.5 and ID3, which give each level a branch. C4.5's constants are those of Weka's J48."""

from typing import Any

import numpy as np

from service.engine.jit import Array, inlined, kernel, subroutine
from service.engine.learn.grower.binning import HIGHEST, LOWEST, MISSING
from service.engine.learn.grower.criteria import Scan, add, copy, fill, multiway_gain, purity_of, x_log_x
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.nodes import SLACK, best_feature, queue_split
from service.engine.learn.grower.partition import follow_multiway
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.grower.split.presorted import START, locate, scan_by_classes
from service.engine.learn.grower.split.search import NodeColumn, search_nodes
from service.engine.learn.grower.split.write import add_case, add_test, shortest_decimal, write_threshold
from service.engine.learn.grower.state import (
    NO_GAIN,
    NO_THRESHOLD,
    ROWS,
    SUMS,
    WEIGHT,
    Batch,
    GrowerParams,
    SplitInfo,
    TreeBuffers,
)
from service.engine.tree.nodes import FRACTIONAL, STOP

_MOST_LEAST_WEIGHT = 25.0
_AVERAGE_SLACK = 1e-3
_MANY_VALUED = 0.3  # levels for each training row


@subroutine
def search_c45(*arguments: Any) -> None:
    search_nodes(_find_c45_split, follow_multiway, *arguments)


@subroutine
def _find_c45_split(scan: Scan, column: NodeColumn, classes: Array) -> None:
    """Each level or special code has a branch, and the ordered values may part at one threshold."""
    best, branches, ordered, numbers = scan.best, column.codes.sums, column.entries, scan.total
    known = ordered.sums[START]
    copy(known, numbers)
    for i in range(len(branches)):
        add(numbers, branches[i], -1.0)
    best.gain = 0.0
    if len(ordered.entries):
        fill(scan.left, 0.0)
        spacing = ordered.values, ordered.ids, _least_side_weight(scan.params, numbers)
        scan_by_classes(scan, ordered.entries, ordered.stats, classes, spacing)
    else:
        fill(numbers, 0.0)
    gain = best.gain - np.log(max(best.n_thresholds, 1))  # The cost of saying which it is (Quinlan 1996).
    if gain <= scan.node.tolerance:
        gain, best.left_weight, best.right_weight = 0.0, numbers[WEIGHT], 0.0
    else:
        locate(scan, ordered)
    gain += multiway_gain(scan, known, branches) + purity_of(scan.params, numbers, scan.xlogx)
    _score_by_ratio(scan, gain, branches, known[WEIGHT])


@inlined
def _least_side_weight(params: GrowerParams, numbers: Array) -> float:
    """The least weight on each side of a threshold; infinite if the rows are too few for one."""
    least = 0.1 * numbers[WEIGHT] / (len(numbers) - SUMS)
    least = params.min_branch if least <= params.min_branch + SLACK else min(least, _MOST_LEAST_WEIGHT)
    return float(least - SLACK if numbers[ROWS] >= 2 * least - SLACK else np.inf)


@inlined
def _score_by_ratio(scan: Scan, gain: float, branches: Array, known: float) -> None:
    """The weight of the nulls counts as one more branch in the split information."""
    best, weight, n_large = scan.best, scan.node.weight, 0
    information = x_log_x(weight, scan.xlogx) - x_log_x(weight - known, scan.xlogx)
    for i in range(-2, len(branches)):
        branch = branches[i, WEIGHT] if i >= 0 else best.left_weight if i == -1 else best.right_weight
        information -= x_log_x(branch, scan.xlogx)
        n_large += branch >= scan.params.min_branch - SLACK
    if n_large < 2:
        best.gain = best.score = NO_GAIN
    else:
        best.gain = gain if gain > SLACK * np.log(2) * weight / known else 0.0
        best.score = best.gain / information if information > SLACK else 0.0


@subroutine
def choose_c45(data: Dataset, params: GrowerParams, tree: TreeBuffers, batch: Batch, index: int) -> None:
    splits = batch.splits[index - tree.progress.first]
    column = _best_ratio(splits, data.features, tree.sums[0, ROWS], tree.sums[index, WEIGHT] / params.scale)
    if column >= 0 and queue_split(params, tree, index, splits[column]):
        feature, best = data.features[column], splits[column]
        n_ranges = feature.is_ordered + (best.rank != NO_THRESHOLD)
        test = _write_branches(data, tree, index, column, n_ranges, not feature.null_is_code)
        if feature.is_ordered:
            write_threshold(tree, test, feature.n_levels, best, c45_threshold(data, column, best), 0)


@inlined
def _best_ratio(splits: Array, features: Array, n_rows: float, per_bit: float) -> int:
    """The feature with the best gain ratio among those of at least average gain; -1 if there is none."""
    all_many_valued, summed, count = True, 0.0, 0
    for column in range(len(features)):
        all_many_valued &= _is_many_valued(features[column], n_rows)
    for column in range(len(features)):
        is_averaged = all_many_valued or not _is_many_valued(features[column], n_rows)
        if is_averaged and splits[column].gain > NO_GAIN:
            summed, count = summed + splits[column].gain, count + 1
    chosen, ratio = -1, 0.0
    for column in range(len(features) if count else 0):
        split = splits[column]
        if split.gain >= summed / count - _AVERAGE_SLACK * per_bit and split.score > ratio + SLACK:
            chosen, ratio = column, split.score
    return chosen


@inlined
def _is_many_valued(feature: Any, n_rows: float) -> bool:
    return bool(not feature.is_ordered and feature.n_levels >= _MANY_VALUED * n_rows - SLACK)


@kernel
def c45_threshold(data: Dataset, column: int, best: SplitInfo) -> float:
    """The largest value of the whole training set that is not above the middle of the gap."""
    if best.rank == NO_THRESHOLD:
        return np.inf
    values, entries = data.values[column], data.entries[column]
    middle, first, last = best.low / 2 + best.high / 2 + SLACK, 0, len(entries)
    while first < last:
        probe = (first + last) // 2
        value = values[entries[probe] & INDEX]
        if entries[probe] >> 32 < data.features[column].n_codes or (value <= middle and value < best.high):
            first = probe + 1
        else:
            last = probe
    return float(values[entries[first - 1] & INDEX])


@subroutine
def search_id3(*arguments: Any) -> None:
    search_nodes(_find_id3_split, follow_multiway, *arguments)


@subroutine
def _find_id3_split(scan: Scan, column: NodeColumn, classes: Array) -> None:
    """Each code has a branch, and so has each bin."""
    gain, n_branches = multiway_gain(scan, scan.total, column.codes.sums), len(column.codes.ranks)
    for sums in column.bins.sums:
        gain, n_branches = gain + purity_of(scan.params, sums, scan.xlogx), n_branches + (sums[ROWS] > 0)
    scan.best.gain = scan.best.score = gain if n_branches > 1 else NO_GAIN


@subroutine
def choose_id3(data: Dataset, params: GrowerParams, tree: TreeBuffers, batch: Batch, index: int) -> None:
    splits = batch.splits[index - tree.progress.first]
    column = best_feature(splits, tree.open_nodes[index].tolerance)
    gains = column >= 0 and params.scale * splits[column].gain >= SLACK * tree.sums[index, WEIGHT]
    if gains and queue_split(params, tree, index, splits[column]):
        feature, bounds = data.features[column], data.bounds[column]
        n_ranges = max(feature.n_bins - feature.n_codes, 1) if feature.is_ordered else 0
        _write_branches(data, tree, index, column, n_ranges, False).n_ranges = n_ranges
        for child in range(n_ranges):
            is_last = child == n_ranges - 1
            bound = np.inf if is_last else shortest_decimal(bounds[HIGHEST, child], bounds[LOWEST, child + 1])
            add_case(tree, bound, child)


@inlined
def _write_branches(
    data: Dataset, tree: TreeBuffers, index: int, column: int, n_ranges: int, is_fractional: bool
) -> Any:
    """The children are the ordered values' ranges, which the caller adds to the test that is returned; then
    every code; then missing, if it has a branch."""
    feature, node, arity = data.features[column], tree.nodes[index], n_ranges
    node.first_test, node.n_tests, node.unseen = tree.progress.n_tests, 1, STOP
    test = add_test(tree, column)
    for code in range(MISSING + 1, feature.n_codes):
        add_case(tree, data.codes[feature.first_code + code], arity)
        test.n_keys, arity = test.n_keys + 1, arity + 1
    node.missing = FRACTIONAL if is_fractional else arity if feature.has_missing else STOP
    tree.open_nodes[index].arity = arity + (node.missing >= 0)
    return test

"""Merge the shards' whole-number histograms, and search them as the exact grower searches its own."""

from typing import Any, NamedTuple

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower import nodes, state
from service.engine.learn.grower.binning import HIGHEST, LOWEST, MISSING, MOST_BINS
from service.engine.learn.grower.criteria import Scan, add, fill, mse_beats, purity_of
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.gradients import COUNT, GRADIENT, HESSIAN, Units, as_floats, sums_of
from service.engine.learn.grower.histogram import Codes, bins_of, codes_of_bins, flat
from service.engine.learn.grower.shards import SQUARES, TOTAL, Histograms, histogram_of
from service.engine.learn.grower.sorting import MOST_DIGITS
from service.engine.learn.grower.split.categorical import Placement, credibility, discount, find_subset
from service.engine.learn.grower.split.numeric import Bins, find_threshold, gain_to_beat, scan_bins
from service.engine.learn.grower.state import NO_GAIN, ROWS, SUMS, WEIGHT, Batch, GrowerParams, TreeBuffers

_PURE = 1e-9  # of a node's squared gradients. If they vary less, no split can help.


class _Scratch(NamedTuple):
    """One thread's working space."""

    sums: Array  # (bins, 3) of one feature, as floats
    running: Array  # (2, MOST_BINS) its cumulative sums
    left: Array  # (3,)
    codes: Codes
    order: Array


def make_scratch(data: Dataset) -> _Scratch:
    size = max(int(data.features["n_bins"].max()), len(data.features))
    running, order = np.empty((2, MOST_BINS), np.int64), np.empty(2 * size + MOST_DIGITS, np.int64)
    codes = Codes(np.empty((size, 3)), np.empty(size, np.int64))
    return _Scratch(np.empty((size, 3)), running, np.empty(3), codes, order)


@subroutine
def search_job(
    data: Dataset,
    params: GrowerParams,
    tree: TreeBuffers,
    batch: Batch,
    histograms: Histograms,
    scratch: _Scratch,
    job: int,
) -> None:
    """Merge the job's histograms, and find the best split of each of its nodes. One with none is closed."""
    built, derived, units = histograms.jobs[job].built, histograms.jobs[job].derived, histograms.units
    merged = flat(histogram_of(histograms, tree, job, 0)[: bins_of(data.features).stop])
    for shard in range(1, histograms.n_shards):  # The factors are integers, so that no sum becomes a float.
        add(merged, flat(histogram_of(histograms, tree, job, shard)), 1)
    if derived >= 0:
        add(flat(histograms.bins[tree.open_nodes[derived].slot])[: len(merged)], merged, -1)
    for turn in range(1 + (derived >= 0)):
        index = derived if turn else built
        node, total, at = tree.open_nodes[index], tree.sums[index], index - tree.progress.first
        histogram, splits, sides = histograms.bins[node.slot], batch.splits[at], batch.code_sides[at]
        _open(params, node, units, histogram, total)
        while node.is_open and node.feature < 0 and node.n_tried < len(splits):
            nodes.draw_features(node, params.n_drawn, splits, scratch.order)
            to_beat = NO_GAIN
            for column in range(len(splits)):
                best = splits[column]
                best.gain, best.score, best.to_beat = NO_GAIN, NO_GAIN, to_beat
                if best.is_drawn:
                    scan = Scan(params, node, data.features[column], best, total, scratch.left, total[:0])
                    _search_feature(scan, units, histogram, data.bounds[column], sides, scratch)
                    best.score *= 1 - scan.feature.handicap
                    if index or not units.squares_per_hessian:  # A tree's card shows all the root's splits.
                        to_beat = max(to_beat, best.score)
            node.feature = nodes.best_feature(splits, node.tolerance)
        node.is_open = node.feature >= 0
        if node.is_open:
            _settle(data, node, splits[node.feature], units, histogram, sides)


@inlined
def _open(params: GrowerParams, node: state.OpenNode, units: Units, histogram: Array, total: Array) -> None:
    """A node whose weighted squared error is within `params.min_minority` counts as pure."""
    rows, weight, amount = sums_of(units, histogram, TOTAL)
    squares = histogram[SQUARES, 0] + histogram[SQUARES, 1] * units.fraction
    squares *= units.square * units.gradient * units.gradient
    if units.squares_per_hessian:
        squares *= weight / rows
    total[ROWS], total[WEIGHT], total[SUMS], spread = rows, weight, amount, squares - amount**2 / rows
    node.noise, node.tolerance, node.feature = spread / weight, nodes.ROUNDING * squares * rows / weight, -1
    is_pure = not spread > max(_PURE * squares, params.min_minority * weight / rows)
    node.is_open = not is_pure and nodes.is_large_enough(params, node.depth, rows, weight)


@inlined
def _search_feature(
    scan: Scan, units: Units, histogram: Array, bounds: Array, sides: Array, scratch: _Scratch
) -> None:
    feature, sums = scan.feature, scratch.sums[: scan.feature.n_bins]
    bins, scan.best.at, scan.best.rank = histogram[feature.first_bin :][: len(sums)], -1, state.NO_THRESHOLD
    if feature.is_ordered and feature.n_codes == 1 and not _could_win(scan, units, bins, scratch.running):
        return
    for i in range(len(bins)):
        sums[i, ROWS], sums[i, WEIGHT], sums[i, SUMS] = sums_of(units, bins, i)
    count = codes_of_bins(sums[: feature.n_codes], 0.0, scratch.codes)
    codes = Codes(scratch.codes.sums[:count], scratch.codes.ranks[:count])
    placement = Placement(sides[feature.first_code :][: feature.n_codes], scratch.order)
    fill(placement.sides, state.ABSENT)
    if feature.is_ordered:
        find_threshold(scan, codes, placement, scan_bins, Bins(sums[feature.n_codes :], 0.0, bounds), None)
        return
    credible = credibility(scan, codes) if count > 1 else 0.0
    if credible:  # Levels that differ only by chance offer no split, so the node may draw other features.
        find_subset(scan, codes, placement, None)
        discount(scan, credible)


@subroutine
def _could_win(scan: Scan, units: Units, bins: Array, running: Array) -> bool:
    """Whether any threshold, with the nulls on either side, beats the earlier features. Most have none, and
    this loop, unlike the full search, tests several thresholds at once. Wide bins' rows go uncounted."""
    gradient = hessian = 0
    for i in range(len(bins)):
        gradient, hessian = gradient + bins[i, GRADIENT], hessian + bins[i, HESSIAN]
        running[GRADIENT, i], running[HESSIAN, i] = gradient, hessian
    l2, least, n_winners = scan.params.l2, float(scan.params.min_leaf) if units.count_bits else -np.inf, 0
    all_rows, all_weight, all_amount = scan.total[ROWS], scan.total[WEIGHT], scan.total[SUMS]
    bar = purity_of(scan.params, scan.total, scan.xlogx) + gain_to_beat(scan)
    for nulls_right in range(1 + (bins[MISSING, HESSIAN] > 0)):
        gradient, hessian = nulls_right * bins[MISSING, GRADIENT], nulls_right * bins[MISSING, HESSIAN]
        for i in range(len(bins)):
            left = running[GRADIENT, i] - gradient, running[HESSIAN, i] - hessian
            rows, weight, amount = as_floats(units, *left, left[HESSIAN])
            beats = mse_beats(bar, amount, weight + l2, all_amount - amount, all_weight - weight + l2)
            n_winners += beats & (rows >= least) & (all_rows - rows >= least)
    return n_winners > 0


@inlined
def _settle(
    data: Dataset, node: state.OpenNode, best: Any, units: Units, histogram: Array, sides: Array
) -> None:
    """Sum the split's left side. Its threshold moves to the middle edge of the empty bins after it: rows
    outside the round's sample may be in those, and each bin must go to one side whole."""
    feature, bounds, left = data.features[node.feature], data.bounds[node.feature], node.left_sums
    bins, following = histogram[feature.first_bin :], best.rank + 1
    gradient = hessian = count = 0
    if best.rank != state.NO_THRESHOLD:
        while not bins[following, HESSIAN]:
            following += 1
        best.rank = (best.rank + following - 1) // 2
        best.low = bounds[HIGHEST, best.rank - feature.n_codes]
        best.high = bounds[LOWEST, best.rank - feature.n_codes + 1]
    for rank in range(min(feature.n_bins, following)):
        if rank >= feature.n_codes or sides[feature.first_code + rank] == 0:
            gradient, hessian = gradient + bins[rank, GRADIENT], hessian + bins[rank, HESSIAN]
            count += bins[rank, COUNT]
    left[ROWS], left[WEIGHT], left[SUMS] = as_floats(units, gradient, hessian, count)

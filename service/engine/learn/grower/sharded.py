"""Grow boosted trees from the histograms of shards, a round of splits at a time.

The grower never reads a row. It merges the shards' histograms, searches them as the exact grower searches its
own, and gives the splits back to the shards.
"""

from typing import Any, NamedTuple

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.jit.stages import Stage, bind
from service.engine.jit.team import Team
from service.engine.jit.threads import free_threads
from service.engine.learn.grower import nodes, state
from service.engine.learn.grower.binning import HIGHEST, LOWEST, MISSING, MOST_BINS
from service.engine.learn.grower.criteria import Scan, fill, mse_beats, purity_of
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.grower import check_size
from service.engine.learn.grower.histogram import POOL_BYTES, Codes, codes_of_bins, empty_histograms, flat
from service.engine.learn.grower.shards import (
    GRADIENT,
    HESSIAN,
    JOB,
    SQUARES,
    TOTAL,
    Histograms,
    Objective,
    Shards,
    Units,
    histogram_of,
)
from service.engine.learn.grower.sorting import MOST_DIGITS
from service.engine.learn.grower.split.categorical import Placement, credibility, discount, find_subset
from service.engine.learn.grower.split.numeric import Bins, find_threshold, gain_to_beat, scan_bins
from service.engine.learn.grower.split.write import write_binary
from service.engine.learn.grower.state import (
    NO_GAIN,
    NO_SLOT,
    NO_THRESHOLD,
    ROWS,
    SUMS,
    WEIGHT,
    Batch,
    GrowerParams,
    OpenNode,
    TreeBuffers,
)
from service.engine.tree.nodes import Tree, starts

_THREADS_FROM = 40_000  # values
_MOST_SLOTS = 256
_PURE = 1e-9  # of a node's squared gradients. If they vary less, no split can help.


class _Scratch(NamedTuple):
    """One thread's working space."""

    sums: Array  # (bins, 3) of one feature, as floats
    running: Array  # (2, MOST_BINS) its cumulative sums
    left: Array  # (3,)
    codes: Codes
    order: Array


class ShardedGrower:
    """Grows one tree after another in the same memory, and adds each one's outputs to the scores."""

    def __init__(self, data: Dataset, params: GrowerParams, objective: Objective, population: Array) -> None:
        """`population` (rows,) has the weights that nodes are counted with."""
        n_bins = np.maximum(data.features["n_bins"], data.features["n_codes"])
        self._data, self._params = data.with_features(n_bins=n_bins, first_bin=starts(n_bins)), params
        self._n_threads = free_threads() if data.values.size >= _THREADS_FROM else 1
        self._shards = Shards(self._data, objective, population, self._n_threads)
        n_slots = min(max(POOL_BYTES // (16 * int(n_bins.sum())), 4), _MOST_SLOTS)
        # Half the slots are kept free for the children of a round.
        params["splits_per_round"] = min(params["splits_per_round"], n_slots // 4)
        params["most_cases"], self._most_new = data.most_cases(2), 2 * int(params["splits_per_round"])
        shape = n_slots + (self._shards.count - 1) * self._most_new, int(n_bins.sum()) + 2, 2
        self._histograms = Histograms(
            empty_histograms(shape, np.int64), np.zeros(self._most_new, JOB), n_slots
        )
        self._batch = state.make_batch(self._most_new, len(n_bins), len(data.codes))
        self._tree = state.make_buffers(params, 256, SUMS + 1, 0, n_slots)
        self._team = Team(self._n_threads, max(self._shards.n_histogram_tasks, self._most_new))
        self._bind()

    def _bind(self) -> None:
        data, params, tree, histograms = self._data, self._params, self._tree, self._histograms
        shared = data, params, tree, self._batch, histograms
        scratches = [(self._scratch(),) for _ in range(self._n_threads)]
        search = Stage(search_job, *shared, self._shards.units, self._shards.count, by_thread=scratches)
        self._search, self._split, self._gradients, self._partition, self._build, self._add_leaves = bind(
            search, Stage(split_nodes, *shared), *self._shards.stages(params, tree, histograms)
        )

    def _scratch(self) -> _Scratch:
        size = max(int(self._data.features["n_bins"].max()), len(self._data.features))
        codes, order = (
            Codes(np.empty((size, 3)), np.empty(size, np.int64)),
            np.empty(2 * size + MOST_DIGITS, np.int64),
        )
        return _Scratch(np.empty((size, 3)), np.empty((2, MOST_BINS), np.int64), np.empty(3), codes, order)

    def start_round(self, seed: int) -> None:
        """Draw the round's sample of rows, and compute their gradients from the scores as they are now."""
        self._params["seed"] = seed
        self._team.run(self._gradients, self._shards.count)

    def grow(self, tree_of_round: int, seed: int, learning_rate: float) -> Tree:
        self._params["tree_of_round"], self._params["seed"] = tree_of_round, seed
        state.clear(self._tree)
        progress, n_shards = self._tree.progress, self._shards.count
        while True:
            self._make_room()
            self._split()
            if progress["first"] == progress["last"]:
                return self._finish(learning_rate)
            self._team.run(self._partition, n_shards)
            if n_jobs := int(progress["n_jobs"]):
                self._team.run(self._build, self._shards.n_histogram_tasks)
                self._team.run(self._search, n_jobs)

    def _make_room(self) -> None:
        tree, progress = self._tree, self._tree.progress
        n_nodes = progress["n_nodes"] + self._most_new
        n_cases = progress["n_cases"] + (progress["last"] - progress["first"]) * self._params["most_cases"]
        if n_nodes > len(tree.nodes) or n_cases > len(tree.cases):
            check_size(progress["n_nodes"])
            self._tree = state.enlarged(tree, n_nodes, n_nodes, n_cases)
            self._bind()

    def _finish(self, learning_rate: float) -> Tree:
        tree, progress, n_nodes = self._tree, self._tree.progress, self._tree.progress["n_nodes"]
        written, opened, sums = tree.nodes[:n_nodes], tree.open_nodes[:n_nodes], tree.sums[:n_nodes]
        steps = sums[:, SUMS] / (sums[:, WEIGHT] + self._params["l2"] + (sums[:, ROWS] == 0))
        opened["output"] = learning_rate * np.minimum(np.maximum(steps, opened["floor"]), opened["ceiling"])
        self._team.run(self._add_leaves, self._shards.count)
        written["samples"], written["weight"] = self._shards.leaf_counts(n_nodes)
        counts, totals = tree.counts[:n_nodes], tree.totals[:n_nodes]
        nodes.sum_upward(written, counts, totals)
        # Importances weigh a gain by the node's weight, and this one was for each unit of hessian.
        written["gain"] *= sums[:, WEIGHT] / written["weight"]
        totals[:, 0] = steps * written["weight"]
        tests, cases = tree.tests[: progress["n_tests"]], tree.cases[: progress["n_cases"]]
        grown = Tree(written, tests, cases, counts, totals, opened["output"][:, None])
        return grown.collapsed(grown.is_leaf)


@subroutine
def split_nodes(
    data: Dataset, params: GrowerParams, tree: TreeBuffers, batch: Batch, histograms: Histograms, _: int
) -> None:
    """Queue the splits that the last search found. Then make the next new nodes, and list their jobs."""
    progress, opened, jobs = tree.progress, tree.open_nodes, histograms.jobs
    for index in range(progress.first, progress.last):
        node, at = opened[index], index - progress.first
        if node.is_open and nodes.queue_split(params, tree, index, batch.splits[at, node.feature]):
            write_binary(
                data, tree, index, node.feature, batch.splits[at, node.feature], batch.code_sides[at]
            )
        if not node.arity or node.depth + 1 == params.max_depth or progress.n_free < len(jobs):
            nodes.release_slot(tree, node)
    progress.first, progress.n_jobs = progress.n_nodes, 0
    if not progress.n_nodes:
        nodes.add_root(params, tree)
        _add_job(tree, jobs, 0, -1)
    while progress.n_queued and progress.n_nodes - progress.first < len(jobs):
        if progress.n_leaves == params.max_leaves:
            break
        left, index = progress.n_nodes, nodes.split_next(params, tree)
        parent, sums = opened[index], tree.sums
        for child in range(left, left + 2):
            for k in range(SUMS + 1):
                sums[child, k] = parent.left_sums[k] if child == left else sums[index, k] - sums[left, k]
            opened[child].is_open = progress.n_leaves != params.max_leaves and nodes.is_large_enough(
                params, parent.depth + 1, sums[child, ROWS], sums[child, WEIGHT]
            )
        nodes.bound_children(params, tree, index, data.features[parent.feature].sign)
        small = left + (sums[left, ROWS] > sums[left + 1, ROWS])
        large = 2 * left + 1 - small
        if opened[large].is_open and parent.slot != NO_SLOT:
            opened[large].slot, parent.slot = parent.slot, NO_SLOT
            _add_job(tree, jobs, small, large)
            continue
        nodes.release_slot(tree, parent)
        for child in range(left, left + 2):
            if opened[child].is_open:
                _add_job(tree, jobs, child, -1)
    progress.last = progress.n_nodes


@inlined
def _add_job(tree: TreeBuffers, jobs: Array, built: int, derived: int) -> None:
    job, tree.open_nodes[built].slot = jobs[tree.progress.n_jobs], nodes.take_slot(tree)
    job.built, job.derived = built, derived
    tree.progress.n_jobs += 1


@subroutine
def search_job(
    data: Dataset,
    params: GrowerParams,
    tree: TreeBuffers,
    batch: Batch,
    histograms: Histograms,
    units: Units,
    n_shards: int,
    scratch: _Scratch,
    job: int,
) -> None:
    """Merge the job's histograms, and find the best split of each of its nodes. One with none is closed."""
    built, derived = histograms.jobs[job].built, histograms.jobs[job].derived
    merged = flat(histogram_of(histograms, tree, job, 0))
    for shard in range(1, n_shards):
        _add_whole(merged, flat(histogram_of(histograms, tree, job, shard)), 1)
    if derived >= 0:
        _add_whole(flat(histograms.bins[tree.open_nodes[derived].slot]), merged, -1)
    for turn in range(1 + (derived >= 0)):
        index = derived if turn else built
        node, total, at = tree.open_nodes[index], tree.sums[index], index - tree.progress.first
        histogram, splits, sides = histograms.bins[node.slot], batch.splits[at], batch.code_sides[at]
        _open(params, node, units, histogram, total)
        node.feature = -1
        while node.is_open and node.feature < 0 and node.n_tried < len(splits):
            nodes.draw_features(node, params.n_drawn, splits, scratch.order)
            to_beat = NO_GAIN
            for column in range(len(splits)):
                best, feature = splits[column], data.features[column]
                best.gain, best.score, best.to_beat, best.at, best.rank = (
                    NO_GAIN,
                    NO_GAIN,
                    to_beat,
                    -1,
                    NO_THRESHOLD,
                )
                if best.is_drawn:
                    scan = Scan(params, node, feature, best, total, scratch.left, total[:0])
                    bins = histogram[feature.first_bin : feature.first_bin + feature.n_bins]
                    _search_feature(
                        scan, units, bins, data.bounds[column], sides[feature.first_code :], scratch
                    )
                    to_beat = max(to_beat, best.score)
            node.feature = nodes.best_feature(splits, node.tolerance)
        node.is_open = node.feature >= 0
        if node.is_open:
            feature = data.features[node.feature]
            bins = histogram[feature.first_bin : feature.first_bin + feature.n_bins]
            _settle(
                node,
                feature,
                splits[node.feature],
                units,
                bins,
                data.bounds[node.feature],
                sides[feature.first_code :],
            )


@inlined
def _add_whole(sums: Array, other: Array, times: int) -> None:
    for i in range(len(sums)):
        sums[i] += times * other[i]


@inlined
def _as_floats(units: Units, gradient: int, hessian: int) -> tuple[float, float, float]:
    """A bin's ROWS, WEIGHT and SUMS."""
    rows = hessian & (1 << units.count_bits) - 1
    return float(rows), (hessian >> units.count_bits) * units.hessian, gradient * units.gradient


@inlined
def _open(params: GrowerParams, node: OpenNode, units: Units, histogram: Array, total: Array) -> None:
    total[ROWS], total[WEIGHT], total[SUMS] = _as_floats(
        units, histogram[TOTAL, GRADIENT], histogram[TOTAL, HESSIAN]
    )
    squares = histogram[SQUARES, GRADIENT] * units.square * units.gradient * units.gradient
    spread = squares - total[SUMS] ** 2 / total[ROWS]
    node.noise, node.tolerance = (
        spread / total[WEIGHT],
        nodes.ROUNDING * squares * total[ROWS] / total[WEIGHT],
    )
    node.is_open = spread > _PURE * squares and nodes.is_large_enough(
        params, node.depth, total[ROWS], total[WEIGHT]
    )


@inlined
def _search_feature(
    scan: Scan, units: Units, bins: Array, bounds: Array, sides: Array, scratch: _Scratch
) -> None:
    feature, sums = scan.feature, scratch.sums[: len(bins)]
    if feature.is_ordered and feature.n_codes == 1 and not _could_win(scan, units, bins, scratch.running):
        return
    for i in range(len(bins)):
        sums[i, ROWS], sums[i, WEIGHT], sums[i, SUMS] = _as_floats(units, bins[i, GRADIENT], bins[i, HESSIAN])
    count = codes_of_bins(sums[: feature.n_codes], 0.0, scratch.codes)
    codes = Codes(scratch.codes.sums[:count], scratch.codes.ranks[:count])
    placement = Placement(sides[: feature.n_codes], scratch.order)
    fill(placement.sides, state.ABSENT)
    if feature.is_ordered:
        find_threshold(scan, codes, placement, scan_bins, Bins(sums[feature.n_codes :], 0.0, bounds), None)
    elif count > 1:
        find_subset(scan, codes, placement, None)
        discount(scan, credibility(scan, codes))


@subroutine
def _could_win(scan: Scan, units: Units, bins: Array, running: Array) -> bool:
    """Whether any threshold, with the nulls on either side, beats the earlier features. Most have none, and
    this loop, unlike the full search, tests several thresholds at once."""
    gradient = hessian = 0
    for i in range(len(bins)):
        gradient, hessian = gradient + bins[i, GRADIENT], hessian + bins[i, HESSIAN]
        running[GRADIENT, i], running[HESSIAN, i] = gradient, hessian
    l2, least, n_winners = scan.params.l2, float(scan.params.min_leaf), 0
    all_rows, all_weight, all_amount = scan.total[ROWS], scan.total[WEIGHT], scan.total[SUMS]
    bar = purity_of(scan.params, scan.total, scan.xlogx) + gain_to_beat(scan)
    for nulls_right in range(1 + (bins[MISSING, HESSIAN] > 0)):
        gradient, hessian = nulls_right * bins[MISSING, GRADIENT], nulls_right * bins[MISSING, HESSIAN]
        for i in range(len(bins)):
            rows, weight, amount = _as_floats(
                units, running[GRADIENT, i] - gradient, running[HESSIAN, i] - hessian
            )
            beats = mse_beats(bar, amount, weight + l2, all_amount - amount, all_weight - weight + l2)
            n_winners += beats & (rows >= least) & (all_rows - rows >= least)
    return n_winners > 0


@inlined
def _settle(
    node: OpenNode, feature: Any, best: Any, units: Units, bins: Array, bounds: Array, sides: Array
) -> None:
    """Sum the split's left side. Its threshold moves to the middle edge of the empty bins after it: rows
    outside the round's sample may be in those, and each bin must go to one side whole."""
    if best.rank != NO_THRESHOLD:
        following = best.rank + 1
        while not bins[following, HESSIAN]:
            following += 1
        best.rank = (best.rank + following - 1) // 2
        at = best.rank - feature.n_codes
        best.low, best.high = bounds[HIGHEST, at], bounds[LOWEST, at + 1]
    gradient = hessian = 0
    for rank in range(min(len(bins), best.rank + 1)):
        if rank >= feature.n_codes or sides[rank] == 0:
            gradient, hessian = gradient + bins[rank, GRADIENT], hessian + bins[rank, HESSIAN]
    node.left_sums[ROWS], node.left_sums[WEIGHT], node.left_sums[SUMS] = _as_floats(units, gradient, hessian)

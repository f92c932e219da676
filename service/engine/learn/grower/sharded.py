"""Grow boosted trees from the histograms of shards, a round of splits at a time.

The grower never reads a row. It merges the shards' histograms, searches them as the exact grower searches its
own, and gives the splits back to the shards.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.jit.stages import Stage, bind, run
from service.engine.jit.team import Team
from service.engine.jit.threads import free_threads
from service.engine.learn.grower import nodes, state
from service.engine.learn.grower.binning import HIGHEST, LOWEST, MISSING, MOST_BINS
from service.engine.learn.grower.criteria import Scan, add, fill, mse_beats, purity_of
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.gradients import (
    COUNT,
    GRADIENT,
    HESSIAN,
    Objective,
    Units,
    as_floats,
    sums_of,
)
from service.engine.learn.grower.grower import check_size
from service.engine.learn.grower.histogram import POOL_BYTES, Codes, bins_of, codes_of_bins, flat
from service.engine.learn.grower.shards import SQUARES, TOTAL, Histograms, Shards, histogram_of
from service.engine.learn.grower.sorting import MOST_DIGITS
from service.engine.learn.grower.sparse_dataset import SparseDataset
from service.engine.learn.grower.sparse_shard import BoostedSparseShard
from service.engine.learn.grower.split.categorical import Placement, credibility, discount, find_subset
from service.engine.learn.grower.split.numeric import Bins, find_threshold, gain_to_beat, scan_bins
from service.engine.learn.grower.split.write import write_binary
from service.engine.learn.grower.state import (
    FINISHED,
    NEEDS_ROOM,
    NO_GAIN,
    ROWS,
    SUMS,
    WEIGHT,
    Batch,
    GrowerParams,
    TreeBuffers,
)
from service.engine.tree.nodes import NODE, Tree

_THREADS_FROM = 40_000  # values
_MOST_SLOTS = 256
_BLANK_NODE, _BLANK_OPEN_NODE = np.zeros(1, NODE), np.zeros(1, state.OPEN_NODE)
_PURE = 1e-9  # of a node's squared gradients. If they vary less, no split can help.


class _Scratch(NamedTuple):
    """One thread's working space."""

    sums: Array  # (bins, 3) of one feature, as floats
    running: Array  # (2, MOST_BINS) its cumulative sums
    left: Array  # (3,)
    codes: Codes
    order: Array


class _Loop(NamedTuple):
    """The stages, or in compiled code their addresses, and the sizes of their work."""

    split: Any
    partition: Any
    build: Any
    add_leaves: Any
    search: Any
    search_items: Any
    n_stripes: int  # of the items, if there are any
    n_blocks: int
    n_histogram_tasks: int
    most_new: int  # nodes in a round of splits


class AnyShards(Protocol):
    """`Shards`, or rows in other processes. The stages of those are Python functions, with one task each."""

    data: Dataset
    n_threads: int
    n_bins: int
    n_blocks: int
    n_histogram_tasks: int

    def histograms(self, n_slots: int, most_jobs: int) -> Histograms: ...

    def stages(self, params: GrowerParams, tree: TreeBuffers, histograms: Histograms) -> Sequence[Any]: ...

    def leaf_counts(self, n_nodes: int) -> tuple[Array, Array]: ...


def local_grower(
    data: Dataset, params: GrowerParams, objective: Objective, population: Array, items: SparseDataset | None
) -> "ShardedGrower":
    n_threads = free_threads() if data.values.size + (len(items.bins) if items else 0) >= _THREADS_FROM else 1
    shards = Shards(data, objective, population, state.most_leaves(params, len(population)), n_threads)
    return ShardedGrower(shards, params, items)


class ShardedGrower:
    """Grows one tree after another in the same memory, and adds each one's outputs to the scores."""

    def __init__(self, shards: AnyShards, params: GrowerParams, items: SparseDataset | None = None) -> None:
        self._shards, self._params, self._n_threads, data = shards, params, shards.n_threads, shards.data
        self._grow_alone: Stage | None = None
        n_slots = min(max(POOL_BYTES // (16 * self._shards.n_bins), 4), _MOST_SLOTS)
        self._most_new = 2 * min(int(params["splits_per_round"]), n_slots // 4)  # They have half the slots.
        params["most_cases"] = data.most_cases(2)
        self._histograms = self._shards.histograms(n_slots, self._most_new)
        self._batch = state.make_batch(self._most_new, len(data.features), len(data.codes))
        self._tree = state.make_buffers(params, 256, SUMS + 1, 0, n_slots)
        self._items = items and BoostedSparseShard(items, params, self._histograms.units, self._most_new)
        self._n_stripes = len(items.stripes) if items else 0
        most_tasks = max(
            self._shards.n_histogram_tasks, self._shards.n_blocks, self._most_new, self._n_stripes
        )
        self._team = Team(self._n_threads, most_tasks)
        self._bind()

    def _bind(self) -> None:
        data, params, tree, histograms = self._shards.data, self._params, self._tree, self._histograms
        size, scratches = max(int(data.features["n_bins"].max()), len(data.features)), []
        for _ in range(self._n_threads):
            running, order = np.empty((2, MOST_BINS), np.int64), np.empty(2 * size + MOST_DIGITS, np.int64)
            codes = Codes(np.empty((size, 3)), np.empty(size, np.int64))
            scratches.append((_Scratch(np.empty((size, 3)), running, np.empty(3), codes, order),))
        shared = data, params, tree, self._batch, histograms
        search, split = Stage(search_job, *shared, by_thread=scratches), Stage(split_nodes, *shared)
        stages = search, split, *self._shards.stages(params, tree, histograms)
        is_compiled = len(bind(*(stage for stage in stages if isinstance(stage, Stage)))) == len(stages)
        self._gradients, partition, build, add_leaves = stages[2:]
        search_items = search  # With no stripes, it has no task.
        if self._items and isinstance(self._shards, Shards):
            rows = self._shards.rows
            split, search_items = self._items.around(split, data, tree, rows, self._batch, self._n_threads)
        sizes = self._n_stripes, self._shards.n_blocks, self._shards.n_histogram_tasks, self._most_new
        looped = split, partition, build, add_leaves, search, search_items
        self._loop = _Loop(*looped, *sizes)
        if is_compiled and self._n_threads == 1:
            addresses = _Loop._make([*(stage.address for stage in looped), *sizes])
            (self._grow_alone,) = bind(Stage(grow_alone, addresses, params, tree))

    def start_round(self, seed: int) -> None:
        """Draw the round's sample of rows, and compute their gradients from the scores as they are now."""
        self._params["seed"] = seed
        self._team.run(self._gradients, self._shards.n_blocks)

    def grow(self, tree_of_round: int, seed: int) -> None:
        self._params["tree_of_round"], self._params["seed"] = tree_of_round, seed
        while True:
            if self._grow_alone:
                self._grow_alone()
            else:
                _grow(self._team.run, self._loop, self._params, self._tree)
            progress = self._tree.progress
            if progress["status"] == FINISHED:
                return
            check_size(progress["n_nodes"])
            n_nodes, n_cases = _room_needed(self._loop, self._params, progress)
            self._tree = state.enlarged(self._tree, n_nodes, n_nodes, n_cases)
            self._bind()

    @property
    def buffers(self) -> tuple[TreeBuffers, Array]:
        """The tree as it was grown, and the root's split on each feature."""
        return self._tree, self._batch.splits[-1]

    def last_tree(self) -> Tree:
        """Copy out the tree that was just grown, once. A booster whose scores alone matter need not ask."""
        tree, progress, n_nodes = self._tree, self._tree.progress, self._tree.progress["n_nodes"]
        written, opened, sums = tree.nodes[:n_nodes], tree.open_nodes[:n_nodes], tree.sums[:n_nodes]
        written["samples"], written["weight"] = self._shards.leaf_counts(n_nodes)
        counts, totals = tree.counts[:n_nodes], tree.totals[:n_nodes]
        nodes.sum_upward(written, counts, totals)
        # Importances weigh a gain by the node's weight, and this one was for each unit of hessian.
        written["gain"] *= sums[:, WEIGHT] / written["weight"]
        totals[:, 0] = opened["output"] / self._params["learning_rate"] * written["weight"]
        if self._items:
            self._items.name_items(tree)
        tests, cases = tree.tests[: progress["n_tests"]], tree.cases[: progress["n_cases"]]
        grown = Tree(written, tests, cases, counts, totals, opened["output"][:, None])
        return grown.collapsed(grown.is_leaf)


@inlined
def _grow(
    run_tasks: Callable[[Any, int], None], loop: _Loop, params: GrowerParams, tree: TreeBuffers
) -> None:
    """Go on until the tree is finished, or needs room. This runs in Python where threads share the tasks."""
    progress = tree.progress
    while True:
        n_nodes, n_cases = _room_needed(loop, params, progress)
        if progress["status"] != FINISHED and (n_nodes > len(tree.nodes) or n_cases > len(tree.cases)):
            return None
        run_tasks(loop.split, 1)
        if progress["status"] == FINISHED:
            return run_tasks(loop.add_leaves, loop.n_blocks)
        run_tasks(loop.partition, loop.n_blocks)
        if progress["n_jobs"]:
            run_tasks(loop.build, loop.n_histogram_tasks)
            run_tasks(loop.search, progress["n_jobs"])
            if loop.n_stripes:
                run_tasks(loop.search_items, loop.n_stripes)


@inlined
def _room_needed(loop: _Loop, params: GrowerParams, progress: state.Progress) -> tuple[int, int]:
    n_cases = (progress["last"] - progress["first"]) * params["most_cases"]
    return progress["n_nodes"] + loop.most_new, progress["n_cases"] + n_cases


@subroutine
def grow_alone(loop: _Loop, params: GrowerParams, tree: TreeBuffers, _: int) -> None:
    """The loop compiled, for one thread. A small table's stages take less time than calls from Python."""
    _grow(_run_in_turn, loop, params, tree)


@subroutine
def _run_in_turn(address: int, n_tasks: int) -> None:
    for task in range(n_tasks):
        run(address, task)


@subroutine
def split_nodes(
    data: Dataset, params: GrowerParams, tree: TreeBuffers, batch: Batch, histograms: Histograms, _: int
) -> None:
    """Queue the splits that the last search found. Then make the next new nodes, and list their jobs."""
    progress, jobs = tree.progress, histograms.jobs
    if progress.status == FINISHED:
        _start_tree(tree)
    for index in range(progress.first, progress.last):
        node, splits = tree.open_nodes[index], batch.splits[index - progress.first]
        sides = batch.code_sides[index - progress.first]
        for column in range(len(splits) if index == 0 else 0):
            batch.splits[-1, column] = splits[column]
        if node.is_open and nodes.queue_split(params, tree, index, splits[node.feature]):
            write_binary(data, tree, index, node.feature, splits[node.feature], sides)
        # A queued node keeps its histogram if a child may need it, and the next round has slots enough.
        if not node.arity or node.depth + 1 == params.max_depth or progress.n_free < len(jobs):
            nodes.release_slot(tree, node)
    progress.first, progress.n_jobs = progress.n_nodes, 0
    if not progress.n_nodes:
        nodes.add_root(params, tree)
        _add_job(tree, jobs, 0, -1)
    for _ in range(len(jobs) // 2):
        if progress.n_queued and progress.n_leaves != params.max_leaves:
            _init_children(data, params, tree, jobs, nodes.split_next(params, tree))
    progress.last = progress.n_nodes
    if progress.first == progress.last:
        _finish_tree(params, tree)


@inlined
def _start_tree(tree: TreeBuffers) -> None:
    progress = tree.progress
    for index in range(progress.n_nodes):
        tree.nodes[index], tree.open_nodes[index] = _BLANK_NODE[0], _BLANK_OPEN_NODE[0]
    for slot in range(len(tree.free_slots)):
        tree.free_slots[slot] = slot
    progress.n_nodes = progress.n_tests = progress.n_cases = progress.n_leaves = progress.n_queued = 0
    progress.first, progress.last, progress.n_free, progress.status = 0, 0, len(tree.free_slots), NEEDS_ROOM


@inlined
def _finish_tree(params: GrowerParams, tree: TreeBuffers) -> None:
    for index in range(tree.progress.n_nodes):
        node, sums = tree.open_nodes[index], tree.sums[index]
        step = sums[SUMS] / max(sums[WEIGHT] + params.l2, params.min_weight)
        node.output = params.learning_rate * min(max(step, node.floor), node.ceiling)
    tree.progress.status = FINISHED


@inlined
def _init_children(data: Dataset, params: GrowerParams, tree: TreeBuffers, jobs: Array, index: int) -> None:
    """The larger child takes over its parent's histogram, if that was kept. Otherwise both are built."""
    opened, sums, left = tree.open_nodes, tree.sums, tree.progress.n_nodes - 2
    parent, has_room = opened[index], tree.progress.n_leaves != params.max_leaves
    for child in range(left, left + 2):
        for k in range(SUMS + 1):
            sums[child, k] = parent.left_sums[k] if child == left else sums[index, k] - sums[left, k]
        rows, weight = sums[child, ROWS], sums[child, WEIGHT]
        opened[child].is_open = has_room and nodes.is_large_enough(params, parent.depth + 1, rows, weight)
    nodes.bound_children(params, tree, index, data.features[parent.feature].sign)
    small, large = (left + 1, left) if sums[left, ROWS] > sums[left + 1, ROWS] else (left, left + 1)
    if opened[large].is_open and parent.slot != state.NO_SLOT:
        opened[large].slot, parent.slot = parent.slot, state.NO_SLOT
        _add_job(tree, jobs, small, large)
        return
    nodes.release_slot(tree, parent)
    for child in range(left, left + 2):
        if opened[child].is_open:
            _add_job(tree, jobs, child, -1)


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
    is_plain = feature.is_ordered and feature.n_codes == 1 and units.count_bits > 0
    if is_plain and not _could_win(scan, units, bins, scratch.running):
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
    this loop, unlike the full search, tests several thresholds at once. The bins are not wide."""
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

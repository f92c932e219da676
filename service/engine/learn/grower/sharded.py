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
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.gradients import Objective
from service.engine.learn.grower.grower import check_size
from service.engine.learn.grower.histogram import POOL_BYTES
from service.engine.learn.grower.sharded_search import make_scratch, search_job
from service.engine.learn.grower.shards import Histograms, Shards
from service.engine.learn.grower.sparse_dataset import SparseDataset
from service.engine.learn.grower.sparse_shard import BoostedSparseShard
from service.engine.learn.grower.split.write import write_binary
from service.engine.learn.grower.state import (
    FINISHED,
    NEEDS_ROOM,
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
        scratches = [(make_scratch(data),) for _ in range(self._n_threads)]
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

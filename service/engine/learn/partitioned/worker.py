"""A worker's shard. It follows the coordinator's tree, and answers each level with wide histograms.

Each thread takes a run of blocks, and does all of a level's stages on one block while that is in the cache.
The threads' packed histograms then join the wide ones, and the threads take their next runs.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.jit.stages import Stage, bind
from service.engine.jit.team import Team
from service.engine.jit.threads import free_threads
from service.engine.learn.grower import shards, state
from service.engine.learn.grower.columns import Columns, plan_columns
from service.engine.learn.grower.criteria import fill
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.gradients import COUNT, GRADIENT, HESSIAN, Objective, Units, fill_gradients
from service.engine.learn.grower.histogram import empty_histograms, flat
from service.engine.learn.grower.shards import SQUARES, Gathered, Histograms, Place, Rows
from service.engine.learn.grower.state import FINISHED, GrowerParams, TreeBuffers
from service.engine.learn.partitioned.binned import Binned

RUN_ROWS, RUN_BLOCKS = 1 << 19, 8  # the most whose sums are packed together, before they join the wide bins
_LEAST_SHARD = 10_000  # rows; for fewer, a thread of their own, or bundles, cost more than they save


class Task(NamedTuple):
    """What the trees are fitted to. It is the same on every worker."""

    units: Units  # of the packed sums
    base: Array  # (trees of a round,) the first scores
    n_classes: int  # 0 for squared error
    factors: Array  # (classes or 1,) from a row's own weight to the one that it is fitted with
    subsample: float
    holds_out: bool
    weight_unit: float  # of the leaves' counts


class TreeDelta(NamedTuple):
    """What has happened to the tree since the workers last heard of it."""

    params: GrowerParams  # with the seed of the round's sample
    progress: state.Progress  # The nodes from `first` on are new.
    changed: Array  # the new nodes and their parents
    nodes: Array  # (changed,)
    open_nodes: Array  # (changed,)
    tests: Array  # the last ones
    cases: Array
    built: Array  # the nodes whose histograms are wanted
    outputs: Array  # (nodes,) once the tree is finished


class _Targets(NamedTuple):
    """`Binned` keeps a class in a byte, and may have no weights. A block's are made floats when needed."""

    y: Array
    weight: Array
    is_held: Array  # empty if every row is fitted
    factors: Array
    first: int  # the training rows of the earlier partitions


class _Scratch(NamedTuple):
    """One thread's working space."""

    floats: Array  # (4, rows of a block)
    sides: Array
    sample: Gathered


class WorkerShard:
    def __init__(self, binned: Binned, task: Task, params: GrowerParams, most_jobs: int, first: int) -> None:
        n_rows, self.binned, self.task = binned.n_rows, binned, task
        self._data, self._params = binned.binning.data._replace(bins=binned.bins), state.make_params()
        plan = plan_columns(self._data, binned.wide, n_rows, n_rows >= _LEAST_SHARD, 1, in_place=True)
        self._plan = plan._replace(groups=plan.groups[[0, -1]])
        # Every block keeps a span for every node, so the blocks of a tree that may be huge are longer.
        in_run = min(max(RUN_ROWS // (16 * state.most_leaves(params, n_rows or 1)), 1), RUN_BLOCKS)
        n_threads = max(min(free_threads(), n_rows // _LEAST_SHARD), 1)
        starts = _block_starts(binned, task, RUN_ROWS // in_run, n_threads)
        runs = _even_cuts(len(starts) - 1, in_run, n_threads)
        self._turns = [np.unique(runs[at : at + n_threads + 1]) for at in range(0, len(runs) - 1, n_threads)]
        self._runs = np.empty(n_threads + 1, np.int64)  # the first block of each run of this turn
        self.rows = shards.make_rows(starts, len(task.base), binned.weight, task.weight_unit)
        self.scores = np.repeat(task.base[:, None], n_rows, axis=1)
        self.kept_scores = self.scores
        is_held = binned.is_held[: n_rows * task.holds_out]
        self._targets = _Targets(binned.y, binned.weight, is_held, task.factors, first)
        self.tree = state.make_buffers(params, 256, state.SUMS + 1, 0, 0)
        self._jobs, size = np.zeros(most_jobs, shards.JOB), int(np.diff(starts).max(initial=0)) + 1
        bins = empty_histograms((n_threads * most_jobs, plan.n_bins, 2), np.int64)
        self._packed = Histograms(bins, self._jobs, 0, n_threads, task.units)
        self._wide = np.zeros((most_jobs, bins_of_all(self._data), 3), np.int64)
        self._scratches = [
            (
                _Scratch(
                    np.empty((4, size)), shards.side_table(self._data), shards.make_gathered(size, most_jobs)
                ),
            )
            for _ in range(n_threads)
        ]
        self._team = Team(n_threads, max(n_threads, most_jobs))
        self._bind()

    def _bind(self) -> None:
        self.rows, nothing = self.rows.with_room(len(self.tree.nodes)), np.empty(0)
        objective = Objective(nothing, nothing, self.scores, self.task.n_classes, self.task.subsample)
        shared = self._data, self._params, self.tree, self.rows, self._plan, objective, self._targets
        self._advance, self._widen = bind(
            Stage(advance_run, *shared, self._packed, self._runs, by_thread=self._scratches),
            Stage(widen_job, self._packed, self._runs, self._wide, by_thread=[() for _ in self._scratches]),
        )

    def advance(self, delta: TreeDelta) -> Array:
        """Return the histograms (jobs, bins, 3), or once the tree is finished, `Rows.leaf_counts`."""
        self._follow(delta)
        for runs in self._turns:
            self._runs[:] = runs[-1]
            self._runs[: len(runs)] = runs
            self._team.run(self._advance, len(runs) - 1)
            if len(delta.built):
                self._team.run(self._widen, len(delta.built))
        if delta.progress["status"] == FINISHED:
            return self.rows.leaf_counts(len(delta.outputs))
        return self._wide[: len(delta.built)]

    def _follow(self, delta: TreeDelta) -> None:
        n_nodes, n_tests, n_cases = (delta.progress[name] for name in ("n_nodes", "n_tests", "n_cases"))
        if n_nodes > len(self.tree.nodes) or n_tests > len(self.tree.tests) or n_cases > len(self.tree.cases):
            self.tree = state.enlarged(self.tree, n_nodes, n_tests, n_cases)
            self._bind()
        tree = self.tree
        tree.nodes[delta.changed], tree.open_nodes[delta.changed] = delta.nodes, delta.open_nodes
        tree.tests[n_tests - len(delta.tests) : n_tests] = delta.tests
        tree.cases[n_cases - len(delta.cases) : n_cases] = delta.cases
        tree.open_nodes["output"][: len(delta.outputs)] = delta.outputs
        self._jobs["built"][: len(delta.built)] = delta.built
        for own, given in ((tree.progress, delta.progress), (self._params, delta.params)):
            own.base[0] = given


def bins_of_all(data: Dataset) -> int:
    return int(data.features["first_bin"][-1] + data.features["n_bins"][-1])


def _even_cuts(total: int, most: int, multiple: int) -> Array:
    """Cut `total` into even parts of up to `most`. Their number is a `multiple`, so some may be empty."""
    count = multiple * math.ceil(total / most / multiple)
    return np.arange(count + 1) * total // max(count, 1)


def _block_starts(binned: Binned, task: Task, size: int, n_threads: int) -> Array:
    """A block has at most `size` rows, and they weigh at most `size` without the heaviest."""
    cuts = [_even_cuts(binned.n_rows, size, n_threads)]
    for start, stop in pairwise(cuts[0] if len(binned.weight) or task.factors.max() > 1 else []):
        part = slice(start, stop)
        weights = (binned.weights(part, task.factors) * ~(binned.is_held[part] & task.holds_out)).cumsum()
        cuts.append(start + weights.searchsorted(np.arange(size, weights[-1], size)))
    return np.unique(np.concatenate(cuts))


@subroutine
def advance_run(
    data: Dataset,
    params: GrowerParams,
    tree: TreeBuffers,
    rows: Rows,
    plan: Columns,
    objective: Objective,
    targets: _Targets,
    packed: Histograms,
    runs: Array,
    scratch: _Scratch,
    run: int,
) -> None:
    progress = tree.progress
    for block in range(runs[run], runs[run + 1]):
        if progress.first == 0 and params.tree_of_round == 0:
            _compute_gradients(objective, targets, params, packed.units, rows, scratch.floats, block)
        shards.partition_block(data, tree, rows, plan, scratch.sides, block)
        if progress.status == FINISHED:
            shards.add_leaves(params, tree, rows, objective.scores, block)
        else:
            place = Place(block, run + 1, 0, block == runs[run], block == runs[run + 1] - 1)
            shards.add_block(data, params, tree, rows, plan, packed, scratch.sample, place)


@subroutine
def _compute_gradients(
    objective: Objective,
    targets: _Targets,
    params: GrowerParams,
    units: Units,
    rows: Rows,
    floats: Array,
    block: int,
) -> None:
    part, factors = slice(rows.starts[block], rows.starts[block + 1]), targets.factors
    given, own, is_held = targets.y[part], targets.weight[part], targets.is_held[part]
    y, weight = floats[2][: len(given)], floats[3][: len(given)]
    for i in range(len(y)):
        y[i], weight[i] = given[i], factors[0]
    for i in range(len(y) if len(factors) > 1 else 0):
        weight[i] = factors[np.uint64(given[i])]
    for i in range(len(own)):
        weight[i] *= own[i]
    # A tree's weights are rounded here as its hessians would be, so that a pure node has no spread at all.
    for i in range(len(y) if units.squares_per_hessian else 0):
        weight[i] = np.float32(max(np.rint(weight[i] / units.hessian), 1.0)) * units.hessian
    for i in range(len(is_held)):
        weight[i] *= not is_held[i]
    fill_gradients(
        objective, params, units, (y, weight), part, targets.first + part.start, rows.gradients, floats
    )


@subroutine
def widen_job(packed: Histograms, runs: Array, wide: Array, job: int) -> None:
    """Add the job's histogram of each run to `wide` (jobs, bins, 3), which the first turn starts afresh."""
    if runs[0] == 0:
        fill(flat(wide[job]), 0)
    for run in range(len(runs) - 1):
        if runs[run] < runs[run + 1]:
            _widen(packed.bins[run * len(packed.jobs) + job], packed.units.count_bits, wide[job])


@inlined
def _widen(packed: Array, count_bits: int, wide: Array) -> None:
    """Add `packed` (bins, 2) to `wide` (bins, 3). The bin of SQUARES holds no count."""
    for at in range(len(wide)):
        shift = 0 if at == SQUARES else count_bits
        wide[at, GRADIENT] += packed[at, GRADIENT]
        wide[at, HESSIAN] += packed[at, HESSIAN] >> shift
        wide[at, COUNT] += packed[at, HESSIAN] & (1 << shift) - 1

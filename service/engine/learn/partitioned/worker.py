"""A worker's shard. It follows the coordinator's tree, and answers each level with wide histograms.

Each thread takes a run of blocks, and does all of a level's stages on one block while that is in the cache.
"""

import math
from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.jit.stages import Stage, bind
from service.engine.jit.team import Team
from service.engine.jit.threads import free_threads
from service.engine.learn.grower import shards, state
from service.engine.learn.grower.columns import Columns, plan_columns
from service.engine.learn.grower.criteria import add, fill
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.gradients import COUNT, GRADIENT, HESSIAN, Objective, Units, fill_gradients
from service.engine.learn.grower.histogram import empty_histograms, flat
from service.engine.learn.grower.shards import SQUARES, Gathered, Histograms, Place, Rows
from service.engine.learn.grower.state import FINISHED, GrowerParams, TreeBuffers
from service.engine.learn.partitioned.binned import Binned

RUN_ROWS, RUN_BLOCKS = 1 << 19, 8  # the most whose sums are packed together, before they join the wide bins
_LEAST_BUNDLED = 10_000  # rows


class Task(NamedTuple):
    """What the trees are fitted to. It is the same on every worker."""

    units: Units  # of the packed sums
    base: Array  # (trees of a round,) the first scores
    n_classes: int  # 0 for squared error
    factors: Array  # (classes or 1,) from a row's own weight to the one that it is fitted with
    subsample: float
    holds_out: bool
    weight_unit: float  # of the leaves' counts


class Growth(NamedTuple):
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
    packed: Histograms  # of a run
    wide: Array  # (jobs, bins, 3) of all the thread's runs


class WorkerShard:
    def __init__(self, binned: Binned, task: Task, params: GrowerParams, most_jobs: int, first: int) -> None:
        n_rows, self.binned, self.task = binned.n_rows, binned, task
        self._data, self._params = binned.binning.data._replace(bins=binned.bins), state.make_params()
        self._plan = plan_columns(self._data, binned.wide, n_rows, n_rows >= _LEAST_BUNDLED, 1, in_place=True)
        self._plan = self._plan._replace(groups=self._plan.groups[[0, -1]])
        # Every block keeps a span for every node, so the blocks of a tree that may be huge are longer.
        n_blocks = min(max(RUN_ROWS // (16 * state.most_leaves(params, n_rows or 1)), 1), RUN_BLOCKS)
        n_threads, starts = free_threads(), _block_starts(binned, task, RUN_ROWS // n_blocks)
        n_runs = n_threads * math.ceil((len(starts) - 1) / n_blocks / n_threads)
        self._runs = np.unique(np.arange(n_runs + 1) * (len(starts) - 1) // max(n_runs, 1))
        self.rows = shards.make_rows(starts, len(task.base), binned.weight, task.weight_unit)
        self.scores = np.repeat(task.base[:, None], n_rows, axis=1)
        self.kept_scores = self.scores
        is_held = binned.is_held[: n_rows * task.holds_out]
        self._targets = _Targets(binned.y, binned.weight, is_held, task.factors, first)
        self.tree = state.make_buffers(params, 256, state.SUMS + 1, 0, 0)
        self._jobs, size = np.zeros(most_jobs, shards.JOB), int(np.diff(starts).max(initial=0)) + 1
        n_threads = max(min(n_threads, len(self._runs) - 1), 1)
        self._wide = np.zeros((n_threads, most_jobs, bins_of_all(self._data), 3), np.int64)
        self._merged = np.empty_like(self._wide[0])
        self._scratches = [(self._scratch(size, wide),) for wide in self._wide]
        self._team = Team(n_threads, max(len(self._runs), most_jobs))
        self._bind()

    def _scratch(self, size: int, wide: Array) -> _Scratch:
        bins = empty_histograms((len(self._jobs), self._plan.n_bins, 2), np.int64)
        packed = Histograms(bins, self._jobs, 0, 1, self.task.units)
        sample = shards.make_gathered(size, len(self._jobs))
        return _Scratch(np.empty((4, size)), shards.side_table(self._data), sample, packed, wide)

    def _bind(self) -> None:
        self.rows, nothing = self.rows.with_room(len(self.tree.nodes)), np.empty(0)
        objective = Objective(nothing, nothing, self.scores, self.task.n_classes, self.task.subsample)
        shared = self._data, self._params, self.tree, self.rows, self._plan, objective, self._targets
        self._advance, self._merge = bind(
            Stage(advance_run, *shared, self._runs, by_thread=self._scratches),
            Stage(merge_job, self._wide, self._merged, by_thread=[() for _ in self._scratches]),
        )

    def advance(self, growth: Growth) -> Array:
        """Return the histograms (jobs, bins, 3), or once the tree is finished, `Rows.leaf_counts`."""
        self._follow(growth)
        if len(self._runs) > 1:
            self._team.run(self._advance, len(self._runs) - 1)
        if growth.progress["status"] == FINISHED:
            return self.rows.leaf_counts(len(growth.outputs))
        self._team.run(self._merge, len(growth.built))
        return np.asarray(self._merged[: len(growth.built)])

    def _follow(self, growth: Growth) -> None:
        n_nodes, n_tests, n_cases = (growth.progress[name] for name in ("n_nodes", "n_tests", "n_cases"))
        if n_nodes > len(self.tree.nodes) or n_tests > len(self.tree.tests) or n_cases > len(self.tree.cases):
            self.tree = state.enlarged(self.tree, n_nodes, n_tests, n_cases)
            self._bind()
        tree = self.tree
        tree.nodes[growth.changed], tree.open_nodes[growth.changed] = growth.nodes, growth.open_nodes
        tree.tests[n_tests - len(growth.tests) : n_tests] = growth.tests
        tree.cases[n_cases - len(growth.cases) : n_cases] = growth.cases
        tree.open_nodes["output"][: len(growth.outputs)] = growth.outputs
        self._jobs["built"][: len(growth.built)] = growth.built
        for own, given in ((tree.progress, growth.progress), (self._params, growth.params)):
            own.base[0] = given


def bins_of_all(data: Dataset) -> int:
    return int(data.features["first_bin"][-1] + data.features["n_bins"][-1])


def _block_starts(binned: Binned, task: Task, size: int) -> Array:
    """A block has at most `size` rows, and they weigh at most `size` without the heaviest."""
    n_rows, cuts = binned.n_rows, [np.append(np.arange(0, binned.n_rows, size), binned.n_rows)]
    for start in range(0, n_rows if len(binned.weight) or task.factors.max() > 1 else 0, size):
        part = slice(start, min(start + size, n_rows))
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
    runs: Array,
    scratch: _Scratch,
    run: int,
) -> None:
    progress, packed = tree.progress, scratch.packed
    for block in range(runs[run], runs[run + 1]):
        if progress.first == 0 and params.tree_of_round == 0:
            _compute_gradients(objective, targets, params, packed.units, rows, scratch.floats, block)
        shards.partition_block(data, tree, rows, plan, scratch.sides, block)
        if progress.status == FINISHED:
            shards.add_leaves(params, tree, rows, objective.scores, block)
        else:
            place = Place(block, 1, 0, block == runs[run], block == runs[run + 1] - 1)
            shards.add_block(data, params, tree, rows, plan, packed, scratch.sample, place)
    for job in range(progress.n_jobs):
        _widen(packed.bins[job], packed.units.count_bits, scratch.wide[job])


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


@inlined
def _widen(packed: Array, count_bits: int, wide: Array) -> None:
    """Add `packed` (bins, 2) to `wide` (bins, 3). The bin of SQUARES holds no count."""
    for at in range(len(wide)):
        shift = 0 if at == SQUARES else count_bits
        wide[at, GRADIENT] += packed[at, GRADIENT]
        wide[at, HESSIAN] += packed[at, HESSIAN] >> shift
        wide[at, COUNT] += packed[at, HESSIAN] & (1 << shift) - 1


@subroutine
def merge_job(wide: Array, merged: Array, job: int) -> None:
    """Move the threads' `wide` (threads, jobs, bins, 3) into `merged` (jobs, bins, 3)."""
    fill(flat(merged[job]), 0)
    for thread in range(len(wide)):
        add(flat(merged[job]), flat(wide[thread, job]), 1)
        fill(flat(wide[thread, job]), 0)

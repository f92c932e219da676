"""The coordinator's side of shards that are on workers. A level of a tree is one round trip, in which its
splits go out and the histograms come back. One more finishes the tree."""

import math
from collections.abc import Callable
from copy import deepcopy
from fractions import Fraction
from functools import partial

import numpy as np

from service.engine.data.partitions import Partition, Workers
from service.engine.jit import Array, in_threads
from service.engine.jit.exact import exact_sum
from service.engine.jit.threads import free_threads
from service.engine.learn import losses
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.gradients import Weights, unit_for, units_of
from service.engine.learn.grower.histogram import empty_histograms
from service.engine.learn.grower.shards import JOB, Histograms
from service.engine.learn.grower.state import FINISHED, GrowerParams, TreeBuffers
from service.engine.learn.partitioned import worker
from service.engine.learn.partitioned.binned import FITTED, Totals
from service.engine.learn.partitioned.worker import Task, TreeDelta, WorkerShard
from service.engine.learn.problem import TrainingProblem

_THREADS_FROM = 30_000  # bins


def with_row_limits(problem: TrainingProblem, totals: Totals) -> TrainingProblem:
    """A limit that is a share of the rows is of all that are fitted, and not of the sample."""
    n_rows = totals.rows[FITTED].sum() if totals.holds_out else totals.n_rows
    shares = {name: problem.params[name] for name in ("min_samples_leaf", "min_samples_split")}
    return problem.with_params(
        **{name: math.ceil(own * n_rows) for name, own in shares.items() if isinstance(own, float)}
    )


def make_task(problem: TrainingProblem, totals: Totals, base: Array, is_boosted: bool) -> Task:
    """A single tree is fitted by squared error, to the targets less its `base`."""
    fitted = slice(FITTED, FITTED + 1 if totals.holds_out else None)
    rows, weight, squares = (own[fitted].sum(axis=0) for own in totals[:3])
    factors = np.ones(1) if problem.class_weight is None else problem.class_weight
    total = rows.sum()  # Regularisation counts rows, whatever unit the weights are in.
    factors = factors * (total / (weight * factors).sum())
    whole = Weights(totals.n_rows, total, (squares * factors**2).sum() if is_boosted else total)
    most_weight = worker.RUN_ROWS + worker.RUN_BLOCKS * totals.heaviest * factors.max()
    packed = Weights(min(totals.n_rows, worker.RUN_ROWS), min(total, most_weight), 0.0)
    n_classes, residual = problem.n_classes * is_boosted, np.abs(np.subtract(totals.y_range, base[0])).max()
    units = units_of(whole, packed, n_classes, float(residual))._replace(squares_per_hessian=not is_boosted)
    weight_unit = 1.0 if problem.sample.weight is None else unit_for(totals.weight.sum(), 61)
    subsample = float(problem.params.get("subsample", 1))
    return Task(units, base, n_classes, factors, subsample, totals.holds_out, weight_unit)


class RemoteShards:
    """The grower's stages, each with one task. `on_trip` is called after every round trip."""

    n_blocks = n_histogram_tasks = 1

    def __init__(
        self, workers: Workers, data: Dataset, totals: Totals, task: Task, on_trip: Callable[[], None]
    ) -> None:
        self.data, self.n_bins, self.n_threads = data, worker.bins_of_all(data), free_threads()
        self._workers, self._firsts, self._task, self._on_trip = workers, totals.firsts, task, on_trip
        self._is_started, self._seed, self._counts = False, 0, np.empty(0)
        self._sent = 0, 0, 0  # the nodes, tests and cases of this tree that the workers have
        self.held_loss = 0.0  # the weighted sum, after the last round
        self.keeps_scores = False  # Set it to have the workers copy their scores before the next tree.

    def histograms(self, n_slots: int, most_jobs: int) -> Histograms:
        bins, jobs = empty_histograms((n_slots, self.n_bins, 3), np.int64), np.zeros(most_jobs, JOB)
        return Histograms(bins, jobs, n_slots, 1, self._task.units._replace(count_bits=0))

    def stages(
        self, params: GrowerParams, tree: TreeBuffers, histograms: Histograms
    ) -> list[Callable[[], None]]:
        """Gradients and partitions wait for the next round trip."""
        if not self._is_started:
            self._workers.run(_start, self._task, params, len(histograms.jobs), self._firsts)
            self._is_started = True

        def start_round() -> None:
            self._seed = params["seed"]

        advance = partial(self._advance, params, tree, histograms)
        return [start_round, lambda: None, advance, advance]

    def leaf_counts(self, n_nodes: int) -> tuple[Array, Array]:
        return self._counts[0], self._counts[1] * self._task.weight_unit

    def _advance(self, params: GrowerParams, tree: TreeBuffers, histograms: Histograms) -> None:
        delta = self._delta(params, tree, histograms.jobs["built"][: tree.progress["n_jobs"]])
        (first, *others), held = zip(*self._workers.run(_advance, delta, self.keeps_scores), strict=True)
        self.keeps_scores = False
        if tree.progress["status"] == FINISHED:
            self._counts, self.held_loss = sum(others, first), float(sum(held))

        def merge(job: int) -> None:
            bins = histograms.bins[tree.open_nodes["slot"][delta.built[job]]]
            bins[:] = first[job]
            for other in others:
                bins += other[job]

        list((in_threads if self.n_bins >= _THREADS_FROM else map)(merge, range(len(delta.built))))
        self._on_trip()

    def _delta(self, params: GrowerParams, tree: TreeBuffers, built: Array) -> TreeDelta:
        params, progress, (first, first_test, first_case) = params.copy(), tree.progress.copy(), self._sent
        n_nodes, n_tests, n_cases = (progress[name] for name in ("n_nodes", "n_tests", "n_cases"))
        params["seed"], progress["first"], progress["last"] = self._seed, first, n_nodes
        changed = np.append(tree.open_nodes["parent"][first:n_nodes:2], np.arange(first, n_nodes))
        is_finished = progress["status"] == FINISHED
        self._sent = (0, 0, 0) if is_finished else (n_nodes, n_tests, n_cases)
        return TreeDelta(
            params,
            progress,
            changed,
            tree.nodes[changed],
            tree.open_nodes[changed],
            tree.tests[first_test:n_tests],
            tree.cases[first_case:n_cases],
            built,
            tree.open_nodes["output"][: n_nodes if is_finished else 0],
        )


def _start(
    partition: Partition, task: Task, params: GrowerParams, most_jobs: int, firsts: dict[int, int]
) -> None:
    binned = partition.state["binned"]
    partition.state["shard"] = WorkerShard(binned, deepcopy(task), params, most_jobs, firsts[partition.start])


def _advance(partition: Partition, delta: TreeDelta, keeps_scores: bool) -> tuple[Array, Fraction]:
    shard: WorkerShard = partition.state["shard"]
    if keeps_scores:
        shard.kept_scores = shard.scores.copy()
    found, task = shard.advance(delta), shard.task
    ends_round = len(delta.outputs) and delta.params["tree_of_round"] == len(task.base) - 1
    is_judged = ends_round and task.holds_out and not task.units.squares_per_hessian
    return found, sum(shard.binned.map_slices(partial(_held_loss, shard)) if is_judged else [], Fraction())


def _held_loss(shard: WorkerShard, part: slice) -> Fraction:
    binned, task = shard.binned, shard.task
    held = part.start + np.flatnonzero(binned.is_held[part])
    y, weight = binned.y[held], binned.weights(held, task.factors)
    return exact_sum(
        weight * losses.row_losses(shard.scores.take(held, axis=1), y.astype(float), task.n_classes)
    )

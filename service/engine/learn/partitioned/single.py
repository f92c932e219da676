"""Grow one tree on the workers' rows. It is the sharded grower's first tree for squared error, which for two
classes is half of Gini's impurity."""

import math
from dataclasses import replace
from itertools import count

import numpy as np

from service.engine.data.partitions import Partition, Workers
from service.engine.jit import Array, in_threads, kernel, thread_count
from service.engine.learn import pruning, single, teacher
from service.engine.learn.grower import shards
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.gradients import unit_for
from service.engine.learn.grower.grower import GrownTree
from service.engine.learn.grower.nodes import sum_upward
from service.engine.learn.grower.sharded import ShardedGrower
from service.engine.learn.grower.state import WEIGHT, GrowerParams, TreeBuffers
from service.engine.learn.losses import node_errors
from service.engine.learn.partitioned.binned import FITTED, HELD, Totals
from service.engine.learn.partitioned.shards import RemoteShards, make_task, with_row_limits
from service.engine.learn.partitioned.worker import WorkerShard
from service.engine.learn.problem import Fit, Report, TrainingProblem
from service.engine.learn.tuning import LEAF_COST
from service.engine.model.card import Tuning
from service.engine.tree.estimates import class_impurities, estimated, observed, remeasured
from service.engine.tree.nodes import Tree

# A node has four sums: its rows, their weight, their targets less a pivot, and the squares of those.
_ROWS, _WEIGHT = range(2)
_LIKELY_TRIPS = 30


def fit_tree(
    problem: TrainingProblem, data: Dataset, totals: Totals, workers: Workers, report: Report
) -> Fit:
    ccp_alpha = problem.params.get("ccp_alpha", 0)
    if ccp_alpha is None:
        return _self_tuned(problem, data, totals, workers, report)
    settings = with_row_limits(problem, totals).grower_params()
    if not settings["max_leaves"]:
        # Pruning would remove every split of a node with no more impurity than this.
        settings["min_minority"] = ccp_alpha * totals.n_rows / settings["scale"]
    grown, _ = _grow(problem, data, totals, workers, settings, report)
    alphas = pruning.critical_alphas(grown, pruning.impurity_decreases(grown))
    is_pruned = alphas <= pruning.alpha_cutoffs(ccp_alpha)
    fit = single.finished(problem, grown, grown.tree.collapsed(is_pruned))
    if problem.params["pruning"] == "none":
        return fit
    # The trees of lesser alphas were never grown, so the path starts at this one.
    first, *later = single.path_of(grown, np.where(is_pruned, -1, alphas))
    return replace(fit, pruning_path=[first.model_copy(update={"ccp_alpha": ccp_alpha}), *later])


def _self_tuned(
    problem: TrainingProblem, data: Dataset, totals: Totals, workers: Workers, report: Report
) -> Fit:
    """Grow without the held rows, prune as they advise, and count all the rows in what is left."""
    usual = {"min_samples_leaf": teacher.leaf_size(problem), "shrinkage": single.LIGHT_SHRINKAGE}
    chosen = {name: value for name, value in usual.items() if problem.params[name] is None}
    problem = single.with_leaders(problem.with_params(**chosen))[0]
    data = data.with_features(handicap=problem.data.features["handicap"])
    settings = with_row_limits(problem, totals).grower_params(is_regularised=True)
    grown, sums = _grow(problem, data, totals, workers, settings, report)
    alphas = pruning.critical_alphas(grown, grown.scores / grown.sums[0, WEIGHT])
    steps = np.maximum(pruning.path_alphas(alphas), 1e-300)
    judges = sums[HELD if totals.holds_out else FITTED]
    fitted, held = (_counted(problem, grown.tree, own) for own in (sums[FITTED], judges))
    errors, n_leaves = _held_errors(problem, fitted, held, alphas, steps)
    n_held = held.nodes["samples"][0]
    best = (errors + LEAF_COST * n_leaves * errors[-1] / n_held).argmin()
    fit = single.finished(problem, grown, grown.tree.collapsed(alphas <= pruning.alpha_cutoffs(steps[best])))
    measure = "Brier score" if problem.n_classes else "mean squared error"
    method = f"{measure}, on {n_held:,.0f} of the training rows"
    return replace(
        fit,
        chosen=chosen | {"teacher": "none"},
        tuning=Tuning(chosen=chosen, method=method, error=errors[best]),
        pruning_path=[step.model_copy(update={"ccp_alpha": None}) for step in single.path_of(grown, alphas)],
    )


def _held_errors(problem: TrainingProblem, fitted: Tree, held: Tree, alphas: Array, steps: Array) -> Array:
    """Return the mean error on the held rows, and the number of leaves, at each of the `steps`."""
    output = estimated(fitted, problem.signs, problem.params["shrinkage"]).output
    errors = node_errors(held, output, output[0]) / held.nodes["weight"][0]
    changes = np.bincount(held.parents[1:], errors[1:], len(errors)) - errors
    mean = observed(held)[0, -1]
    variance = mean * (1 - mean) if problem.n_classes else held.nodes["impurity"][0]
    at_root = variance + (mean - output[0, -1]) ** 2, 1
    found = pruning.sum_over_kept(alphas, np.column_stack([changes, np.ones(len(changes))]), steps) + at_root
    return np.asarray(np.maximum(found.T, 0))


def _grow(
    problem: TrainingProblem,
    data: Dataset,
    totals: Totals,
    workers: Workers,
    settings: GrowerParams,
    report: Report,
) -> tuple[GrownTree, Array]:
    """Return a tree with the counts of all the rows, and its sums (FITTED and HELD, nodes, classes or 1, 4).
    A regularised tree's scores are what its splits gain beyond the luck of so many tries."""
    task, trips = make_task(problem, totals, np.array([_pivot(problem)]), is_boosted=False), count(1)
    remote = RemoteShards(
        workers, data, totals, task, lambda: report(1 - 1 / (1 + next(trips) / _LIKELY_TRIPS))
    )
    grower = ShardedGrower(remote, settings)
    grower.grow(0, settings["seed"])
    buffers, root_splits = grower.buffers
    n_nodes, farthest = buffers.progress["n_nodes"], task.units.largest_residual
    units = np.array([unit_for(totals.weight.sum() * farthest**power, 61) for power in range(3)])
    fraction = unit_for(totals.n_rows, 61)
    whole = np.sum(workers.run(_sum_leaves, tuple(1 / units), 1 / fraction), axis=0)
    sums = (whole[..., 0] + whole[..., 1] * fraction) * np.append(1, units)
    empty, opened = np.empty((n_nodes, 0)), buffers.open_nodes[:n_nodes]
    tree = _counted(
        problem,
        Tree(buffers.nodes[:n_nodes], buffers.tests, buffers.cases, empty, empty, empty),
        sums.sum(axis=0),
    )
    luck = 2 * math.log(remote.n_bins) * opened["noise"]
    scores = np.where(tree.is_leaf, 0, np.maximum(opened["score"] - luck, 0)) * settings["scale"]
    weights = tree.nodes["weight"] if problem.class_weight is None else tree.totals @ problem.class_weight
    seen = buffers.sums[:n_nodes].copy()
    seen[:, WEIGHT] = weights * (seen[0, WEIGHT] / weights[0])  # They were rounded, and lacked the held rows.
    return GrownTree(tree, seen, scores, root_splits), sums


def _pivot(problem: TrainingProblem) -> float:
    """Targets are rounded as distances from this. Unlike the mean, it is near most of them."""
    return float(np.quantile(problem.sample.y, 0.5, method="lower"))


def _counted(problem: TrainingProblem, tree: Tree, leaves: Array) -> Tree:
    """Set the counts, impurities and gains from the sums of the `leaves` (nodes, classes or 1, 4)."""
    nodes, sums = tree.nodes.copy(), leaves.copy()
    nodes["samples"], nodes["weight"] = leaves[..., _ROWS].sum(axis=1), leaves[..., _WEIGHT].sum(axis=1)
    sum_upward(nodes, np.empty((len(nodes), 0)), sums.reshape(len(nodes), -1))
    rows, weight, amount, squares = (own.copy() for own in sums.transpose(2, 0, 1))
    totals = weight if problem.n_classes else amount + _pivot(problem) * weight
    tree = Tree(nodes, tree.tests, tree.cases, rows[:, : problem.n_classes].copy(), totals, totals)
    if problem.n_classes:
        impurities = class_impurities(tree, "gini", problem.class_weight)
    else:
        divisor = np.where(weight > 0, weight, 1)
        impurities = np.maximum(squares / divisor - (amount / divisor) ** 2, 0)[:, 0]
    return remeasured(tree, impurities, np.ones(len(nodes), np.bool_), problem.class_weight)


def _sum_leaves(partition: Partition, per_unit: tuple[float, ...], per_fraction: float) -> Array:
    """Return (FITTED and HELD, nodes, classes or 1, 4, 2). A sum is whole units, and fractions of one."""
    shard: WorkerShard = partition.state["shard"]
    binned, tree, rows, n_threads = shard.binned, shard.tree, shard.rows, thread_count()
    sums = np.zeros((n_threads, 2, tree.progress["n_nodes"], binned.binning.n_classes or 1, 4, 2), np.int64)
    targets = binned.y, binned.weight, binned.is_held[: binned.n_rows * shard.task.holds_out]

    def add_blocks(thread: int) -> None:
        for block in range(thread, len(rows.spans), n_threads):
            _add_block(tree, rows, targets, shard.task.base[0], per_unit, per_fraction, block, sums[thread])

    in_threads(add_blocks, range(n_threads))
    return np.asarray(sums.sum(axis=0))


@kernel
def _add_block(
    tree: TreeBuffers,
    rows: shards.Rows,
    targets: tuple[Array, Array, Array],
    pivot: float,
    per_unit: tuple[float, ...],
    per_fraction: float,
    block: int,
    sums: Array,
) -> None:
    y, weight, is_held = targets
    for index in range(tree.progress.n_nodes):
        if tree.nodes[index].n_children:
            continue
        for row in shards.ids_of(tree, rows, block, index):
            own = sums[
                int(is_held[row]) if len(is_held) else FITTED, index, int(y[row]) if sums.shape[2] > 1 else 0
            ]
            own[_ROWS, 0] += 1
            amount = weight[row] if len(weight) else 1.0
            for power in range(3 if sums.shape[2] == 1 else 1):
                scaled = amount * per_unit[power]
                own[_WEIGHT + power, 0] += int(np.rint(scaled))
                own[_WEIGHT + power, 1] += int(np.rint((scaled - np.rint(scaled)) * per_fraction))
                amount *= y[row] - pivot

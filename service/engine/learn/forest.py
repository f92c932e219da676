"""Random forests (Breiman 2001). A bootstrap is a weight on each row, so all trees share one dataset."""

import math

import numpy as np

from service.engine.jit import Array, kernel
from service.engine.learn.grower.grower import BINARY, Grower, check_size
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.members import count_all, route_unseen_rows
from service.engine.learn.problem import Fit, Report, TrainingProblem, map_with_progress
from service.engine.model.format import MAX_NODES
from service.engine.tree.estimates import estimated
from service.engine.tree.nodes import Tree
from service.engine.tree.predictor import Predictor

_SORTING_COSTS = 8  # Sorting a column at a node takes this many times as long as keeping it partitioned.
_NODES_A_ROW = 1.3  # at most: a bootstrap holds 63.2% of the rows, and a leaf brings two nodes


def fit_forest(problem: TrainingProblem, report: Report) -> Fit:
    n_trees, n_rows = problem.params["n_estimators"], len(problem.sample)
    chosen = {"min_samples_leaf": problem.params["min_samples_leaf"] or _leaf_size(problem)}
    settings = problem.with_params(**chosen).grower_params(splits_per_round=1)
    sorts_late = _SORTING_COSTS * settings["n_drawn"] < len(problem.columns)
    data = problem.data.with_ranks() if sorts_late else problem.data

    def grow_member(number: int) -> tuple[Tree, Array, Array, Array]:
        random = np.random.default_rng([problem.params["random_state"], number])
        targets = problem.targets(_bootstrap(problem, random) * problem.weight)
        own = settings.copy()
        own["seed"] = random.integers(2**63)
        grown = Grower(data, BINARY, own, targets, problem.n_classes, problem.items).grow()
        tree = estimated(grown.tree, problem.signs)
        route_unseen_rows(tree, problem, targets)
        count_all(tree, targets, problem.weight)
        return tree.collapsed(tree.is_leaf), tree.output, targets.leaves, targets.weight

    trees, n_nodes = [], 0
    sums, votes = np.zeros((2, n_rows, problem.n_classes or 1)), np.zeros(n_rows)
    for tree, output, leaves, in_bag in map_with_progress(grow_member, range(n_trees), report):
        trees.append(tree)
        check_size(n_nodes := n_nodes + len(tree.nodes))
        _vote(output, leaves, in_bag, sums, votes)
    with np.errstate(invalid="ignore"):
        fitted, out_of_bag = sums[0] / n_trees, sums[1] / votes[:, None]
    if problem.class_weight is not None:  # Class weights skew the leaves, and risk must be a real rate.
        transfer = _calibration(problem, np.where(np.isnan(out_of_bag), fitted, out_of_bag))
        trees = [tree.with_output(_calibrated(tree.output, transfer)) for tree in trees]
        fitted, out_of_bag = _calibrated(fitted, transfer), _calibrated(out_of_bag, transfer)
    # With no split, an out-of-bag output varies only by leaving its row out, and so runs against the label.
    has_splits = n_nodes > n_trees
    predictor = Predictor(trees, "mean", costs=problem.costs)
    return Fit(predictor, chosen, fitted=fitted, out_of_bag=out_of_bag if has_splits else None)


def _bootstrap(problem: TrainingProblem, random: np.random.Generator) -> Array:
    """Return how often each row is drawn. A group is drawn whole."""
    if problem.groups is None:
        return np.bincount(random.choice(problem.rows, len(problem.rows)), minlength=len(problem.sample))
    n_groups, draws = problem.groups.max() + 1, np.zeros(len(problem.sample))
    by_group = np.bincount(random.integers(n_groups, size=n_groups), minlength=n_groups)
    draws[problem.rows] = by_group[problem.groups]
    return draws


def _calibration(problem: TrainingProblem, outputs: Array) -> tuple[Array, Array]:
    """Return the share of its probability that each class gives up, and its share of all that is given up,
    so that its mean becomes its real rate. Unlike a shift of the log-odds, this moves a pure leaf too."""
    rates = np.bincount(problem.sample.y.astype(np.intp), problem.weight, problem.n_classes)
    means = (outputs * problem.weight[:, None]).sum(axis=0)
    excess, lack = np.maximum(means - rates, 0), np.maximum(rates - means, 0)
    return excess / np.where(means > 0, means, 1) * lack.any(), lack / (lack.sum() or 1)


def _calibrated(outputs: Array, transfer: tuple[Array, Array]) -> Array:
    given = outputs * transfer[0]
    return np.asarray(np.minimum(outputs - given + given.sum(axis=1, keepdims=True) * transfer[1], 1))


def _leaf_size(problem: TrainingProblem) -> int:
    """Return the least `min_samples_leaf` that is sure to keep the forest within the limit on nodes."""
    params = problem.params
    most_leaves = min(params["max_leaf_nodes"] or MAX_NODES, 2 ** min(params["max_depth"] or 32, 32))
    if 2 * most_leaves * params["n_estimators"] <= MAX_NODES:
        return 1
    return math.ceil(_NODES_A_ROW * len(problem.rows) * int(params["n_estimators"]) / MAX_NODES)


@kernel
def _vote(output: Array, leaves: Array, in_bag: Array, sums: Array, votes: Array) -> None:
    """Add a tree's outputs to `sums` (2, rows, outputs): the first for all rows, the second if out of bag.
    `leaves`, `in_bag` and `votes`, which counts a row's out-of-bag trees, are (rows,)."""
    for row in range(len(leaves)):
        is_out = in_bag[row] == 0
        votes[row] += is_out
        for k in range(output.shape[1]):
            sums[0, row, k] += output[leaves[row] & INDEX, k]
            sums[1, row, k] += output[leaves[row] & INDEX, k] * is_out

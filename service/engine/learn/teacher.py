"""Grow a tree on a booster's predictions, which are less noisy than the labels (Hinton et al. 2015)."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from service.engine.data.sample import Sample
from service.engine.jit import Array
from service.engine.learn import losses, pruning
from service.engine.learn.boosting import Booster
from service.engine.learn.grower.binning import MOST_BINS
from service.engine.learn.grower.dataset import build_dataset
from service.engine.learn.grower.grower import BINARY, Grower, GrownTree
from service.engine.learn.grower.state import MSE, Targets
from service.engine.learn.problem import Report, TrainingProblem, map_with_progress
from service.engine.tree.counts import recounted, variances
from service.engine.tree.estimates import class_impurities, observed, remeasured
from service.engine.tree.nodes import Tree

_DEPTHS = (1, 2, 3, 4, 6)  # of the boosters. Their mean is smoother than any one, and needs no tuning.
_BOOSTING = {
    "learning_rate": 0.2,
    "max_features": 0.3,
    "subsample": 1.0,
    "l2_regularization": 3.0,
    "min_samples_leaf": 10,
}
_MOST_ROUNDS = 150
_FEWEST_ROWS = 100  # or groups of them
_RATE_LEAF, _MEAN_LEAF = (0.0125, 10, 30), (0.001, 2, 20)  # a share of the rows, and bounds on that many
_PLENTY = 50_000  # rows of the rarer class. With more, a teacher adds about 0.001 of AUC.
_LEAST_Z, _LEAST_LEAD = 2.0, 0.01  # The lead is a share of the variance that the tree explains.
_TEACHER_ROWS = 500  # In a leaf's estimate, the teacher's mean counts as so many of its own rows.
_SPARE_LEAVES = 2  # times those allowed are grown, so that a shallower tree has others to choose from
_LEAST_CHI_SQUARED = 0.03  # that the teacher expects of a split on the real labels
_DEPTH_TOLERANCE = 0.003  # of the gain, that a shallower tree may lose


class Teacher(NamedTuple):
    """The arrays follow `problem.rows`."""

    outputs: Array  # the value, or the probability of the second class
    held_out: Array  # the same, from the one booster that did not learn from the row
    error: float  # the Brier score or mean squared error of those


def can_teach(problem: TrainingProblem) -> bool:
    n_units = len(problem.rows) if problem.groups is None else problem.groups.max() + 1
    return bool(problem.n_classes <= 2 and n_units >= _FEWEST_ROWS)


def leaf_size(problem: TrainingProblem) -> int:
    """A rate takes more rows to judge than a mean does."""
    share, least, most = _RATE_LEAF if problem.n_classes else _MEAN_LEAF
    return min(max(round(share * len(problem.rows)), least), most)


def fit_teacher(problem: TrainingProblem, report: Report) -> Teacher | None:
    """Fit a booster without each fold, which tells it when to stop. Plentiful labels need no teacher."""
    y = problem.sample.y[problem.rows]
    n_rarer = min(y.sum(), (1 - y).sum()) if problem.n_classes else len(y) / 4
    if n_rarer > _PLENTY or problem.data.features["is_left_out"].all():
        return None
    seen = _teachers_problem(problem)
    folds = seen.folds(len(_DEPTHS), 1)

    def boost(fold: int) -> Array:
        own = seen.with_params(max_depth=_DEPTHS[fold], random_state=seen.params["random_state"] + fold)
        booster = Booster(own, own.without(folds[fold]), keeps_trees=False)
        return booster.stop_early(folds[fold], _MOST_ROUNDS).scores

    scores, unseen = np.zeros((2, 1, len(y)))
    for held, own in zip(folds, map_with_progress(boost, range(len(folds)), report), strict=True):
        scores += own / len(folds)
        unseen[:, held] = own[:, held]
    outputs, held_out = (losses.outputs(own, problem.n_classes)[:, -1] for own in (scores, unseen))
    return Teacher(outputs, held_out, float(np.average((y - held_out) ** 2, weights=seen.weight)))


def _teachers_problem(problem: TrainingProblem) -> TrainingProblem:
    """It has only the rows and the inputs that the tree may use. Without class weights its rates are real."""
    features, rows = problem.data.features, problem.rows
    kept = np.flatnonzero(~features["is_left_out"])
    columns = [problem.columns[index] for index in kept.tolist()]
    values, weight = problem.data.values[kept].take(rows, axis=1).T, problem.weight[rows]
    sample = Sample(values, problem.sample.y[rows], weight, problem.sample.rows[rows], problem.groups)
    data = build_dataset(values, columns, problem.params["max_bins"] or MOST_BINS - 1)
    data = data.with_features(sign=features["sign"][kept], handicap=features["handicap"][kept])
    params = _BOOSTING | {"random_state": problem.params["random_state"]}
    return TrainingProblem(columns, problem.target, sample, data, BINARY, params, weight, None)


def knows_more(teacher: Teacher, problem: TrainingProblem, held_out: Array) -> bool:
    """Whether its error is below that of a tree's `held_out` outputs, and it foresees that tree's errors by
    more than chance. Otherwise the tree has the whole pattern, and a teacher would only add ripples."""
    y, weight = problem.sample.y[problem.rows], problem.weight[problem.rows]
    terms = weight * (y - held_out) * (teacher.held_out - held_out)
    terms = terms if problem.groups is None else np.bincount(problem.groups, terms)
    error = np.average((y - held_out) ** 2, weights=weight)
    explained = np.average((y - np.average(y, weights=weight)) ** 2, weights=weight) - error
    is_better = error - teacher.error > _LEAST_LEAD * max(explained, 0)
    return bool(is_better and terms.sum() > _LEAST_Z * np.sqrt((terms**2).sum()))


def grow_taught(problem: TrainingProblem, teacher: Teacher) -> Tree:
    """Return a tree with the teacher's splits, and the counts and impurities of the real labels."""
    y, weight, variance = _targets(problem, teacher)
    most_leaves = problem.params["max_leaf_nodes"]
    grown = grow_on_numbers(
        problem,
        y,
        weight,
        orders_at_root=problem.params["max_features"] is None,
        max_leaves=min(_SPARE_LEAVES * most_leaves, len(problem.rows)),
    )
    least = _LEAST_CHI_SQUARED * variance * (weight**2).sum() / weight.sum()
    tree = grown.tree.collapsed(~_shallowest(grown, most_leaves, least))
    rows = problem.subset(problem.rows)
    taught = observed(recounted(tree, replace(rows, y=teacher.outputs)))
    tree = recounted(replace(tree, counts=np.empty((len(tree.nodes), problem.n_classes))), rows)
    if problem.n_classes:
        impurities = class_impurities(tree, "gini", problem.class_weight)
        taught = np.hstack([1 - taught, taught])
    else:
        impurities = variances(tree, rows)
    tree = remeasured(tree, impurities, np.ones(len(tree.nodes), np.bool_), problem.class_weight)
    trust = (tree.nodes["samples"] / (tree.nodes["samples"] + _TEACHER_ROWS))[:, None]
    return tree.with_output(taught + trust * (observed(tree) - taught))


def grow_on_numbers(problem: TrainingProblem, y: Array, weight: Array, **overrides: Any) -> GrownTree:
    """Grow a regularised regression tree on `y`, whatever the problem's own target is. Both are (rows,)."""
    settings = problem.grower_params(
        criterion=MSE, scale=1, subtracts=False, is_regularised=True, **overrides
    )
    targets = Targets(y, weight[:0], weight, np.empty(0, np.int32))
    return Grower(problem.data, problem.splitter, settings, targets, 0).grow()


def _targets(problem: TrainingProblem, teacher: Teacher) -> tuple[Array, Array, float]:
    """Return each row's target and weight, and the variance of a real label on the targets' scale.

    Rates go on the arcsine scale, where that variance is the same at every rate. So a difference between two
    low risks counts for what it is worth.
    """
    y, weight = np.zeros(len(problem.weight)), problem.weight
    y[problem.rows] = teacher.outputs
    if not problem.n_classes:
        return y, weight, teacher.error
    if problem.class_weight is not None:
        first, second = problem.class_weight[0] * (1 - y), problem.class_weight[1] * y
        y, weight = second / (first + second), weight * (first + second)
    return np.arcsin(np.sqrt(y)), weight, 1 / 4


def _shallowest(grown: GrownTree, most_leaves: int, least: float) -> Array:
    """Mark the splits of the shallowest subtree that gains nearly as much as the best does."""
    gains, depths = np.where(grown.tree.is_leaf, 0, np.maximum(grown.scores, 0)), grown.tree.depths

    def best_within(depth: int) -> Array:
        alphas = pruning.critical_alphas(grown, gains * (depths < depth))
        return np.asarray(alphas > max(least, np.sort(alphas)[-most_leaves:][0]))

    kept = best_within(depths.max())
    enough = (1 - _DEPTH_TOLERANCE) * gains[kept].sum()
    while kept.any() and gains[fewer := best_within(depths[kept].max())].sum() >= enough:
        kept = fewer
    return kept

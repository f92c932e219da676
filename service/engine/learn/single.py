"""Fit a single tree: grow it, prune it, and estimate its outputs."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from service.engine.jit import Array
from service.engine.learn import pruning, teacher, tuning
from service.engine.learn.correlation import preferring_leaders
from service.engine.learn.error_based import error_based
from service.engine.learn.grower.grower import C45, GrownTree
from service.engine.learn.grower.split.multiway import c45_threshold
from service.engine.learn.grower.split.write import shortest_decimal
from service.engine.learn.grower.state import NO_GAIN, NO_THRESHOLD, WEIGHT, SplitInfo
from service.engine.learn.losses import node_errors
from service.engine.learn.problem import Fit, Report, TrainingProblem
from service.engine.model.card import PruningStep, RootSplit, Tuning
from service.engine.tree.calibration import calibrated
from service.engine.tree.counts import recounted
from service.engine.tree.estimates import estimated, finally_estimated
from service.engine.tree.nodes import Tree
from service.engine.tree.predictor import Predictor

_PRUNING_SHARE = 1 / 3  # of the rows, for reduced-error pruning
_MOST_STEPS = 200  # of a pruning path on the card
_MOST_ROOT_SPLITS = 20
LIGHT_SHRINKAGE = 10.0  # Under more, cross-validation would keep splits that change next to nothing.


def fit_tree(problem: TrainingProblem, report: Report) -> Fit:
    method = problem.params["pruning"]
    if method == "cost_complexity":
        return _cost_complexity(problem, report)
    if method == "reduced_error":
        return _reduced_error(problem, report)
    grown, tree = _grow(problem, report)
    if method == "pessimistic":
        tree = tree.collapsed(pruning.pessimistic(tree, tree.totals * problem.in_rows))
    elif method == "mdl":
        tree = tree.collapsed(
            pruning.mdl(tree, tree.totals * problem.in_rows, problem.sample.values.shape[1])
        )
    elif method == "error_based":
        tree = error_based(problem, tree)
    return finished(problem, grown, tree)


def _grow(problem: TrainingProblem, report: Report) -> tuple[GrownTree, Tree]:
    grown = problem.grow(problem.grower_params(), report, problem.is_last)
    return grown, _collapsed(problem, grown, grown.tree.is_leaf)


def _collapsed(problem: TrainingProblem, grown: GrownTree, to_leaves: Array) -> Tree:
    if problem.splitter is C45:
        to_leaves = to_leaves | pruning.useless(grown.tree, grown.tree.totals * problem.in_rows)
    return grown.tree.collapsed(to_leaves)


def finished(problem: TrainingProblem, grown: GrownTree, tree: Tree) -> Fit:
    tree = finally_estimated(tree, problem.columns, problem.target, problem.params["shrinkage"] or 0)
    return Fit(Predictor([tree], costs=problem.costs), root_splits=partial(_root_splits, problem, grown))


def _reduced_error(problem: TrainingProblem, report: Report) -> Fit:
    """Prune on held-out rows (Quinlan 1987), and then count all the training rows in what is left."""
    rows, held = problem.rows, problem.held_out(_PRUNING_SHARE, 2)
    grown, tree = _grow(problem.without(held), report)
    counted, output = recounted(tree, problem.subset(held)), estimated(tree, problem.signs).output
    if problem.n_classes:
        costs = 1 - np.eye(problem.n_classes) if problem.costs is None else problem.costs
        errors = (counted.totals * costs.T[(output @ costs).argmin(axis=1)]).sum(axis=1)
    else:
        errors = node_errors(counted, output, output[0])
    tree = tree.collapsed(pruning.cheapest(tree, errors))
    return finished(problem, grown, recounted(tree, problem.subset(rows)))


def _cost_complexity(problem: TrainingProblem, report: Report) -> Fit:
    ccp_alpha = problem.params["ccp_alpha"]
    if ccp_alpha is None and len(problem.rows) > 1 and (problem.groups is None or problem.groups.any()):
        return _self_tuned(problem, report)
    grown = problem.grow(problem.grower_params(), report, problem.is_last)
    alphas = pruning.critical_alphas(grown, pruning.impurity_decreases(grown))
    fit = finished(
        problem, grown, _collapsed(problem, grown, alphas <= pruning.alpha_cutoffs(ccp_alpha or 0))
    )
    return replace(fit, pruning_path=path_of(grown, alphas))


def _self_tuned(problem: TrainingProblem, report: Report) -> Fit:
    if problem.is_binary:
        problem, stump = with_leaders(problem)
        if problem.params["teacher"] == "gbdt" and teacher.can_teach(problem):
            return _taught(problem, stump, report)
    fit = _from_labels(*tuning.choose(problem, lambda done: report(0.9 * done)))
    return replace(fit, chosen=fit.chosen | {"teacher": "none"}) if problem.is_binary else fit


def with_leaders(problem: TrainingProblem) -> tuple[TrainingProblem, GrownTree]:
    """Have splits prefer one leader in each group of near copies. Also return the stump that chose them."""
    stump = problem.grow(problem.with_params(max_depth=1).grower_params(is_regularised=True))
    by_chance = stump.tree.nodes["impurity"][0] * stump.sums[0, WEIGHT] / len(problem.rows)
    gains = stump.root_splits["score"] * problem.grower_params()["scale"] / (by_chance or 1)
    return preferring_leaders(problem, gains), stump


def _from_labels(problem: TrainingProblem, choice: tuning.Choice) -> Fit:
    grown, alphas = tuning.grow_regularised(problem, choice.trial.leaf_size)
    settled = {"min_samples_leaf": choice.trial.leaf_size, "shrinkage": choice.shrinkage}
    if not problem.is_binary:  # CART's alphas are of its regularised gain, so no given one means the same.
        steps = pruning.path_alphas(alphas)
        settled["ccp_alpha"] = float(steps[steps <= choice.ccp_alpha][-1])
    chosen = {name: value for name, value in settled.items() if problem.params.get(name, 1) is None}
    tree = _collapsed(problem, grown, alphas <= pruning.alpha_cutoffs(choice.ccp_alpha))
    return replace(
        finished(problem.with_params(**chosen), grown, tree),
        chosen=chosen,
        tuning=_tuning(problem, chosen, _method(choice), choice.error),
        pruning_path=path_of(grown, alphas, choice),
    )


def _taught(problem: TrainingProblem, stump: GrownTree, report: Report) -> Fit:
    """The labels' own tree finds the inputs that are noise. It is kept if the teacher does no better."""
    shrinkage, given = problem.params["shrinkage"], problem.params["min_samples_leaf"]
    chosen = {} if given else {"min_samples_leaf": teacher.leaf_size(problem)}
    problem = problem.with_params(**chosen, shrinkage=LIGHT_SHRINKAGE if shrinkage is None else shrinkage)
    problem, choice = tuning.choose(problem, lambda done: report(0.3 * done))
    found = teacher.fit_teacher(problem, lambda done: report(0.3 + 0.6 * done))
    if found and teacher.knows_more(found, problem, choice.held_out_outputs()):
        tree, path, error = teacher.grow_taught(problem, found), None, found.error
        method = "a teacher of five boosters. The error is theirs, in 5-fold cross-validation"
        if shrinkage is not None:
            tree = finally_estimated(tree, problem.columns, problem.target, shrinkage)
    else:
        fit = _from_labels(problem, choice)
        tree, path, error = fit.predictor.trees[0], fit.pruning_path, choice.error
        method = f"{_method(choice)}, from the labels alone, since a teacher would add nothing"
    if shrinkage is None:
        tree = calibrated(tree, problem.columns, problem.target)
    predictor, summary = Predictor([tree], costs=problem.costs), _tuning(problem, chosen, method, error)
    return Fit(predictor, chosen, summary, path, partial(_root_splits, problem, stump))


def _method(choice: tuning.Choice) -> str:
    measure = {0: "mean squared error", 2: "Brier score and AUC"}.get(choice.trial.problem.n_classes)
    return f"{measure or 'Brier score'}, in {len(choice.trial.folds)}-fold cross-validation"


def _tuning(problem: TrainingProblem, chosen: dict[str, Any], method: str, error: float) -> Tuning:
    left_out = [problem.columns[at].name for at in np.flatnonzero(problem.data.features["is_left_out"])]
    return Tuning(chosen=chosen, method=method, error=error, left_out=left_out)


def path_of(grown: GrownTree, alphas: Array, choice: tuning.Choice | None = None) -> list[PruningStep]:
    nodes, steps = grown.tree.nodes, pruning.path_alphas(alphas)
    listed = np.unique(np.linspace(0, len(steps) - 1, _MOST_STEPS).round().astype(int))
    amounts = np.column_stack([nodes["n_children"] - 1, pruning.impurity_decreases(grown)])
    added, saved = pruning.sum_over_kept(alphas, amounts, steps[listed]).T
    columns = {
        "ccp_alpha": steps[listed],
        "n_leaves": added.round().astype(int) + 1,
        "impurity": np.maximum(nodes["impurity"][0] - saved, 0),
    }
    if choice:
        # Each step's tree is tried at the geometric middle of the alphas that give it.
        middles = np.append(np.sqrt(steps[:-1] * steps[1:]), np.inf)[listed]
        errors, auc, _ = (metric[choice.shrinkage_at] for metric in choice.trial.metrics(middles))
        columns |= {"cv_error": errors} | ({} if np.isnan(auc).any() else {"cv_auc": auc})
        columns |= {"ccp_alpha": np.full(len(listed), None)} if choice.trial.problem.is_binary else {}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [PruningStep(**dict(zip(columns, row, strict=True))) for row in rows]


def _root_splits(problem: TrainingProblem, grown: GrownTree) -> list[RootSplit]:
    splits = grown.root_splits
    per_row = problem.grower_params()["scale"] / grown.sums[0, WEIGHT]
    found = np.flatnonzero(splits["is_drawn"] & (splits["gain"] > NO_GAIN))
    is_left_out = problem.data.features["is_left_out"]
    scores = np.where(is_left_out, splits["gain"], splits["score"])
    return [
        RootSplit(
            feature=problem.columns[index].name,
            gain=max(splits["gain"][index] * per_row, 0),
            gain_ratio=splits["score"][index] if problem.splitter is C45 else None,
            threshold=_threshold(problem, index, splits[index]),
        )
        for index in found[np.lexsort((-scores[found], is_left_out[found]))][:_MOST_ROOT_SPLITS]
    ]


def _threshold(problem: TrainingProblem, index: int, split: SplitInfo) -> float | None:
    if problem.columns[index].type != "numeric" or split["rank"] == NO_THRESHOLD:
        return None
    if problem.splitter is C45:
        return c45_threshold(problem.data, index, split)
    return shortest_decimal(split["low"], split["high"])

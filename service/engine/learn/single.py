"""One tree: grown, pruned, and given its outputs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from service.engine.card import PruningStep, RootSplit, Tuning
from service.engine.compiled import Array
from service.engine.data.folds import hold_out
from service.engine.learn import complexity, pruning, tuning
from service.engine.learn.error_based import error_based
from service.engine.learn.grower.growth import Grown
from service.engine.learn.grower.state import GAIN_RATIO, NO_GAIN, WEIGHT
from service.engine.learn.problem import Fit, Problem, Report
from service.engine.report.tally import recounted, tally
from service.engine.tree.estimates import estimated
from service.engine.tree.impurity import class_impurities, remeasured
from service.engine.tree.nodes import Tree
from service.engine.tree.predictor import Predictor

_PRUNING_SHARE = 1 / 3  # of the rows, for reduced-error pruning
_MOST_STEPS = 200  # of a pruning path on the card
_MOST_ROOT_SPLITS = 20


def fit_tree(problem: Problem, report: Report) -> Fit:
    return _PRUNINGS[problem.params["pruning"]](problem, report)


def _grow(problem: Problem, report: Report) -> tuple[Grown, Tree]:
    grown = problem.grow(problem.rules(), report, problem.is_last)
    return grown, _tidied(problem, grown, grown.tree.is_leaf)


def _tidied(problem: Problem, grown: Grown, to_leaves: Array) -> Tree:
    if problem.style == GAIN_RATIO:
        to_leaves = to_leaves | pruning.useless(grown.tree, problem.tilted(grown.tree.totals))
    return grown.tree.collapsed(to_leaves)


def _finished(problem: Problem, grown: Grown, tree: Tree) -> Fit:
    tree = estimated(tree, problem.signs, problem.params["shrinkage"] or 0)
    return Fit(Predictor([tree], costs=problem.costs), root_splits=_root_splits(problem, grown))


def _unpruned(problem: Problem, report: Report) -> Fit:
    return _finished(problem, *_grow(problem, report))


def _pessimistic(problem: Problem, report: Report) -> Fit:
    grown, tree = _grow(problem, report)
    return _finished(problem, grown, tree.collapsed(pruning.pessimistic(tree, problem.tilted(tree.totals))))


def _mdl(problem: Problem, report: Report) -> Fit:
    grown, tree = _grow(problem, report)
    to_leaves = pruning.mdl(tree, problem.tilted(tree.totals), len(problem.columns))
    return _finished(problem, grown, tree.collapsed(to_leaves))


def _error_based(problem: Problem, report: Report) -> Fit:
    grown, tree = _grow(problem, report)
    pruned = error_based(problem, tree)
    impurities = class_impurities(pruned, problem.params["criterion"], problem.class_weight)
    is_raised = ~np.isclose(pruned.nodes["impurity"], impurities, rtol=1e-9, atol=1e-12)
    return _finished(problem, grown, remeasured(pruned, impurities, is_raised, problem.class_weight))


def _reduced_error(problem: Problem, report: Report) -> Fit:
    """Quinlan (1987). The tree that is left is then counted on all the training rows."""
    rows, seed = problem.rows, problem.params["random_state"] + 2
    held = rows[hold_out(problem.sample.y[rows], problem.n_classes > 0, _PRUNING_SHARE, seed)]
    grown, tree = _grow(problem.without(held), report)
    counted, output = tally(tree, problem.subset(held)), estimated(tree, problem.signs).output
    if problem.n_classes:
        costs = 1 - np.eye(problem.n_classes) if problem.costs is None else problem.costs
        errors = (counted.totals * costs.T[(output @ costs).argmin(axis=1)]).sum(axis=1)
    else:
        errors = tuning.node_errors(counted, output, output[0])
    tree = tree.collapsed(pruning.cheapest(tree, errors))
    return _finished(problem, grown, recounted(tree, problem.subset(rows)))


def _cost_complexity(problem: Problem, report: Report) -> Fit:
    ccp_alpha = problem.params["ccp_alpha"]
    if ccp_alpha is None and len(problem.rows) > 1:
        return _self_tuned(problem, report)
    grown = problem.grow(problem.rules(), report, problem.is_last)
    alphas = complexity.critical_alphas(grown, complexity.savings(grown))
    fit = _finished(problem, grown, _tidied(problem, grown, complexity.pruned_at(alphas, ccp_alpha or 0)))
    return replace(fit, pruning_path=_path(grown, alphas, complexity.steps(alphas), None))


def _self_tuned(problem: Problem, report: Report) -> Fit:
    left_out = [
        name for name in ("ccp_alpha", "min_samples_leaf", "shrinkage") if problem.params.get(name, 1) is None
    ]
    shrinkages = tuning.SHRINKAGES if "shrinkage" in left_out else (problem.params["shrinkage"],)
    trials = tuning.run_trials(problem, shrinkages, lambda done: report(0.9 * done))
    trial, at = tuning.best_trial(trials, max(trial.alphas.max() for trial in trials))
    grown = problem.grow(tuning.tuned_rules(problem, trial.leaf_size))
    alphas = tuning.tuned_alphas(grown)
    steps = complexity.steps(alphas)
    # Each step's tree is tried at the geometric middle of the alphas that give it.
    errors = trial.errors(np.sqrt(steps * np.append(steps[1:], 4 * steps[-1])))[:, at]
    best = np.flatnonzero(errors <= errors.min() * (1 + 1e-9))[-1]
    chosen = {
        "ccp_alpha": float(steps[best]),
        "min_samples_leaf": trial.leaf_size,
        "shrinkage": shrinkages[at],
    }
    tree = _tidied(problem, grown, complexity.pruned_at(alphas, steps[best]))
    measure = "Brier score" if problem.n_classes else "mean squared error"
    return replace(
        _finished(problem.with_params(**chosen), grown, tree),
        chosen={name: chosen[name] for name in left_out},
        tuning=Tuning(
            chosen={name: chosen[name] for name in left_out},
            method=f"{measure} in {tuning.FOLDS}-fold cross-validation",
            error=errors[best],
        ),
        pruning_path=_path(grown, alphas, steps, errors),
    )


def _path(grown: Grown, alphas: Array, steps: Array, errors: Array | None) -> list[PruningStep]:
    nodes = grown.tree.nodes
    amounts = np.column_stack([nodes["n_children"] - 1, complexity.savings(grown)])
    added, saved = complexity.sum_over_kept(alphas, amounts, steps).T
    return [
        PruningStep(
            ccp_alpha=steps[step],
            n_leaves=round(added[step]) + 1,
            impurity=max(nodes["impurity"][0] - saved[step], 0),
            cv_error=None if errors is None else errors[step],
        )
        for step in np.unique(np.linspace(0, len(steps) - 1, _MOST_STEPS).round().astype(int))
    ]


def _root_splits(problem: Problem, grown: Grown) -> list[RootSplit]:
    candidates = grown.root_candidates
    per_row = problem.rules()["scale"] / grown.sums[0, WEIGHT]
    found = np.flatnonzero(candidates["is_drawn"] & (candidates["gain"] > NO_GAIN))
    return [
        RootSplit(
            feature=problem.columns[index].name,
            gain=max(candidates["gain"][index] * per_row, 0),
            gain_ratio=candidates["merit"][index] if problem.style == GAIN_RATIO else None,
            threshold=candidates["low"][index]
            if _has_cut(problem, index, candidates["low"][index])
            else None,
        )
        for index in found[np.argsort(-candidates["merit"][found], kind="stable")][:_MOST_ROOT_SPLITS]
    ]


def _has_cut(problem: Problem, index: int, threshold: float) -> bool:
    return problem.columns[index].type == "numeric" and bool(np.isfinite(threshold))


_PRUNINGS: dict[str, Callable[[Problem, Report], Fit]] = {
    "none": _unpruned,
    "cost_complexity": _cost_complexity,
    "error_based": _error_based,
    "pessimistic": _pessimistic,
    "reduced_error": _reduced_error,
    "mdl": _mdl,
}

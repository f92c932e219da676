"""Choose a tree's leaf size, shrinkage and pruning by cross-validation. Every fold shares the one sort."""

from dataclasses import dataclass

import numpy as np

from service.engine.compiled import Array
from service.engine.data.folds import assign_folds
from service.engine.data.sample import Sample
from service.engine.learn import complexity
from service.engine.learn.grower.growth import Grown
from service.engine.learn.grower.state import BINARY, Record
from service.engine.learn.losses import squared_errors
from service.engine.learn.problem import Problem, Report, in_turn
from service.engine.report.tally import Tally, tally, weights_of
from service.engine.tree.estimates import estimated

FOLDS = 5
LEAF_SIZES = (5, 20, 50)
SHRINKAGES = (0.0, 5.0, 15.0, 40.0, 100.0, 250.0, 600.0)
_ALPHAS = np.append(0, np.geomspace(1e-5, 1, 60))  # as shares of the root's impurity


@dataclass(frozen=True, eq=False)
class Trial:
    """The held-out error of one leaf size, for any `ccp_alpha` and each shrinkage."""

    leaf_size: int | float
    alphas: Array  # of the splits of all the folds' trees
    changes: Array  # (splits, shrinkages): what each adds to the error
    at_root: float

    def errors(self, ccp_alphas: Array) -> Array:
        return self.at_root + complexity.sum_over_kept(self.alphas, self.changes, ccp_alphas)


def tuned_rules(problem: Problem, leaf_size: int | float) -> Record:
    problem = problem.with_params(min_samples_leaf=leaf_size)
    return problem.rules(caution=1.0) if problem.style == BINARY else problem.rules()


def tuned_alphas(grown: Grown) -> Array:
    return complexity.critical_alphas(grown, complexity.savings(grown))


def run_trials(problem: Problem, shrinkages: tuple[float, ...], report: Report) -> list[Trial]:
    rows, given = problem.rows, problem.params.get("min_samples_leaf", 1)
    leaf_sizes = [given] if given else LEAF_SIZES
    n_folds = min(FOLDS, len(rows))
    folds = assign_folds(
        problem.sample.y[rows], problem.n_classes > 0, n_folds, problem.params["random_state"] + 1
    )

    def try_fold(fold: int) -> list[tuple[Array, Array, float]]:
        held = rows[folds == fold]
        inner, sample = problem.without(held), problem.subset(held)
        return [_curve(inner, sample, leaf_size, shrinkages) for leaf_size in leaf_sizes]

    by_size = zip(*in_turn(try_fold, range(n_folds), report), strict=True)
    weight = problem.weight.sum()
    return [
        Trial(size, np.concatenate(alphas), np.concatenate(changes) / weight, sum(at_root) / weight)
        for size, (alphas, changes, at_root) in zip(
            leaf_sizes, (zip(*curves, strict=True) for curves in by_size), strict=True
        )
    ]


def best_trial(trials: list[Trial], impurity: float) -> tuple[Trial, int]:
    """And the position of its best shrinkage. Ties go to larger leaves, then to less shrinkage."""
    least = np.array([trial.errors(_ALPHAS * impurity).min(axis=0) for trial in trials[::-1]])
    trial, shrinkage = np.unravel_index(least.argmin(), least.shape)
    return trials[::-1][trial], int(shrinkage)


def node_errors(held: Tally, output: Array, centre: Array) -> Array:
    """Each node's error on the rows that it holds, less the error of answering `centre`."""
    shift = output - centre
    return np.asarray((shift * (held.weight[:, None] * (shift + 2 * centre) - 2 * held.totals)).sum(axis=-1))


def _curve(
    problem: Problem, held: Sample, leaf_size: int | float, shrinkages: tuple[float, ...]
) -> tuple[Array, Array, float]:
    grown = problem.grow(tuned_rules(problem, leaf_size))
    tree, counted = grown.tree, tally(grown.tree, held)
    outputs = np.stack([estimated(tree, problem.signs, shrinkage).output for shrinkage in shrinkages])
    errors = node_errors(counted, outputs, outputs[0, 0]).T
    changes = -errors
    np.add.at(changes, tree.parents[1:], errors[1:])
    at_root = float(weights_of(held) @ squared_errors(outputs[0, [0] * len(held)], held.y))
    halved = 2 if problem.n_classes == 2 else 1  # The Brier score of two classes counts just one.
    return tuned_alphas(grown), changes / halved, at_root

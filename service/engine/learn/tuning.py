"""Choose a tree's leaf size, shrinkage and pruning by cross-validation. All folds share one dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service.engine.data.sample import Sample, weights_of
from service.engine.jit import Array, kernel
from service.engine.learn import pruning
from service.engine.learn.grower.grower import GrownTree
from service.engine.learn.grower.state import MSE, WEIGHT
from service.engine.learn.losses import node_errors, summed_error
from service.engine.learn.problem import Report, TrainingProblem, map_with_progress
from service.engine.learn.relevance import find_noise
from service.engine.tree.counts import recounted
from service.engine.tree.estimates import estimated
from service.engine.tree.nodes import Tree
from service.engine.tree.routing import end_nodes

_FOLDS = 5
_FEW_NUMBERS = 20_000  # rows; squared errors have long tails, and so few call for twice the folds
_SMALL_LEAF, _USUAL_LEAF, _LARGE_LEAF = 1, 5, 20
_SHRINKAGES = (0.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
_PRIOR_ROWS = 30  # at the parent's mean, that each side of a two-class split is scored with
_ALPHA_RATIO = 1.4  # between neighbours on the grid
_SMOOTHING = 2  # neighbours on each side that an alpha's score is averaged with
LEAF_COST = 0.5  # in rows' worth of error, so that of equally good trees the smaller wins
_LEAST_EVIDENCE = 2.0  # rows' worth of error that a tree must save, over one leaf
_CLEAR_SIGNAL = 0.5  # the share of the error left, under which small leaves may pay
_ERROR, _CONCORDANT, _PAIRS, _LEAVES = range(4)


class _Fold(NamedTuple):
    """A tree grown without some rows, and how each of its nodes does on them."""

    parents: Array
    alphas: Array
    totals: Array
    risks: Array  # (shrinkages, nodes)
    errors: Array  # (shrinkages, nodes), less the error of the root's output on the same rows
    at_root: float


@dataclass(frozen=True, eq=False)
class Trial:
    """The cross-validation of one leaf size."""

    problem: TrainingProblem
    leaf_size: int | float
    shrinkages: tuple[float, ...]
    folds: list[_Fold]
    trees: list[tuple[Tree, Array]]  # each fold's, with its held-out rows

    def metrics(self, ccp_alphas: Array) -> tuple[Array, Array, Array]:
        """Return the error, the AUC (NaN without two classes) and the leaves, as (shrinkages, alphas)."""
        sums = np.zeros((4, len(self.shrinkages), len(ccp_alphas)))
        cutoffs = pruning.alpha_cutoffs(ccp_alphas)
        for fold in self.folds:
            _add_metrics(fold, np.argsort(fold.risks), cutoffs, sums)
            sums[_ERROR] += fold.at_root
        with np.errstate(invalid="ignore"):
            auc = sums[_CONCORDANT] / sums[_PAIRS]
        return np.maximum(sums[_ERROR], 0) / self.problem.weight.sum(), auc, sums[_LEAVES] / len(self.folds)

    @cached_property
    def best(self) -> "Choice":
        """Choose by error and AUC alike, since error alone would give up ranking for next to nothing.
        Each score is averaged with its neighbours', since the best of many noisy scores is mostly luck."""
        n_rows, top = len(self.problem.rows), max(max(fold.alphas.max() for fold in self.folds), 1e-300)
        n_steps = int(np.log(40 * n_rows) / np.log(_ALPHA_RATIO))
        grid = np.concatenate([[0], top * _ALPHA_RATIO ** np.arange(-n_steps, 1.0), [np.inf]])
        errors, auc, leaves = self.metrics(grid)
        left = errors / (errors[0, -1] or 1)
        misranked = np.where(np.isnan(auc), left, 2 * (1 - auc))
        scores = np.log(left + 1e-9) + np.log(misranked + 1e-9) + LEAF_COST * leaves / n_rows
        padded = scores[:, np.clip(np.arange(-_SMOOTHING, len(grid) + _SMOOTHING), 0, len(grid) - 1)]
        smoothed = sum(padded[:, start : start + len(grid)] for start in range(2 * _SMOOTHING + 1))
        is_real = n_rows * (1 - left) >= _LEAST_EVIDENCE + LEAF_COST * leaves / 2
        smoothed = np.where(is_real, smoothed / (2 * _SMOOTHING + 1), np.inf)
        if np.isinf(smoothed).all():
            return Choice(self, 0, np.inf, np.inf, 1.0)
        at, step = np.unravel_index(smoothed.argmin(), smoothed.shape)
        return Choice(self, int(at), grid[step], smoothed[at, step], left[at, step])


class Choice(NamedTuple):
    trial: Trial
    shrinkage_at: int
    ccp_alpha: float
    score: float
    error_left: float

    @property
    def shrinkage(self) -> float:
        return self.trial.shrinkages[self.shrinkage_at]

    @property
    def error(self) -> float:
        return float(self.trial.metrics(np.array([self.ccp_alpha]))[0][self.shrinkage_at, 0])

    def held_out_outputs(self) -> Array:
        """Return the last output for each of the problem's `rows`, from the tree that did not see it."""
        problem = self.trial.problem
        outputs = np.zeros(len(problem.sample))
        for tree, held in self.pruned_trees():
            outputs[held] = tree.output[end_nodes(tree, problem.subset(held).values), -1]
        return outputs[problem.rows]

    def pruned_trees(self) -> Iterator[tuple[Tree, Array]]:
        """Yield each fold's tree, pruned as chosen, with its held-out rows."""
        trial = self.trial
        for fold, (tree, held) in zip(trial.folds, trial.trees, strict=True):
            tree = tree.collapsed(fold.alphas <= pruning.alpha_cutoffs(self.ccp_alpha))
            yield estimated(tree, trial.problem.signs, self.shrinkage), held


def choose(problem: TrainingProblem, report: Report) -> tuple[TrainingProblem, Choice]:
    """Try the usual leaf size, and then a smaller or a larger one, as its result suggests. The first trial
    also shows which inputs are noise, and the returned problem leaves those out."""
    given = problem.params.get("min_samples_leaf", 1)
    first = _trial(problem, given or _USUAL_LEAF, lambda done: report(done / (1 if given else 2))).best
    if problem.is_binary:
        problem = problem.leaving_out(find_noise(problem, first.pruned_trees))
    if given:
        return problem, first
    wants_small = first.error_left < _CLEAR_SIGNAL or len(problem.rows) < 4 * _LARGE_LEAF
    leaf_size = _SMALL_LEAF if wants_small else _LARGE_LEAF
    second = _trial(problem, leaf_size, lambda done: report((1 + done) / 2)).best
    return problem, min(first, second, key=lambda choice: (choice.score, -choice.trial.leaf_size))


def grow_regularised(problem: TrainingProblem, leaf_size: int | float) -> tuple[GrownTree, Array]:
    """Return a tree and its critical alphas. CART's splits are chosen and pruned by their regularised gain,
    which discounts a small child or a category of many levels."""
    settings = problem.with_params(min_samples_leaf=leaf_size).grower_params()
    if not problem.is_binary:
        grown = problem.grow(settings)
        return grown, pruning.critical_alphas(grown, pruning.impurity_decreases(grown))
    settings["is_regularised"] = True
    settings["orders_at_root"] = problem.n_classes <= 2 and settings["n_drawn"] == len(problem.columns)
    if problem.n_classes == 2 and settings["criterion"] == MSE and settings["min_leaf"] >= _USUAL_LEAF:
        settings["l2"] = _PRIOR_ROWS * problem.targets().weight.sum() / len(problem.rows)
    grown = problem.grow(settings)
    return grown, pruning.critical_alphas(grown, np.maximum(grown.scores, 0) / grown.sums[0, WEIGHT])


def _trial(problem: TrainingProblem, leaf_size: int | float, report: Report) -> Trial:
    rows, given = problem.rows, problem.params["shrinkage"]
    shrinkages = _SHRINKAGES if given is None else (given,)
    folds = problem.folds(_FOLDS if problem.n_classes or len(rows) >= _FEW_NUMBERS else 2 * _FOLDS, 1)

    def try_fold(fold: int) -> tuple[_Fold, Tree]:
        held = folds[fold]
        return _fold(problem.without(held), problem.subset(held), leaf_size, shrinkages)

    results, trees = zip(*map_with_progress(try_fold, range(len(folds)), report), strict=True)
    return Trial(problem, leaf_size, shrinkages, list(results), list(zip(trees, folds, strict=True)))


def _fold(
    problem: TrainingProblem, held: Sample, leaf_size: int | float, shrinkages: tuple[float, ...]
) -> tuple[_Fold, Tree]:
    grown, alphas = grow_regularised(problem, leaf_size)
    counted = recounted(grown.tree, held)
    outputs = np.stack([estimated(grown.tree, problem.signs, shrinkage).output for shrinkage in shrinkages])
    at_root = summed_error(np.tile(outputs[0, 0], (len(held), 1)), held.y, weights_of(held))
    errors = node_errors(counted, outputs, outputs[0, 0])
    fold = _Fold(grown.tree.parents, alphas, counted.totals.copy(), outputs[..., -1].copy(), errors, at_root)
    return fold, grown.tree


@kernel
def _add_metrics(fold: _Fold, orders: Array, cutoffs: Array, sums: Array) -> None:
    """Add to `sums` (4, shrinkages, cutoffs). `orders` (shrinkages, nodes) lists the nodes by risk."""
    for at in range(len(orders)):
        for step in range(len(cutoffs)):
            good = bad = tied_good = tied_bad = concordant = 0.0
            last_risk = -np.inf
            for node in orders[at]:
                if fold.alphas[node] > cutoffs[step] or (
                    node and fold.alphas[fold.parents[node]] <= cutoffs[step]
                ):
                    continue
                sums[_ERROR, at, step] += fold.errors[at, node]
                sums[_LEAVES, at, step] += 1
                if fold.totals.shape[1] == 2:
                    if fold.risks[at, node] != last_risk:
                        tied_good, tied_bad, last_risk = 0.0, 0.0, fold.risks[at, node]
                    own_good, own_bad = fold.totals[node, 0], fold.totals[node, 1]
                    concordant += own_bad * (good + (own_good - tied_good) / 2) + own_good * tied_bad / 2
                    good, bad = good + own_good, bad + own_bad
                    tied_good, tied_bad = tied_good + own_good, tied_bad + own_bad
            sums[_CONCORDANT, at, step] += concordant
            sums[_PAIRS, at, step] += good * bad

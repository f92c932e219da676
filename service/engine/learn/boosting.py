"""Gradient boosting (Friedman 2001) with second-order steps (Chen and Guestrin 2016)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from service.engine.jit import Array
from service.engine.learn import losses
from service.engine.learn.grower.gradients import Objective
from service.engine.learn.grower.grower import check_size
from service.engine.learn.grower.sharded import ShardedGrower
from service.engine.learn.grower.state import MSE
from service.engine.learn.problem import Fit, Report, TrainingProblem
from service.engine.model.card import Tuning
from service.engine.model.format import MAX_TREES
from service.engine.tree.nodes import Tree
from service.engine.tree.packed import Link
from service.engine.tree.predictor import Predictor
from service.errors import Invalid

_ROUNDS, _ROUNDS_WITH_STOPPING = 100, 1_000
_PATIENCE = 2.0  # rounds without a better loss, times the learning rate
_REFIT_BELOW = 50_000  # rows; with fewer, those that were held out are worth a second fit
_LEAST_WEIGHT = 1e-3  # of a leaf's hessians


def fit_boosted(problem: TrainingProblem, report: Report) -> Fit:
    most = _most_rounds(problem)
    if not problem.params["early_stopping"]:
        return _fit_rounds(problem, most, report)
    is_small = len(problem.rows) < _REFIT_BELOW
    held = problem.held_out(0.2 if is_small else 0.1, 2)
    if not len(held):
        return _fit_rounds(problem, min(most, _ROUNDS), report)
    booster = _Booster(problem, problem.without(held))
    best, least, scores = 0, np.inf, booster.scores
    patience = _PATIENCE / problem.params["learning_rate"]
    for done in booster.rounds(most):
        loss = booster.loss(held)
        if loss < least:
            best, least, scores = done, loss, booster.scores.copy()
        elif done - best >= patience:
            break
        report(max(done / most, done / (done + 5 * patience)) / (1 + is_small))
    fit = (
        _fit_rounds(problem, best, lambda done: report((1 + done) / 2))
        if is_small
        else booster.fit(best, scores)
    )
    measure = "log loss" if problem.n_classes else "mean squared error"
    method = f"early stopping, by {measure} on {len(held):,} of the training rows"
    return replace(
        fit,
        chosen={"n_estimators": best},
        tuning=Tuning(chosen={"n_estimators": best}, method=method, error=least),
    )


def _most_rounds(problem: TrainingProblem) -> int:
    allowed = MAX_TREES // (problem.n_classes if problem.n_classes > 2 else 1)
    asked = problem.params["n_estimators"]
    if asked and asked > allowed:
        detail = (
            f"Each round adds a tree for each of the {problem.n_classes} classes, and a model may have "
            f"{MAX_TREES:,} trees. Set `params.n_estimators` to {allowed} or less."
        )
        raise Invalid("too_many_trees", detail, field="params.n_estimators")
    return int(asked or min(_ROUNDS_WITH_STOPPING if problem.params["early_stopping"] else _ROUNDS, allowed))


def _fit_rounds(problem: TrainingProblem, n_rounds: int, report: Report) -> Fit:
    booster = _Booster(problem, problem)
    for done in booster.rounds(n_rounds):
        report(done / n_rounds)
    return booster.fit(n_rounds, booster.scores)


class _Booster:
    """Learns from the rows of `fitted`, and keeps a score for every row of the sample."""

    def __init__(self, problem: TrainingProblem, fitted: TrainingProblem) -> None:
        self._problem, y, params = problem, problem.sample.y, problem.params
        # Regularisation counts rows, whatever unit the weights are in.
        weight = fitted.targets().weight
        weight = weight * (len(fitted.rows) / weight.sum())
        self._base = losses.first_scores(y, weight, problem.n_classes)
        self.scores = np.repeat(self._base[:, None], len(y), axis=1)
        objective = Objective(y, weight, self.scores, problem.n_classes, float(params["subsample"]))
        settings = fitted.grower_params(
            criterion=MSE,
            scale=1,
            is_regularised=True,
            min_weight=_LEAST_WEIGHT,
            l2=params["l2_regularization"],
        )
        self._grower = ShardedGrower(problem.data, settings, objective, problem.weight)
        self._trees: list[Tree] = []

    def rounds(self, most: int) -> Iterator[int]:
        params, n_nodes = self._problem.params, 0
        random = np.random.default_rng(params["random_state"])
        for done in range(1, most + 1):
            sample_seed, *seeds = random.integers(2**63, size=1 + len(self.scores))
            self._grower.start_round(sample_seed)
            for number, seed in enumerate(seeds):
                self._trees.append(self._grower.grow(number, seed, params["learning_rate"]))
                check_size(n_nodes := n_nodes + len(self._trees[-1].nodes))
            yield done

    def loss(self, rows: Array) -> float:
        problem, y = self._problem, self._problem.sample.y[rows]
        weight = problem.weight[rows] * (
            1 if problem.class_weight is None else problem.class_weight[y.astype(np.intp)]
        )
        return losses.mean_loss(self.scores[:, rows], y, weight, problem.n_classes)

    def fit(self, n_rounds: int, scores: Array) -> Fit:
        del self._grower  # Its memory goes before the outputs take theirs.
        problem, n_classes = self._problem, self._problem.n_classes
        shift = np.zeros(len(scores))
        if problem.class_weight is not None:  # Class weights skew the odds, and risk must be a real rate.
            shift = losses.calibrating_shift(scores, problem.sample.y, problem.weight, n_classes)
        link: Link = "softmax" if n_classes > 2 else "logit" if n_classes else "identity"
        predictor = Predictor(self._trees[: n_rounds * len(scores)], link, self._base + shift, problem.costs)
        return Fit(
            predictor, {"n_estimators": n_rounds}, fitted=losses.outputs(scores + shift[:, None], n_classes)
        )

"""Gradient boosting (Friedman 2001) with second-order steps (Chen and Guestrin 2016)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from service.engine.jit import Array, kernel
from service.engine.learn import losses
from service.engine.learn.grower.growth import Grower, check_size
from service.engine.learn.grower.keys import INDEX
from service.engine.learn.grower.state import SQUARES, SUMS, WEIGHT, Labels, Record
from service.engine.learn.members import count_all, route_the_rest
from service.engine.learn.problem import Fit, Problem, Report
from service.engine.model.card import Tuning
from service.engine.model.format import MAX_TREES
from service.engine.tree.estimates import estimated
from service.engine.tree.nodes import Tree
from service.engine.tree.packed import Link
from service.engine.tree.predictor import Predictor
from service.errors import Invalid

_ROUNDS, _ROUNDS_WITH_STOPPING = 100, 1_000
_PATIENCE = 2.0  # rounds without a better loss, times the learning rate
_REFIT_BELOW = 50_000  # rows; with fewer, those that were held out are worth a second fit
_LEAST_WEIGHT = 1e-3  # of a leaf's hessians


def fit_boosted(problem: Problem, report: Report) -> Fit:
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


def _most_rounds(problem: Problem) -> int:
    allowed = MAX_TREES // (problem.n_classes if problem.n_classes > 2 else 1)
    asked = problem.params["n_estimators"]
    if asked and asked > allowed:
        detail = (
            f"Each round adds a tree for each of the {problem.n_classes} classes, and a model may have "
            f"{MAX_TREES:,} trees. Set `params.n_estimators` to {allowed} or less."
        )
        raise Invalid("too_many_trees", detail, field="params.n_estimators")
    return int(asked or min(_ROUNDS_WITH_STOPPING if problem.params["early_stopping"] else _ROUNDS, allowed))


def _fit_rounds(problem: Problem, n_rounds: int, report: Report) -> Fit:
    booster = _Booster(problem, problem)
    for done in booster.rounds(n_rounds):
        report(done / n_rounds)
    return booster.fit(n_rounds, booster.scores)


class _Booster:
    """Learns from the rows of `fitted`, and keeps a score for every row of the sample."""

    def __init__(self, problem: Problem, fitted: Problem) -> None:
        self._problem, y = problem, problem.sample.y
        # Regularisation counts rows, whatever unit the weights are in.
        tilted = fitted.labels().weight
        self._weight: Array = tilted * (len(fitted.rows) / tilted.sum())
        self._base = losses.first_scores(y, self._weight, problem.n_classes)
        self.scores = np.repeat(self._base[:, None], len(y), axis=1)
        self._labels = Labels(np.empty(len(y)), problem.weight, np.empty(len(y)), np.empty(len(y), np.int32))
        self._grower = Grower(problem.ranks, self._recipe(fitted), problem.split_signs, self._labels, 0)
        self._random = np.random.default_rng(problem.params["random_state"])
        self._trees: list[Tree] = []
        self._n_nodes = 0

    @staticmethod
    def _recipe(problem: Problem) -> Record:
        recipe = problem.recipe(
            criterion=SQUARES, scale=1, is_centred=False, is_cautious=True, min_weight=_LEAST_WEIGHT
        )
        recipe["l2"], recipe["subtracts"] = (
            problem.params["l2_regularization"],
            recipe["n_drawn"] == len(problem.columns),
        )
        return recipe

    def rounds(self, most: int) -> Iterator[int]:
        n_classes, y = self._problem.n_classes, self._problem.sample.y
        for done in range(1, most + 1):
            predicted, weight = losses.predictions(self.scores, n_classes), self._subsample()
            for k, own in enumerate(predicted):
                label = k if n_classes > 2 else n_classes - 1
                losses.newton_step(own, y, label, weight, self._labels.y, self._labels.weight)
                self._add_tree(self.scores[k])
            yield done

    def _subsample(self) -> Array:
        share = self._problem.params["subsample"]
        if share == 1:
            return self._weight
        weight: Array = self._weight * (self._random.random(len(self._weight), np.float32) < share)
        return weight if weight.any() else self._weight

    def _add_tree(self, scores: Array) -> None:
        problem, params = self._problem, self._problem.params
        grown = self._grower.grow(seed=int(self._random.integers(2**63)))
        steps = grown.sums[:, SUMS:] / (grown.sums[:, WEIGHT, None] + params["l2_regularization"])
        tree = estimated(grown.tree, problem.signs[:, -1:].copy(), means=params["learning_rate"] * steps)
        if not self._labels.weight.all():
            route_the_rest(tree, problem.ranks.values, self._labels)
            count_all(tree, self._labels, problem.weight)
        # Importances weigh a gain by the node's weight, and this one was for each unit of hessian.
        tree.nodes["gain"] *= grown.sums[:, WEIGHT] / tree.nodes["weight"]
        tree.totals[:] = steps * tree.nodes["weight"][:, None]
        _add_outputs(tree.output[:, 0], self._labels.ends, scores)
        self._trees.append(tree.collapsed(tree.is_leaf))
        self._n_nodes += len(tree.nodes)
        check_size(self._n_nodes)

    def loss(self, rows: Array) -> float:
        problem, y = self._problem, self._problem.sample.y[rows]
        weight = problem.weight[rows] * (
            1 if problem.class_weight is None else problem.class_weight[y.astype(np.intp)]
        )
        return losses.mean_loss(self.scores[:, rows], y, weight, problem.n_classes)

    def fit(self, n_rounds: int, scores: Array) -> Fit:
        problem, n_classes = self._problem, self._problem.n_classes
        shift = np.zeros(len(scores))
        if problem.class_weight is not None:  # It tilts the odds, and risk must be a real rate.
            shift = losses.calibrating_shift(scores, problem.sample.y, problem.weight, n_classes)
        link: Link = "softmax" if n_classes > 2 else "logit" if n_classes else "identity"
        predictor = Predictor(self._trees[: n_rounds * len(scores)], link, self._base + shift, problem.costs)
        return Fit(
            predictor, {"n_estimators": n_rounds}, fitted=losses.outputs(scores + shift[:, None], n_classes)
        )


@kernel
def _add_outputs(output: Array, ends: Array, scores: Array) -> None:
    for row in range(len(ends)):
        scores[row] += output[ends[row] & INDEX]

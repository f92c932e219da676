"""Gradient boosting (Friedman 2001) with second-order steps (Chen and Guestrin 2016)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from service.engine.jit import Array
from service.engine.learn import losses
from service.engine.learn.grower.gradients import Objective
from service.engine.learn.grower.grower import check_size
from service.engine.learn.grower.sharded import ShardedGrower, local_grower
from service.engine.learn.grower.state import MSE, GrowerParams
from service.engine.learn.problem import Fit, Report, TrainingProblem, map_with_progress
from service.engine.model.card import Tuning
from service.engine.model.format import MAX_TREES
from service.engine.params import TUNED_BOOSTING
from service.engine.tree.nodes import Tree
from service.engine.tree.packed import Link
from service.engine.tree.predictor import Predictor
from service.errors import Invalid

ROUNDS, _ROUNDS_WITH_STOPPING = 100, 1_000
_PATIENCE = 2.0  # rounds without a better loss, times the learning rate
_REFIT_BELOW = 50_000  # rows; with fewer, those that were held out are worth a second fit
_LEAST_WEIGHT = 1e-3  # of a leaf's hessians
_CANDIDATES = ((2, 3.0), (4, 3.0), (6, 3.0), (6, 30.0))  # of `max_depth` and `l2_regularization`
_TRIAL_RATE = 0.3  # Candidates are compared at this learning rate, which ranks them as a lower one does.
_MORE_ROUNDS = 1.2  # A refit has a quarter more rows than a trial, and so overfits later.


class Stopped(NamedTuple):
    """A booster's best round."""

    n_rounds: int
    loss: float
    scores: Array


def fit_boosted(problem: TrainingProblem, report: Report) -> Fit:
    most, is_small = most_rounds(problem), len(problem.rows) < _REFIT_BELOW
    if not problem.params["early_stopping"]:
        return _fit_rounds(problem, most, report)
    held, candidates = problem.held_out(0.2 if is_small else 0.1, 2), candidates_of(problem)
    if not len(held):
        fit = _fit_rounds(problem.with_params(**candidates[0]), min(most, ROUNDS), report)
        return replace(fit, chosen=candidates[0] | fit.chosen)
    chosen, n_rounds, loss = candidates[0], 0, 0.0
    if is_small or len(candidates) > 1:
        chosen, n_rounds, loss = choose(problem, candidates, held, most, lambda done: report(done / 2))
    problem = problem.with_params(**chosen)
    if is_small:
        fit = _fit_rounds(problem, n_rounds, lambda done: report((1 + done) / 2))
    else:
        booster = Booster(problem, problem.without(held))
        n_rounds, loss, scores = booster.stop_early(held, most, lambda done: report((1 + done) / 2))
        fit = booster.fit(n_rounds, scores)
    return stopped_early(problem, fit, chosen, len(held), loss)


def stopped_early(
    problem: TrainingProblem, fit: Fit, chosen: dict[str, Any], n_held: int, loss: float
) -> Fit:
    measure = "log loss" if problem.n_classes else "mean squared error"
    method = f"early stopping, by {measure} on {n_held:,} of the training rows"
    chosen = chosen | fit.chosen
    return replace(fit, chosen=chosen, tuning=Tuning(chosen=chosen, method=method, error=loss))


def candidates_of(problem: TrainingProblem) -> list[dict[str, Any]]:
    """Return the distinct choices of the parameters that were left out, the simplest first."""
    pairs = [zip(TUNED_BOOSTING, values, strict=True) for values in _CANDIDATES]
    choices = [tuple(pair for pair in own if pair[0] not in problem.params) for own in pairs]
    return list(map(dict, dict.fromkeys(choices)))


def choose(
    problem: TrainingProblem, candidates: list[dict[str, Any]], held: Array, most: int, report: Report
) -> tuple[dict[str, Any], int, float]:
    """Return the candidate with the least loss on the `held` rows, the rounds for a refit, and that loss."""
    rate = problem.params["learning_rate"]
    haste = max(_TRIAL_RATE / rate, 1) if len(candidates) > 1 else 1

    def try_candidate(at: int) -> tuple[float, int, int]:
        own = problem.with_params(**candidates[at], learning_rate=rate * haste)
        stopped = Booster(own, own.without(held), keeps_trees=False).stop_early(held, math.ceil(most / haste))
        return stopped.loss, at, stopped.n_rounds

    loss, at, n_rounds = min(map_with_progress(try_candidate, range(len(candidates)), report))
    return candidates[at], min(round(n_rounds * haste * _MORE_ROUNDS), most) if haste > 1 else n_rounds, loss


def most_rounds(problem: TrainingProblem) -> int:
    allowed = MAX_TREES // (problem.n_classes if problem.n_classes > 2 else 1)
    asked = problem.params["n_estimators"]
    if asked and asked > allowed:
        detail = (
            f"Each round adds a tree for each of the {problem.n_classes} classes, and a model may have "
            f"{MAX_TREES:,} trees. Set `params.n_estimators` to {allowed} or less."
        )
        raise Invalid("too_many_trees", detail, field="params.n_estimators")
    return int(asked or min(_ROUNDS_WITH_STOPPING if problem.params["early_stopping"] else ROUNDS, allowed))


def _fit_rounds(problem: TrainingProblem, n_rounds: int, report: Report) -> Fit:
    booster = Booster(problem, problem)
    for done in booster.rounds(n_rounds):
        report(done / n_rounds)
    return booster.fit(n_rounds, booster.scores)


def settings_of(problem: TrainingProblem) -> GrowerParams:
    return problem.grower_params(
        criterion=MSE,
        scale=1,
        is_regularised=True,
        min_weight=_LEAST_WEIGHT,
        l2=problem.params["l2_regularization"],
        learning_rate=problem.params["learning_rate"],
    )


class Boosting:
    """The rounds of boosting, wherever the grower's rows are. `base` has the first scores."""

    def __init__(
        self, problem: TrainingProblem, grower: ShardedGrower, base: Array, keeps_trees: bool = True
    ) -> None:
        self._problem, self._grower, self._base, self._keeps_trees = problem, grower, base, keeps_trees
        self._trees: list[Tree] = []

    def rounds(self, most: int) -> Iterator[int]:
        random, n_nodes = np.random.default_rng(self._problem.params["random_state"]), 0
        drawn = random.integers(2**63, size=(most, 1 + len(self._base))).tolist()
        for done, (sample_seed, *seeds) in enumerate(drawn, 1):
            self._grower.start_round(sample_seed)
            for number, seed in enumerate(seeds):
                self._grower.grow(number, seed)
                if self._keeps_trees:
                    self._trees.append(self._grower.last_tree())
                    check_size(n_nodes := n_nodes + len(self._trees[-1].nodes))
            yield done

    def improvements(
        self, held_loss: Callable[[], float], most: int, report: Report
    ) -> Iterator[tuple[int, float]]:
        """Boost until the loss has stopped falling. Yield each best round so far, and its loss."""
        best, least, patience = 0, np.inf, _PATIENCE / self._problem.params["learning_rate"]
        for done in self.rounds(most):
            if (loss := held_loss()) < least:
                best, least = done, loss
                yield best, least
            elif done - best >= patience:
                break
            report(max(done / most, done / (done + 5 * patience)))

    def predictor(self, n_rounds: int, shift: Array) -> Predictor:
        n_classes, trees = self._problem.n_classes, self._trees[: n_rounds * len(self._base)]
        link: Link = "softmax" if n_classes > 2 else "logit" if n_classes else "identity"
        return Predictor(trees, link, self._base + shift, self._problem.costs)


class Booster(Boosting):
    """Learns from the rows of `fitted`, and keeps a score for every row of the sample."""

    def __init__(self, problem: TrainingProblem, fitted: TrainingProblem, keeps_trees: bool = True) -> None:
        y, params = problem.sample.y, problem.params
        # Regularisation counts rows, whatever unit the weights are in.
        weight = fitted.targets().weight
        weight = weight * (len(fitted.rows) / weight.sum())
        base = losses.first_scores(y, weight, problem.n_classes)
        self.scores = np.repeat(base[:, None], len(y), axis=1)
        objective = Objective(y, weight, self.scores, problem.n_classes, float(params["subsample"]))
        grower = local_grower(problem.data, settings_of(fitted), objective, problem.weight, problem.items)
        super().__init__(problem, grower, base, keeps_trees)

    def stop_early(self, held: Array, most: int, report: Report = lambda _: None) -> Stopped:
        """Boost until the loss on the `held` rows has stopped falling."""
        problem, best = self._problem, Stopped(0, np.inf, self.scores)
        y, weight = problem.sample.y[held], problem.targets().weight[held]
        shares = weight / weight.sum()

        def held_loss() -> float:
            return float(
                (shares * losses.row_losses(self.scores.take(held, axis=1), y, problem.n_classes)).sum()
            )

        for n_rounds, loss in self.improvements(held_loss, most, report):
            best = Stopped(n_rounds, loss, self.scores.copy())
        return best

    def fit(self, n_rounds: int, scores: Array) -> Fit:
        del self._grower  # Its memory goes before the outputs take theirs.
        problem, shift = self._problem, np.zeros(len(scores))

        def outputs(shift: Array) -> Array:
            return losses.outputs(scores + shift[:, None], problem.n_classes)

        if problem.class_weight is not None:  # Class weights skew the odds, and risk must be a real rate.
            wanted = losses.first_scores(problem.sample.y, problem.weight, problem.n_classes)
            shift = losses.calibrating_shift(
                wanted, lambda own: np.average(outputs(own), axis=0, weights=problem.weight)
            )
        return Fit(self.predictor(n_rounds, shift), {"n_estimators": n_rounds}, fitted=outputs(shift))

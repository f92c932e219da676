"""How good a model's answers are, given the true outcomes. Every figure honours ties and weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service.engine.compiled import Array, kernel
from service.engine.evidence import ClassFigures, Figures
from service.engine.options import Label

_LEAST_PROBABILITY = np.finfo(np.float64).eps  # keeps the log loss of a sure mistake finite
_ENOUGH_FOR_EDGES = 50_000


class Ranking(NamedTuple):
    """The weight of good and of bad outcomes at each distinct risk, from the lowest risk up."""

    risks: Array
    good: Array
    bad: Array


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Answers beside the truth. An entry is a row, or with its weight stands for many alike."""

    outputs: Array  # class probabilities, or one column of values
    predicted: Array  # a class's position, or the value
    actual: Array
    weight: Array  # all above zero
    classes: Sequence[Label]  # none for regression
    positive: int | None  # the bad outcome's position, when there are two classes

    def __getitem__(self, rows: Array) -> "Outcomes":
        arrays = ("outputs", "predicted", "actual", "weight")
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})

    @property
    def score(self) -> Array:
        return self.predicted if self.positive is None else self.outputs[:, self.positive]

    @property
    def is_bad(self) -> Array:
        return np.asarray(self.actual == self.positive)

    @cached_property
    def ranking(self) -> Ranking:
        order = np.argsort(self.score)
        risks, weight, is_bad = self.score[order], self.weight[order], self.is_bad[order]
        firsts = np.flatnonzero(np.concatenate([[True], risks[1:] != risks[:-1]]))
        good, bad = (np.add.reduceat(weight * side, firsts) for side in (~is_bad, is_bad))
        return Ranking(risks[firsts], good, bad)

    @cached_property
    def total_weight(self) -> float:
        return float(self.weight.sum())

    def mean(self, values: Array) -> float:
        return float((values * self.weight).sum()) / self.total_weight


def figures(outcomes: Outcomes, rows: int | None = None) -> Figures:
    """`rows` is needed where entries are not rows."""
    found = Figures(rows=len(outcomes.weight) if rows is None else rows)
    if not outcomes.classes:
        _add_errors(found, outcomes)
        return found
    if outcomes.positive is not None:
        _add_ranking(found, outcomes)
    _add_class_figures(found, outcomes)
    return found


def _add_ranking(found: Figures, outcomes: Outcomes) -> None:
    risks, good, bad = outcomes.ranking
    if good.any() and bad.any():
        good_share, bad_share = good / good.sum(), bad / bad.sum()
        good_below = np.cumsum(good_share)
        auc = min(float((bad_share * (good_below - good_share / 2)).sum()), 1.0)  # A tie counts as half.
        ks = min(float(np.abs(good_below - np.cumsum(bad_share)).max()), 1.0)
        found.update({"auc": auc, "ks": ks, "gini": 2 * auc - 1})
    else:
        only = outcomes.classes[int(outcomes.actual[0])]
        why = f"Every row is {only!r}, and ranking can only be measured with both outcomes."
        found.update({"auc": None, "ks": None, "gini": None})
        found["undefined"] = dict.fromkeys(("auc", "ks", "gini"), why)
    total = good.sum() + bad.sum()
    found["bad_rate"] = float(bad.sum() / total)
    found["mean_risk"] = float((risks * (good + bad)).sum() / total)


def _add_class_figures(found: Figures, outcomes: Outcomes) -> None:
    n_classes, actual = len(outcomes.classes), outcomes.actual.astype(np.intp)
    cells = actual * n_classes + outcomes.predicted.astype(np.intp)
    confusion = np.bincount(cells, outcomes.weight, n_classes**2).reshape(n_classes, n_classes)
    given = outcomes.outputs[np.arange(len(actual)), actual]
    if n_classes == 2:  # By custom the two equal halves of this sum are counted once.
        squared_errors = (1 - given) ** 2
    else:
        squared_errors = np.einsum("ij,ij->i", outcomes.outputs, outcomes.outputs) - 2 * given + 1
    total = confusion.sum()
    found["accuracy"] = float(confusion.trace() / total)
    found["brier"] = outcomes.mean(squared_errors)
    found["log_loss"] = outcomes.mean(-np.log(np.clip(given, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)))
    found["classes"] = [
        ClassFigures(
            label=label, share=float(true / total), precision=ratio(hits, called), recall=ratio(hits, true)
        )
        for label, hits, true, called in zip(
            outcomes.classes, confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0), strict=True
        )
    ]
    found["confusion"] = confusion.astype(float).tolist()


def _add_errors(found: Figures, outcomes: Outcomes) -> None:
    actual, predicted, weight = map(as_doubles, (outcomes.actual, outcomes.predicted, outcomes.weight))
    # In units of the largest value, so that no square overflows. A power of two divides exactly.
    largest = max(actual.max(), -actual.min(), predicted.max(), -predicted.min())
    unit = float(np.ldexp(0.5, np.frexp(largest)[1]))
    error, squared_error, variance = _moments(actual, predicted, weight, unit)
    found["rmse"] = squared_error**0.5 * unit
    found["mae"] = error * unit
    found["r2"] = 1 - squared_error / variance if variance else None
    if not variance:
        found["undefined"] = {"r2": "Every row has the same target, so there is no variance to explain."}


@kernel
def _moments(actual: Array, predicted: Array, weight: Array, unit: float) -> tuple[float, float, float]:
    """The mean error, the mean squared error, and the target's variance."""
    origin = actual[0] / unit  # Measured from here, a constant target has a variance of exactly zero.
    total = offset = error = squared_error = variance = 0.0
    for i in range(len(actual)):
        miss = abs(predicted[i] / unit - actual[i] / unit)
        total += weight[i]
        offset += weight[i] * (actual[i] / unit - origin)
        error += weight[i] * miss
        squared_error += weight[i] * miss**2
    for i in range(len(actual)):
        variance += weight[i] * (actual[i] / unit - origin - offset / total) ** 2
    return error / total, squared_error / total, variance / total


def as_doubles(values: Array) -> Array:
    """In the one form that kernels are compiled for."""
    return np.require(values, float, ["C", "W"])


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def quantile_edges(scores: Array, weight: Array) -> Array:
    """Inclusive upper bounds of all but the last of up to ten bins of about equal weight. None is empty."""
    step = len(scores) // _ENOUGH_FOR_EDGES + 1
    order = np.argsort(scores[::step]) * step
    below = np.cumsum(weight[order])
    tenths = np.arange(1, 10) * below[-1] / 10 * (1 - 1e-12)  # A sum that rounds low still fills its bin.
    edges = np.unique(scores[order[np.searchsorted(below, tenths)]])
    return np.asarray(edges[edges < scores.max()])

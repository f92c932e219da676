"""Metrics of a model's outputs against the true outcomes. Every metric honours ties and weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service.engine.data.sample import Sample, as_doubles, weights_of
from service.engine.jit import Array, kernel
from service.engine.model import Model
from service.engine.model.card import ClassFigures, Figures
from service.engine.options import Label
from service.engine.tree.nodes import Tree

_LEAST_PROBABILITY = np.finfo(np.float64).eps  # keeps the log loss of a sure mistake finite
_ENOUGH_FOR_EDGES = 50_000


class ByRisk(NamedTuple):
    """The weight of good and of bad outcomes at each distinct risk, from the lowest risk up."""

    risks: Array
    good: Array
    bad: Array


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Predictions beside the true labels. An entry is one row, or by its weight stands for many alike."""

    outputs: Array  # class probabilities, or one column of values
    predicted: Array  # a class's position, or the value
    actual: Array  # NaN where it is not known. Only `labelled` outcomes can be measured
    weight: Array  # all above zero
    classes: Sequence[Label]  # none for regression
    positive: int | None  # the bad outcome's position, when there are two classes
    folds: Array | None = None  # which model of a cross-validation gave each answer
    clusters: Array | None = None  # rows with the same number are one customer's, or copies
    counts: Array | None = None  # how many rows each entry stands for, if not one

    def __getitem__(self, rows: Array) -> "Outcomes":
        arrays = {
            name: getattr(self, name)
            for name in ("outputs", "predicted", "actual", "weight", "folds", "clusters", "counts")
        }
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})

    @cached_property
    def labelled(self) -> "Outcomes":
        is_known = ~np.isnan(self.actual)
        return self if is_known.all() else self[is_known]

    @property
    def score(self) -> Array:
        return self.predicted if self.positive is None else self.outputs[:, self.positive]

    @property
    def is_bad(self) -> Array:
        return np.asarray(self.actual == self.positive)

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.score)

    @cached_property
    def ranks(self) -> Array:
        """Return each row's position in `by_risk`."""
        ranks, risks = np.zeros(len(self.weight), np.int32), self.score[self._order]
        ranks[self._order[1:]] = np.cumsum(risks[1:] != risks[:-1], dtype=np.int32)
        return ranks

    @cached_property
    def by_risk(self) -> ByRisk:
        order = self._order
        risks, weight, is_bad = self.score[order], self.weight[order], self.is_bad[order]
        firsts = np.flatnonzero(np.concatenate([[len(risks) > 0], risks[1:] != risks[:-1]]))
        good, bad = (np.add.reduceat(weight * side, firsts) for side in (~is_bad, is_bad))
        return ByRisk(risks[firsts], good, bad)

    @cached_property
    def total_weight(self) -> float:
        return float(self.weight.sum())

    def n_rows(self, members: Array | slice = slice(None)) -> int:
        return len(self.weight[members]) if self.counts is None else int(self.counts[members].sum())

    def mean(self, values: Array) -> float:
        return float((values * self.weight).sum()) / self.total_weight


def compute_metrics(outcomes: Outcomes, rows: int | None = None) -> Figures:
    """Compute the task's metrics. Give `rows` if an entry stands for several."""
    found = Figures(rows=outcomes.n_rows() if rows is None else rows)
    if not len(outcomes.weight):
        return found
    if not outcomes.classes:
        _add_errors(found, outcomes)
        return found
    if outcomes.positive is not None:
        found = ranking_metrics(outcomes, rows)
    _add_class_metrics(found, outcomes)
    return found


def ranking_metrics(outcomes: Outcomes, rows: int | None = None) -> Figures:
    """Find AUC, KS and Gini. Each fold's model has its own scale, so rows are ranked within their fold."""
    found = Figures(rows=outcomes.n_rows() if rows is None else rows)
    (risks, good, bad), folds = outcomes.by_risk, outcomes.folds
    parts = [outcomes] if folds is None else [outcomes[folds == fold] for fold in np.unique(folds)]
    if tables := [part.by_risk for part in parts if part.by_risk.good.any() and part.by_risk.bad.any()]:
        pairs = [table.good.sum() / good.sum() * table.bad.sum() for table in tables]
        aucs = list(map(_auc, tables))
        auc = aucs[0] if len(aucs) == 1 else np.average(aucs, weights=pairs)
        found.update({"auc": float(auc), "ks": _ks(tables, pairs), "gini": 2 * float(auc) - 1})
    else:
        why = f"Every row is {outcomes.classes[int(outcomes.actual[0])]!r}"
        why = "Each fold has one outcome" if good.any() and bad.any() else why
        why += ", and ranking can only be measured with both outcomes."
        found.update({"auc": None, "ks": None, "gini": None})
        found["undefined"] = dict.fromkeys(("auc", "ks", "gini"), why)
    total = good.sum() + bad.sum()
    found["bad_rate"] = float(bad.sum() / total)
    found["mean_risk"] = float((risks * (good + bad)).sum() / total)
    return found


def _auc(table: ByRisk) -> float:
    good, bad = table.good / table.good.sum(), table.bad / table.bad.sum()
    return min(float((bad * (np.cumsum(good) - good / 2)).sum()), 1.0)  # A tie counts as half.


def _ks(tables: Sequence[ByRisk], weights: Sequence[float]) -> float:
    """Return the KS of the mean ROC curve. The mean of each fold's own KS would be too high."""
    curves = [[np.append(0, np.cumsum(side / side.sum())) for side in table[1:]] for table in tables]
    if len(curves) == 1:
        return min(float(np.abs(curves[0][0] - curves[0][1]).max()), 1.0)
    # A curve can rise straight up, so it is read on both sides of each corner.
    corners = np.unique(np.concatenate([good for good, _ in curves]))
    at = np.clip(np.append(corners - 1e-12, corners + 1e-12), 0, 1)
    mean = np.average([np.interp(at, good, bad) for good, bad in curves], axis=0, weights=weights)
    return round(float(np.abs(at - mean).max()), 10)


def _add_class_metrics(found: Figures, outcomes: Outcomes) -> None:
    n_classes, actual = len(outcomes.classes), outcomes.actual.astype(np.intp)
    cells = actual * n_classes + outcomes.predicted.astype(np.intp)
    confusion = np.bincount(cells, outcomes.weight, n_classes**2).reshape(n_classes, n_classes)
    total, losses = confusion.sum(), row_losses(outcomes.outputs, actual)
    found["accuracy"] = float(confusion.trace() / total)
    found["brier"], found["log_loss"] = outcomes.mean(losses["brier"]), outcomes.mean(losses["log_loss"])
    found["classes"] = [
        ClassFigures(
            label=label, share=float(true / total), precision=ratio(hits, called), recall=ratio(hits, true)
        )
        for label, hits, true, called in zip(
            outcomes.classes, confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0), strict=True
        )
    ]
    found["confusion"] = confusion.astype(float).tolist()


def row_losses(outputs: Array, actual: Array) -> dict[str, Array]:
    """Return what each row adds to the Brier score and the log loss, given its class's position."""
    given = outputs[np.arange(len(actual)), actual]
    if outputs.shape[1] == 2:  # By custom the two equal halves of this sum are counted once.
        squared_errors = (1 - given) ** 2
    else:
        squared_errors = np.einsum("ij,ij->i", outputs, outputs) - 2 * given + 1
    surprise = -np.log(np.clip(given, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
    return {"brier": squared_errors, "log_loss": surprise}


def _add_errors(found: Figures, outcomes: Outcomes) -> None:
    actual, predicted, weight = map(as_doubles, (outcomes.actual, outcomes.predicted, outcomes.weight))
    # In units of the largest value, so that no square overflows. A power of two divides exactly.
    largest = max(actual.max(), -actual.min(), predicted.max(), -predicted.min())
    unit = float(np.ldexp(0.5, np.frexp(largest)[1]))
    set_errors(found, *_moments(actual, predicted, weight, unit), unit)


def set_errors(found: Figures, error: float, squared_error: float, variance: float, unit: float = 1) -> None:
    found["rmse"] = squared_error**0.5 * unit
    found["mae"] = error * unit
    found["r2"] = 1 - squared_error / variance if variance else None
    if not variance:
        found["undefined"] = {"r2": "Every row has the same target, so there is no variance to explain."}


@kernel
def _moments(actual: Array, predicted: Array, weight: Array, unit: float) -> tuple[float, float, float]:
    """Return the mean absolute and squared errors, and the target's variance. The arrays are (n,)."""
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


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def random_folds(outcomes: Outcomes, n_folds: int) -> Array:
    """Deal the rows into folds, the same way each time. A cluster stays together."""
    units = np.arange(len(outcomes.weight)) if outcomes.clusters is None else outcomes.clusters
    return np.random.default_rng(0).integers(n_folds, size=int(units.max()) + 1).take(units)


def quantile_edges(scores: Array, weight: Array) -> Array:
    """Return the inclusive upper bounds between up to ten bins of about equal weight. No bin is empty."""
    step = len(scores) // _ENOUGH_FOR_EDGES + 1
    order = np.argsort(scores[::step]) * step
    below = np.cumsum(weight[order])
    tenths = np.arange(1, 10) * below[-1] / 10 * (1 - 1e-12)  # A sum that rounds low still fills its bin.
    edges = np.unique(scores[order[np.searchsorted(below, tenths)]])
    return np.asarray(edges[edges < scores.max()])


def outcomes_of(
    model: Model, sample: Sample, outputs: Array | None = None, folds: Array | None = None
) -> Outcomes:
    """Pair a sample's labels with `outputs`, which by default are the model's own."""
    outputs = model.predictor.outputs(sample.values) if outputs is None else outputs
    return replace(_outcomes(model, outputs, sample.y, weights_of(sample)), folds=folds)


def counted_outcomes(
    model: Model, sample: Sample, counted: Tree | None, outputs: Array | None = None
) -> Outcomes:
    """Return the outcomes from the leaves' counts, if `counted` has each row in one leaf, or else by row."""
    is_one_classifier = model.target.classes and not model.predictor.is_ensemble
    if counted is None or not is_one_classifier or counted.is_fractional.any():
        return outcomes_of(model, sample, outputs)
    leaves = np.flatnonzero(counted.is_leaf)
    if counted.nodes["samples"][leaves].sum() != len(sample):
        return outcomes_of(model, sample, outputs)
    places, actual = np.nonzero(counted.totals[leaves])
    return _outcomes(model, counted.output[leaves[places]], actual, counted.totals[leaves[places], actual])


def _outcomes(model: Model, outputs: Array, actual: Array, weight: Array) -> Outcomes:
    classes = model.target.classes
    predicted = model.predictor.labels(outputs) if classes else outputs[:, 0]
    return Outcomes(outputs, predicted, actual, weight, classes, model.target.positive_index)

"""What a booster's update and a scorecard's share: the rows' targets, and the choice of `keep`."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from service.engine.data.sample import Sample, weights_of
from service.engine.jit import Array
from service.engine.learn.problem import TrainingProblem
from service.engine.learn.updating.changes import figure, measure
from service.engine.learn.updating.declined import Declined
from service.engine.learn.updating.rows import NewRows
from service.engine.learn.updating.statistics import (
    KEEPS,
    Gain,
    as_outputs,
    effective_weights,
    gain_of,
    judging_rows,
    summed_upward,
)
from service.engine.learn.updating.synthetic import synthetic_rows
from service.engine.model import Model
from service.engine.model.card import ModelChange
from service.engine.tree.nodes import Tree
from service.engine.tree.predictor import Predictor

_FORGETTING_Z = 2.33  # standard errors
_NEARLY = 0.9  # of the best gain. What is forgotten is gone, so the most is kept that does nearly as well.
_SYNTHETIC_WEIGHT = 0.1  # of all the synthetic rows, as a share of that of the real ones
_PRIOR_ROWS = 20  # rows at the earlier risk, that the outcomes of censored rows are averaged with


class EnsembleRows:
    """The labelled rows, then the unlabelled, then synthetic ones. Arrays are (rows,) or (outputs, rows).

    `population` is the weight with which a row counts in the nodes, and `weight` the one with which it is
    fitted. `y` is its target, and `before` the earlier version's output. A censored row's target is the risk
    that it already had, raised if the outcomes in its region were worse.
    """

    def __init__(self, model: Model, new: NewRows, problem: TrainingProblem) -> None:
        self.model, everyone, positive = model, new.everyone, model.target.positive_index
        self.values, self.before = everyone.values, model.predictor.outputs(everyone.values).T
        self.n_real, regions = len(everyone), np.full(len(everyone), -1)
        if positive is not None:
            regions = self._add_synthetic(Declined(model, problem, everyone, self.before[positive]), positive)
        self.places = new.places  # of the problem's rows
        self.population, self.labels = np.zeros((2, len(regions)))
        self.population[: self.n_real] = (
            weights_of(everyone) * everyone.y * problem.weight.sum() / weights_of(new.labelled).sum()
        )
        self.population[self.places], self.labels[: len(new.labelled)] = problem.weight, new.labelled.y
        self.is_learned = (self.population > 0) & (np.arange(len(regions)) < len(new.labelled))
        self.y, self.is_censored = as_outputs(self.labels, problem.n_classes).copy(), regions >= 0
        if positive is not None:
            self._impute(regions, positive)
        self.is_uncensored = self.is_learned & ~self.is_censored
        self.weight = effective_weights(self.population * (self.is_uncensored | self.is_censored))
        n_synthetic = max(len(regions) - self.n_real, 1)
        self.weight[self.n_real :] = _SYNTHETIC_WEIGHT * self.weight.sum() / n_synthetic
        self.uncensored = problem.without(np.flatnonzero(self.is_censored[self.places]))
        self.judging = judging_rows(self.uncensored)  # among the problem's rows
        self.proposing_weight = self.weight.copy()
        self.proposing_weight[self.places[self.judging]] = 0
        self.n_old = float(max(tree.nodes["samples"][0] for tree in model.predictor.trees))

    def _add_synthetic(self, declined: Declined, positive: int) -> Array:
        """Append made-up rows of the declined kinds, if there are such kinds. Return each row's region."""
        regions = declined.regions(self.values, self.before[positive])
        if declined.absent_from > 1 and regions.max() < 0:
            return regions
        rows = synthetic_rows(self.model, self.values, lambda *own: declined.regions(*own) >= 0)
        outputs = self.model.predictor.outputs(rows).T
        self.values, self.before = np.hstack([self.values.T, rows.T]).T, np.hstack([self.before, outputs])
        return np.append(regions, declined.regions(rows, outputs[positive]))

    def _impute(self, regions: Array, positive: int) -> None:
        """Set the targets of the censored rows."""
        risk = self.before[positive]
        weight = effective_weights(self.population * self.is_learned)
        excess = np.bincount(regions + 1, weight * (self.y[positive] - risk)) / (
            np.bincount(regions + 1, weight) + _PRIOR_ROWS
        )
        raised = np.minimum(risk + np.maximum(excess, 0)[regions + 1], 1)[self.is_censored]
        self.y[positive, self.is_censored], self.y[1 - positive, self.is_censored] = raised, 1 - raised

    def share(self, keep: float, weight: Array) -> float:
        """Return the new rows' share of all that count."""
        n_new = weight[self.is_learned].sum()
        return float(n_new / (n_new + keep * self.n_old or 1))

    @property
    def judged(self) -> Array:
        return np.asarray(self.places[self.judging])

    def gain(self, before: Array, after: Array) -> Gain:
        """Compare two sets of outputs, each (judging rows, outputs)."""
        return gain_of(before.T, after.T, self.y[:, self.judged], self.weight[self.judged])

    def choose_keep(self, outputs: Callable[[float], Array]) -> float:
        """Keep all, unless keeping less is significantly better on the judging rows."""
        if not len(self.judging):
            return 1.0
        whole = outputs(1.0)
        gains = {keep: self.gain(whole, outputs(keep)) for keep in KEEPS[1:]}
        if all(gain.beyond(_FORGETTING_Z) <= 0 for gain in gains.values()):
            return 1.0
        best = max(gain.amount for gain in gains.values())
        return max(keep for keep, gain in gains.items() if gain.amount >= _NEARLY * best)

    def counted(self, tree: Tree, ends: Array) -> tuple[Tree, Array]:
        """Return a tree with the counts of the labelled rows, and the weight of all the rows in each node."""
        weight = self.population * self.is_learned
        sums = np.column_stack(
            [
                np.bincount(ends, own, len(tree.nodes))
                for own in (self.is_learned, weight, weight * self.labels, self.population)
            ]
        )
        nodes, sums = tree.nodes.copy(), summed_upward(tree, sums)
        nodes["samples"], nodes["weight"] = sums[:, 0], sums[:, 1]
        return replace(tree, nodes=nodes, totals=sums[:, 2:3]), sums[:, 3]

    def changes(self, predictor: Predictor) -> Iterator[ModelChange]:
        """Tell how the mean answer moved, among the censored rows and among the others."""
        model, after = self.model, predictor.outputs(self.values).T
        if self.is_uncensored.any():
            was, now, found = (
                np.average(own, 1, self.weight * self.is_uncensored) for own in (self.before, after, self.y)
            )
            at = model.target.positive_index
            at = int(np.abs(now - was).argmax()) if at is None else at
            rows = int(self.is_uncensored.sum())
            detail = (
                f"On {rows:,} new rows, the mean {measure(model, at)} went from {figure(model, was[at])} to "
                f"{figure(model, now[at])}: their outcomes show {figure(model, found[at])}."
            )
            yield ModelChange(kind="rate", before=was[at], after=now[at], rows=rows, detail=detail)
        if self.is_censored.any():
            rows = int(self.is_censored[: self.n_real].sum())
            marked = np.flatnonzero(self.is_censored)[: rows or None]  # The real rows, if there are any.
            was, now = (own[model.target.positive_index, marked].mean() for own in (self.before, after))
            detail = (
                f"{rows:,} new rows are of a kind that is mostly absent or has no outcome, "
                f"so none has a lower risk than before. Their mean went from {was:.1%} to {now:.1%}."
                if rows
                else "The declined are absent from the new rows, so made-up applicants like them were kept "
                f"from a lower risk. Their mean went from {was:.1%} to {now:.1%}."
            )
            yield ModelChange(kind="held", before=was, after=now, rows=rows, detail=detail)

    def sample(self, y: Array, weight: Array) -> Sample:
        rows = np.flatnonzero(weight)
        return Sample(self.values.T.take(rows, axis=1).T, y[rows], weight[rows], rows)


def with_gains(tree: Tree, unit: float = 1.0) -> Tree:
    """Set each split's gain, in place, to the variance of its children's outputs, times `unit` squared."""
    weight, parents = tree.nodes["weight"], tree.parents[1:]
    squares = weight[1:] * (unit * (tree.output[1:, 0] - tree.output[parents, 0])) ** 2
    tree.nodes["gain"] = np.bincount(parents, squares, len(weight)) / np.maximum(weight, 1e-300)
    return tree

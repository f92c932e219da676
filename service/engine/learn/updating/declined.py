"""Find the kinds of applicant that were mostly declined, and so are unlabelled in the new rows or absent.

Rows of those kinds are called censored. The few that have outcomes were picked by someone who saw more than
the inputs, so they flatter the rest: the selective labels problem.
"""

from dataclasses import replace

import numpy as np

from service.engine.data.column import Column
from service.engine.data.sample import Sample, weights_of
from service.engine.explain.policy import cutoffs
from service.engine.jit import Array
from service.engine.learn.grower.dataset import build_dataset
from service.engine.learn.grower.grower import BINARY
from service.engine.learn.problem import TrainingProblem
from service.engine.learn.updating.statistics import effective_weights, node_means
from service.engine.learn.updating.synthetic import stored_draws
from service.engine.model import Model
from service.engine.tree.nodes import Tree
from service.engine.tree.routing import end_nodes

_FEWEST_EXPECTED = 5  # rows, for their absence to mean anything
_ABSENT_BELOW = 0.2  # of the rows that were expected
_SCARCE_Z = 3.0
_RARE = 0.02  # of the rows
_REGIONS = {"max_depth": None, "max_leaf_nodes": 32, "min_samples_leaf": 5, "random_state": 0}


def mostly_unlabelled(tree: Tree, ends: Array, everyone: Sample) -> Array:
    """Mark the leaves in which over half of the new rows have no label. `ends` has each row's node."""
    return np.asarray(
        tree.is_leaf & (node_means(tree, ends, weights_of(everyone), everyone.y[None])[1][:, 0] > 0.5)
    )


def absent_leaves(tree: Tree, ends: Array, everyone: Sample, positive: int) -> Array:
    """Mark the risky leaves that have few of their usual rows, as when a table lists only the loans made."""
    weight, risks = effective_weights(weights_of(everyone)), tree.output[:, positive]
    expected = tree.nodes["weight"] / tree.nodes["weight"][0] * weight.sum()
    is_scarce = np.bincount(ends, weight, len(expected)) < _ABSENT_BELOW * expected
    return np.asarray(tree.is_leaf & is_scarce & (expected >= _FEWEST_EXPECTED) & (risks > risks[0]))


def scarce_scores(model: Model, risk: Array, weight: Array) -> Array:
    """Mark the top bins of the model's stored scores, if over half of their usual rows are absent."""
    if model.evaluation is None or model.target.positive_index is None:
        return np.zeros(0, np.bool_)
    scores, weight = model.evaluation.scores, effective_weights(weight)
    shares = np.array(scores.shares) / sum(scores.shares)
    found = np.bincount(np.searchsorted(scores.edges, risk), weight, len(shares))
    safer = slice(int(np.searchsorted(shares.cumsum(), 0.5)) + 1)  # Few of this half are declined.
    expected = shares * found[safer].sum() / shares[safer].sum()
    is_short = found < expected - _SCARCE_Z * np.sqrt(expected)
    # The cut-off falls inside a bin, so the run goes on down to one that has lost only a part.
    marked = np.logical_and.accumulate((is_short | (expected < _FEWEST_EXPECTED))[::-1])[::-1]
    return np.asarray(marked & (is_short & marked & (found < expected / 2)).any())


class Declined:
    """The kinds of applicant that are mostly absent from the new rows, or have no label there."""

    def __init__(self, model: Model, problem: TrainingProblem, everyone: Sample, risk: Array) -> None:
        weight, cutoff = weights_of(everyone), cutoffs(model.options.policy)[1]
        self.absent_from = self._least_risk = _absent_from(model, risk, weight)
        if (weight * (everyone.y - 0.5))[risk >= cutoff].sum() > 0:  # A tree would blur the cut-off.
            self._least_risk = min(self._least_risk, cutoff)
        self._tree: Tree | None = None
        self._columns = [Column(name="risk", type="numeric"), *problem.columns]
        if everyone.y.any():
            sample = replace(everyone, values=self._with_risk(everyone.values, risk))
            self._tree = _unlabelled_tree(problem, self._columns, sample)
            self._is_declined = mostly_unlabelled(self._tree, end_nodes(self._tree, sample.values), everyone)

    def regions(self, values: Array, risk: Array) -> Array:
        """Return the number of each row's kind, or -1 if it is of none. `risk` is the earlier version's."""
        regions = np.where(risk >= self._least_risk, 0, -1)
        if self._tree is None:
            return regions
        ends = end_nodes(self._tree, self._with_risk(values, risk))
        return np.where(self._is_declined[ends], ends + 1, regions)

    def _with_risk(self, values: Array, risk: Array) -> Array:
        return without_unseen(self._columns, np.vstack([risk, values.T]).T)


def _absent_from(model: Model, risk: Array, weight: Array) -> float:
    """Return the least risk of the applicants whom the table leaves out, or infinity."""
    cutoff = cutoffs(model.options.policy)[1]
    if model.evaluation is not None and (is_scarce := scarce_scores(model, risk, weight)).any():
        low, high = [0.0, *model.evaluation.scores.edges, 1.0][is_scarce.argmax() :][:2]
        # A cut-off inside the lowest scarce bin says just where the absent start.
        inside = [own for own in cutoffs(model.options.policy) if low < own <= high]
        return min(inside or [float(np.nextafter(low, 1)), cutoff])
    # The stored scores are too coarse to show that a few percent are absent.
    found = np.average(risk >= cutoff, weights=weight)
    if cutoff > 1 or found >= _RARE:
        return np.inf
    return cutoff if found < _usual_share(model, cutoff, risk, weight) / 3 else np.inf


def _usual_share(model: Model, cutoff: float, risk: Array, weight: Array) -> float:
    """Estimate the share of all applicants whose risk is at least `cutoff`. A tree's leaves tell it."""
    tree, positive = model.predictor.trees[0], model.target.positive_index
    if not model.predictor.is_ensemble:
        return float(np.average(tree.output[:, positive] >= cutoff, 0, tree.nodes["weight"] * tree.is_leaf))
    if_independent = np.mean(model.predictor.outputs(stored_draws(model))[:, positive] >= cutoff)
    # Correlated inputs have a longer tail than that, which shows in the rows just under the cut-off.
    just_under = np.average((risk >= 0.9 * cutoff) & (risk < cutoff), weights=weight)
    # The stored statistics forget the absent, so what the last update found stands.
    was_held = any(change.kind == "held" for change in model.training.changes or [])
    return float(np.max([if_independent, just_under, _RARE * was_held]))


def _unlabelled_tree(problem: TrainingProblem, columns: list[Column], sample: Sample) -> Tree:
    """Learn who has no label, from the inputs, which rules read, and from the risk, which cut-offs read."""
    data = build_dataset(sample.values, columns)
    finder = TrainingProblem(
        columns, problem.target, sample, data, BINARY, _REGIONS, weights_of(sample), None
    )
    grown = finder.grow(finder.grower_params(is_regularised=True, min_decrease=4 / len(sample))).tree
    return grown.collapsed(grown.is_leaf)


def without_unseen(columns: list[Column], values: Array) -> Array:
    """Return the values with a null for each unseen level, which a grower has no bin for."""
    is_unseen = (values < 0) & [column.type == "categorical" for column in columns]
    return np.asfortranarray(np.where(is_unseen, np.nan, values)) if is_unseen.any() else values

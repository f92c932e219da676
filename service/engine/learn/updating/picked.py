"""Find where most new applicants were declined. The few with outcomes there were picked, and flatter it."""

from dataclasses import replace

import numpy as np

from service.engine.data.column import Column
from service.engine.data.sample import Sample, weights_of
from service.engine.explain.policy import cutoffs
from service.engine.jit import Array
from service.engine.learn.grower.dataset import build_dataset
from service.engine.learn.grower.grower import BINARY
from service.engine.learn.problem import TrainingProblem
from service.engine.learn.updating.evidence import in_rows, node_means
from service.engine.model import Model
from service.engine.tree.nodes import Tree
from service.engine.tree.routing import end_nodes

_FEWEST_EXPECTED = 5  # rows, for their absence to mean anything
_LEFT_OUT_BELOW = 0.2  # of the rows that were expected
_SCARCE_Z = 3.0
_REGIONS = {"max_depth": None, "max_leaf_nodes": 32, "min_samples_leaf": 5, "random_state": 0}


def mostly_unlabelled(tree: Tree, ends: Array, everyone: Sample) -> Array:
    """Mark the leaves in which over half of the new rows have no label. `ends` has each row's node."""
    return np.asarray(
        tree.is_leaf & (node_means(tree, ends, weights_of(everyone), everyone.y[None])[1][:, 0] > 0.5)
    )


def left_out(model: Model, ends: Array, everyone: Sample, positive: int) -> Array:
    """Mark the risky leaves that have few of their usual rows, as when a table lists only the loans made."""
    tree = model.predictor.trees[0]
    weight = in_rows(weights_of(everyone))
    expected = tree.nodes["weight"] / tree.nodes["weight"][0] * weight.sum()
    is_scarce = np.bincount(ends, weight, len(expected)) < _LEFT_OUT_BELOW * expected
    is_scarce, risks = is_scarce & (expected >= _FEWEST_EXPECTED), tree.output[:, positive]
    is_scarce |= risks >= _absent_from(model, risks[ends], weight)
    return np.asarray(tree.is_leaf & is_scarce & (risks > risks[0]))


def scarce_scores(model: Model, risk: Array, weight: Array) -> Array:
    """Mark the top bins of the model's stored scores, if over half of their usual rows are absent."""
    if model.evaluation is None or model.target.positive_index is None:
        return np.zeros(0, np.bool_)
    scores, weight = model.evaluation.scores, in_rows(weight)
    shares = np.array(scores.shares) / sum(scores.shares)
    found = np.bincount(np.searchsorted(scores.edges, risk), weight, len(shares))
    safer = slice(int(np.searchsorted(shares.cumsum(), 0.5)) + 1)  # Few of this half are declined.
    expected = shares * found[safer].sum() / shares[safer].sum()
    is_short = found < expected - _SCARCE_Z * np.sqrt(expected)
    # The cut-off falls inside a bin, so the run goes on down to one that has lost only a part.
    marked = np.logical_and.accumulate((is_short | (expected < _FEWEST_EXPECTED))[::-1])[::-1]
    return np.asarray(marked & (is_short & marked & (found < expected / 2)).any())


def _absent_from(model: Model, risk: Array, weight: Array) -> float:
    """Return the least risk of the applicants whom the table leaves out, or infinity."""
    if model.evaluation is None or not (is_scarce := scarce_scores(model, risk, weight)).any():
        return np.inf
    below = [0.0, *model.evaluation.scores.edges][is_scarce.argmax()]
    return min(float(np.nextafter(below, 1)), cutoffs(model.options.policy)[1])


def picked_regions(model: Model, problem: TrainingProblem, everyone: Sample, risk: Array) -> Array:
    """Return each row's region if most rows there are absent or have no label, and otherwise -1."""
    weight, regions = weights_of(everyone), _unlabelled_regions(problem, everyone, risk)
    is_picked, is_declined = (
        risk >= _absent_from(model, risk, weight),
        risk >= cutoffs(model.options.policy)[1],
    )
    if (weight * (everyone.y - 0.5))[is_declined].sum() > 0:  # A tree would blur the cut-off.
        is_picked |= is_declined
    return np.where(is_picked & (regions < 0), regions.max() + 1, regions)


def _unlabelled_regions(problem: TrainingProblem, everyone: Sample, risk: Array) -> Array:
    """A small tree learns who has no label, from the inputs, which rules read, and from the `risk`."""
    if not everyone.y.any():
        return np.full(len(everyone), -1)
    columns = [Column(name="risk", type="numeric"), *problem.columns]
    values = np.vstack([risk, everyone.values.T]).T
    sample = replace(everyone, values=without_unseen(columns, values))
    data = build_dataset(sample.values, columns)
    finder = TrainingProblem(
        columns, problem.target, sample, data, BINARY, _REGIONS, weights_of(sample), None
    )
    grown = finder.grow(finder.grower_params(is_regularised=True, min_decrease=4 / len(sample))).tree
    tree = grown.collapsed(grown.is_leaf)
    ends = end_nodes(tree, sample.values)
    return np.where(mostly_unlabelled(tree, ends, everyone)[ends], ends, -1)


def without_unseen(columns: list[Column], values: Array) -> Array:
    """Return the values with a null for each unseen level, which a grower has no bin for."""
    is_unseen = (values < 0) & [column.type == "categorical" for column in columns]
    return np.asfortranarray(np.where(is_unseen, np.nan, values)) if is_unseen.any() else values

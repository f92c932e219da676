"""The summary tree: a shallow surrogate of an ensemble, for people to read, and its fidelity."""

from dataclasses import replace

import numpy as np

from service.engine.data.sample import Sample, weights_of
from service.engine.data.sparse import SparseRows
from service.engine.jit import Array
from service.engine.learn.grower.grower import BINARY, Grower
from service.engine.learn.grower.nodes import sum_upward
from service.engine.learn.grower.sparse_dataset import build_sparse_dataset
from service.engine.learn.grower.state import GINI, MSE, Targets
from service.engine.learn.members import count_all, route_unseen_rows
from service.engine.learn.problem import Fit, TrainingProblem
from service.engine.model import Summary
from service.engine.tree.estimates import estimated
from service.engine.tree.nodes import Tree
from service.engine.tree.routing import end_nodes

_DEPTH = 4
_LEAST_SHARE = 0.005  # of the rows, in a leaf


def summarise(problem: TrainingProblem, result: Fit, validation: Sample | None) -> Summary:
    """Without validation rows, a fifth of the training rows is kept from the tree, to measure it on."""
    assert result.fitted is not None
    if isinstance(problem.sample.values, SparseRows):
        least = int(_LEAST_SHARE * len(problem.rows) / 2) or 1
        problem = replace(problem, items=build_sparse_dataset(problem.sample.values, least_rows=least))
    # A forest remembers its own rows. The trees that did not see one answer as it would for a new record.
    outputs = result.fitted
    if result.out_of_bag is not None:
        outputs = np.where(np.isnan(result.out_of_bag), outputs, result.out_of_bag)
    positive = problem.target.positive_index
    mimicked = slice(None) if positive is None else slice(positive, positive + 1)
    if validation is None:
        held = problem.held_out(0.2, 3, by_class=False)
        tree, leaves = _mimic(problem, problem.without(held).weight, outputs[:, mimicked], mimicked)
        leaves, truth, weight = leaves[held], outputs[held, mimicked], problem.weight[held]
    else:
        tree, _ = _mimic(problem, problem.weight, outputs[:, mimicked], mimicked)
        leaves, weight = end_nodes(tree, validation.values), weights_of(validation)
        truth = result.predictor.outputs(validation.values)[:, mimicked]
    return Summary(tree.collapsed(tree.is_leaf), _r_squared(tree.output[leaves], truth, weight))


def _mimic(problem: TrainingProblem, weight: Array, outputs: Array, mimicked: slice) -> tuple[Tree, Array]:
    """Return a tree fitted to `outputs`, and each row's leaf. Many classes are split by the likeliest."""
    n_classes = outputs.shape[1] if outputs.shape[1] > 1 else 0
    y = outputs.argmax(axis=1).astype(float) if n_classes else outputs[:, 0].copy()
    targets, signs = Targets(y, weight, weight, np.empty(len(y), np.int32)), problem.signs[:, mimicked].copy()
    params = {"max_depth": _DEPTH, "min_samples_leaf": _LEAST_SHARE, "random_state": 0}
    settings = replace(problem, params=params).grower_params(
        criterion=GINI if n_classes else MSE, scale=1, subtracts=False
    )
    data = problem.data.with_features(sign=signs[: len(problem.data.features), -1])
    tree = Grower(data, BINARY, settings, targets, n_classes, problem.items).grow().tree
    route_unseen_rows(tree, problem, targets)
    for k, own in enumerate(outputs.T):
        tree.totals[:, k] = np.bincount(targets.leaves, weight * own, len(tree.nodes))
    sum_upward(tree.nodes, tree.counts, tree.totals)
    tree = estimated(tree, signs)
    count_all(tree, targets, problem.weight)
    return tree, targets.leaves


def _r_squared(guess: Array, truth: Array, weight: Array) -> float:
    if not len(truth):
        return 0.0
    missed, spread = (
        np.average(((truth - centre) ** 2).sum(axis=1), weights=weight)
        for centre in (guess, np.average(truth, axis=0, weights=weight))
    )
    is_constant = np.ptp(truth, axis=0).max() == 0
    return float(np.allclose(guess, truth) if is_constant else 1 - missed / spread)

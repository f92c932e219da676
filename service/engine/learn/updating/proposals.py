"""Grow the subtrees that might replace a node's. None of them has seen the rows that will judge it."""

from dataclasses import replace
from typing import Any

import numpy as np

from service.engine.jit import Array
from service.engine.learn import losses
from service.engine.learn.boosting import Booster
from service.engine.learn.grower.grower import BINARY
from service.engine.learn.problem import TrainingProblem
from service.engine.learn.single import fit_tree
from service.engine.learn.teacher import grow_on_numbers
from service.engine.tree.nodes import Tree

_TEACHER = {
    "max_depth": 3,
    "learning_rate": 0.4,
    "min_samples_leaf": 20,
    "subsample": 1.0,
    "l2_regularization": 10.0,
}
_MOST_ROUNDS = 30
_LEAST_LEAF = 20


def is_taught(problem: TrainingProblem) -> bool:
    return problem.params.get("teacher") == "gbdt" and problem.n_classes <= 2 and problem.splitter is BINARY


def teachers_outputs(problem: TrainingProblem, judging: Array) -> Array:
    """Return a small booster's (outputs, rows). The `judging` rows only tell it when to stop."""
    problem = replace(problem, params=_TEACHER | {"random_state": problem.params["random_state"]}, costs=None)
    scores = Booster(problem, problem.without(judging), False).stop_early(judging, _MOST_ROUNDS).scores
    return np.ascontiguousarray(losses.outputs(scores, problem.n_classes).T)


class Proposer:
    """Grows subtrees within the tree's own limits. `learned` has the parameters that its training settled."""

    def __init__(self, problem: TrainingProblem, learned: dict[str, Any]) -> None:
        self._problem = problem
        leaf = problem.params.get("min_samples_leaf") or _LEAST_LEAF
        self._for_teacher = problem.with_params(min_samples_leaf=leaf)
        self.most_leaves = learned.get("max_leaf_nodes") or np.inf
        self.most_depth = learned.get("max_depth") or np.inf

    def from_teacher(
        self, soft_labels: Array, weight: Array, depth: int, leaves: float, least_gain: float
    ) -> Tree:
        """Fit a tree to `soft_labels`, the teacher's last output, on the rows that have `weight`."""
        tree = grow_on_numbers(
            self._for_teacher,
            soft_labels,
            weight,
            max_leaves=min(leaves, len(weight)),
            max_depth=min(self.most_depth - depth, len(weight)),
            min_decrease=least_gain / weight.sum(),
        ).tree
        tree = tree.collapsed(tree.is_leaf)
        means = tree.totals / tree.nodes["weight"][:, None]
        n_classes = self._problem.n_classes
        output = np.hstack([1 - means, means]) if n_classes else means
        return replace(tree, counts=np.zeros((len(output), n_classes)), totals=output, output=output)

    def from_labels(self, is_used: Array, depth: int, leaves: float) -> Tree:
        """Train the tree's own algorithm on the marked rows. A share is still one of all the rows."""
        whole = self._problem
        problem, params = whole.without(np.flatnonzero(~is_used)), {}
        share = problem.weight.sum() / whole.weight.sum()
        for name, value in whole.params.items():
            if value and name in ("ccp_alpha", "min_impurity_decrease"):
                params[name] = value / share
            elif isinstance(value, float) and name in ("min_samples_leaf", "min_samples_split"):
                params[name] = int(np.ceil(value * len(whole.rows)))
        for name, most in (("max_depth", self.most_depth - depth), ("max_leaf_nodes", leaves)):
            if np.isfinite(most):
                params[name] = int(most)
        return fit_tree(problem.with_params(**params), lambda _: None).predictor.trees[0]

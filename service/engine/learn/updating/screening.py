"""Find the inputs that an update may not start to use. Splits on noise would give false reasons."""

import numpy as np

from service.engine.jit import Array
from service.engine.learn.problem import TrainingProblem
from service.engine.learn.teacher import grow_on_numbers
from service.engine.learn.updating.grafting import subtree_mask
from service.engine.learn.updating.statistics import node_means
from service.engine.model import Model

_DEPTH = 2  # of the nodes that are searched, since an input may matter in one segment alone
_LEAST_SHARE = 0.01  # of the rows, on each side of a split
_LEAST_CHI_SQUARED = 12.0  # The best threshold of a column of noise has it about once in 100 times.


def barred_inputs(
    model: Model, problem: TrainingProblem, ends: Array, weight: Array, is_steady: bool
) -> Array:
    """While the rates are steady, the tree's inputs stay, and another must explain what they leave
    unexplained and be no near copy of one. Otherwise every input must prove itself again."""
    tree, y = model.predictor.trees[0], problem.sample.y
    if not is_steady:
        return ~_significant_inputs(model, problem, ends, weight, y, _DEPTH)
    is_used, is_known = np.isin(range(len(problem.columns)), model.predictor.features), used_or_grouped(model)
    if is_known.all():
        return ~is_used
    residuals = y - node_means(tree, ends, weight, y[None])[1][ends, 0]
    has_room = tree.n_leaves < (model.training.params.get("max_leaf_nodes") or np.inf)
    is_admitted = ~is_known & _significant_inputs(model, problem, ends, weight, residuals, _DEPTH * has_room)
    return np.asarray(~is_used & ~is_admitted)


def used_or_grouped(model: Model) -> Array:
    """Mark the inputs that the model tests, and the near copies that are in a group with one of those."""
    used = {model.columns[feature].name for feature in model.predictor.features.tolist()}
    names = used.union(*(own.features for own in model.training.feature_groups if used & set(own.features)))
    return np.array([column.name in names for column in model.columns])


def _significant_inputs(
    model: Model, problem: TrainingProblem, ends: Array, weight: Array, y: Array, depth: int
) -> Array:
    """Mark the inputs whose best split of `y`, in any node down to `depth`, is beyond the best of chance."""
    tree, found = model.predictor.trees[0], np.zeros(len(problem.columns), np.bool_)
    stumps = problem.with_params(min_samples_leaf=_LEAST_SHARE, max_features=None, max_depth=1)
    bar = _LEAST_CHI_SQUARED + 2 * np.log(len(found))
    for node in np.flatnonzero(tree.depths <= depth).tolist():
        if np.count_nonzero(own := weight * subtree_mask(tree, node)[ends]) > 1:
            grown = grow_on_numbers(stumps, y, own)
            splits = grown.root_splits
            found |= splits["is_drawn"] & (splits["score"] > bar * grown.tree.nodes["impurity"][0])
    return found

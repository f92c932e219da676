"""Find the inputs that an update's teacher may not use. Splits on noise would give false reasons."""

import numpy as np

from service.engine.jit import Array
from service.engine.learn.grower.grower import BINARY, Grower
from service.engine.learn.grower.state import Targets
from service.engine.learn.problem import TrainingProblem
from service.engine.learn.updating.evidence import node_means
from service.engine.learn.updating.grafting import under
from service.engine.learn.updating.proposals import ON_NUMBERS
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
        return ~_stand_out(model, problem, ends, weight, y, _DEPTH)
    used = {problem.columns[feature].name for feature in model.predictor.features.tolist()}
    copies = used.union(*(own.features for own in model.training.feature_groups if used & set(own.features)))
    is_used, is_known = (np.array([own.name in names for own in problem.columns]) for names in (used, copies))
    if is_known.all():
        return ~is_used
    residuals = y - node_means(tree, ends, weight, y[None])[1][ends, 0]
    has_room = tree.n_leaves < (model.training.params.get("max_leaf_nodes") or np.inf)
    is_admitted = ~is_known & _stand_out(model, problem, ends, weight, residuals, _DEPTH * has_room)
    return np.asarray(~is_used & ~is_admitted)


def _stand_out(
    model: Model, problem: TrainingProblem, ends: Array, weight: Array, y: Array, depth: int
) -> Array:
    """Mark the inputs whose best split of `y`, in any node down to `depth`, is beyond the best of chance."""
    tree, found = model.predictor.trees[0], np.zeros(len(problem.columns), np.bool_)
    stumps = problem.with_params(min_samples_leaf=_LEAST_SHARE, max_features=None, max_depth=1)
    settings, bar = stumps.grower_params(**ON_NUMBERS), _LEAST_CHI_SQUARED + 2 * np.log(len(found))
    for node in np.flatnonzero(tree.depths <= depth).tolist():
        if np.count_nonzero(own := weight * under(tree, node)[ends]) > 1:
            grown = Grower(
                problem.data, BINARY, settings, Targets(y, own[:0], own, np.empty(0, np.int32)), 0
            ).grow()
            splits = grown.root_splits
            found |= splits["is_drawn"] & (splits["score"] > bar * grown.tree.nodes["impurity"][0])
    return found

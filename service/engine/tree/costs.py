"""`class_weight` and `costs` as one matrix of costs, and as a weight for each class."""

from typing import Any

import numpy as np

from service.engine.data.target import Target
from service.engine.jit import Array
from service.errors import Invalid

_FIELD = "params.costs"


def cost_matrix(params: dict[str, Any], target: Target, y: Array, weight: Array) -> Array | None:
    """Return the costs by [actual, predicted] class, or None if neither parameter is set."""
    class_weight, given = params.get("class_weight"), params.get("costs")
    if class_weight is None and given is None:
        return None
    n_classes = len(target.classes)
    costs = _matrix(given or {}, target)
    if class_weight == "balanced":
        shares = np.bincount(y.astype(np.intp), weight, n_classes) / weight.sum()
        costs /= n_classes * np.where(shares > 0, shares, 1)[:, None]
    else:
        for label, factor in (class_weight or {}).items():
            costs[target.index(label, "params.class_weight")] *= factor
    return costs


def class_weights(costs: Array | None) -> Array | None:
    """A class weighs its average cost of a wrong answer (the altered priors of Breiman et al. 1984)."""
    return None if costs is None else costs.sum(axis=1) / (len(costs) - 1)


def _matrix(given: Any, target: Target) -> Array:
    n_classes = len(target.classes)
    costs = 1 - np.eye(n_classes)
    if isinstance(given, list):
        if [len(row) for row in given] != [n_classes] * n_classes:
            raise _bad_costs(f"needs a row and a column for each of the classes {target.classes}")
        costs[:] = given
    else:
        for label, row in given.items():
            actual = target.index(label, _FIELD)
            if isinstance(row, dict):
                costs[actual, [target.index(predicted, _FIELD) for predicted in row]] = list(row.values())
            else:
                costs[actual] *= row
    if costs.diagonal().any() or costs.max(axis=1).min() < 1e-9:
        raise _bad_costs("must be 0 for a right answer, and above 0 for some wrong answer to each class")
    return costs


def _bad_costs(rule: str) -> Invalid:
    return Invalid("invalid_option", f"`costs` {rule}.", field=_FIELD)

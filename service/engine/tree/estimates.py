"""A tree's outputs from its counts: hierarchical shrinkage (Agarwal et al. 2022) and monotone bounds."""

from collections.abc import Sequence

import numpy as np

from service.engine.data.column import Column
from service.engine.data.target import Target
from service.engine.jit import Array, kernel
from service.engine.tree.nodes import Tree

_SIGNS = {None: 0.0, "increasing": 1.0, "decreasing": -1.0}


def directions(columns: Sequence[Column], target: Target) -> Array:
    """Features x outputs: 1 where the output may only rise with the feature, -1 only fall, 0 either."""
    outputs = [1.0 if label == target.positive_class else -1.0 for label in target.classes or []] or [1.0]
    return np.outer([_SIGNS[column.monotone] for column in columns], outputs)


def observed(tree: Tree) -> Array:
    """Each node's own class shares or mean; NaN in an empty branch."""
    with np.errstate(all="ignore"):
        return np.asarray(tree.totals / tree.nodes["weight"][:, None])


def estimated(tree: Tree, signs: Array, shrinkage: float = 0.0, means: Array | None = None) -> Tree:
    """The tree with outputs from `means` (by default its own), shrunk and then held to `directions`."""
    means = observed(tree) if means is None else means
    output = np.zeros_like(means)
    _shrink(tree.nodes, means, float(shrinkage), output)
    if signs.any():
        _bound(tree.nodes, tree.tests, tree.cases, signs, np.empty((len(output), 2)), output)
    return tree.with_output(output)


def against_monotone(tree: Tree, signs: Array) -> list[int]:
    """The nodes whose children's own rates run the wrong way."""
    means = observed(tree)[:, -1]
    return [
        index
        for index in np.flatnonzero(~tree.is_leaf).tolist()
        if _sign_at(tree.nodes, tree.tests, tree.cases, index, signs[:, -1])
        * np.diff(means[tree.nodes["first_child"][index] :][:2])[0]
        < 0
    ]


@kernel
def _shrink(nodes: Array, means: Array, shrinkage: float, output: Array) -> None:
    for k in range(means.shape[1]):
        output[0, k] = means[0, k]
    for parent in range(len(nodes)):
        node = nodes[parent]
        trust = node.samples / (node.samples + shrinkage)
        for child in range(node.first_child, node.first_child + node.n_children):
            for k in range(means.shape[1]):
                own, above = means[child, k], means[parent, k]
                if np.isnan(own):
                    output[child, k] = output[parent, k]
                elif shrinkage == 0:
                    output[child, k] = own
                else:
                    output[child, k] = output[parent, k] + (own - above) * trust


@kernel
def _sign_at(nodes: Array, tests: Array, cases: Array, index: int, signs: Array) -> float:
    """Child 0 of a cut has the low values. Setting nulls or special codes apart is no cut."""
    test = tests[nodes[index].first_test]
    last = test.first_case + test.n_keys + test.n_ranges - 1
    first = test.first_case + (test.n_keys if test.n_ranges else 0)
    return float(signs[test.feature]) if cases[first].child != cases[last].child else 0.0


@kernel
def _bound(nodes: Array, tests: Array, cases: Array, signs: Array, bounds: Array, output: Array) -> None:
    """Below a monotone cut, one side stays under the middle of the two children, and the other over it."""
    for k in range(output.shape[1]):
        bounds[0, 0], bounds[0, 1] = -np.inf, np.inf
        for parent in range(len(nodes)):
            low, high = bounds[parent, 0], bounds[parent, 1]
            output[parent, k] = min(max(output[parent, k], low), high)
            left, n_children = nodes[parent].first_child, nodes[parent].n_children
            for child in range(left, left + n_children):
                bounds[child, 0], bounds[child, 1] = low, high
            sign = _sign_at(nodes, tests, cases, parent, signs[:, k]) if n_children else 0.0
            if sign:
                middle = min(max((output[left, k] + output[left + 1, k]) / 2, low), high)
                bounds[left + (sign < 0), 1] = middle
                bounds[left + (sign > 0), 0] = middle

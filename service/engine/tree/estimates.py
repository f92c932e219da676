"""What is estimated from a tree's counts: its outputs, and its impurities and importances.

Outputs get hierarchical shrinkage (Agarwal et al. 2022) and obey monotone constraints. Impurities apply any
`class_weight`, as the split search did.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from service.engine.data.column import Column
from service.engine.data.target import Target
from service.engine.jit import Array, kernel
from service.engine.tree.conditions import cases_of
from service.engine.tree.nodes import Tree

_SIGNS = {None: 0.0, "increasing": 1.0, "decreasing": -1.0}
MOST_LEAVES = 512  # Isotonic regression compares all pairs of leaves. Larger trees get `_bound` instead.


def directions(columns: Sequence[Column], target: Target, n_features: int = 0) -> Array:
    """Return (features, outputs): 1 where the output may only rise with the feature, -1 only fall, else 0.
    Any of the `n_features` after the columns are items, which have no direction."""
    outputs = [1.0 if label == target.positive_class else -1.0 for label in target.classes or []] or [1.0]
    signs = np.zeros((max(len(columns), n_features), len(outputs)))
    signs[: len(columns)] = np.outer([_SIGNS[column.monotone] for column in columns], outputs)
    return signs


def observed(tree: Tree) -> Array:
    """Return each node's own class shares or mean, which is NaN in an empty branch."""
    with np.errstate(all="ignore"):
        return np.asarray(tree.totals / tree.nodes["weight"][:, None])


def estimated(tree: Tree, signs: Array, shrinkage: float = 0.0) -> Tree:
    """Set the outputs to the observed means, shrunk and then bounded by `signs`."""
    means = observed(tree)
    output = np.zeros_like(means)
    _shrink(tree.nodes, means, float(shrinkage), output)
    if signs.any():
        _bound(tree.nodes, tree.tests, tree.cases, signs, np.empty((len(output), 2)), output)
    return tree.with_output(output)


def against_monotone(tree: Tree, signs: Array) -> list[int]:
    """Return the nodes whose children's observed rates violate a monotone constraint."""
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
    """Damp each step from parent to child by the parent's size. Both tables are (nodes, outputs)."""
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
    """Return the constraint on a split whose child 0 has the low values. One that only isolates nulls or
    special codes has none. `signs` is (features,)."""
    test = tests[nodes[index].first_test]
    last = test.first_case + test.n_keys + test.n_ranges - 1
    first = test.first_case + (test.n_keys if test.n_ranges else 0)
    return float(signs[test.feature]) if cases[first].child != cases[last].child else 0.0


@kernel
def _bound(nodes: Array, tests: Array, cases: Array, signs: Array, bounds: Array, output: Array) -> None:
    """Keep the two subtrees of a monotone split on either side of the midpoint of its children's outputs.

    `signs` is (features, outputs), `output` (nodes, outputs), and `bounds` (nodes, 2) is scratch space.
    """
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


def finally_estimated(tree: Tree, columns: Sequence[Column], target: Target, shrinkage: float) -> Tree:
    """Set a single tree's outputs. Isotonic regression moves only the leaves that violate a constraint."""
    signs = directions(columns, target, tree.tests["feature"].max(initial=0) + 1)
    if not signs.any() or tree.n_leaves > MOST_LEAVES:
        return estimated(tree, signs, shrinkage)
    return made_monotone(estimated(tree, 0 * signs, shrinkage), signs, target.positive_index or 0)


def made_monotone(tree: Tree, signs: Array, watched: int) -> Tree:
    """Pool, in place, the leaves' outputs that violate `signs`. The tree has `MOST_LEAVES` at most."""
    weight = np.maximum(tree.nodes["weight"][tree.is_leaf], 1e-30)  # An edit can leave a leaf empty.
    precedes = partial_order(tree, signs[:, watched])
    tree.output[tree.is_leaf] = _pooled(tree.output[tree.is_leaf], watched, weight, precedes)
    return tree


def _pooled(output: Array, watched: int, weight: Array, precedes: Array) -> Array:
    """Pool adjacent violators on the partial order `precedes` (Burdakov et al. 2006).

    A leaf is taken after its predecessors. Its pool absorbs the highest of them while that one is above it.
    """
    pools, n_waiting, value = np.arange(len(output)), precedes.sum(axis=0), output[:, watched]
    for _ in range(len(output)):
        leaf = np.where(n_waiting == 0, value, np.inf).argmin()
        n_waiting -= precedes[leaf]
        n_waiting[leaf] = -1
        own = pools == leaf
        while (above := precedes[:, own].any(axis=1) & (value > value[leaf])).any():
            own |= pools == pools[np.where(above, value, -np.inf).argmax()]
            pooled = weight[own] @ output[own] / weight[own].sum()
            pooled[watched] = min(pooled[watched], value[own].max())  # Rounding must not raise a pool.
            pools[own], output[own] = leaf, pooled
    return output


def partial_order(tree: Tree, signs: Array) -> Array:
    """Return (leaves, leaves), where [i, j] means that leaf j's output must be at least leaf i's.

    That is so if a change to one monotone feature, in its rising direction, can move a row from i to j.
    """
    n_apart, n_rising = np.zeros((2, tree.n_leaves, tree.n_leaves), np.int16)
    inner = np.flatnonzero(~tree.is_leaf)
    features = tree.tests["feature"][tree.nodes["first_test"][inner]]
    under = np.arange(len(tree.nodes))[:, None] == np.flatnonzero(tree.is_leaf)  # nodes x leaves
    for node in range(len(under) - 1, 0, -1):
        under[tree.parents[node]] |= under[node]
    for feature in np.unique(features):
        admits, ordered = _admitted(tree, inner[features == feature].tolist(), under)
        is_apart = np.ones(n_apart.shape, np.bool_)
        for bits in np.packbits(admits, axis=1).T.copy():
            is_apart &= bits[:, None] & bits == 0
        lowest = np.where(admits[:, ordered].any(axis=1), admits[:, ordered].argmax(axis=1), np.nan)
        place = lowest * signs[feature]
        n_apart += is_apart
        n_rising += is_apart & (place[:, None] < place)
    return np.asarray((n_apart == 1) & (n_rising == 1))


def _admitted(tree: Tree, splits: list[int], under: Array) -> tuple[Array, slice]:
    """Return which values of one feature can reach each leaf, and the slice of the values that is ordered.

    The values are those that its `splits` tell apart: keys, ranges, a null and an unseen level.
    """
    tests = {index: cases_of(tree, tree.nodes["first_test"][index])[1:] for index in splits}
    keys, bounds = (
        np.unique(np.concatenate([cases["value"] for cases in own]))
        for own in zip(*tests.values(), strict=True)
    )
    admits = np.ones((tree.n_leaves, len(keys) + len(bounds) + 2), np.bool_)
    for index, (own_keys, ranges) in tests.items():
        node = tree.nodes[index]
        by_key = np.full(len(keys), node["unseen"])
        by_key[np.searchsorted(keys, own_keys["value"])] = own_keys["child"]
        by_range = ranges["child"][np.searchsorted(ranges["value"], bounds)]
        others = [node["missing"], node["missing" if len(bounds) else "unseen"]]
        sides = np.concatenate([by_key, by_range, others])
        for side in range(2):
            admits[under[node["first_child"] + side]] &= sides == side
    return admits, slice(len(keys) if len(bounds) else 0, -2)


def _class_weighted(tree: Tree, class_weight: Array | None) -> Array:
    if class_weight is None or not tree.counts.size:  # A boosted tree's gains are class-weighted already.
        return tree.nodes["weight"]
    return np.asarray(tree.totals @ class_weight)


def class_impurities(tree: Tree, criterion: str, class_weight: Array | None) -> Array:
    """Return each node's Gini impurity, or its entropy in bits."""
    totals = tree.totals if class_weight is None else tree.totals * class_weight
    shares = totals / np.maximum(totals.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    surprise = -np.log2(np.where(shares > 0, shares, 1)) if criterion == "entropy" else 1 - shares
    return np.asarray((shares * surprise).sum(axis=1))


def remeasured(tree: Tree, impurities: Array, changed: Array, class_weight: Array | None) -> Tree:
    """Update the impurity and gain of the `changed` nodes, whose rows or splits have been altered."""
    nodes, weights = tree.nodes.copy(), _class_weighted(tree, class_weight)
    below = np.bincount(tree.parents[1:], (weights * impurities)[1:], len(nodes))
    gains = np.where(tree.is_leaf, 0, impurities - below / np.where(weights > 0, weights, 1))
    nodes["impurity"][changed], nodes["gain"][changed] = impurities[changed], np.maximum(gains[changed], 0)
    return replace(tree, nodes=nodes)


def importances(trees: Sequence[Tree], names: Sequence[str], class_weight: Array | None) -> dict[str, float]:
    """Return each feature's share of all the gain, largest first."""
    gains = np.zeros(len(names))
    for tree in trees:
        inner = ~tree.is_leaf
        amounts = (tree.nodes["gain"] * _class_weighted(tree, class_weight))[inner]
        gains += np.bincount(tree.tests["feature"][tree.nodes["first_test"][inner]], amounts, len(names))
    return ranked(names, gains / (gains.sum() or 1))


def by_field(shares: dict[str, float], columns: Sequence[Column]) -> dict[str, float]:
    """Add each item's share to its column's."""
    sums: dict[str, float] = {}
    for column in columns:
        sums[column.field] = sums.get(column.field, 0) + shares[column.name]
    return ranked(list(sums), np.array(list(sums.values())))


def ranked(names: Sequence[str], amounts: Array) -> dict[str, float]:
    return {names[index]: float(amounts[index]) for index in np.argsort(-amounts, kind="stable")}

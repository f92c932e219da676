"""A single tree's final outputs. `monotone` moves a leaf only if a record could leave it the wrong way."""

from collections.abc import Sequence

import numpy as np

from service.engine.data.column import Column
from service.engine.data.target import Target
from service.engine.jit import Array
from service.engine.tree.conditions import cases_of
from service.engine.tree.estimates import directions, estimated
from service.engine.tree.nodes import Tree

MOST_LEAVES = 512  # Every pair is compared. A larger tree takes the stricter bounds of `estimated`.


def finally_estimated(tree: Tree, columns: Sequence[Column], target: Target, shrinkage: float) -> Tree:
    signs = directions(columns, target)
    if not signs.any() or tree.n_leaves > MOST_LEAVES:
        return estimated(tree, signs, shrinkage)
    tree, watched = estimated(tree, 0 * signs, shrinkage), target.positive_index or 0
    weight = np.maximum(tree.nodes["weight"][tree.is_leaf], 1e-30)  # An edit can leave a leaf empty.
    steps = _steps_up(tree, signs[:, watched])
    tree.output[tree.is_leaf] = _pooled(tree.output[tree.is_leaf], watched, weight, steps)
    return tree


def _pooled(output: Array, watched: int, weight: Array, steps: Array) -> Array:
    """Pool adjacent violators, on a partial order (Burdakov et al. 2006). A leaf is taken after all that step
    up to it, and its pool joins the highest of those for as long as that one is above it."""
    pools, n_waiting, value = np.arange(len(output)), steps.sum(axis=0), output[:, watched]
    for _ in range(len(output)):
        leaf = np.where(n_waiting == 0, value, np.inf).argmin()
        n_waiting -= steps[leaf]
        n_waiting[leaf] = -1
        own = pools == leaf
        while (above := steps[:, own].any(axis=1) & (value > value[leaf])).any():
            own |= pools == pools[np.where(above, value, -np.inf).argmax()]
            pooled = weight[own] @ output[own] / weight[own].sum()
            pooled[watched] = min(pooled[watched], value[own].max())  # Rounding must not raise a pool.
            pools[own], output[own] = leaf, pooled
    return output


def _steps_up(tree: Tree, signs: Array) -> Array:
    """[i, j]: moving one monotone feature the way that must not lower the output can lead from i to j."""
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
    """Leaves x the values that one feature's splits tell apart: keys, ranges, a null and an unseen level.
    And which of those are in the feature's order."""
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

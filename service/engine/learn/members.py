"""What the trees of an ensemble need beyond growth: a leaf for every row, those they did not see included."""

from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, kernel
from service.engine.learn.grower.criteria import fill
from service.engine.learn.grower.nodes import sum_upward
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.grower.state import Targets
from service.engine.tree.nodes import Tree
from service.engine.tree.routing import branch

_FEW_LEVELS = 64  # those whose sides are remembered at each node
_UNKNOWN = -1


class _Sieve(NamedTuple):
    rows: Array
    spare: Array
    spans: Array  # of `rows`, for each node
    level_sides: Array


def route_the_rest(tree: Tree, values: Array, targets: Targets) -> None:
    """Fill in `targets.leaves` for the rows of weight 0. The tree has two-way splits that place every row."""
    rows = np.flatnonzero(targets.weight == 0)
    if len(rows):
        sieve = _Sieve(
            rows,
            np.empty_like(rows),
            np.empty((len(tree.nodes), 2), np.int64),
            np.empty(_FEW_LEVELS, np.int64),
        )
        _sift(tree.nodes, tree.tests, tree.cases, values, sieve, targets.leaves)


def count_all(tree: Tree, targets: Targets, weight: Array) -> None:
    """Count every training row, in place. Shapley values weigh branches by these counts, and only then is
    their base the training average."""
    sums = np.zeros((len(tree.nodes), tree.totals.shape[1], 3))
    _count(targets, weight, sums)
    rows, weights, amounts = sums.transpose(2, 0, 1)
    tree.nodes["samples"], tree.nodes["weight"] = rows.sum(axis=1), weights.sum(axis=1)
    tree.counts[:], tree.totals[:] = rows, weights if tree.counts.size else amounts
    sum_upward(tree.nodes, tree.counts, tree.totals)


@kernel
def _count(targets: Targets, weight: Array, sums: Array) -> None:
    for row in range(len(weight)):
        end, k = targets.leaves[row] & INDEX, int(targets.y[row]) & INDEX if sums.shape[1] > 1 else 0
        sums[end, k, 0] += weight[row] > 0
        sums[end, k, 1] += weight[row]
        sums[end, k, 2] += weight[row] * targets.y[row]


@kernel
def _sift(nodes: Array, tests: Array, cases: Array, values: Array, sieve: _Sieve, leaves: Array) -> None:
    """Node by node, which reads each column in order. A walk for each row would keep missing the cache."""
    sieve.spans[0, 0], sieve.spans[0, 1] = 0, len(sieve.rows)
    for index in range(len(nodes)):
        node, start, end = nodes[index], sieve.spans[index, 0], sieve.spans[index, 1]
        rows, n_right = sieve.rows[start:end], 0
        if node.n_children == 0:
            for row in rows:
                leaves[row & INDEX] = index
            continue
        test = tests[node.first_test]
        column, threshold = values[test.feature], cases[test.first_case].value
        is_plain = test.n_keys == 0 and test.n_ranges == 2
        n_remembered = 0 if test.n_ranges else _FEW_LEVELS
        fill(sieve.level_sides[:n_remembered], _UNKNOWN)
        for i in range(len(rows)):
            row = rows[i] & INDEX
            value = column[row]
            if is_plain and not np.isnan(value):
                side = int(value > threshold)
            else:
                is_remembered = n_remembered > 0 and 0 <= value < n_remembered
                side = sieve.level_sides[int(value) & INDEX] if is_remembered else _UNKNOWN
                if side == _UNKNOWN:
                    side = branch(nodes, tests, cases, index, values[:, row])[0]
                    if is_remembered:
                        sieve.level_sides[int(value)] = side
            rows[(i - n_right) & INDEX] = sieve.spare[n_right & INDEX] = row
            n_right += side
        for i in range(n_right):
            rows[len(rows) - n_right + i] = sieve.spare[i]
        left = node.first_child
        sieve.spans[left, 0], sieve.spans[left, 1] = start, end - n_right
        sieve.spans[left + 1, 0], sieve.spans[left + 1, 1] = end - n_right, end

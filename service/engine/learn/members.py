"""Finish a tree that was grown on some of the rows: find the leaves of the others, and count them all."""

from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, kernel
from service.engine.learn.grower.criteria import fill
from service.engine.learn.grower.nodes import sum_upward
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.grower.state import Targets
from service.engine.learn.problem import TrainingProblem
from service.engine.tree.nodes import Tree
from service.engine.tree.routing import branch, end_nodes

_FEW_LEVELS = 64  # A node caches the side that each of the first so many levels takes.
_UNKNOWN = -1


class _Partition(NamedTuple):
    rows: Array  # (n,) in the order of their nodes
    spare: Array  # (n,) those that go right, while a node is split
    spans: Array  # (nodes, 2): each node's start and end in `rows`
    level_sides: Array  # (_FEW_LEVELS,)


def route_unseen_rows(tree: Tree, problem: TrainingProblem, targets: Targets) -> None:
    """Fill in `targets.leaves` for the rows of weight 0. The tree has two-way splits that place every row."""
    rows = np.flatnonzero(targets.weight == 0)
    if problem.items:
        targets.leaves[rows] = end_nodes(tree, problem.sample.values[rows])
    elif len(rows):
        spans, level_sides = np.empty((len(tree.nodes), 2), np.int64), np.empty(_FEW_LEVELS, np.int64)
        partition = _Partition(rows, np.empty_like(rows), spans, level_sides)
        _partition_rows(tree.nodes, tree.tests, tree.cases, problem.data.values, partition, targets.leaves)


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
    """Add each row's count, weight and weighted target to its leaf in `sums` (nodes, classes or 1, 3)."""
    for row in range(len(weight)):
        end, k = targets.leaves[row] & INDEX, int(targets.y[row]) & INDEX if sums.shape[1] > 1 else 0
        sums[end, k, 0] += weight[row] > 0
        sums[end, k, 1] += weight[row]
        sums[end, k, 2] += weight[row] * targets.y[row]


@kernel
def _partition_rows(
    nodes: Array, tests: Array, cases: Array, values: Array, partition: _Partition, leaves: Array
) -> None:
    """Fill `leaves` (rows,) node by node, which reads each column of `values` (inputs, rows) in order.
    A walk for each row would keep missing the cache."""
    partition.spans[0, 0], partition.spans[0, 1] = 0, len(partition.rows)
    for index in range(len(nodes)):
        node, start, end = nodes[index], partition.spans[index, 0], partition.spans[index, 1]
        rows, n_right = partition.rows[start:end], 0
        if node.n_children == 0:
            for row in rows:
                leaves[row & INDEX] = index
            continue
        test = tests[node.first_test]
        column, threshold = values[test.feature], cases[test.first_case].value
        is_plain = test.n_keys == 0 and test.n_ranges == 2
        n_cached = 0 if test.n_ranges else _FEW_LEVELS
        fill(partition.level_sides[:n_cached], _UNKNOWN)
        for i in range(len(rows)):
            row = rows[i] & INDEX
            value = column[row]
            if is_plain and not np.isnan(value):
                side = int(value > threshold)
            else:
                is_cached = n_cached > 0 and 0 <= value < n_cached
                side = partition.level_sides[int(value) & INDEX] if is_cached else _UNKNOWN
                if side == _UNKNOWN:
                    side = branch(nodes, tests, cases, index, values[:, row])[0]
                    if is_cached:
                        partition.level_sides[int(value)] = side
            rows[(i - n_right) & INDEX] = partition.spare[n_right & INDEX] = row
            n_right += side
        for i in range(n_right):
            rows[len(rows) - n_right + i] = partition.spare[i]
        left = node.first_child
        partition.spans[left, 0], partition.spans[left, 1] = start, end - n_right
        partition.spans[left + 1, 0], partition.spans[left + 1, 1] = end - n_right, end

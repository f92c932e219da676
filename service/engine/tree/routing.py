"""Which way a row goes at a node. Everything that walks a tree asks `branch`."""

import numpy as np

from service.engine.data.sparse import Rows, SparseRows
from service.engine.jit import Array, in_threads, inlined, kernel
from service.engine.tree.items import narrowed
from service.engine.tree.nodes import Tree

# Why a branch was taken.
VIA_VALUE, VIA_MISSING, VIA_SPECIAL, VIA_UNSEEN, VIA_SURROGATE = range(5)

_UNDECIDED = -1
_BATCH_ROWS = 65_536


@inlined
def _first_at_least(cases: Array, low: int, high: int, value: float) -> int:
    while low < high:
        middle = (low + high) >> 1
        if cases[middle].value < value:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _apply(tests: Array, cases: Array, index: int, row: Array) -> tuple[int, int]:
    """Return the child that one test picks, or `_UNDECIDED`, and why."""
    test = tests[index]
    value = row[test.feature]
    if np.isnan(value):
        return _UNDECIDED, VIA_MISSING
    first_range = test.first_case + test.n_keys
    key = _first_at_least(cases, test.first_case, first_range, value)
    if key < first_range and cases[key].value == value:
        return cases[key].child, VIA_SPECIAL if test.n_ranges else VIA_VALUE
    if test.n_ranges == 0:
        return _UNDECIDED, VIA_UNSEEN
    return cases[_first_at_least(cases, first_range, first_range + test.n_ranges - 1, value)].child, VIA_VALUE


@inlined
def branch(nodes: Array, tests: Array, cases: Array, index: int, row: Array) -> tuple[int, int, int]:
    """Return a row's route at the node `index`, why it was taken, and the test that decided it.

    If no test decides, the primary one is returned. `row` is (inputs,).
    """
    node = nodes[index]
    child, via = _apply(tests, cases, node.first_test, row)
    if child != _UNDECIDED:
        return child, via, node.first_test
    for surrogate in range(node.first_test + 1, node.first_test + node.n_tests):
        child, _ = _apply(tests, cases, surrogate, row)
        if child != _UNDECIDED:
            return child, VIA_SURROGATE, surrogate
    return node.missing if via == VIA_MISSING else node.unseen, via, node.first_test


@kernel
def _descend(nodes: Array, tests: Array, cases: Array, rows: Array, ends: Array) -> None:
    """Move each of `rows` (n, inputs) down from its node in `ends` (n,), while it takes a single branch."""
    for i in range(len(rows)):
        row, node = rows[i], ends[i]
        while nodes[node].n_children:
            child, _, _ = branch(nodes, tests, cases, node, row)
            if child < 0:
                break
            node = nodes[node].first_child + child
        ends[i] = node


def end_nodes(tree: Tree, rows: Rows) -> Array:
    """Return each row's leaf, or the node at which it stops or is routed fractionally."""
    if isinstance(rows, SparseRows):
        (tree,), rows = narrowed([tree], rows)
        return np.concatenate(
            [np.empty(0, np.int32), *(end_nodes(tree, block) for _, block in rows.blocks())]
        )
    ends = np.zeros(len(rows), np.int32)
    batches = [slice(start, start + _BATCH_ROWS) for start in range(0, len(rows), _BATCH_ROWS)]
    in_threads(lambda batch: _descend(tree.nodes, tree.tests, tree.cases, rows[batch], ends[batch]), batches)
    return ends

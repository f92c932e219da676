"""Which way a row goes at a node. Everything that walks a tree asks `branch`."""

import numpy as np

from service.engine.jit import Array, in_threads, inlined, kernel
from service.engine.tree.nodes import Tree

# Why a branch was taken.
VIA_VALUE, VIA_MISSING, VIA_SPECIAL, VIA_UNSEEN, VIA_SURROGATE = range(5)

_UNDECIDED = -1
_BLOCK = 65_536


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
    """The route (a child's position, `BLEND` or `STOP`), why, and the test that decided, or the primary."""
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
def descend(nodes: Array, tests: Array, cases: Array, rows: Array, ends: Array) -> None:
    """Move each row down from the node in `ends` to a leaf, a stop or a blend."""
    for i in range(len(rows)):
        row, node = rows[i], ends[i]
        while nodes[node].n_children:
            child, _, _ = branch(nodes, tests, cases, node, row)
            if child < 0:
                break
            node = nodes[node].first_child + child
        ends[i] = node


def end_nodes(tree: Tree, rows: Array) -> Array:
    """Where each row's single path ends."""
    ends = np.zeros(len(rows), np.int32)
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(rows), _BLOCK)]
    in_threads(lambda block: descend(tree.nodes, tree.tests, tree.cases, rows[block], ends[block]), blocks)
    return ends

"""A tree as flat arrays: the one form in which every algorithm writes its splits.

A row is a float64 for each input: the number itself, a level's index, `UNSEEN_LEVEL`, or NaN for missing.
A node tries its tests in order (the primary, then any surrogates). If none decides, it takes its
`missing` or `unseen` route. Node 0 is the root, siblings are adjacent, and children come after their parent.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from service.engine.jit import Array, kernel

UNSEEN_LEVEL = -1.0

# A route is a child's position among its siblings, or one of these.
FRACTIONAL = -1  # every child, in proportion to its `weight`, as in C4.5
STOP = -2  # no child: the node's own output is the answer

NODE = np.dtype(
    [
        ("first_child", "i4"),
        ("n_children", "i4"),  # 0 in a leaf
        ("first_test", "i4"),
        ("n_tests", "i4"),
        ("missing", "i4"),  # the route of a null
        ("unseen", "i4"),  # the route of a level that the primary test does not list
        ("samples", "f8"),  # training rows; not whole under fractional routing, 0 in an empty branch
        ("weight", "f8"),  # those rows' summed `weight`
        ("impurity", "f8"),  # as the splitter saw it, so with any class weights
        ("gain", "f8"),  # the split's decrease in impurity at this node
    ],
    align=True,
)

# A test's cases are `n_keys` exact values in ascending order (levels, or all of a numeric column's special
# codes), then `n_ranges` ascending, inclusive upper bounds that end with +inf. A categorical test has no
# ranges, a threshold has two, and a test that only tells numbers from nulls and special codes has one.
TEST = np.dtype([("feature", "i4"), ("first_case", "i4"), ("n_keys", "i4"), ("n_ranges", "i4")], align=True)
CASE = np.dtype([("value", "f8"), ("child", "i4")], align=True)


@dataclass(frozen=True, eq=False)
class Tree:
    """Each of `counts`, `totals` and `output` has a row for every node, inner ones included."""

    nodes: Array
    tests: Array
    cases: Array
    counts: Array  # training rows by class; no columns in a tree that was fitted to numbers
    totals: Array  # weight by class; or one column, the weighted sum of the numbers
    output: Array  # the answer: class probabilities, or one value. Shrinkage makes it differ from `totals`

    @cached_property
    def is_leaf(self) -> Array:
        return np.asarray(self.nodes["n_children"] == 0)

    @cached_property
    def n_leaves(self) -> int:
        return int(self.is_leaf.sum())

    @property
    def is_fractional(self) -> Array:
        """True for each node that sends a null, or an unseen level, down all of its branches."""
        return np.asarray((self.nodes["missing"] == FRACTIONAL) | (self.nodes["unseen"] == FRACTIONAL))

    @cached_property
    def parents(self) -> Array:
        """Each node's parent. The root's is -1."""
        parents = np.full(len(self.nodes), -1)
        inner = self.nodes["n_children"]
        parents[spans(self.nodes["first_child"], inner)] = np.repeat(np.arange(len(inner)), inner)
        return parents

    @cached_property
    def depths(self) -> Array:
        depths = np.zeros(len(self.nodes), np.int64)
        _count_depths(self.parents, depths)
        return depths

    def collapsed(self, to_leaves: Array) -> "Tree":
        """Return a copy in which the marked nodes are leaves. Its nodes are numbered breadth first."""
        nodes, tests, cases = (
            np.zeros(len(array), array.dtype) for array in (self.nodes, self.tests, self.cases)
        )
        kept = np.zeros(len(nodes), np.int64)
        sizes = _copy_kept((self.nodes, self.tests, self.cases), to_leaves, kept, nodes, tests, cases)
        nodes, tests, cases, kept = nodes[: sizes[0]], tests[: sizes[1]], cases[: sizes[2]], kept[: sizes[0]]
        tables = (array.take(kept, axis=0) for array in (self.counts, self.totals, self.output))
        return Tree(_compact(nodes), _compact(tests), _compact(cases), *tables)

    def with_output(self, output: Array) -> "Tree":
        return replace(self, output=output)


def starts(lengths: Array) -> Array:
    """Return where each run begins, when runs of these lengths are laid end to end."""
    return np.asarray(np.cumsum(lengths) - lengths)


def spans(firsts: Array, lengths: Array) -> Array:
    """Concatenate the ranges `[first, first + length)`."""
    return np.asarray(np.repeat(firsts - starts(lengths), lengths) + np.arange(lengths.sum()))


@kernel
def _count_depths(parents: Array, depths: Array) -> None:
    for node in range(1, len(parents)):
        depths[node] = depths[parents[node]] + 1


def _compact(part: Array) -> Array:
    """Copy a slice, so that its base can be freed. Bytes copy faster than NumPy's records do."""
    return np.asarray(part.view(np.uint8).copy().view(part.dtype))


@kernel
def _copy_kept(
    old: tuple[Array, Array, Array], to_leaves: Array, kept: Array, nodes: Array, tests: Array, cases: Array
) -> tuple[int, int, int]:
    """Copy from the `old` nodes, tests and cases, and count each. `kept` gets each new node's old index."""
    index, n_nodes, n_tests, n_cases = 0, 1, 0, 0
    while index < n_nodes:
        nodes[index] = old[0][kept[index]]
        node = nodes[index]
        if to_leaves[kept[index]] or node.n_children == 0:
            node.first_child = node.n_children = node.first_test = node.n_tests = 0
            node.missing, node.unseen, node.gain = 0, 0, 0.0
        else:
            for child in range(node.n_children):
                kept[n_nodes + child] = node.first_child + child
            for own in range(node.n_tests):
                tests[n_tests + own] = old[1][node.first_test + own]
                test = tests[n_tests + own]
                for case in range(test.n_keys + test.n_ranges):
                    cases[n_cases + case] = old[2][test.first_case + case]
                test.first_case, n_cases = n_cases, n_cases + test.n_keys + test.n_ranges
            node.first_child, n_nodes = n_nodes, n_nodes + node.n_children
            node.first_test, n_tests = n_tests, n_tests + node.n_tests
        index += 1
    return n_nodes, n_tests, n_cases

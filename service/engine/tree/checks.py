"""What a tree from outside must satisfy before compiled code, which checks no index, may walk it."""

from collections.abc import Sequence
from datetime import date

import numpy as np

from service.engine.data.column import Column
from service.engine.jit import Array
from service.engine.tree.document import require
from service.engine.tree.nodes import STOP, Tree, spans, starts

LARGEST = 1e250  # Sums over every node and tree stay finite.
FIRST_DAY, LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))


class TreeChecks:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._is_category = np.array([column.type == "categorical" for column in columns])
        self._is_date = np.array([column.type == "date" for column in columns])
        self._n_levels = np.array([len(column.levels) for column in columns])
        self._n_codes = np.array([len(column.special) for column in columns])
        self._codes = np.array([code for column in columns for code in sorted(column.special)], float)

    def check(self, tree: Tree, n_outputs: int, n_classes: int) -> None:
        """With `n_classes`, the outputs are probabilities."""
        _check_links(tree.nodes)
        _check_figures(tree, n_outputs, n_classes)
        features = tree.tests["feature"]
        require((features >= 0) & (features < len(self._is_date)), "a test reads no input")
        n_cases = tree.tests["n_keys"] + tree.tests["n_ranges"]
        n_children = np.repeat(np.repeat(tree.nodes["n_children"], tree.nodes["n_tests"]), n_cases)
        require((tree.cases["child"] >= 0) & (tree.cases["child"] < n_children), "a case leads to no child")
        self._check_levels(tree.tests[self._is_category[features]], tree.cases)
        self._check_ranges(tree.tests[~self._is_category[features]], tree.cases)

    def _check_levels(self, tests: Array, cases: Array) -> None:
        require(tests["n_ranges"] == 0, "a category is tested as a number")
        levels = cases["value"][spans(tests["first_case"], tests["n_keys"])]
        known = np.repeat(self._n_levels[tests["feature"]], tests["n_keys"])
        require(
            (levels >= 0) & (levels < known) & (levels == np.floor(levels)), "a test lists no known level"
        )
        require(_ascend(levels, tests["n_keys"]), "a test's levels are out of order")

    def _check_ranges(self, tests: Array, cases: Array) -> None:
        features, n_keys, n_ranges = tests["feature"], tests["n_keys"], tests["n_ranges"]
        require((n_ranges > 0) & (n_keys == self._n_codes[features]), "a test does not suit its column")
        codes = self._codes[spans(starts(self._n_codes)[features], n_keys)]
        require(
            cases["value"][spans(tests["first_case"], n_keys)] == codes, "a test lists other special codes"
        )
        firsts = tests["first_case"] + n_keys
        ranges, cuts = cases[spans(firsts, n_ranges)], cases["value"][spans(firsts, n_ranges - 1)]
        require(cases["value"][firsts + n_ranges - 1] == np.inf, "a test's last range is not open")
        require(np.isfinite(cuts).all() and _ascend(cuts, n_ranges - 1), "a test's ranges are out of order")
        days = cuts[np.repeat(self._is_date[features], n_ranges - 1)]
        require((days >= FIRST_DAY) & (days <= LAST_DAY), "a date is tested against no date")
        pairs = np.sort((np.repeat(np.arange(len(tests)), n_ranges) << 32) + ranges["child"])
        require(pairs[1:] != pairs[:-1], "two ranges of a test lead to one child")


def _ascend(values: Array, lengths: Array) -> bool:
    """Whether each run of values rises."""
    runs = np.repeat(np.arange(len(lengths)), lengths)
    return bool(((values[1:] > values[:-1]) | (runs[1:] != runs[:-1])).all())


def _check_links(nodes: Array) -> None:
    """One parent for each node, and that one earlier: so no cycle, and no node out of reach."""
    n_children = nodes["n_children"].astype(np.int64)
    require(len(nodes) and n_children.min() >= 0, "a tree has no nodes, or a negative number of children")
    require(n_children.sum() == len(nodes) - 1, "the nodes do not form a tree")
    inner = np.flatnonzero(n_children)
    firsts, counts = nodes["first_child"][inner], n_children[inner]
    require((firsts > inner) & (firsts + counts <= len(nodes)), "a child is out of place")
    require(np.bincount(spans(firsts, counts)) <= 1, "a node has two parents")
    require((nodes["n_tests"] > 0) == (n_children > 0), "a split has no test, or a leaf has one")
    for name in ("missing", "unseen"):
        require(
            (nodes[name][inner] >= STOP) & (nodes[name][inner] < counts), f"a `{name}` route leads nowhere"
        )


def _check_figures(tree: Tree, n_outputs: int, n_classes: int) -> None:
    widths = tree.counts.shape[1], tree.totals.shape[1], tree.output.shape[1]
    require(widths == (n_classes, n_outputs, n_outputs), "a tree's outputs do not suit the target")
    sizes = [tree.nodes["samples"], tree.nodes["weight"], tree.counts, *([tree.totals] if n_classes else [])]
    for values in (*sizes, tree.nodes["impurity"], tree.nodes["gain"], tree.totals, tree.output):
        require(np.abs(values) <= LARGEST, "a figure is null or too large")
    require(all((values >= 0).all() for values in sizes), "a count is negative")
    for values in sizes[:2]:
        require(values[1:] <= values[tree.parents[1:]] * (1 + 1e-6), "a node has more rows than its parent")
    if n_classes:
        sums_to_one = np.abs(tree.output.sum(axis=1) - 1) < 1e-6
        require(tree.output.min() >= -1e-12 and sums_to_one.all(), "a node's outputs are no probabilities")

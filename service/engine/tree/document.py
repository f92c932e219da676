"""A tree in the model file: a JSON list of numbers for each field, in the order of the nodes, tests or cases.

Kernels check no index, so a tree that was read must pass `TreeChecks` before any of them walks it.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from service.engine.data.column import Column
from service.engine.files.dates import FIRST_DAY, LAST_DAY
from service.engine.jit import Array
from service.engine.tree.nodes import CASE, NODE, STOP, TEST, Tree, spans, starts
from service.errors import Invalid

LARGEST = 1e250  # Sums over every node and tree stay finite.


_NODE_FIELDS = [name for name in NODE.names or () if name != "first_test"]
_TEST_FIELDS = ["feature", "n_keys", "n_ranges"]
_TABLES = ["counts", "totals", "output"]


def damaged(fault: str) -> Invalid:
    return Invalid("invalid_model", f"The model file is damaged: {fault}. Export the model again.")


def require(holds: object, fault: str) -> None:
    if not np.asarray(holds).all():
        raise damaged(fault)


def to_document(tree: Tree) -> dict[str, Any]:
    """Tests and cases are written in their owners' order, so the file needs no pointers to them."""
    nodes = {name: tree.nodes[name] for name in _NODE_FIELDS}
    nodes["n_tests"] = np.where(tree.is_leaf, 0, nodes["n_tests"])
    tests = tree.tests[spans(tree.nodes["first_test"], nodes["n_tests"])]
    cases = tree.cases[spans(tests["first_case"], tests["n_keys"] + tests["n_ranges"])]
    return {
        "nodes": {name: _written(values) for name, values in nodes.items()},
        "tests": {name: _written(tests[name]) for name in _TEST_FIELDS},
        "cases": {name: _written(cases[name]) for name in ("value", "child")},
        **{name: [_written(values) for values in getattr(tree, name).T] for name in _TABLES},
    }


def _written(values: Array) -> Array:
    """Whole numbers are shorter, and quicker to read, without a point. Infinity is written as null."""
    if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and not np.signbit(values).any():
        whole = values.astype(np.int64)
        if (whole == values).all():
            return whole
    return np.ascontiguousarray(values)


def from_document(document: Any) -> Tree:
    """Read a tree, and check its arrays' types and lengths. `TreeChecks` checks what they hold."""
    require(isinstance(document, dict), "a tree is not an object")
    nodes = _records(document, "nodes", NODE, _NODE_FIELDS)
    tests = _records(document, "tests", TEST, _TEST_FIELDS)
    cases = _records(document, "cases", CASE, ["value", "child"])
    n_cases = tests["n_keys"].astype(np.int64) + tests["n_ranges"]
    require(nodes["n_tests"].min(initial=0) >= 0 and nodes["n_tests"].sum() == len(tests), "tests are lost")
    require((tests["n_keys"] >= 0) & (tests["n_ranges"] >= 0), "a test has a negative number of cases")
    require(n_cases.sum() == len(cases), "cases are lost")
    nodes["first_test"], tests["first_case"] = starts(nodes["n_tests"]), starts(n_cases)
    cases["value"][np.isnan(cases["value"])] = np.inf
    return Tree(nodes, tests, cases, *(_table(document, name, len(nodes)) for name in _TABLES))


def _records(document: dict[str, Any], name: str, kind: np.dtype[Any], fields: list[str]) -> Array:
    lists = document.get(name)
    require(isinstance(lists, dict) and isinstance(lists.get(fields[0]), list), f"a tree has no `{name}`")
    records = np.zeros(len(document[name][fields[0]]), kind)
    for field in fields:
        values = _numbers(document[name].get(field), f"{name}.{field}", len(records))
        if kind[field].kind == "i":
            require((np.abs(values) < 2**31) & (values == np.floor(values)), f"`{field}` holds no index")
        records[field] = values
    return records


def _table(document: dict[str, Any], name: str, length: int) -> Array:
    require(isinstance(document.get(name), list), f"a tree has no `{name}`")
    columns = [_numbers(values, name, length) for values in document[name]]
    return np.column_stack(columns) if columns else np.zeros((length, 0))


def _numbers(values: Any, name: str, length: int) -> Array:
    """Read a list of numbers, in which a null becomes NaN."""
    if isinstance(values, list) and len(values) == length:
        with suppress(TypeError, ValueError, OverflowError):
            return np.fromiter(values, np.float64, length)
    raise damaged(f"`{name}` is not a list of {length:,} numbers")


class TreeChecks:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._is_category = np.array([column.type == "categorical" for column in columns])
        self._is_date = np.array([column.type == "date" for column in columns])
        self._has_items = np.array([column.type == "items" for column in columns])
        self._n_levels = np.array([len(column.levels) for column in columns])
        self._n_codes = np.array([len(column.special) for column in columns])
        self._codes = np.array([code for column in columns for code in sorted(column.special)], float)

    def check(self, tree: Tree, n_outputs: int, n_classes: int) -> None:
        """Raise if the tree is unsound. If `n_classes` is not 0, its outputs must be probabilities."""
        _check_links(tree.nodes)
        _check_statistics(tree, n_outputs, n_classes)
        features = tree.tests["feature"]
        require((features >= 0) & (features < len(self._is_date)), "a test reads no input")
        require(~self._has_items[features], "a test reads a whole cell of items")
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
        ranges = cases[spans(firsts, n_ranges)]
        bounds = cases["value"][spans(firsts, n_ranges - 1)]
        require(cases["value"][firsts + n_ranges - 1] == np.inf, "a test's last range is not open")
        require(
            np.isfinite(bounds).all() and _ascend(bounds, n_ranges - 1), "a test's ranges are out of order"
        )
        days = bounds[np.repeat(self._is_date[features], n_ranges - 1)]
        require((days >= FIRST_DAY) & (days <= LAST_DAY), "a date is tested against no date")
        pairs = np.sort((np.repeat(np.arange(len(tests)), n_ranges) << 32) + ranges["child"])
        require(pairs[1:] != pairs[:-1], "two ranges of a test lead to one child")


def _ascend(values: Array, lengths: Array) -> bool:
    """Return whether the values rise strictly within each run of these lengths."""
    runs = np.repeat(np.arange(len(lengths)), lengths)
    return bool(((values[1:] > values[:-1]) | (runs[1:] != runs[:-1])).all())


def _check_links(nodes: Array) -> None:
    """Each node must have one parent, which comes before it. That rules out cycles and unreachable nodes."""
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


def _check_statistics(tree: Tree, n_outputs: int, n_classes: int) -> None:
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

"""A tree as JSON: a list of numbers for each field, in the order of the nodes, the tests or the cases."""

from contextlib import suppress
from typing import Any

import numpy as np

from service.engine.jit import Array
from service.engine.tree.nodes import CASE, NODE, TEST, Tree, spans, starts
from service.errors import Invalid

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
    """A tree whose arrays have the right types and lengths. `checks.check_tree` sees to their meaning."""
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
    """A null becomes NaN."""
    if isinstance(values, list) and len(values) == length:
        with suppress(TypeError, ValueError, OverflowError):
            return np.fromiter(values, np.float64, length)
    raise damaged(f"`{name}` is not a list of {length:,} numbers")

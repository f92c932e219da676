"""One step of a path, and the end of one, as an answer shows them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from service.engine.data.column import Column
from service.engine.data.encoding import decode
from service.engine.explain.rules import comparison
from service.engine.explain.stencils import hole
from service.engine.tree.conditions import (
    NOTHING,
    NULL,
    Condition,
    cases_of,
    decided,
    keys_to,
    tests_of,
    undecided,
)
from service.engine.tree.nodes import FRACTIONAL, STOP, Tree
from service.engine.tree.routing import VIA_MISSING, VIA_SPECIAL, VIA_SURROGATE, VIA_UNSEEN, VIA_VALUE

_VIAS = {
    VIA_VALUE: "value",
    VIA_MISSING: "missing",
    VIA_SPECIAL: "special",
    VIA_UNSEEN: "unseen",
    VIA_SURROGATE: "surrogate",
}


class Turn(NamedTuple):
    """What `branch` said at a node, and the node that this path went on to: the same one after a stop."""

    node: int
    route: int
    via: int
    test: int
    to: int
    is_special: bool  # `via` does not say so of a surrogate


def step_of(tree: Tree, columns: Sequence[Column], turn: Turn, output: int) -> dict[str, Any]:
    """With a hole for the record's value."""
    feature, test = _test_of(tree, columns, turn)
    step = {
        "node": turn.node,
        "feature": columns[feature].name,
        "value": hole(feature),
        **test,
        "via": _VIAS[turn.via],
    }
    if turn.via == VIA_SURROGATE:
        step["instead_of"] = columns[tree.tests["feature"][tests_of(tree, turn.node)[0]]].name
    if turn.route == FRACTIONAL:
        step["via"] = "fractional"
    elif turn.route == STOP:
        step["note"] = "no_branch"
    elif tree.nodes["samples"][turn.to] == 0:
        step["note"] = "empty_branch"
        if turn.via == VIA_VALUE and columns[feature].type == "categorical":
            step["via"] = "unseen"
    return step | _standing(tree, turn.to, output)


def leaf_of(tree: Tree, classes: Sequence[str], node: int, output: int) -> dict[str, Any]:
    counts = dict(zip(classes, map(_count, tree.counts[node].tolist()), strict=False))
    return {"node": node, **_standing(tree, node, output), **({"counts": counts} if counts else {})}


def _standing(tree: Tree, node: int, output: int) -> dict[str, float]:
    return {"samples": _count(tree.nodes["samples"].item(node)), "estimate": tree.output.item(node, output)}


def _count(rows: float) -> float:
    return int(rows) if rows == int(rows) else rows


def _test_of(tree: Tree, columns: Sequence[Column], turn: Turn) -> tuple[int, dict[str, Any]]:
    """The test on the branch taken. A null or a new level that is sent down a branch does not meet it."""
    child = STOP if turn.route == STOP else turn.to - int(tree.nodes["first_child"][turn.node])
    feature, condition = decided(tree, turn.test, child)
    column = columns[feature]
    if condition.has_range and not turn.is_special:
        return feature, {**comparison(column, condition.low, condition.high)}
    values = [decode(column, key) for key in keys_to(cases_of(tree, turn.test)[1], child)]
    if turn.via == VIA_MISSING and not (
        values and (column.type == "categorical" or turn.route == FRACTIONAL)
    ):
        return feature, {"operator": "is missing"}
    return feature, {"operator": "in", "values": values} if values else {"operator": "is present"}


def conditions_of(tree: Tree, turn: Turn) -> list[tuple[int, Condition]]:
    """What is true of every record that takes this turn, and enough to make one take it."""
    tests = tests_of(tree, turn.node)
    if turn.via in (VIA_MISSING, VIA_UNSEEN):
        kind = NULL if turn.via == VIA_MISSING else Condition()
        return [(cases_of(tree, turn.test)[0], kind), *(undecided(tree, test) for test in tests)]
    feature, condition = decided(tree, turn.test, turn.route)
    if turn.is_special:
        condition = replace(NOTHING, accepted=frozenset(keys_to(cases_of(tree, turn.test)[1], turn.route)))
    elif condition.has_range:
        condition = Condition(condition.low, condition.high, rejected=condition.rejected)
    return [*(undecided(tree, test) for test in range(tests[0], turn.test)), (feature, condition)]

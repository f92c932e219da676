"""One step of a path, and the end of one, as an answer shows them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec
import numpy as np

from service.engine.data.column import Column
from service.engine.data.encoding import decode
from service.engine.explain.rules import comparison, describe
from service.engine.explain.templates import Memory, hole, text_of
from service.engine.jit import Array, Bound, allocating_kernel
from service.engine.jit.hashing import scrambled
from service.engine.tree.conditions import (
    NOTHING,
    NULL,
    Condition,
    Conditions,
    cases_of,
    decided,
    keys_to,
    merge,
    tests_of,
    undecided,
)
from service.engine.tree.nodes import FRACTIONAL, STOP, Tree
from service.engine.tree.packed import VISIT, Packed, follow, is_special
from service.engine.tree.predictor import Predictor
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


MAX_PATHS = 16
_VALUES_A_STEP = 32  # A long list of levels makes an answer as large as more steps would.
_REMEMBERED_TURNS = 1 << 13
_FEATURE_BYTES, _CLAUSE_FACTOR = 80, 8  # A trail's size, roughly: its dicts, and a condition beside its text.


_Turn = tuple[int, int, int, int, int, bool]  # The fields of a `Turn`, which takes much longer to make.


class _Path(NamedTuple):
    weight: float
    turns: list[_Turn]
    end: int


class Way(NamedTuple):
    paths: list[_Path]  # heaviest first
    omitted_weight: float


@dataclass(eq=False, slots=True)
class _Trail:
    """What the turns so far say of each feature."""

    conditions: Conditions
    clauses: dict[int, str]


_START = _Trail({}, {})


class Paths:
    def __init__(self, predictor: Predictor, columns: Sequence[Column], classes: Sequence[str]) -> None:
        self._tree, self._packed = tree, packed = predictor.trees[0], predictor.packed
        self._columns, self._classes = columns, classes
        self._step = lru_cache(_REMEMBERED_TURNS)(partial(_step, tree, columns))
        self._conditions = lru_cache(_REMEMBERED_TURNS)(lambda turn: conditions_of(tree, Turn(*turn)))
        self._mark_all, self._follow = Bound(_mark_all, packed), Bound(follow, packed, 0)
        self._rules: Memory[str] = Memory()
        self._trails: Memory[_Trail] = Memory()

    def marks(self, rows: Array) -> Array:
        """A 64-bit hash of each row's turns. `rows` are floats in C order."""
        marks = np.empty(len(rows), np.uint64)
        self._mark_all(rows, marks)
        return marks

    def rules(self, rows: Array) -> tuple[list[str], Array]:
        """The distinct rules of these rows, and each row's position among them."""
        rows, rules = np.require(rows, float, ["C", "W"]), []
        marks, firsts, positions = np.unique(self.marks(rows), return_index=True, return_inverse=True)
        for mark, first in zip(marks.tolist(), firsts.tolist(), strict=True):
            if not (rule := self._rules.get(mark)):
                rule = self.rule(self.way(rows[first], 1))
                self._rules.keep(mark, rule, len(rule))
            rules.append(rule)
        return rules, positions

    def way(self, row: Array, most_paths: int = MAX_PATHS) -> Way:
        found = np.empty(self._packed.most_visits, VISIT)
        visits = found[: self._follow(row, found)].tolist()
        ends = sorted((visit for visit in visits if visit[2] == STOP), key=lambda visit: -visit[5])
        omitted = float(np.sum([end[5] for end in ends[most_paths:]])) if len(ends) > most_paths else 0.0
        return Way(
            [_Path(end[5], self._turns(visits, end, row), end[0]) for end in ends[:most_paths]], omitted
        )

    def rule(self, way: Way) -> str:
        """Each turn's work is remembered, so a new path costs only the turns after it leaves the others."""
        trail = _START
        for turn in way.paths[0].turns:
            trail = self._trails.get((trail, turn)) or self._extend(trail, turn)
        return " and ".join(trail.clauses.values()) or describe({}, self._columns)

    def _extend(self, trail: _Trail, turn: _Turn) -> _Trail:
        parts = self._conditions(turn)
        conditions = merge(parts, trail.conditions)
        new = {feature: describe({feature: conditions[feature]}, self._columns) for feature, _ in parts}
        size = _FEATURE_BYTES * len(conditions) + _CLAUSE_FACTOR * sum(map(len, new.values()))
        return self._trails.keep((trail, turn), _Trail(conditions, trail.clauses | new), size)

    def listed(self, way: Way, output: int) -> tuple[list[dict[str, Any]], int]:
        """With holes for the record's values; and their cost in steps. `output` has the estimates."""
        paths, cost, output = [], 0, min(output, self._tree.output.shape[1] - 1)
        for weight, turns, end in way.paths:
            steps = [self._step(turn, output) for turn in turns]
            leaf = leaf_of(self._tree, self._classes, end, output)
            paths.append({"weight": weight, "steps": [step for step, _ in steps], "leaf": leaf})
            cost += sum(own for _, own in steps)
        return paths, cost

    def _turns(self, visits: list[Any], end: Any, row: Array) -> list[_Turn]:
        turns, visit, to = [], end, end[0]
        while visit:
            node, parent, route, via, test, _ = visit
            if test >= 0:
                turns.append((node, route, via, test, to, via != VIA_VALUE and self._is_code(test, row)))
            to, visit = node, parent >= 0 and visits[parent]
        return turns[::-1]

    def _is_code(self, test: int, row: Array) -> bool:
        feature = self._tree.tests["feature"][test]
        return row[feature] in self._columns[feature].special


def _step(tree: Tree, columns: Sequence[Column], turn: _Turn, output: int) -> tuple[msgspec.Raw, int]:
    """Its stencil and its cost."""
    step = step_of(tree, columns, Turn(*turn), output)
    return msgspec.Raw(text_of(step)), 1 + len(step.get("values", ())) // _VALUES_A_STEP


@allocating_kernel
def _mark_all(packed: Packed, rows: Array, marks: Array) -> None:
    visits = np.empty(packed.most_visits, VISIT)
    for i in range(len(rows)):
        mark = np.uint64(1)
        for visit in visits[: follow(packed, packed.roots[0], rows[i], visits)]:
            is_code = visit.via == VIA_SURROGATE and is_special(packed, visit.test, rows[i])
            mark = scrambled(
                mark ^ np.uint64(visit.node + (is_code << 28) + (visit.via << 29) + (visit.test << 32))
            )
        marks[i] = mark

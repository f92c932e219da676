"""A record's paths through one tree, and its rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec
import numpy as np

from service.engine.data.column import Column
from service.engine.explain.memory import Memory
from service.engine.explain.rules import describe
from service.engine.explain.stencils import text_of
from service.engine.explain.steps import Turn, conditions_of, leaf_of, step_of
from service.engine.jit import Array, Bound, allocating_kernel
from service.engine.jit.hashing import scrambled
from service.engine.tree.conditions import Conditions, merge
from service.engine.tree.nodes import STOP, Tree
from service.engine.tree.packed import VISIT, Packed, follow, is_special
from service.engine.tree.predictor import Predictor
from service.engine.tree.routing import VIA_SURROGATE, VIA_VALUE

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

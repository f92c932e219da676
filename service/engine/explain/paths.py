"""A record's paths through one tree, and its rule."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec
import numpy as np

from service.engine.binding import Bound
from service.engine.compiled import Array, allocating_kernel
from service.engine.data.column import Column
from service.engine.explain.memory import Memory
from service.engine.explain.rules import describe
from service.engine.explain.stencils import text_of
from service.engine.explain.steps import Turn, conditions_of, leaf_of, step_of
from service.engine.hashing import scrambled
from service.engine.tree.conditions import merge
from service.engine.tree.nodes import STOP, Tree
from service.engine.tree.packed import VISIT, Packed, follow, is_special
from service.engine.tree.predictor import Predictor
from service.engine.tree.routing import VIA_SURROGATE

MAX_PATHS = 16
_VALUES_A_STEP = 32  # A long list of levels makes an answer as large as more steps would.
_REMEMBERED_TURNS = 1 << 13


class Way(NamedTuple):
    """The paths that a record takes, heaviest first."""

    weights: list[float]
    turns: list[list[Turn]]
    ends: list[int]
    omitted_weight: float


class Paths:
    def __init__(self, predictor: Predictor, columns: Sequence[Column], classes: Sequence[str]) -> None:
        self._tree, self._packed = tree, packed = predictor.trees[0], predictor.packed
        self._columns, self._classes, self._features = columns, classes, tree.tests["feature"]
        self._step = lru_cache(_REMEMBERED_TURNS)(partial(_step, tree, columns))
        self._conditions = lru_cache(_REMEMBERED_TURNS)(partial(conditions_of, tree))
        self._mark_all, self._follow = Bound(_mark_all, packed), Bound(follow, packed, 0)
        self._rules: Memory[str] = Memory()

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
        visits = np.empty(self._packed.most_visits, VISIT)
        visits = visits[: self._follow(row, visits)]
        ends, weights = np.flatnonzero(visits["route"] == STOP), visits["weight"]
        ends = ends[np.argsort(-weights[ends], kind="stable")]
        listed, omitted = ends[:most_paths], float(weights[ends[most_paths:]].sum())
        turns = [self._turns(visits, end, row) for end in listed.tolist()]
        return Way(weights[listed].tolist(), turns, visits["node"][listed].tolist(), omitted)

    def rule(self, way: Way) -> str:
        return describe(
            merge(part for turn in way.turns[0] for part in self._conditions(turn)), self._columns
        )

    def listed(self, way: Way, output: int) -> tuple[list[dict[str, Any]], int]:
        """With holes for the record's values; and their cost in steps. `output` has the estimates."""
        paths, cost, output = [], 0, min(output, self._tree.output.shape[1] - 1)
        for weight, turns, end in zip(way.weights, way.turns, way.ends, strict=True):
            steps = [self._step(turn, output) for turn in turns]
            leaf = leaf_of(self._tree, self._classes, end, output)
            paths.append({"weight": weight, "steps": [step for step, _ in steps], "leaf": leaf})
            cost += sum(own for _, own in steps)
        return paths, cost

    def _turns(self, visits: Array, end: int, row: Array) -> list[Turn]:
        turns, to = [], visits.item(end)[0]
        while end >= 0:
            node, end, route, via, test, _ = visits.item(end)
            if test >= 0:
                feature = self._features[test]
                is_code = row[feature] in self._columns[feature].special
                turns.append(Turn(node, route, via, test, to, is_code))
            to = node
        return turns[::-1]


def _step(tree: Tree, columns: Sequence[Column], turn: Turn, output: int) -> tuple[msgspec.Raw, int]:
    """Its stencil and its cost."""
    step = step_of(tree, columns, turn, output)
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

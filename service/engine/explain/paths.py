"""A record's paths through one tree, and its rule. Records that turn alike share what was written."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from service.engine.compiled import Array, allocating_kernel
from service.engine.data.column import Column
from service.engine.explain.budget import Budget
from service.engine.explain.rules import describe
from service.engine.explain.steps import Turn, conditions_of, leaf_of, shown, step_of
from service.engine.hashing import scrambled
from service.engine.tree.conditions import merge
from service.engine.tree.nodes import STOP
from service.engine.tree.packed import VISIT, Packed, follow, is_special
from service.engine.tree.predictor import Predictor
from service.engine.tree.routing import VIA_SURROGATE

MAX_PATHS = 16
_VALUES_A_STEP = 32  # A long list of levels makes an answer as large as more steps would.
_REMEMBERED_STEPS = 1 << 17
_REMEMBERED_TURNS = 1 << 13


class _Path(NamedTuple):
    weight: float
    steps: list[tuple[int, dict[str, Any]]]
    leaf: dict[str, Any]


class Way(NamedTuple):
    """All that follows from the turns that a record takes."""

    rule: str
    paths: list[_Path]
    omitted_weight: float
    cost: int  # in steps


class Paths:
    def __init__(self, predictor: Predictor, columns: Sequence[Column], classes: Sequence[str]) -> None:
        self._tree, self._packed = tree, _ = predictor.trees[0], predictor.packed
        self._columns, self._classes, self._features = columns, classes, tree.tests["feature"]
        self._step = lru_cache(_REMEMBERED_TURNS)(lambda turn, output: step_of(tree, columns, turn, output))
        self._conditions = lru_cache(_REMEMBERED_TURNS)(lambda turn: conditions_of(tree, turn))
        self._is_numeric = [column.type == "numeric" for column in columns]
        self._ways: dict[tuple[int, int], Way] = {}
        self._remembered = 0

    def marks(self, rows: Array) -> Array:
        """A 64-bit hash of each row's turns."""
        marks = np.empty(len(rows), np.uint64)
        _mark_all(self._packed, rows, marks)
        return marks

    def rules(self, rows: Array) -> tuple[list[str], Array]:
        """The distinct rules of these rows, and each row's position among them."""
        rows = np.ascontiguousarray(rows)
        marks, firsts, positions = np.unique(self.marks(rows), return_index=True, return_inverse=True)
        pairs = zip(marks.tolist(), firsts.tolist(), strict=True)
        return [self.way(mark, rows, first, 0).rule for mark, first in pairs], positions

    def way(self, mark: int, rows: Array, i: int, output: int) -> Way:
        """`output` is the column that the estimates come from."""
        way = self._ways.get((mark, output))
        if way is None:
            way = self._write(rows[i], min(output, self._tree.output.shape[1] - 1))
            if self._remembered > _REMEMBERED_STEPS:
                self._ways, self._remembered = {}, 0
            self._ways[mark, output] = way
            self._remembered += 1 + way.cost + len(way.rule) // 64
        return way

    def render(
        self, way: Way, record: Mapping[str, Any], row: Sequence[float], budget: Budget
    ) -> list[dict[str, Any]]:
        """Copies, so that a caller who changes one answer changes no other."""
        budget.spend(way.cost)
        paths = []
        for weight, written, leaf in way.paths:
            steps = []
            for feature, step in written:
                step, value = step.copy(), row[feature]
                is_plain = value % 1 > 0 and self._is_numeric[feature]  # Two calls a step add up.
                step["value"] = value if is_plain else shown(self._columns[feature], value, record)
                if "values" in step:
                    step["values"] = step["values"].copy()
                steps.append(step)
            leaf = {**leaf, "counts": leaf["counts"].copy()} if "counts" in leaf else leaf.copy()
            paths.append({"weight": weight, "steps": steps, "leaf": leaf})
        return paths

    def _write(self, row: Array, output: int) -> Way:
        visits = np.empty(self._packed.most_visits, VISIT)
        visits = visits[: follow(self._packed, 0, row, visits)]
        ends, weights = np.flatnonzero(visits["route"] == STOP), visits["weight"]
        ends = ends[np.argsort(-weights[ends], kind="stable")]
        turns = {end: self._turns(visits, end, row) for end in ends[:MAX_PATHS].tolist()}
        paths = [
            _Path(
                weights.item(end),
                [self._step(turn, output) for turn in taken],
                leaf_of(self._tree, self._classes, visits.item(end)[0], output),
            )
            for end, taken in turns.items()
        ]
        conditions = merge(part for turn in turns[ends[0]] for part in self._conditions(turn))
        omitted = float(weights[ends[MAX_PATHS:]].sum())
        cost = sum(
            1 + len(step.get("values", ())) // _VALUES_A_STEP for path in paths for _, step in path.steps
        )
        return Way(describe(conditions, self._columns), paths, omitted, cost)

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

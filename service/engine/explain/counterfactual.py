"""Counterfactuals: the fewest changes to mutable features that reach approval, then the least movement.

A best-first search down the tree. Each test that is passed can only narrow what a feature may be, so a
search state's cost never falls, and the first one that the model confirms is the cheapest.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from functools import lru_cache, partial
from itertools import count
from typing import NamedTuple

import numpy as np

from service.engine.data.column import Column
from service.engine.explain.policy import cutoffs, reviews_unfamiliar
from service.engine.explain.profiles import riskier_end
from service.engine.explain.reasons import ReasonTables
from service.engine.explain.schemas import Budget
from service.engine.explain.warnings import Limits, is_unfamiliar, mark_guarded
from service.engine.explain.wording import direction_in_text
from service.engine.jit import Array, kernel
from service.engine.options import Policy
from service.engine.tree.conditions import Condition, children_of, decided, tests_of, undecided
from service.engine.tree.nodes import FRACTIONAL, STOP, Tree
from service.engine.tree.packed import shares

_ROUNDING = 1e-9  # Under fractional routing, a risk and its bound are summed in different orders.
_EXACT = Context(prec=1000)
_DIGITS = 6  # A move keeps this many digits of the column's width, if training values are not rounded.


class _Move(NamedTuple):
    distance: float  # in training percentiles, from 0 to 1. It is 1 where two values have no order
    to: float


class _State(NamedTuple):
    conditions: dict[int, Condition]
    moves: dict[int, _Move]
    pending: tuple[tuple[int, float], ...]  # nodes to pass, and their weights under fractional routing
    least_risk: float


class _Query(NamedTuple):
    row: Sequence[float]
    allowed: dict[int, Condition]  # what each feature that may change may become


class Counterfactuals:
    def __init__(
        self,
        tree: Tree,
        columns: Sequence[Column],
        tables: ReasonTables,
        limits: Limits,
        positive: int,
        policy: Policy | None,
    ) -> None:
        self._tree, self._columns, self._tables, self._limits = tree, columns, tables, limits
        self._review, self._reviews_unfamiliar = cutoffs(policy)[0], reviews_unfamiliar(policy)
        self._riskier_ends = {
            feature: riskier_end(tables.profiles, feature, column)
            for feature, column in enumerate(columns)
            if column.mutable
        }
        self._shares = shares(tree)
        self._risks = tree.output[:, positive].copy()
        self._least = self._risks.copy()
        _propagate_minimum(tree.nodes, self._least)
        self._decided = lru_cache(1 << 14)(partial(decided, tree))
        self._undecided = lru_cache(1 << 14)(partial(undecided, tree))

    def find(
        self, row: Sequence[float], is_goal: Callable[[list[float]], bool], is_advice: bool, budget: Budget
    ) -> list[float] | None:
        """Return the changed row, if there is one. `is_advice` says that the goal is a lower risk."""
        mutable = [feature for feature in self._riskier_ends if not math.isnan(row[feature])]
        query = _Query(row, {feature: self._allowed(feature, row[feature], is_advice) for feature in mutable})
        start: _State | None = _State({}, {}, ((0, 1.0),), self._least.item(0))
        mark_guarded(self._limits, np.array(row), is_warned := np.zeros(len(row), np.bool_))
        for feature in np.flatnonzero(is_warned).tolist():  # These must change, whichever path is taken.
            start = start and self._narrow(start, query, feature, Condition())
        order, tried = count(1), set()
        queue = [(0, 0.0, 0, start)] if start else []
        while queue:
            *_, state = heapq.heappop(queue)
            if state.pending:
                budget.spend(len(children_of(self._tree, state.pending[-1][0])) or 1)
                for on in self._continuations(state, query):
                    if on.least_risk < self._review + _ROUNDING:
                        distance = sum(move.distance for move in on.moves.values())
                        heapq.heappush(queue, (len(on.moves), distance, -next(order), on))
            elif (moves := frozenset(state.moves.items())) not in tried:
                tried.add(moves)
                changed = [state.moves[j].to if j in state.moves else value for j, value in enumerate(row)]
                if is_goal(changed):
                    return changed
        return None

    def _allowed(self, feature: int, value: float, is_advice: bool) -> Condition:
        """Return what the value may become.

        A few leaves may reward a lower income. So advice goes only in the direction that is safer on the
        whole, and that the lender's own settings and words do not contradict.
        """
        column, above, below = self._columns[feature], Condition(low=value), Condition(high=value)
        if value in column.special or (column.type == "categorical" and value < 0):
            return Condition()
        if isinstance(column.mutable, str):
            return above if column.mutable == "up" else below
        if not is_advice:
            return Condition()
        if not column.is_ordered:
            (risks,) = self._tables.profiles.at(feature, np.arange(len(column.levels)))
            riskier = np.flatnonzero(risks > risks[int(value)] + self._tables.noise)
            return Condition(rejected=frozenset(riskier.tolist()))
        safer = {"low": above, "high": below, None: Condition()}
        stated = None if column.monotone else column.direction
        return safer[self._riskier_ends[feature]] & safer[stated] & safer[direction_in_text(column)]

    def _continuations(self, state: _State, query: _Query) -> Iterator[_State]:
        """Extend the state past its next node, by each route that the row can be made to take."""
        node = state.pending[-1][0]
        tests, n_children = tests_of(self._tree, node), len(children_of(self._tree, node))
        if not n_children:
            yield self._take(state, STOP)
            return
        left_open: _State | None = state
        for test in tests:
            for child in range(n_children):
                if left_open and (narrowed := self._narrow(left_open, query, *self._decided(test, child))):
                    yield self._take(narrowed, child)
            left_open = left_open and self._narrow(left_open, query, *self._undecided(test))
        if left_open:
            is_null = math.isnan(query.row[self._tree.tests["feature"][tests[0]]])
            yield self._take(left_open, int(self._tree.nodes["missing" if is_null else "unseen"][node]))

    def _take(self, state: _State, route: int) -> _State:
        (node, weight), children = state.pending[-1], children_of(self._tree, state.pending[-1][0])
        if route == STOP:
            ahead, risk = [], weight * self._risks.item(node)
        else:
            is_spread = route == FRACTIONAL
            parts = [(c, self._shares.item(c)) for c in children] if is_spread else [(children[route], 1.0)]
            ahead = [(child, weight * share) for child, share in parts if share]
            risk = sum(share * self._least.item(child) for child, share in ahead)
        least_risk = state.least_risk - weight * self._least.item(node) + risk
        return _State(state.conditions, state.moves, (*state.pending[:-1], *ahead), least_risk)

    def _narrow(self, state: _State, query: _Query, feature: int, condition: Condition) -> _State | None:
        """Return the state with one more condition, or None if no allowed change meets it."""
        value, column = query.row[feature], self._columns[feature]
        if feature not in query.allowed:
            return state if self._may_stay(feature, value, condition) else None
        condition &= state.conditions.get(feature, condition)
        conditions = {**state.conditions, feature: condition}
        if self._may_stay(feature, value, condition):
            return state._replace(conditions=conditions)
        move = _nearest(column, value, condition & query.allowed[feature])
        return move and state._replace(conditions=conditions, moves={**state.moves, feature: move})

    def _may_stay(self, feature: int, value: float, condition: Condition) -> bool:
        """A value must also raise no warning on the new path, or the approval would become a review."""
        column, limit = self._columns[feature], self._limits.familiar[feature]
        is_warned = value in column.unseen_special if value in column.special else is_unfamiliar(limit, value)
        return condition.admits(value) and not (self._reviews_unfamiliar and is_warned)


@kernel
def _propagate_minimum(nodes: Array, risks: Array) -> None:
    """Give each node the least risk at or below it."""
    for index in range(len(nodes) - 1, -1, -1):
        for child in range(nodes[index].first_child, nodes[index].first_child + nodes[index].n_children):
            risks[index] = min(risks[index], risks[child])


def _nearest(column: Column, value: float, condition: Condition) -> _Move | None:
    """Return the least move into the condition: to a known level, or a number that is no special code."""
    if column.type == "categorical":
        return _nearest_level(column, value, condition)
    if not condition.has_range or not column.percentiles:
        return None
    is_code = value in column.special
    origin = column.percentiles[len(column.percentiles) // 2] if is_code else value
    to = _nearest_number(column, origin, condition)
    if to is None:
        return None
    before, after = np.interp([origin, to], column.percentiles, np.linspace(0, 1, len(column.percentiles)))
    return _Move(1.0 if is_code else abs(float(after - before)), to)


def _nearest_level(column: Column, value: float, condition: Condition) -> _Move | None:
    options = range(len(column.levels)) if condition.has_range else sorted(map(int, condition.accepted))
    levels = [level for level in options if condition.admits(level)]
    if not levels:
        return None
    if column.order is None or value < 0:
        return _Move(1.0, float(max(levels, key=column.counts.__getitem__) if column.counts else levels[0]))
    counts = np.array(column.counts[: len(column.levels)] or [1] * len(column.levels))
    middles = (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)
    to = min(levels, key=lambda level: abs(middles[level] - middles[int(value)]))
    return _Move(abs(float(middles[to] - middles[int(value)])), float(to))


def _nearest_number(column: Column, origin: float, condition: Condition) -> float | None:
    least, most = column.range or (column.percentiles[0], column.percentiles[-1])
    low, high = max(least, math.nextafter(condition.low, math.inf)), min(most, condition.high)
    if low > high:
        return None
    start = min(max(origin, low), high)
    for decimals in _precisions(column):
        options = [_round(start, decimals, mode, column.special) for mode in (ROUND_FLOOR, ROUND_CEILING)]
        if inside := [option for option in options if low <= option <= high]:
            return min(inside, key=lambda option: abs(option - origin))
    return start if column.decimals is None and start not in column.special else None


def _precisions(column: Column) -> range:
    if column.decimals is not None:
        return range(column.decimals, column.decimals + 1)
    half_width = column.percentiles[-1] / 2 - column.percentiles[0] / 2
    first = _DIGITS - 1 - Decimal(half_width).adjusted()
    return range(first, first + 12)


def _round(value: float, decimals: int, mode: str, codes: list[float]) -> float:
    """Round the number as it is written, and step on past any special code."""
    unit = Decimal(1).scaleb(-decimals)
    rounded = Decimal(repr(value)).quantize(unit, mode, _EXACT)
    for _ in codes:
        if float(rounded) in codes:
            rounded += unit if mode == ROUND_CEILING else -unit
    return float(rounded) + 0.0

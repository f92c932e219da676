"""What a counterfactual may change in a record, and the least change that meets a condition."""

import math
from collections.abc import Callable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import NamedTuple

import numpy as np

from service.engine.data.column import Column
from service.engine.explain.profiles import riskier_end
from service.engine.explain.reasons import ReasonTables
from service.engine.explain.warnings import Limits, is_unfamiliar
from service.engine.explain.wording import direction_in_text
from service.engine.tree.conditions import Condition, Conditions

Goal = Callable[[list[float]], bool]  # whether the model gives a changed row the answer that is sought

_EXACT = Context(prec=1000)
_DIGITS = 6  # A move keeps this many digits of the column's width, if training values are not rounded.


class Move(NamedTuple):
    distance: float  # in training percentiles, from 0 to 1. It is 1 where two values have no order
    to: float


class Plan(NamedTuple):
    """What the features that may change must be, and the least moves that make them so."""

    conditions: Conditions
    moves: dict[int, Move]

    @property
    def cost(self) -> tuple[int, float]:
        return len(self.moves), sum(move.distance for move in self.moves.values())


class Query(NamedTuple):
    row: Sequence[float]
    allowed: Conditions  # what each feature that may change may become
    is_advice: bool  # whether the goal is a lower risk

    def changed(self, plan: Plan) -> list[float]:
        return [plan.moves[at].to if at in plan.moves else value for at, value in enumerate(self.row)]


class Mover:
    def __init__(
        self, columns: Sequence[Column], tables: ReasonTables, limits: Limits, reviews_unfamiliar: bool
    ) -> None:
        self._columns, self._tables, self._limits = columns, tables, limits
        self._reviews_unfamiliar = reviews_unfamiliar
        self._riskier_ends = {
            feature: riskier_end(tables.profiles, feature, column)
            for feature, column in enumerate(columns)
            if column.mutable
        }

    def query(self, row: Sequence[float], is_advice: bool) -> Query:
        mutable = [feature for feature in self._riskier_ends if not math.isnan(row[feature])]
        allowed = {feature: self._allowed(feature, row[feature], is_advice) for feature in mutable}
        return Query(row, allowed, is_advice)

    def narrow(
        self, plan: Plan, query: Query, feature: int, condition: Condition, is_tested: bool = True
    ) -> Plan | None:
        """Return the plan with one more condition, or None if no allowed change meets it.

        If a tree tests the value, it must also raise no warning, or the approval would become a review.
        """
        value, column = query.row[feature], self._columns[feature]
        must_move = feature in plan.moves or (is_tested and self._is_warned(feature, query.row))
        if feature not in query.allowed:
            return plan if condition.admits(value) and not must_move else None
        condition &= plan.conditions.get(feature, condition)
        conditions = {**plan.conditions, feature: condition}
        if condition.admits(value) and not must_move:
            return Plan(conditions, plan.moves)
        move = _nearest(column, value, condition & query.allowed[feature])
        return move and Plan(conditions, {**plan.moves, feature: move})

    def _is_warned(self, feature: int, row: Sequence[float]) -> bool:
        owner = self._limits.owners.item(feature)
        column, limit, value = self._columns[owner], self._limits.familiar[owner], row[owner]
        is_odd = value in column.warned_codes or (value not in column.special and is_unfamiliar(limit, value))
        return self._reviews_unfamiliar and is_odd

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


def _nearest(column: Column, value: float, condition: Condition) -> Move | None:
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
    return Move(1.0 if is_code else abs(float(after - before)), to)


def _nearest_level(column: Column, value: float, condition: Condition) -> Move | None:
    options = range(len(column.levels)) if condition.has_range else sorted(map(int, condition.accepted))
    levels = [
        level
        for level in options
        if level >= 0 and condition.admits(level) and level not in column.underrated
    ]
    if not levels:
        return None
    if column.order is None or value < 0:
        return Move(1.0, float(max(levels, key=column.counts.__getitem__) if column.counts else levels[0]))
    counts = np.array(column.counts[: len(column.levels)] or [1] * len(column.levels))
    middles = (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)
    to = min(levels, key=lambda level: abs(middles[level] - middles[int(value)]))
    return Move(abs(float(middles[to] - middles[int(value)])), float(to))


def _nearest_number(column: Column, origin: float, condition: Condition) -> float | None:
    least, most = column.range or (column.percentiles[0], column.percentiles[-1])
    low, high = max(least, math.nextafter(condition.low, math.inf)), min(most, condition.high)
    if low > high:
        return None
    start = min(max(origin, low), high)
    codes = column.special + column.missing_codes
    for decimals in _precisions(column):
        options = [_round(start, decimals, mode, codes) for mode in (ROUND_FLOOR, ROUND_CEILING)]
        if inside := [option for option in options if low <= option <= high]:
            return min(inside, key=lambda option: abs(option - origin))
    return start if column.decimals is None and start not in codes else None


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

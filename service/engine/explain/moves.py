"""The least change of one value that meets a condition."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import NamedTuple

import numpy as np

from service.engine.data.column import Column
from service.engine.tree.conditions import Condition

_EXACT = Context(prec=1000)
_DIGITS = 6  # of the column's width, where training values are not rounded


class Move(NamedTuple):
    distance: float  # in training percentiles, from 0 to 1. It is 1 where two values have no order
    to: float


def nearest(column: Column, value: float, condition: Condition) -> Move | None:
    """A move to a value that a person could have: a known level, or a number that is no special code."""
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
    candidates = range(len(column.levels)) if condition.has_range else sorted(map(int, condition.accepted))
    levels = [level for level in candidates if condition.admits(level)]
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
    for decimals in _precisions(column):
        options = [_round(start, decimals, way, column.special) for way in (ROUND_FLOOR, ROUND_CEILING)]
        if inside := [option for option in options if low <= option <= high]:
            return min(inside, key=lambda option: abs(option - origin))
    return start if column.decimals is None and start not in column.special else None


def _precisions(column: Column) -> range:
    if column.decimals is not None:
        return range(column.decimals, column.decimals + 1)
    half_width = column.percentiles[-1] / 2 - column.percentiles[0] / 2
    first = _DIGITS - 1 - Decimal(half_width).adjusted()
    return range(first, first + 12)


def _round(value: float, decimals: int, way: str, codes: list[float]) -> float:
    """Round the number as it is written, and step on past any special code."""
    unit = Decimal(1).scaleb(-decimals)
    rounded = Decimal(repr(value)).quantize(unit, way, _EXACT)
    for _ in codes:
        if float(rounded) in codes:
            rounded += unit if way == ROUND_CEILING else -unit
    return float(rounded) + 0.0

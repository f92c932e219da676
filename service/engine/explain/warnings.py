"""Warnings about values that are unlike those of the training rows.

Most values raise one only where a record's paths test them. One outside a stated range, or a special code
that training never saw, always does, since the trees cannot have learned to look for it. An item's
count raises none: a test of an item is judged by its whole cell, which may be null or empty.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from service.engine.data.column import Column, named_fields
from service.engine.data.encoding import decode
from service.engine.data.notice import quoted
from service.engine.jit import Array, inlined
from service.engine.tree.nodes import UNSEEN_LEVEL
from service.engine.tree.packed import Packed, is_special
from service.engine.tree.routing import VIA_MISSING, VIA_UNSEEN

_RARE = 1 / 200
_ALL_MISSING = {"code": "all_missing", "feature": None, "detail": "Every input is null."}


def is_rarely_null(column: Column) -> bool:
    return column.missing_rate < _RARE


def familiar_range(column: Column) -> tuple[float, float]:
    """Return the range of encoded values that raise no warning, special codes aside."""
    if column.type == "categorical":
        return 0, math.inf
    if column.type == "items":
        return float(column.empty_rate < _RARE), math.inf
    if column.range is not None:
        return column.range
    if column.low is None or column.high is None:
        return -math.inf, math.inf
    width = column.high - column.low
    return column.low - width, column.high + width


def is_guarded(column: Column) -> bool:
    """Return whether the column can raise a warning even if the record's paths never test it."""
    return bool(column.range or column.warned_codes)


def owners_of(columns: Sequence[Column]) -> Array:
    """Return the position of each column's input: its own, or for an item, that of its source."""
    positions = {column.name: at for at, column in enumerate(columns)}
    return np.array([positions[column.field] for column in columns], np.int64)


class Limits(NamedTuple):
    owners: Array  # (features,), from `owners_of`
    familiar: Array  # (inputs, 3): the familiar range, and 1 if a null raises a warning
    guarded: Array  # the positions of the inputs that are always checked
    stated: Array  # (guarded, 2): the `range`
    special: Array  # (guarded, codes): special codes, padded with NaN
    warned: Array  # (guarded, codes): the `warned_codes`


def limits_of(columns: Sequence[Column]) -> Limits:
    guarded = {at: column for at, column in enumerate(columns) if is_guarded(column)}
    return Limits(
        owners_of(columns),
        np.array([(*familiar_range(own), is_rarely_null(own)) for own in named_fields(columns)], float),
        np.array(list(guarded), np.int64),
        padded([column.range or () for column in guarded.values()], 2),
        padded([column.special for column in guarded.values()]),
        padded([column.warned_codes for column in guarded.values()]),
    )


def padded(rows: Sequence[Sequence[float]], least_width: int = 0) -> Array:
    matrix = np.full((len(rows), max([least_width, *map(len, rows)])), np.nan)
    for into, row in zip(matrix, rows, strict=True):
        into[: len(row)] = row
    return matrix


@inlined
def is_among(codes: Array, value: float) -> bool:
    found = False
    for code in codes:
        found |= code == value
    return found


@inlined
def mark_guarded(limits: Limits, row: Array, unfamiliar: Array) -> None:
    for at, feature in enumerate(limits.guarded):
        value = row[feature]
        is_outside = value < limits.stated[at, 0] or value > limits.stated[at, 1]
        if is_among(limits.warned[at], value) or (is_outside and not is_among(limits.special[at], value)):
            unfamiliar[feature] = True


@inlined
def mark_unfamiliar(packed: Packed, limits: Limits, visits: Array, row: Array, unfamiliar: Array) -> None:
    """Flag each input that these visits tested and whose value is unfamiliar."""
    for visit in visits:
        node = packed.nodes[visit.node]
        tried_all = visit.via in (VIA_MISSING, VIA_UNSEEN)
        for test in range(node.first_test, node.first_test + node.n_tests if tried_all else visit.test + 1):
            feature = limits.owners[packed.tests[test].feature]
            if is_unfamiliar(limits.familiar[feature], row[feature]) and not is_special(packed, test, row):
                unfamiliar[feature] = True


@inlined
def is_unfamiliar(limit: Array, value: float) -> bool:
    return bool(limit[2] > 0 if np.isnan(value) else value < limit[0] or value > limit[1])


@inlined
def has_unfamiliar(limits: Limits, row: Array) -> bool:
    """Return whether any input would raise a warning if a path tested it."""
    found = False
    for feature in range(len(limits.familiar)):
        found |= is_unfamiliar(limits.familiar[feature], row[feature])
    return found


@inlined
def is_all_null(row: Array) -> bool:
    known = 0
    while known < len(row) and np.isnan(row[known]):
        known += 1
    return known == len(row)


def warnings_of(columns: Sequence[Column], row: Array, unfamiliar: Array) -> list[dict[str, Any]]:
    """`unfamiliar` has a flag for each column, and a last one for a record of nulls."""
    return [
        _warning(columns[feature], row[feature]) if feature < len(columns) else dict(_ALL_MISSING)
        for feature in unfamiliar.nonzero()[0].tolist()
    ]


def _warning(column: Column, value: float) -> dict[str, Any]:
    if math.isnan(value):
        code, detail = "unexpected_missing", "is null, as it was in fewer than 1 of 200 training rows"
    elif column.type == "items":
        code, detail = "unexpected_missing", "is empty, as it was in fewer than 1 of 200 training rows"
    elif column.type == "categorical" and value == UNSEEN_LEVEL:
        code, detail = "unseen_category", "has a level that was in no training row"
    elif value in column.underrated:
        code, shown = "level_underrated", quoted(decode(column, value))
        detail = f"is {shown}, whose few training rows were far worse than the model learned"
    elif value in column.special:
        code = "unseen_special"
        detail = f"is {decode(column, value)}, a special code that no training row had"
    elif column.range is not None:
        low, high = (decode(column, bound) for bound in column.range)
        code, detail = "out_of_range", f"is outside its range of {low} to {high}"
    else:
        low, high = (decode(column, bound or 0.0) for bound in (column.low, column.high))
        code, detail = "out_of_range", f"is far outside the training rows' {low} to {high}; check its unit"
    return {"code": code, "feature": column.name, "detail": f"`{column.name}` {detail}."}

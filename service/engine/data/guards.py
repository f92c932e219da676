"""Warnings of values and classes that would mislead a tree or its figures."""

import re

import numpy as np

from service.engine.data.column import Column
from service.engine.data.notice import Notice, listed
from service.engine.data.target import Target
from service.engine.files.cells import spread
from service.engine.jit import Array

_FEWEST_TO_MEASURE = 10
_CODE = re.compile(r"-[1-9]|-?9{2,}[0-9]?")


def doubts_about(column: Column, values: Array) -> list[Notice]:
    """Numbers that are probably not quantities."""
    if column.type != "numeric" or column.low is None or column.high is None:
        return []
    name = column.name
    if (_is_code(column.low) or _is_code(column.high)) and (codes := _probable_codes(values, column.special)):
        detail = (
            f"`{name}` has {listed(codes)} apart from its other values. "
            "If that is a code and no quantity, list it under `special`."
        )
        return [Notice(code="probable_special", feature=name, detail=detail)]
    return []


def _is_code(value: float) -> bool:
    return value % 1 == 0 and bool(_CODE.fullmatch(f"{value:.0f}"))


def _probable_codes(values: Array, declared: list[float]) -> list[int]:
    """Repeated values such as -1 or 9999, at either end, that lie well off the rest."""
    sample = values[spread(len(values), 16_384)]
    distinct, counts = np.unique(sample[~np.isnan(sample) & ~np.isin(sample, declared)], return_counts=True)
    first, last = 0, len(distinct) - 1
    while first < last and distinct[first] < 0 and _is_code(distinct[first]):
        first += 1
    while first < last and distinct[last] > 0 and _is_code(distinct[last]):
        last -= 1
    if last - first < 4:
        return []
    low, high = float(distinct[first]), float(distinct[last])
    ends = [*range(first), *range(last + 1, len(distinct))]
    codes = [int(distinct[end]) for end in ends if counts[end] > 1]
    lone_negative = low >= 0 and (first == 1 or high > 20)
    return [
        code for code in codes if (code < 0 and lone_negative) or max(low - code, code - high) > high - low
    ]


def rare_classes(target: Target, measured: Array) -> list[Notice]:
    """`measured` has the classes of the rows that the metrics will come from."""
    counts = np.bincount(measured.astype(np.intp), minlength=len(target.classes))
    rare = [label for label, count in zip(target.classes, counts, strict=True) if count < _FEWEST_TO_MEASURE]
    if not rare:
        return []
    detail = (
        f"Fewer than {_FEWEST_TO_MEASURE} of the rows that measure this model have the class {listed(rare)}, "
        "so its metrics are unreliable. Add rows, or merge classes."
    )
    return [Notice(code="rare_class", feature=target.name, detail=detail)]

"""Columns that would mislead a tree, and the warnings that say so."""

import re

import numpy as np
import polars as pl

from service.engine.compiled import Array
from service.engine.data.column import Column
from service.engine.data.frames import Cells, as_series
from service.engine.data.notice import Notice, listed
from service.engine.data.target import Target
from service.engine.files.cells import spread
from service.engine.files.dates import is_date
from service.engine.files.kinds import Kind

_FEWEST_ID_ROWS = 50
_FEWEST_TO_MEASURE = 10
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|uuid|no|nr|key|index|idx|serial|ref|number)[\W_]*$|^id[\W_]"
    r"|(?:user|cust|customer|client|member|loan|app|application|account|order|row)_?(?:id|num)$"
    r"|^(?:row|rownames|#|unnamed: 0|column_1)$|[^\x00-\x7f]id$)"
    r"|[a-z0-9](?:I[Dd]|No|Number|Key)$|(?:号|号码|编码)$"
)
_DATE_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?<!to[\W_])(?:date|datetime|dt|dob)[\W_]*$|^date[\W_]|birth_?(?:day|date)$|ed_(?:at|on)$)"
    r"|[a-z](?<!To)Date$|(?:日期|时间|生日|[请款期生户册]日)$"
)
# 1927 to 2064, as a spreadsheet's day numbers and as digits.
_NUMBERED_DATES = [(10_000, 60_000), (1927_01_01, 2064_12_31)]
_CODE = re.compile(r"-[1-9]|-?9{2,}[0-9]?")


def reason_to_leave_out(name: str, cells: Cells, kind: Kind) -> Notice | None:
    """For a column that was given no `type`."""
    if kind.type == "date":
        detail = (
            f"`{name}` is left out: it holds dates, which every future record would exceed. "
            'Give it "type": "date" to use it.'
        )
        return Notice(code="date_ignored", feature=name, detail=detail)
    if kind.values is not None and _are_numbered_dates(name, kind.values):
        detail = (
            f"`{name}` is left out: it holds dates saved as numbers, which every future record would exceed. "
            'Give it "type": "numeric" to use it.'
        )
        return Notice(code="date_ignored", feature=name, detail=detail)
    if len(cells) >= _FEWEST_ID_ROWS and _is_row_id(name, cells, kind):
        detail = f"`{name}` is left out: it differs in every row, as an id does. Give it a `type` to use it."
        return Notice(code="id_ignored", feature=name, detail=detail)
    return None


def _are_numbered_dates(name: str, values: Array) -> bool:
    """Excel saves 2024-01-05 as 45296 once a cell loses its format. Only the name tells it from an amount."""
    if not _DATE_NAME.search(name) or not len(numbers := values[np.isfinite(values) & (values > 0)]):
        return False
    return any(low <= numbers.min() and numbers.max() <= high for low, high in _NUMBERED_DATES)


def _is_row_id(name: str, cells: Cells, kind: Kind) -> bool:
    if kind.values is None:
        return _all_differ(as_series(cells).drop_nulls())
    if not _ID_NAME.search(name):
        return False
    numbers = kind.values[np.isfinite(kind.values)]
    return bool((numbers % 1 == 0).all()) and _all_differ(pl.Series(numbers))


def _all_differ(values: pl.Series) -> bool:
    if len(values) < _FEWEST_ID_ROWS:
        return False
    probe = values.head(_FEWEST_ID_ROWS).to_list()
    return len(set(probe)) == len(probe) and values.n_unique() == len(values)


def doubts_about(column: Column, values: Array) -> list[Notice]:
    """Numbers that are probably not quantities."""
    if column.type != "numeric" or column.low is None or column.high is None:
        return []
    name = column.name
    if column.decimals == 0 and column.low > 19e6 and all(is_date(f"{x:.0f}") for x in column.percentiles):
        detail = f"`{name}` looks like dates, which future records will exceed. Consider `ignore`."
        return [Notice(code="probable_date", feature=name, detail=detail)]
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

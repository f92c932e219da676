"""Infer the type of a column of text: numeric, date, categorical or items."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from service.engine.files.cells import is_marker
from service.engine.files.dates import is_date, orders_shown, read_dates, without_times
from service.engine.files.item_series import are_json_items
from service.engine.files.numbers import Mark, NumberColumn, read_number
from service.engine.jit import Array
from service.engine.sampling import systematic_sample

ColumnType: TypeAlias = Literal["numeric", "categorical", "date", "items"]

LARGEST_EXACT = 2**53

_BOOLEAN, _WHOLE = "(?i:true|false)", "-?(?:0|[1-9][0-9]{0,17})"
_PLAIN = rf"\s*(?:{_BOOLEAN}|{_WHOLE})?\s*"


@dataclass(frozen=True, eq=False)
class InferredColumn:
    type: ColumnType
    values: Array | None = None  # of numbers and dates: NaN where missing, infinite where unreadable
    decimal: Mark = "."
    day_first: bool | None = None


def infer_text_column(texts: pl.Series, declared: ColumnType | None = None) -> InferredColumn:
    """Infer the type. A few unreadable cells do not change it, so that they can be reported."""
    wanted = declared or likely_type(texts)
    if wanted == "items" or (wanted == "categorical" and not declared and are_json_items(texts)):
        return InferredColumn("items")
    if wanted == "numeric":
        column = NumberColumn(texts)
        decimal: Mark = "," if column.marks() == {","} else "."
        values = column.values(decimal)
        if declared or (_fits(texts, values) and not _are_codes(texts, values)):
            return InferredColumn("numeric", values, decimal=decimal)
    if wanted == "date":
        texts = without_times(texts)
        orders = orders_shown(texts)
        day_first = next(iter(orders)) if len(orders) == 1 else None
        values = read_dates(texts, day_first)
        if declared or _fits(texts, read_dates(texts, True) if day_first is None else values):
            return InferredColumn("date", values, day_first=day_first)
    return InferredColumn("categorical")


def likely_type(texts: pl.Series) -> ColumnType:
    """Guess the type from a few cells, which spares parsing a million names as numbers."""
    probe = Counter(texts.gather(systematic_sample(len(texts), 64)).to_list())
    votes = _votes(probe)
    if votes.total() < 16 and len(texts) > 64:
        distinct = texts.unique().sort()
        votes = _votes(Counter(distinct.gather(systematic_sample(len(distinct), 64)).to_list()))
    best: ColumnType = "date" if votes["date"] > votes["numeric"] else "numeric"
    return best if votes[best] * 4 > votes.total() else "categorical"


def _votes(probe: Counter[str | None]) -> Counter[str]:
    votes: Counter[str] = Counter()
    for text, count in probe.items():
        if text is not None and not is_marker(text):
            votes[type_of_cell(text)] += count
    return votes


def type_of_cell(text: str) -> ColumnType:
    return "numeric" if read_number(text) is not None else "date" if is_date(text) else "categorical"


def _fits(texts: pl.Series, values: Array) -> bool:
    """Whether the unreadable cells are slips or notes, and not levels such as `3+` beside 0, 1 and 2."""
    is_bad, is_good = np.isinf(values), np.isfinite(values)
    n_bad, n_good = int(is_bad.sum()), int(is_good.sum())
    if n_bad * 19 <= n_good or (n_bad <= 3 and n_bad * 3 <= n_good):
        return n_good > 0
    return n_bad < n_good and texts.filter(is_bad).n_unique() <= 5 and texts.filter(is_good).n_unique() > 20


def _are_codes(texts: pl.Series, values: Array) -> bool:
    """Whether the cells are bare digits that a float would spoil: by a leading zero, or by their length."""
    has_fractions = (np.floor(values) < values).any()
    if has_fractions or not texts.str.contains(r"^\s*(?:[0０]\d+|-?\d{16,})\s*$").any():
        return False
    is_value = np.isfinite(values)
    digits = texts.filter(is_value)
    is_lossy = digits.str.contains(r"^\s*[0０]\d").any() or (np.abs(values[is_value]) >= LARGEST_EXACT).any()
    return bool(is_lossy and digits.str.contains(r"^\s*-?\d+\s*$").all())


def with_plain_type(texts: pl.Series) -> pl.Series:
    """Turn true and false into booleans, and padded whole numbers into integers, for untyped formats."""
    if texts.dtype != pl.String or not re.fullmatch(_PLAIN, str(texts.first(ignore_nulls=True))):
        return texts
    bare = texts.str.strip_chars().replace("", None)
    if bare.null_count() == len(bare):
        return bare
    if bare.str.contains(f"^{_BOOLEAN}$").all():
        return bare.str.to_lowercase() == "true"
    if bare.str.contains(f"^{_WHOLE}$").all():
        return bare.cast(pl.Int64)
    return texts


def with_whole_type(cells: pl.Series) -> pl.Series:
    """Turn whole numbers into integers, for formats whose only numbers are doubles."""
    is_whole = cells.dtype == pl.Float64 and ((cells % 1 == 0) & (cells.abs() < 2.0**63)).all()
    return cells.cast(pl.Int64) if is_whole else cells

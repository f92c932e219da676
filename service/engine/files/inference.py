"""What a column of text holds: numbers, dates or categories."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from service.engine.files.cells import is_marker, systematic_sample
from service.engine.files.dates import is_date, orders_shown, read_dates, without_times
from service.engine.files.numbers import Mark, NumberColumn, read_number
from service.engine.jit import Array

ColumnType: TypeAlias = Literal["numeric", "categorical", "date"]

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
    """A column with a few stray cells keeps the type of the others, so that the strays can be reported."""
    wanted = declared or likely_type(texts)
    if wanted == "numeric":
        kind = _as_numbers(texts)
        if declared or (_fits(texts, kind) and not _are_codes(texts, kind)):
            return kind
    if wanted == "date":
        texts = without_times(texts)
        orders = orders_shown(texts)
        day_first = next(iter(orders)) if len(orders) == 1 else None
        kind = InferredColumn("date", read_dates(texts, day_first), day_first=day_first)
        if declared or _fits(
            texts, InferredColumn("date", read_dates(texts, True)) if day_first is None else kind
        ):
            return kind
    return InferredColumn("categorical")


def likely_type(texts: pl.Series) -> ColumnType:
    """Judged on a few cells, which spares reading a million names as numbers."""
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


def _as_numbers(texts: pl.Series) -> InferredColumn:
    column = NumberColumn(texts)
    decimal: Mark = "," if column.marks() == {","} else "."
    return InferredColumn("numeric", column.values(decimal), decimal=decimal)


def _fits(texts: pl.Series, kind: InferredColumn) -> bool:
    """Whether unreadable cells are slips or notes, and not levels such as `3+` beside 0, 1 and 2."""
    assert kind.values is not None
    is_stray, is_value = np.isinf(kind.values), np.isfinite(kind.values)
    strays, values = int(is_stray.sum()), int(is_value.sum())
    if strays * 19 <= values or (strays <= 3 and strays * 3 <= values):
        return values > 0
    return (
        strays < values and texts.filter(is_stray).n_unique() <= 5 and texts.filter(is_value).n_unique() > 20
    )


def _are_codes(texts: pl.Series, kind: InferredColumn) -> bool:
    """Bare digits, some of which a number would lose: a leading zero, or the last of 18."""
    assert kind.values is not None
    has_fractions = (np.floor(kind.values) < kind.values).any()
    if has_fractions or not texts.str.contains(r"^\s*(?:[0０]\d+|-?\d{16,})\s*$").any():
        return False
    is_value = np.isfinite(kind.values)
    digits = texts.filter(is_value)
    is_lossy = (
        digits.str.contains(r"^\s*[0０]\d").any() or (np.abs(kind.values[is_value]) >= LARGEST_EXACT).any()
    )
    return bool(is_lossy and digits.str.contains(r"^\s*-?\d+\s*$").all())


def with_plain_type(texts: pl.Series) -> pl.Series:
    """For formats without types: true and false become booleans, and padded whole numbers become numbers."""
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
    """For formats whose only numbers are doubles."""
    is_whole = cells.dtype == pl.Float64 and ((cells % 1 == 0) & (cells.abs() < 2.0**63)).all()
    return cells.cast(pl.Int64) if is_whole else cells

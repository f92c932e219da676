"""Divide rows by a column's values or periods, and weigh them by an amount."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from service.engine.data.column import Column
from service.engine.data.frames import Table, take
from service.engine.data.levels import count_levels
from service.engine.data.table import distinct_cells, kind_of, parse_distinct, refuse_strays
from service.engine.jit import Array
from service.errors import Invalid

Period: TypeAlias = Literal["day", "week", "month", "quarter", "year"]

_MOST_GROUPS = 1000
_PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "quarter": "%Y-Q%q", "year": "%Y"}


def groups(table: Table, rows: Array, by: str, period: Period | None) -> Iterator[tuple[str | None, Array]]:
    """Each value in order, then null, with its positions in `rows`. Dates go by month unless told."""
    cells = take(table[by], rows)
    if period or kind_of(cells).type == "date":
        days = pl.Series(_values(table, rows, by, "date"), nan_to_null=True).cast(pl.Int32).cast(pl.Date)
        cells = days.dt.to_string(_PERIODS[period or "month"])
    distinct, codes = distinct_cells(cells)
    counts = np.bincount(codes, minlength=len(distinct))
    if (found := np.count_nonzero(counts)) > _MOST_GROUPS:
        detail = (
            f"`{by}` makes {found:,} groups, and the limit is {_MOST_GROUPS:,}. "
            "Use a column with fewer values, or a longer `period`."
        )
        raise Invalid("too_many_groups", detail, field="by")
    levels, _ = count_levels(by, distinct, counts.tolist(), case_sensitive=False)
    places = parse_distinct(distinct, codes, Column(name=by, type="categorical", levels=list(levels)))
    places = np.fmin(places, len(levels)).astype(np.int16)
    ends = np.cumsum(np.bincount(places, minlength=len(levels) + 1))
    members = np.split(np.argsort(places, kind="stable"), ends[:-1])
    return ((level, part) for level, part in zip([*levels, None], members, strict=True) if len(part))


def amounts(table: Table, rows: Array, name: str, may_lack: Array) -> Array:
    """A loan that was never made may have no amount, which counts as 0."""
    values = _values(table, rows, name, "numeric")
    values = np.where(may_lack & np.isnan(values), 0, values)
    if len(bad := np.flatnonzero(~((values >= 0) & (values <= 1e100)))):
        row, value = int(rows[bad[0]]) + 1, "empty" if np.isnan(values[bad[0]]) else f"{values[bad[0]]:g}"
        detail = f"The amount `{name}` in row {row} is {value}, but must be a number from 0 to 1e100."
        raise Invalid("invalid_amount", detail, field="amount", row=row)
    if not values[~may_lack].any():
        raise Invalid("invalid_amount", f"Every amount in `{name}` is 0. Use another column.", field="amount")
    return values


def _values(table: Table, rows: Array, name: str, kind: Literal["numeric", "date"]) -> Array:
    cells = take(table[name], rows)
    values = np.asarray(kind_of(cells, kind).values, np.float64)
    refuse_strays(Column(name=name, type=kind), cells, values, rows, declared=True)
    return values

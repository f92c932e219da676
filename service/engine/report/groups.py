"""Divide a table's rows by a column: by its values, by periods of its dates, or by ranges of its numbers."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeAlias

import numpy as np
import polars as pl
from pydantic import AfterValidator, Field, StrictFloat

from service.engine.data.categories import count_levels
from service.engine.data.checks import NO_OPTIONS, declared_type, not_single
from service.engine.data.column import Column
from service.engine.data.exclusions import are_codes
from service.engine.data.frames import Cells, Table, take
from service.engine.data.inputs import without_markers
from service.engine.data.parsing import (
    distinct_cells,
    holds_items,
    infer_column,
    parse_distinct,
    refuse_unreadable,
)
from service.engine.data.statistics import describe_numbers
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.options import ColumnOptions
from service.engine.report.drift import bin_labels
from service.errors import Invalid

Period: TypeAlias = Literal["day", "week", "month", "quarter", "year"]
_Edges = Annotated[
    list[StrictFloat], Field(min_length=1, max_length=999), AfterValidator(lambda own: sorted(set(own)))
]
Bins: TypeAlias = Annotated[
    _Edges | Literal["none"] | None,
    Field(description="For a number in `by`: the upper edges of its ranges, or `none` for each value."),
]
Parts: TypeAlias = list[tuple[str | None, Array]]  # each group's value, and its positions among the rows

_MOST_GROUPS = 1000
_MOST_UNBINNED = 20  # distinct numbers
_PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "quarter": "%Y-Q%q", "year": "%Y"}


def settings_of(model: Model, name: str) -> ColumnOptions:
    """Return what the user said of a column, which may be that its numbers are a category's codes."""
    return model.options.columns.get(name, NO_OPTIONS)


def rows_by_value(
    table: Table,
    rows: Array,
    by: str,
    period: Period | None = None,
    bins: Bins = None,
    asked: ColumnOptions = NO_OPTIONS,
) -> Parts:
    """Return the groups in order, and then null. Dates go by month, and many numbers by decile."""
    table = Table({by: without_markers(table[by], asked)}) if asked.missing else table
    cells = take(table[by], rows)
    period, bins = division_of(cells, by, period, bins, asked)
    if isinstance(bins, list):
        column = Column(name=by, type="numeric", special=asked.special, edges=bins)
        return by_range(column, values_of(table, rows, by, "numeric"))
    if period:
        days = pl.Series(values_of(table, rows, by, "date"), nan_to_null=True).cast(pl.Int32).cast(pl.Date)
        return _by_level(by, days.dt.to_string(_PERIODS[period]), asked)
    return _by_level(by, cells, asked)


def division_of(
    cells: Cells, by: str, period: Period | None, bins: Bins, asked: ColumnOptions
) -> tuple[Period | None, Bins]:
    """Settle what was left open, so that other rows can be divided in the same way."""
    found = infer_column(without_markers(cells, asked))
    if "items" in (found.type, declared_type(asked)):
        raise not_single(by, "by", "used to group rows")
    if period or isinstance(bins, list):
        return period, bins
    if found.type == "date":
        return "month", None
    if bins is None and found.values is not None and _are_quantities(by, found.values, asked):
        return None, describe_numbers(np.array(found.values, float), asked.special)["edges"]
    return None, "none"


def _are_quantities(name: str, values: Array, asked: ColumnOptions) -> bool:
    """Whether these are many amounts, and not a few values, codes, or numbers mixed with words."""
    declared = declared_type(asked)
    if declared == "categorical" or np.isinf(values).any():
        return False
    if all(pl.Series(own).drop_nans().n_unique() <= _MOST_UNBINNED for own in (values[:1000], values)):
        return False
    return declared == "numeric" or not are_codes(name, values)


def with_deciles(column: Column, values: Array) -> Column:
    return column.model_copy(update={"edges": describe_numbers(values, column.special)["edges"]})


def bins_of(column: Column, values: Array) -> Array:
    """Return each encoded value's bin, as `column.counts` numbers them. The last is that of nulls."""
    if column.type == "categorical":
        return np.where(values >= 0, values, len(column.levels) + np.isnan(values)).astype(np.intp)
    places = np.searchsorted(column.edges, values)
    for place, code in enumerate(column.special, len(column.edges) + 1):
        places[values == code] = place
    places[np.isnan(values)] = len(column.edges) + len(column.special) + 1
    return places


def by_range(column: Column, values: Array) -> Parts:
    return _parts(bin_labels(column), bins_of(column, values))


def _by_level(name: str, cells: Cells, asked: ColumnOptions) -> Parts:
    distinct, codes = distinct_cells(cells)
    counts = np.bincount(codes, minlength=len(distinct))
    if (found := np.count_nonzero(counts)) > _MOST_GROUPS:
        detail = (
            f"`{name}` makes {found:,} groups, and the limit is {_MOST_GROUPS:,}. "
            "Use a column with fewer values, `bins` for a number, or a longer `period` for a date."
        )
        raise Invalid("too_many_groups", detail, field="by")
    levels = list(count_levels(name, distinct, counts.tolist(), asked.case_sensitive)[0])
    column = Column(name=name, type="categorical", levels=levels, case_sensitive=asked.case_sensitive)
    return _parts(levels, np.fmin(parse_distinct(distinct, codes, column), len(levels)))


def _parts(labels: Sequence[str], places: Array) -> Parts:
    places = places.astype(np.int16)
    ends = np.cumsum(np.bincount(places, minlength=len(labels) + 1))
    members = np.split(np.argsort(places, kind="stable"), ends[:-1])
    return [(label, part) for label, part in zip([*labels, None], members, strict=True) if len(part)]


def values_of(table: Table, rows: Array, name: str, kind: Literal["numeric", "date"]) -> Array:
    cells = take(table[name], rows)
    if holds_items(cells):
        raise not_single(name, name, "a number or a date")
    values = np.array(infer_column(cells, kind).values, np.float64)
    refuse_unreadable(Column(name=name, type=kind), cells, values, rows, declared=True)
    return values

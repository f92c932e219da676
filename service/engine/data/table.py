"""`parse` for whole columns. An unreadable cell becomes infinite, for the caller to report."""

import math
import re
from typing import Any

import numpy as np
import polars as pl

from service.engine.data.checks import stray_cells
from service.engine.data.column import Column
from service.engine.data.frames import Cells, as_series
from service.engine.data.levels import spelling
from service.engine.data.notice import shown
from service.engine.data.values import parse, unreadable
from service.engine.files.cells import UNREADABLE, factorize, is_marker, normalized, plain
from service.engine.files.dates import read_dates
from service.engine.files.kinds import LARGEST_EXACT, ColumnType, Kind, kind_of_text
from service.engine.files.numbers import marks_shown, read_numbers, reads_two_ways
from service.engine.jit import Array, kernel
from service.errors import Invalid

_SHORT_NUMBER = r"\s*[0-9]{1,3}\s*"


def kind_of(cells: Cells, declared: ColumnType | None = None) -> Kind:
    """The column's type and, unless it is categorical, its values."""
    if isinstance(cells, pl.Series) and cells.dtype == pl.String:
        kind = kind_of_text(cells, declared)
        is_count = kind.type == "categorical" and not declared and _are_padded_counts(cells)
        return kind_of_text(cells, "numeric") if is_count else kind
    settled = declared or _type_of(cells)
    return Kind(
        settled, None if settled == "categorical" else parse_cells(cells, Column(name="", type=settled))
    )


def _are_padded_counts(texts: pl.Series) -> bool:
    """Such as 00 to 09. A count starts at zero and leaves few gaps, where postcodes do neither."""
    if not re.fullmatch(_SHORT_NUMBER, str(texts.first(ignore_nulls=True))):
        return False
    values = [text for text in texts.unique().drop_nulls() if not is_marker(text)]
    if not all(re.fullmatch(_SHORT_NUMBER, text) for text in values):
        return False
    numbers = set(map(int, values))
    return len(numbers) == len(values) and numbers >= {0, 1, 2} and max(numbers) < 4 * len(numbers)


def _type_of(cells: Cells) -> ColumnType:
    if isinstance(cells, pl.Series) and not cells.dtype.is_numeric():
        return "date" if cells.dtype == pl.Date else "categorical"
    if cells.dtype.is_integer() if isinstance(cells, pl.Series) else cells.dtype.kind == "i":
        ends: list[Any] = [cells.min(), cells.max()] if len(cells) else []
        if any(abs(int(end or 0)) >= LARGEST_EXACT for end in ends):
            return "categorical"
    return "numeric"


def parse_cells(cells: Cells, column: Column) -> Array:
    """May be the caller's own array, of any type of number."""
    if not isinstance(cells, pl.Series):
        return cells if column.type == "numeric" else parse_distinct(*distinct_cells(cells), column)
    if column.type == "numeric" and cells.dtype == pl.String:
        numbers = read_numbers(cells, column.decimal)
        if column.decimal == "," and "," not in marks_shown(cells):  # Nothing here says what a point means.
            numbers[(reads_two_ways(cells) & cells.str.contains("[.．]")).to_numpy()] = UNREADABLE
        return numbers
    if column.type == "numeric" and cells.dtype.is_numeric():
        return cells.to_numpy()
    if column.type == "date" and cells.dtype == pl.String:
        return read_dates(cells, column.day_first, column.first_year)
    if column.type == "date" and cells.dtype == pl.Date:
        return cells.to_physical().cast(pl.Float64).to_numpy()
    return parse_distinct(*distinct_cells(cells), column)


def distinct_cells(cells: Cells) -> tuple[list[Any], Array]:
    """Values that cover the cells, and each cell's position among them. Close integers need no hashing."""
    numbers = cells.to_numpy() if isinstance(cells, pl.Series) and cells.dtype.is_numeric() else cells
    if isinstance(numbers, np.ndarray) and numbers.dtype.kind in "fiu":
        numbers = np.require(numbers, np.float64, ["C", "W"])
        low, high = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)
        if -1e9 < low <= high < 1e9 and high - low <= max(128, len(numbers) // 8):
            is_seen, codes = np.zeros(int(high) - int(low) + 2, np.bool_), np.empty(len(numbers), np.intp)
            if _count_from(int(low), numbers, is_seen, codes):
                if not is_seen[:-1].all():
                    codes = (np.cumsum(is_seen) - is_seen)[codes]
                return [*(np.flatnonzero(is_seen[:-1]) + int(low)).tolist(), None], codes
    return factorize(as_series(cells))


@kernel
def _count_from(low: int, numbers: Array, is_seen: Array, codes: Array) -> bool:
    """A null has the last code. Return whether all of the numbers are whole."""
    has_fractions = False
    for i in range(len(numbers)):
        number = float(low + len(is_seen) - 1) if np.isnan(numbers[i]) else numbers[i]
        codes[i] = code = int(number) - low
        is_seen[code] = True
        has_fractions |= int(number) != number
    return not has_fractions


def parse_distinct(distinct: list[Any], codes: Array, column: Column) -> Array:
    def parsed(value: Any) -> float:
        try:
            return parse(value, column)
        except Invalid:
            return UNREADABLE

    known = column.indexes
    spelled = [
        spelling(value) if type(value) in (int, float) and math.isfinite(value) else value
        for value in distinct
    ]
    found = [
        known[text] if text in known else parsed(value) for text, value in zip(spelled, distinct, strict=True)
    ]
    return np.asarray(np.array(found)[codes])


def cell_error(cells: Cells, row: int, column: Column) -> Invalid:
    """Messages count rows from 1."""
    return unreadable(plain(cells[row]), column, row + 1)


def refuse_strays(column: Column, cells: Cells, values: Array, rows: Array, declared: bool) -> None:
    """Raise if any of the cells, which are these rows of a table, was unreadable."""
    if not len(strays := np.flatnonzero(np.isinf(values))):
        return
    first = [(int(rows[at]) + 1, plain(cells[at])) for at in strays[:5].tolist()]
    row, value = first[0]
    if declared or column.type != "numeric" or not isinstance(value, str):
        raise unreadable(value, column, row)
    detail = stray_cells(column.name, [(row, shown(value)) for row, value in first], len(strays))
    raise Invalid("mixed_column", detail, field=column.name, row=row)


def typed(cells: pl.Series) -> pl.Series:
    """A column that is no input, such as an amount or a month: as Float64 or Date, or else as it is."""
    name, cells = cells.name, normalized(cells)
    kind = kind_of(cells)
    if kind.values is None or cells.dtype != pl.String:
        return cells.alias(name)
    if len(strays := np.flatnonzero(np.isinf(kind.values))):
        raise cell_error(cells, int(strays[0]), Column(name=name, type=kind.type))
    values = pl.Series(kind.values, nan_to_null=True)
    return (values.cast(pl.Int32).cast(pl.Date) if kind.type == "date" else values).alias(name)

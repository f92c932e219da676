"""What a cell means to a column. Training, scoring and single predictions all agree with `parse`.

Where a whole column is parsed, an unreadable cell becomes infinite, for the caller to report.
"""

import math
import re
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from service.engine.data.categories import canonical_text, key_of, normalized_key
from service.engine.data.column import Column
from service.engine.data.frames import Cells, Table, as_series, is_nested
from service.engine.data.notice import quoted
from service.engine.files.cells import UNREADABLE, factorize, half_width, is_marker, is_null, python_value
from service.engine.files.dates import days_of, is_date, read_date, read_dates
from service.engine.files.inference import LARGEST_EXACT, ColumnType, InferredColumn, infer_text_column
from service.engine.files.item_cells import CellFault, counts_of
from service.engine.files.item_series import are_json_items
from service.engine.files.numbers import NumberColumn, read_number, reads_two_ways
from service.engine.jit import Array, kernel
from service.errors import Invalid

UNSEEN = -1.0  # a tree's `UNSEEN_LEVEL`

_SURROGATE = re.compile("[\ud800-\udfff]")

_SHORT_NUMBER = r"\s*[0-9]{1,3}\s*"


def parse(value: Any, column: Column) -> float:
    """Return a number, days since 1970, a level's index or the number of different items.

    An unseen level is `UNSEEN`, and a null NaN.
    """
    if column.type == "items":
        return math.nan if (counts := parse_items(value, column)) is None else float(len(counts))
    value = python_value(value)
    if is_null(value):
        return math.nan
    if column.type != "categorical" and isinstance(value, str) and is_marker(value):
        return math.nan
    is_scalar = isinstance(value, str | int | float | Decimal | date)
    parsed = _PARSERS[column.type](value, column) if is_scalar else None
    if column.missing and is_scalar and _is_marked_missing(value, parsed, column):
        return math.nan
    if parsed is None:
        raise unreadable(value, column)
    return parsed


def _is_marked_missing(value: Any, parsed: float | None, column: Column) -> bool:
    if parsed is None or column.type == "categorical":
        return canonical_text(value) in column.missing_texts
    return parsed in column.missing_codes


def parse_items(value: Any, column: Column) -> Mapping[str, float] | None:
    """Return the count of each item in a cell, or None for a null. It may be the cell itself."""
    if column.missing and isinstance(value, str) and value.strip() in column.missing:
        return None
    try:
        return counts_of(value, column.separator)
    except CellFault as fault:
        raise fault.at(column.name) from None


def unreadable(value: Any, column: Column, row: int | None = None) -> Invalid:
    if column.type == "items":
        try:
            counts_of(value, column.separator)
        except CellFault as fault:
            return fault.at(column.name, row)
    place = f"`{column.name}`" + (f" in row {row}" if row else "")
    if column.type == "date" and isinstance(value, str) and is_date(value):
        detail = (
            f"{place} is {quoted(value)}, which may have the day or the month first. "
            "Write it as YYYY-MM-DD, or upload the table with `day_first`."
        )
        return Invalid("ambiguous_date", detail, field=column.name, row=row)
    if column.type == "numeric" and isinstance(value, str) and _reads_two_ways(value, column):
        detail = (
            f"{place} is {quoted(value)}, whose point may be a decimal mark or, as in the training rows, "
            "a thousands separator. Send it as a JSON number, or write it with a decimal comma."
        )
        return Invalid("ambiguous_number", detail, field=column.name, row=row)
    detail = f"{place} is {quoted(value)}, but must be {_EXPECTED[column.type]}, or null if it is unknown."
    return Invalid("invalid_value", detail, field=column.name, row=row)


def _number(value: Any, column: Column) -> float | None:
    if isinstance(value, str):
        return None if _reads_two_ways(value, column) else read_number(value, column.decimal)
    return float(value) if _is_finite_number(value) else None


def _reads_two_ways(text: str, column: Column) -> bool:
    """Whether the text is like 5.250, which is 5250 among decimal commas but 5.25 from a program."""
    return (
        column.decimal == "," and "," not in half_width(text) and read_number(text) != read_number(text, ",")
    )


def _days(value: Any, column: Column) -> float | None:
    if isinstance(value, date):
        return float(days_of(value))
    text = value if isinstance(value, str) else canonical_text(value) if _is_finite_number(value) else None
    days = read_date(text or "", column.day_first, column.first_year)
    return None if days is None else float(days)


def _level(value: Any, column: Column) -> float | None:
    if not isinstance(value, str | bool | date) and not _is_finite_number(value):
        return None
    text = canonical_text(value)
    if text is None:
        return math.nan
    code = column.codes.get(key_of(text, column.case_sensitive))
    if code is None:
        code = column.codes_by_normalized_key.get(normalized_key(text, column.case_sensitive))
    if code is None and "," in text:  # a file's 1,000 was read as a number
        code = column.codes.get(canonical_text(read_number(text, column.decimal)) or "")
    if code is None and _SURROGATE.search(text):  # An answer could not show it.
        return None
    if code is None:
        return math.nan if is_marker(text) and column.markers_are_missing else UNSEEN
    return code


def _is_finite_number(value: Any) -> bool:
    return not isinstance(value, bool | date) and abs(value) <= 1.7976931348623157e308


_PARSERS = {"numeric": _number, "date": _days, "categorical": _level}
_EXPECTED = {
    "numeric": "a finite number",
    "date": "a date such as 2024-01-05",
    "categorical": "text, a finite number or a boolean",
    "items": "a list of items or an object of counts",
}


def infer_column(cells: Cells, declared: ColumnType | None = None) -> InferredColumn:
    """Infer the column's type, unless it is declared, and parse its numbers or dates."""
    if isinstance(cells, pl.Series) and cells.dtype == pl.String:
        kind = infer_text_column(cells, declared)
        is_count = kind.type == "categorical" and not declared and _are_padded_counts(cells)
        return infer_text_column(cells, "numeric") if is_count else kind
    settled = declared or _type_of(cells)
    if settled == "numeric" and isinstance(cells, np.ndarray):
        return InferredColumn(settled, cells)
    if settled in ("categorical", "items"):
        return InferredColumn(settled)
    return InferredColumn(settled, parse_cells(cells, Column(name="", type=settled)))


def holds_items(cells: Cells) -> bool:
    """Whether `infer_column` would find items, where no type is declared."""
    is_text = isinstance(cells, pl.Series) and cells.dtype == pl.String
    return are_json_items(as_series(cells)) if is_text else is_nested(cells)


def _are_padded_counts(texts: pl.Series) -> bool:
    """Whether texts like 00 to 09 are counts, which unlike postcodes start at zero and leave few gaps."""
    if not re.fullmatch(_SHORT_NUMBER, str(texts.first(ignore_nulls=True))):
        return False
    values = [text for text in texts.unique().drop_nulls() if not is_marker(text)]
    if not all(re.fullmatch(_SHORT_NUMBER, text) for text in values):
        return False
    numbers = set(map(int, values))
    return len(numbers) == len(values) and numbers >= {0, 1, 2} and max(numbers) < 4 * len(numbers)


def _type_of(cells: Cells) -> ColumnType:
    if isinstance(cells, pl.Series) and not cells.dtype.is_numeric():
        return "date" if cells.dtype == pl.Date else "items" if cells.dtype.is_nested() else "categorical"
    if cells.dtype.is_integer() if isinstance(cells, pl.Series) else cells.dtype.kind == "i":
        ends: list[Any] = [cells.min(), cells.max()] if len(cells) else []
        if any(abs(int(end or 0)) >= LARGEST_EXACT for end in ends):
            return "categorical"
    return "numeric"


def parse_cells(cells: Cells, column: Column) -> Array:
    """Parse a whole column. The result may be the caller's own array, with any numeric dtype."""
    if column.type == "items":
        return Table({column.name: cells}).items(column.name, column.separator, column.missing).sizes
    return with_missing(_parse_cells(cells, column), cells, column)


def with_missing(values: Array, cells: Cells, column: Column) -> Array:
    """Put NaN among the `values` that were parsed from `cells`, for each of the column's `missing`."""
    if not column.missing or is_nested(cells):
        return values
    is_missing = np.isin(values, column.missing_codes)
    if len(unread := np.flatnonzero(np.isinf(values))):
        is_missing[unread] = np.isnan(parse_distinct(*distinct_cells(cells[unread]), column))
    return np.where(is_missing, np.nan, values)


def _parse_cells(cells: Cells, column: Column) -> Array:
    if not isinstance(cells, pl.Series):
        return cells if column.type == "numeric" else parse_distinct(*distinct_cells(cells), column)
    if cells.dtype.is_nested():
        return np.where(cells.is_null().to_numpy(), np.nan, UNREADABLE)
    if column.type == "numeric" and cells.dtype == pl.String:
        numbers = (texts := NumberColumn(cells)).values(column.decimal)
        if column.decimal == "," and "," not in texts.marks():  # Nothing here says what a point means.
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
    """Factorize the cells into distinct values and codes. Integers in a small range need no hashing."""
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
    """Fill `codes` (n_rows,) with `numbers - low`, and return whether all the numbers are whole.

    `is_seen` (n_codes,) marks the codes that occur. A null has the last code.
    """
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

    known, texts = column.indexes, (str(value) if type(value) is int else value for value in distinct)
    found = [known[text] if text in known else parsed(own) for text, own in zip(texts, distinct, strict=True)]
    return np.asarray(np.array(found)[codes])


def cell_error(cells: Cells, row: int, column: Column) -> Invalid:
    """Return the error for an unreadable cell. `row` counts from 0, and the message from 1."""
    value = python_value(cells[row])
    is_list = isinstance(value, pl.Series) and column.type != "items"
    return unreadable(value.to_list() if is_list else value, column, row + 1)


def refuse_unreadable(column: Column, cells: Cells, values: Array, rows: Array, declared: bool) -> None:
    """Raise if any of `values` is unreadable. They were parsed from `cells`, a table's `rows`."""
    if not len(bad := np.flatnonzero(np.isinf(values))):
        return
    first = [(int(rows[at]) + 1, python_value(cells[at])) for at in bad[:5].tolist()]
    row, value = first[0]
    if declared or column.type != "numeric" or not isinstance(value, str):
        raise unreadable(value, column, row)
    examples = ", ".join(f"{quoted(value)} in row {row}" for row, value in first)
    more = f" and {len(bad) - len(first):,} more" if len(bad) > len(first) else ""
    detail = (
        f"`{column.name}` holds numbers, except for {examples}{more}. Correct or empty those cells, "
        'or give the column "type": "categorical", or `ignore` it.'
    )
    raise Invalid("mixed_column", detail, field=column.name, row=row)

"""Ambiguous cells, such as 1,234 and 03/04/2024.

Only the whole file and its options can settle them, so they are rewritten here to read one way.
All other text stays as it was written, for a model's columns to interpret.
"""

import numpy as np
import polars as pl

from service.engine.files.dates import (
    FIRST_YEAR,
    date_of,
    first_year_of,
    orders_shown,
    read_both_orders,
    read_date,
    without_times,
)
from service.engine.files.inference import infer_text_column, likely_type
from service.engine.files.layout import named_frame
from service.engine.files.numbers import Mark, NumberColumn, read_numbers
from service.engine.files.settings import Reading, ReadOptions, Verbatim
from service.engine.jit import Array, in_threads
from service.errors import Invalid

_CODES = r"^\s*\d+(?:[,，] ?\d+){2,}\s*$"


def resolve_ambiguities(
    frame: pl.DataFrame, options: ReadOptions, reading: Reading, verbatim: Verbatim = lambda name: False
) -> tuple[pl.DataFrame, Reading]:
    columns = {cells.name: cells.alias("") for cells in frame.get_columns()}
    texts = [name for name, cells in columns.items() if cells.dtype == pl.String and not verbatim(name)]
    likely = dict(zip(texts, in_threads(lambda name: likely_type(columns[name]), texts), strict=True))
    numbers = [name for name in texts if likely[name] == "numeric"]
    seen = dict(zip(numbers, in_threads(lambda name: _marks_and_rows(columns[name]), numbers), strict=True))
    marks = set[Mark]().union(*(own for own, _ in seen.values()))
    if reading.format == "csv" and pl.Float64 in frame.dtypes:
        marks.add(".")
    decimal = options.decimal or (next(iter(marks)) if len(marks) == 1 else None)
    settled = in_threads(
        lambda name: _resolve_numbers(name, columns[name], *seen[name], decimal, reading), numbers
    )
    columns.update(zip(numbers, settled, strict=True))
    orders = set()
    for name in (name for name in texts if likely[name] == "date"):
        columns[name], order = _resolve_dates(name, columns[name], options.day_first, reading)
        orders |= order
    found = {"decimal": decimal, "day_first": orders.pop() if len(orders) == 1 else None}
    return named_frame(list(columns), list(columns.values())), reading.model_copy(update=found)


def _marks_and_rows(texts: pl.Series) -> tuple[set[Mark], Array]:
    """Return the decimal marks that the column shows, and the rows that are ambiguous without one."""
    column = NumberColumn(texts)
    return column.marks(), column.two_way_rows()


def _resolve_numbers(
    name: str, texts: pl.Series, own: set[Mark], rows: Array, decimal: Mark | None, reading: Reading
) -> pl.Series:
    unclear = texts.gather(rows).unique(maintain_order=True)
    unclear = unclear.filter(np.isfinite(read_numbers(unclear)))
    if unclear.is_empty():
        return texts
    # Beside a cell like 12,7,30 the commas part items, and are no decimal marks.
    if (own != {","} or texts.str.contains(_CODES).any()) and infer_text_column(texts).type != "numeric":
        return texts
    mark = next(iter(own)) if len(own) == 1 else decimal or (None if own else _usual_mark(texts, reading))
    if mark is None:
        row = int((texts == unclear[0]).arg_true()[0])
        detail = (
            f"{_cell(name, texts, row, reading)} may have a decimal mark or a thousands separator. "
            "Set `decimal` to `point` or `comma`."
        )
        raise Invalid("ambiguous_number", detail, field=name, row=row + 1)
    if mark == "." and not np.isinf(values := read_numbers(texts)).any():
        return pl.Series(values, nan_to_null=True)
    own_mark, other_mark = ("[.．]", "[,，]") if mark == "." else ("[,，]", "[.．]")
    padded = unclear.str.replace(rf"{own_mark}\d{{3}}", "${0}0")
    clear = padded.str.replace(rf"{other_mark}\d{{3}}", f"${{0}}{mark}0")
    return texts.clone().scatter(rows, texts.gather(rows).replace(unclear, clear))


def _usual_mark(texts: pl.Series, reading: Reading) -> Mark | None:
    """Assume a decimal point, unless the delimiter is one that files with decimal commas use."""
    if reading.delimiter == ";" or (
        reading.delimiter in ("\t", "|", " ") and texts.str.contains("[,，]").any()
    ):
        return None
    return "."


def _resolve_dates(
    name: str, texts: pl.Series, asked: bool | None, reading: Reading
) -> tuple[pl.Series, set[bool]]:
    """Return the column with no ambiguous date, and the values of `day_first` that it was read with."""
    days = without_times(texts)
    orders = orders_shown(days)
    unclear = [
        text for text in days.unique().drop_nulls() if read_date(text) is None and any(read_both_orders(text))
    ]
    if not unclear:
        return texts, orders
    if asked is not None:
        orders.add(asked)
    if len(orders) != 1:
        row = int(days.is_in(unclear).arg_true()[0])
        detail = f"{_cell(name, texts, row, reading)} may have the day or the month first. " + (
            "Other dates there contradict each other or `day_first`. Write them all as YYYY-MM-DD."
            if orders
            else "Set `day_first` to true or false, or write dates as YYYY-MM-DD."
        )
        raise Invalid("ambiguous_date", detail, field=name, row=row + 1)
    (day_first,) = orders
    # With some cells rewritten, the others might no longer show their century.
    first_year = first_year_of(days)
    rewritten = unclear if first_year == FIRST_YEAR else days.unique().drop_nulls()
    found = {text: read_date(text, day_first, first_year) for text in rewritten}
    clear = {text: date_of(day).isoformat() for text, day in found.items() if day is not None}
    return days.replace(clear).zip_with(days.is_in(list(clear)).fill_null(False), texts), orders


def _cell(name: str, texts: pl.Series, row: int, reading: Reading) -> str:
    return f"{texts[row]!r} in `{name}`, row {row + 1}{' below the header' if reading.header_line else ''},"

"""The cells that a user says stand for a null, such as -999."""

from collections.abc import Sequence

import polars as pl

from service.engine.files.inference import infer_text_column, with_plain_type
from service.engine.files.numbers import read_number


def with_nulls(cells: pl.Series, markers: Sequence[str]) -> pl.Series:
    """Turn the markers into nulls. A number matches in any form: -999 is also -999.0."""
    if cells.dtype.is_nested():
        return cells
    numbers = [number for marker in markers if (number := read_number(marker)) is not None]
    if (is_marker := cells.cast(pl.String).str.strip_chars().is_in(markers).fill_null(False)).any():
        cells = with_plain_type(cells.set(is_marker, None))
    if numbers and cells.dtype.is_numeric():
        return cells.set(cells.cast(pl.Float64).is_in(numbers).fill_null(False), None)
    if numbers and cells.dtype == pl.String and (kind := infer_text_column(cells)).type == "numeric":
        return cells.set(pl.Series(kind.values).is_in(numbers), None)
    return cells


def markers_met(before: pl.Series, after: pl.Series, markers: list[str]) -> list[str]:
    """Return those of the markers that `with_nulls` found in a column."""
    if after.null_count() == before.null_count():
        return []
    emptied = before.filter(after.is_null()).drop_nulls().unique()
    # A cell such as -1.000 may read as a marker only among the column's other cells.
    return [marker for marker in markers if with_nulls(emptied, [marker]).has_nulls()] or markers

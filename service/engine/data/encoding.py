"""Records and tables as the rows that trees read, and the way back."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from service.engine.compiled import Array, in_threads
from service.engine.data.column import Column
from service.engine.data.frames import Table, each, no_such_column
from service.engine.data.notice import near_spelling
from service.engine.data.table import cell_error, parse_cells
from service.engine.data.values import parse
from service.engine.files.dates import date_of
from service.engine.files.kinds import LARGEST_EXACT
from service.errors import Invalid

_BLOCK = 16_384


class RecordEncoder:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._inputs = [
            (column.name, None if column.type == "numeric" else column.indexes, column) for column in columns
        ]
        self._required = [(index, column) for index, column in enumerate(columns) if column.required]

    def encode(self, record: Mapping[str, Any], absent: Literal["error", "missing"] = "error") -> list[float]:
        """Plain numbers and known levels skip `parse`, which would give the same."""
        row = []
        for name, known, column in self._inputs:
            value = record.get(name)
            kind = type(value)
            if known is None:
                if (kind is float or kind is int) and -1e300 < value < 1e300:  # type: ignore[operator]
                    row.append(value + 0.0)  # type: ignore[operator]
                    continue
            elif kind is str and value in known:
                row.append(known[value])
                continue
            if absent == "error" and name not in record:
                raise self._absent(record)
            row.append(parse(value, column))
        for index, column in self._required:
            if math.isnan(row[index]):
                raise _null_in_required(column)
        return row

    def _absent(self, record: Mapping[str, Any]) -> Invalid:
        names = dict.fromkeys(column.name for column in self._columns)
        first, *others = (name for name in names if name not in record)
        near = near_spelling(first, (key for key in record if key not in names))
        detail = f"The record has no `{first}`" + (f", but it has `{near}`." if near else ".")
        if others:
            detail += " It also lacks " + ", ".join(f"`{name}`" for name in others[:20])
            detail += f" and {len(others) - 20} more." if len(others) > 20 else "."
        detail += ' Send every input, null if it is unknown, or set "absent": "missing".'
        return Invalid("missing_feature", detail, field=first)


def _null_in_required(column: Column, row: int | None = None) -> Invalid:
    detail = f"`{column.name}` is required, so it needs a value" + (f" in row {row}." if row else ".")
    return Invalid("required_feature", detail, field=column.name, row=row)


def encode_table(columns: Sequence[Column], frame: Any, errors: dict[int, Invalid] | None = None) -> Array:
    """In Fortran order. Given `errors`, a bad row is NaN, and its first fault goes there by position."""
    table = Table(frame)
    matrix = stack(parse_columns(columns, table), np.arange(table.height))
    suspects = each(lambda index: _faults(matrix[:, index], columns[index]), range(len(columns)), len(matrix))
    for index, rows in enumerate(suspects):
        column = columns[index]
        cells = table[column.name] if len(rows) else np.empty(0)
        for row in rows.tolist():
            error = (
                _null_in_required(column, row + 1)
                if np.isnan(matrix[row, index])
                else cell_error(cells, row, column)
            )
            if errors is None:
                raise error
            errors.setdefault(row, error)
    if errors:
        matrix[list(errors)] = np.nan
    return matrix


def _faults(values: Array, column: Column) -> Array:
    return np.flatnonzero(~np.isfinite(values) if column.required else np.isinf(values))


def parse_columns(columns: Sequence[Column], table: Table) -> list[Array]:
    names = {column.name for column in columns}
    if absent := names.difference(table.names):
        first = next(column.name for column in columns if column.name in absent)
        raise no_such_column(first, table.names, inputs=names)
    return each(lambda column: parse_cells(table[column.name], column), columns, table.height)


def stack(sources: Sequence[Array], rows: Array) -> Array:
    """These ascending rows of each source, as a matrix's columns.

    Sources are often views of one row-major matrix. Going block by block reads it from memory only once.
    """
    matrix = np.empty((len(rows), len(sources)), order="F")

    def copy(start: int) -> None:
        block = slice(start, start + _BLOCK)
        for index, source in enumerate(sources):
            matrix[block, index] = source[block if len(source) == len(rows) else rows[block]]

    in_threads(copy, range(0, len(rows), _BLOCK))
    return matrix


def decode(column: Column, value: float) -> int | float | str | None:
    """What a user would write. None for a missing value, and for an unseen level, whose text is not kept."""
    if math.isnan(value):
        return None
    if column.type == "categorical":
        return column.levels[int(value)] if value >= 0 else None
    if column.type == "date":
        return date_of(value).isoformat()
    return int(value) if value % 1 == 0 and abs(value) < LARGEST_EXACT else float(value)

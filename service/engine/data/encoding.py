"""Encode records and tables as the float rows that trees read, and decode single values."""

import math
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Literal

import msgspec
import numpy as np

from service.engine.data.column import Column
from service.engine.data.frames import Table, map_columns, require_columns
from service.engine.data.notice import near_spelling
from service.engine.data.parsing import UNSEEN, cell_error, parse, parse_cells
from service.engine.files.dates import date_of
from service.engine.files.inference import LARGEST_EXACT
from service.engine.jit import Array, in_threads
from service.errors import Invalid

Absent = Literal["error", "missing"]

_BLOCK = 16_384
_NUMBERS = list[float | None]


class _Codes(dict[Any, float]):
    """A column's codes by value. Only a value that is not a level's exact text is parsed."""

    def __init__(self, column: Column) -> None:
        super().__init__(column.indexes)
        self[None], self._column = math.nan, column

    def __missing__(self, value: Any) -> float:
        return parse(value, self._column)


def _getter(columns: Sequence[Column]) -> Callable[[Mapping[str, Any]], tuple[Any, ...]]:
    """Return a function that gives a record's cells. The optional columns must be the last."""
    needed = [column.name for column in columns if not column.optional]
    optional = [column.name for column in columns[len(needed) :]]
    get = itemgetter(*needed) if len(needed) > 1 else lambda record: tuple(record[name] for name in needed)
    return (lambda record: (*get(record), *map(record.get, optional))) if optional else get


class RecordEncoder:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._inputs = [
            (column.name, None if column.type == "numeric" else column.indexes, column) for column in columns
        ]
        self._required = [(index, column) for index, column in enumerate(columns) if column.required]
        self.names = [column.name for column in columns]
        self._cells = _getter(columns)
        self._named = [
            (index, _Codes(column)) for index, column in enumerate(columns) if column.type != "numeric"
        ]

    def encode_all(
        self, records: Sequence[Mapping[str, Any]], absent: Absent = "error"
    ) -> tuple[Array, dict[int, Invalid]]:
        """Encode the records that can be read, and return the errors of the others by position."""
        try:
            return self._plain_rows(records), {}
        except (KeyError, TypeError, ValueError, Invalid):
            rows, errors = [], {}
        for place, record in enumerate(records):
            try:
                rows.append(self.encode(record, absent))
            except Invalid as error:
                errors[place] = error
        return np.array(rows, float).reshape(len(rows), len(self._columns)), errors

    def _plain_rows(self, records: Sequence[Mapping[str, Any]]) -> Array:
        """Encode as `encode` does, but with no Python step for each value. Any unusual value raises."""
        cells: list[Any] = []
        width = len(self._columns)
        for record in records:
            if type(record) is not dict:  # Another mapping may make up a value that it lacks.
                raise TypeError
            cells += self._cells(record)
        for index, codes in self._named:
            cells[index::width] = map(codes.__getitem__, cells[index::width])
        rows = np.fromiter(msgspec.convert(cells, _NUMBERS), float, len(cells)).reshape(-1, width)
        if np.count_nonzero(np.isinf(rows)) or any(np.isnan(rows[:, at]).any() for at, _ in self._required):
            raise ValueError
        return rows

    def encode(self, record: Mapping[str, Any], absent: Absent = "error") -> list[float]:
        """Encode one record. Plain numbers and known levels skip `parse`, which would give the same."""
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
            if absent == "error" and name not in record and not column.optional:
                raise self._absent(record)
            try:
                row.append(parse(value, column))
            except Invalid:
                if not column.optional:
                    raise
                row.append(math.nan)
        for index, column in self._required:
            if math.isnan(row[index]):
                raise _null_in_required(column)
        return row

    def _absent(self, record: Mapping[str, Any]) -> Invalid:
        names = dict.fromkeys(column.name for column in self._columns if not column.optional)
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
    """Return a Fortran-ordered matrix. Given `errors`, a bad row is NaN and its first error goes there."""
    table = Table(frame)
    matrix = stack(parse_columns(columns, table), np.arange(table.height))
    suspects = map_columns(
        lambda index: _faults(matrix[:, index], columns[index]), range(len(columns)), len(matrix)
    )
    for index, rows in enumerate(suspects):
        column = columns[index]
        cells = table[column.name] if len(rows) else np.empty(0)
        for row in rows.tolist():
            is_null = np.isnan(matrix[row, index])
            error = _null_in_required(column, row + 1) if is_null else cell_error(cells, row, column)
            if errors is None:
                raise error
            errors.setdefault(row, error)
    if errors:
        matrix[list(errors)] = np.nan
    return matrix


def encode_readable(columns: Sequence[Column], frame: Any) -> tuple[Array, dict[int, Invalid]]:
    """Encode the rows that can be read, and return the errors of the others by position."""
    errors: dict[int, Invalid] = {}
    matrix = encode_table(columns, frame, errors)
    return np.delete(matrix, list(errors), axis=0) if errors else matrix, errors


def _faults(values: Array, column: Column) -> Array:
    return np.flatnonzero(~np.isfinite(values) if column.required else np.isinf(values))


def parse_columns(columns: Sequence[Column], table: Table) -> list[Array]:
    require_fields(columns, table.names)
    return map_columns(lambda column: _parse_column(column, table), columns, table.height)


def require_fields(columns: Sequence[Column], names: Sequence[str]) -> None:
    """Raise unless a table with these column names has all the columns that are not optional."""
    needed = [(None, column.name) for column in columns if not column.optional]
    require_columns(needed, names, {column.name for column in columns})


def _parse_column(column: Column, table: Table) -> Array:
    if not column.optional:
        return parse_cells(table[column.name], column)
    try:
        values = parse_cells(table[column.name], column)
    except Invalid:
        return np.full(table.height, np.nan)
    return np.where(np.isinf(values), np.nan, values)


def stack(sources: Sequence[Array], rows: Array) -> Array:
    """Copy these ascending rows of each source into the columns of a matrix.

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
    """Return the value as a user would write it, or None if it is missing or an unseen level."""
    if math.isnan(value):
        return None
    if column.type == "categorical":
        return column.levels[int(value)] if value >= 0 else None
    if column.type == "date":
        return date_of(value).isoformat()
    return int(value) if value % 1 == 0 and abs(value) < LARGEST_EXACT else float(value)


def value_as_read(column: Column, value: float, record: Mapping[str, Any]) -> int | float | str | None:
    """Return a record's value as the model read it. An unseen level's text comes from the record."""
    is_new = value == UNSEEN and column.type == "categorical"
    return str(record[column.name]) if is_new else decode(column, value)

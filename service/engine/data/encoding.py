"""Encode tables as the float rows that trees read, and decode single values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from service.engine.data.column import Column, named_fields
from service.engine.data.frames import Table, map_columns, require_columns
from service.engine.data.items import Items, read_items
from service.engine.data.parsing import UNSEEN, cell_error, parse_cells
from service.engine.data.records import null_in_required
from service.engine.data.sparse import UNREAD, ItemColumn, Rows, SparseRows, dense_part
from service.engine.files.dates import date_of
from service.engine.files.inference import LARGEST_EXACT
from service.engine.jit import Array, in_threads
from service.errors import Invalid

_BLOCK = 16_384


def encode_table(columns: Sequence[Column], frame: Any, errors: dict[int, Invalid] | None = None) -> Rows:
    """Return the encoded rows, which are dense and in Fortran order unless a column has items.

    Given `errors`, a bad row is NaN and its first error goes there.
    """
    table = Table(frame)
    values = encode_rows(columns, table, np.arange(table.height))
    fields, matrix = named_fields(columns), dense_part(values)
    suspects = map_columns(lambda at: _faults(matrix[:, at], fields[at]), range(len(fields)), len(matrix))
    for index, rows in enumerate(suspects):
        column = fields[index]
        cells = table[column.name] if len(rows) else np.empty(0)
        for row in rows.tolist():
            is_null = np.isnan(matrix[row, index])
            error = null_in_required(column, row + 1) if is_null else cell_error(cells, row, column)
            if errors is None:
                raise error
            errors.setdefault(row, error)
    if errors:
        matrix[list(errors)] = np.nan
        for own in values.items if isinstance(values, SparseRows) else ():
            own.cells.spans[list(errors)] = 0
    return values


def encode_readable(columns: Sequence[Column], frame: Any) -> tuple[Rows, dict[int, Invalid]]:
    """Encode the rows that can be read, and return the errors of the others by position."""
    errors: dict[int, Invalid] = {}
    values = encode_table(columns, frame, errors)
    return values[np.delete(np.arange(len(values)), list(errors))] if errors else values, errors


def encode_rows(
    columns: Sequence[Column], table: Table, rows: Array, items: Mapping[int, Items] | None = None
) -> Rows:
    """Encode ascending `rows`, and leave an unreadable cell infinite. `items` spares `items_by_source`."""
    require_fields(columns, table.names)
    found = items_by_source(columns, table) if items is None else items
    places = [at for at, column in enumerate(columns) if column.source is None]

    def parsed(at: int) -> Array:
        return found[at].sizes if at in found else parse_column(columns[at], table)

    dense = stack(map_columns(parsed, places, table.height), rows)
    if not found:
        return dense
    sources = tuple(_item_column(columns, at, own.take(rows)) for at, own in found.items())
    are_first = places[-1] == len(places) - 1
    return SparseRows(dense, sources, len(columns), None if are_first else np.array(places))


def items_by_source(columns: Sequence[Column], table: Table) -> dict[int, Items]:
    """Read each column of items whole, and key it by its place among the columns."""
    return {at: _parse_items(column, table) for at, column in enumerate(columns) if column.type == "items"}


def _parse_items(column: Column, table: Table) -> Items:
    try:
        items = table.items(column.name, column.separator, column.missing)
    except Invalid:
        if not column.optional:
            raise
        return read_items(
            column.name, pl.Series(dtype=pl.List(pl.String)).extend_constant(None, table.height), None
        )
    if column.optional:
        items.sizes[np.isinf(items.sizes)] = np.nan
    return items


def _item_column(columns: Sequence[Column], source: int, items: Items) -> ItemColumn:
    """Every item of the table keeps its entries. One that it lacks gets a further id."""
    places = {own.item or "": at for at, own in enumerate(columns) if own.source == columns[source].name}
    ids = items.ids_of(list(places)).copy()
    lacking = np.flatnonzero(ids < 0)
    ids[lacking] = len(items.names) + np.arange(len(lacking))
    features = np.full(len(items.names) + len(lacking), UNREAD, np.int32)
    features[ids] = list(places.values())
    return ItemColumn(source, items.cells, features)


def faulty_rows(columns: Sequence[Column], values: Rows) -> Array:
    """Mark the rows that have an unreadable cell, or a null in a required column."""
    is_faulty = np.zeros(len(values), bool)
    for column, own in zip(named_fields(columns), dense_part(values).T, strict=True):
        is_faulty[_faults(own, column)] = True
    return is_faulty


def _faults(values: Array, column: Column) -> Array:
    return np.flatnonzero(~np.isfinite(values) if column.required else np.isinf(values))


def parse_columns(columns: Sequence[Column], table: Table) -> list[Array]:
    """Parse columns that a table has by name. `encode_rows` also takes the columns of single items."""
    require_fields(columns, table.names)
    return map_columns(lambda column: parse_column(column, table), columns, table.height)


def require_fields(columns: Sequence[Column], names: Sequence[str]) -> None:
    """Raise unless a table with these column names has all the columns that are not optional."""
    fields = named_fields(columns)
    needed = [(None, column.name) for column in fields if not column.optional]
    require_columns(needed, names, {column.name for column in fields})


def parse_column(column: Column, table: Table) -> Array:
    try:
        if column.type == "categorical" and (coded := table.dictionary(column.name)):
            values = parse_cells(coded.values, column).take(coded.codes)
        else:
            values = parse_cells(table[column.name], column)
    except Invalid:
        if not column.optional:
            raise
        return np.full(table.height, np.nan)
    return np.where(np.isinf(values), np.nan, values) if column.optional else values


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

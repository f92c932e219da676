"""Encode records, one or a few at a time, as the float rows that trees read."""

import math
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Literal

import msgspec
import numpy as np

from service.engine.data.column import Column, named_fields
from service.engine.data.notice import near_spelling
from service.engine.data.parsing import parse, parse_items
from service.engine.jit import Array
from service.errors import Invalid

Absent = Literal["error", "missing"]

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


class _ItemWriter:
    """Writes a cell's items into their columns of a row, in a time that follows the cell and not the row."""

    def __init__(self, source: int, columns: Sequence[Column]) -> None:
        self.source, self.column = source, columns[source]
        self._places = {own.item: at for at, own in enumerate(columns) if own.source == self.column.name}
        self._all = np.array([source, *self._places.values()])

    def write(self, cell: Any, row: Array) -> None:
        """`row` starts with zeros in the items' columns."""
        if (counts := parse_items(cell, self.column)) is None:
            row[self._all] = math.nan
            return
        places, values = self._places, row.data
        values[self.source] = len(counts)
        for item in places.keys() & counts.keys():
            values[places[item]] = counts[item]  # type: ignore[index,call-overload]


class RecordEncoder:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._width, self._columns = len(columns), named_fields(columns)
        self.names = [column.name for column in self._columns]
        self._required = [(at, column) for at, column in enumerate(columns) if column.required]
        self._writers = [_ItemWriter(at, columns) for at, own in enumerate(columns) if own.type == "items"]
        places = [at for at, own in enumerate(columns) if own.source is None and own.type != "items"]
        self._places, plain = np.array(places, np.intp), [columns[at] for at in places]
        self._inputs = [(own.name, None if own.type == "numeric" else own.indexes, own) for own in plain]
        self._cells = _getter(plain)
        self._named = [(at, _Codes(column)) for at, column in enumerate(plain) if column.type != "numeric"]
        self._missing = [(at, own.missing_codes) for at, own in enumerate(plain) if own.missing_codes]

    def encode_all(
        self, records: Sequence[Mapping[str, Any]], absent: Absent = "error"
    ) -> tuple[Array, dict[int, Invalid]]:
        """Encode the records that can be read, and return the errors of the others by position."""
        try:
            return self._plain_rows(records, absent), {}
        except (KeyError, TypeError, ValueError, Invalid):
            rows, errors = [], {}
        for place, record in enumerate(records):
            try:
                rows.append(self._row(record, absent))
            except Invalid as error:
                errors[place] = error
        return np.array(rows, float).reshape(len(rows), self._width), errors

    def encode(self, record: Mapping[str, Any], absent: Absent = "error") -> list[float]:
        row = self._row(record, absent)
        return row if isinstance(row, list) else row.tolist()

    def _plain_rows(self, records: Sequence[Mapping[str, Any]], absent: Absent) -> Array:
        """Encode as `encode` does, but with no Python step for each value. Any unusual value raises."""
        cells: list[Any] = []
        width = len(self._inputs)
        for record in records:
            if type(record) is not dict:  # Another mapping may make up a value that it lacks.
                raise TypeError
            cells += self._cells(record)
        for index, codes in self._named:
            cells[index::width] = map(codes.__getitem__, cells[index::width])
        rows = np.fromiter(msgspec.convert(cells, _NUMBERS), float, len(cells)).reshape(len(records), width)
        if np.count_nonzero(np.isinf(rows)):
            raise ValueError
        for index, markers in self._missing:
            for marker in markers:
                rows[rows[:, index] == marker, index] = math.nan
        if self._writers:
            rows = self._with_items(rows, records, absent)
        if any(np.isnan(rows[:, at]).any() for at, _ in self._required):
            raise ValueError
        return rows

    def _row(self, record: Mapping[str, Any], absent: Absent) -> list[float] | Array:
        """Plain numbers and known levels skip `parse`, which would give the same."""
        plain = []
        for name, known, column in self._inputs:
            value = record.get(name)
            kind = type(value)
            if known is None:
                if (kind is float or kind is int) and -1e300 < value < 1e300:  # type: ignore[operator]
                    plain.append(value + 0.0)  # type: ignore[operator]
                    continue
            elif kind is str and value in known:
                plain.append(known[value])
                continue
            if absent == "error" and name not in record and not column.optional:
                raise self._absent(record)
            try:
                plain.append(parse(value, column))
            except Invalid:
                if not column.optional:
                    raise
                plain.append(math.nan)
        for index, markers in self._missing:
            if plain[index] in markers:
                plain[index] = math.nan
        row = self._with_items(np.array([plain]), [record], absent)[0] if self._writers else plain
        for index, column in self._required:
            if math.isnan(row[index]):
                raise null_in_required(column)
        return row

    def _with_items(self, plain: Array, records: Sequence[Mapping[str, Any]], absent: Absent) -> Array:
        rows = np.zeros((len(records), self._width))
        rows[:, self._places] = plain
        for writer in self._writers:
            column = writer.column
            for at, record in enumerate(records):
                if absent == "error" and column.name not in record and not column.optional:
                    raise self._absent(record)
                try:
                    writer.write(record.get(column.name), rows[at])
                except Invalid:
                    if not column.optional:
                        raise
                    writer.write(None, rows[at])
        return rows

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


def null_in_required(column: Column, row: int | None = None) -> Invalid:
    detail = f"`{column.name}` is required, so it needs a value" + (f" in row {row}." if row else ".")
    return Invalid("required_feature", detail, field=column.name, row=row)

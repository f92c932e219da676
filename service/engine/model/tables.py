"""From a caller's table to a model's outputs, by the quickest reading that the kind of table allows."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from service.engine.data.column import Column
from service.engine.data.encoding import encode_table, parse_column, require_fields
from service.engine.data.frames import Table, few_records, is_matrix, map_columns, map_rows, positional_names
from service.engine.data.numbered_levels import NumberedLevels, numbered_levels
from service.engine.data.records import RecordEncoder
from service.engine.jit import Array
from service.engine.tree.predictor import Predictor


class TableReader:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns, self._encoder = columns, RecordEncoder(columns)
        self._has_items = any(column.type == "items" for column in columns)
        self._required = [column.required for column in columns]
        self._is_plain = [column.type == "numeric" and not column.missing for column in columns]
        self._numbered = cache(lambda at: numbered_levels(columns[at]))

    def outputs(self, predictor: Predictor, frame: Any) -> Array:
        if is_matrix(frame) and frame.shape[1] == self._matrix_width and not np.isinf(frame).any():
            return map_rows(predictor.outputs, frame)
        if records := few_records(frame, self._encoder.names):
            rows, errors = self._encoder.encode_all(records)
            if not errors:
                return predictor.outputs(rows)
        if not self._has_items and (outputs := self._in_place(predictor, Table(frame))) is not None:
            return outputs
        # If a cell is at fault, `encode_table` raises the error that names it.
        return predictor.outputs(encode_table(self._columns, frame))

    @cached_property
    def _matrix_width(self) -> int | None:
        """The number of inputs, if the trees can read a matrix of numbers as it stands."""
        width, needs_no_parsing = len(self._columns), all(self._is_plain) and not any(self._required)
        return width if needs_no_parsing and self._encoder.names == positional_names(width) else None

    def _in_place(self, predictor: Predictor, table: Table) -> Array | None:
        """Predict with no copy of the columns that hold numbers. Return None if a cell is at fault."""
        require_fields(self._columns, table.names)
        numbered: dict[int, NumberedLevels] = {}

        def read(at: int) -> Array:
            column = self._columns[at]
            if (numbers := table.numbers(column.name)) is not None:
                if self._is_plain[at]:
                    return numbers
                if levels := self._numbered(at):
                    numbered[at] = levels
                    return numbers
            return parse_column(column, table)

        arrays = map_columns(read, range(len(self._columns)), table.height)
        return predictor.column_outputs(arrays, self._required, numbered)

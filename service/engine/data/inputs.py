"""The inputs of a new model: their types, and what the training rows show of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from service.engine.compiled import Array
from service.engine.data.checks import check_column, check_order, declared_type
from service.engine.data.column import Column
from service.engine.data.frames import Cells, take
from service.engine.data.guards import doubts_about, reason_to_leave_out
from service.engine.data.levels import count_levels, key_of, spelling
from service.engine.data.notice import Notice
from service.engine.data.statistics import describe_levels, describe_numbers
from service.engine.data.table import distinct_cells, kind_of, parse_distinct, refuse_strays
from service.engine.data.values import parse
from service.engine.options import ColumnOptions


@dataclass(frozen=True, eq=False)
class Input:
    """`cells` and `values` are those of the rows that count, training and validation alike."""

    fields: dict[str, Any]  # of its `Column`
    cells: Cells
    values: Array
    declared: bool
    notices: list[Notice] = field(default_factory=list)

    def check(self, rows: Array) -> None:
        column = Column(name=self.fields["name"], type=self.fields["type"])
        refuse_strays(column, self.cells, self.values, rows, self.declared)


def read_input(name: str, cells: Cells, asked: ColumnOptions, training: Array) -> Input | Notice:
    """The input, or why the column is none. `training` has the training rows' positions among the cells."""
    declared = declared_type(asked)
    kind = kind_of(cells, declared)
    if not declared and (reason := reason_to_leave_out(name, cells, kind)):
        return reason
    check_column(name, asked, kind.type)
    fields = {option: getattr(asked, option) for option in asked.model_fields_set}
    fields |= {"name": name, "type": kind.type, "decimal": kind.decimal, "day_first": kind.day_first}
    if asked.special:
        fields["special"] = sorted(set(asked.special))
    if kind.values is not None:
        return Input(fields, cells, kind.values, bool(declared))
    distinct, codes = distinct_cells(cells)
    counts = np.bincount(take(codes, training), minlength=len(distinct)).tolist()
    seen, notices = count_levels(name, distinct, counts, asked.case_sensitive)
    fields["levels"] = list(seen) if asked.order is None else [spelling(level) for level in asked.order]
    column = Column(**fields)
    if asked.order is not None:
        check_order(column, seen)
    if notices or asked.order is not None:
        fields["variants"] = _variants(column, compress(distinct, counts))
    return Input(fields, cells, parse_distinct(distinct, codes, column), bool(declared), notices)


def _variants(column: Column, values: Iterable[Any]) -> dict[str, str]:
    keys = [key_of(level, column.case_sensitive) for level in column.levels]
    texts = sorted(
        {key_of(text, column.case_sensitive) for text in map(spelling, values) if text} - set(keys)
    )
    return {text: keys[int(code)] for text in texts if (code := parse(text, column)) >= 0}


def describe(source: Input, training_values: Array, rows: Array) -> tuple[Column, list[Notice]]:
    fields = source.fields
    if fields["type"] == "categorical":
        source.check(rows)
        return Column(**fields, **describe_levels(training_values, len(fields["levels"]))), source.notices
    figures = describe_numbers(training_values, fields.get("special", []))
    if figures.get("low") == -np.inf or figures.get("high") == np.inf:
        source.check(rows)
    column = Column(**fields, **figures)
    return column, doubts_about(column, training_values)

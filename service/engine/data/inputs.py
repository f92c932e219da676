"""The inputs of a new model: their types, and what the training rows show of them."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from service.engine.data.categories import canonical_text, count_levels, key_of
from service.engine.data.checks import NO_OPTIONS, check_column, check_order, declared_type, is_asked_for
from service.engine.data.column import Column
from service.engine.data.exclusions import reason_to_leave_out
from service.engine.data.frames import Cells, as_series, take
from service.engine.data.notice import Notice, listed
from service.engine.data.parsing import (
    distinct_cells,
    infer_column,
    parse,
    parse_distinct,
    refuse_unparseable,
)
from service.engine.data.statistics import describe_levels, describe_numbers
from service.engine.files.cells import systematic_sample
from service.engine.files.dates import first_year_of
from service.engine.jit import Array
from service.engine.options import TrainOptions

_CODE = re.compile(r"-[1-9]|-?9{2,}[0-9]?")


@dataclass(frozen=True, eq=False)
class Input:
    """`cells` and `values` are those of the rows that count, training and validation alike."""

    fields: dict[str, Any]  # of its `Column`
    cells: Cells
    values: Array
    declared: bool
    distinct: list[Any] | None = None  # of a category, whose `values` are positions here until it has levels
    notices: list[Notice] = field(default_factory=list)

    def check(self, rows: Array) -> None:
        column = Column(name=self.fields["name"], type=self.fields["type"])
        refuse_unparseable(column, self.cells, self.values, rows, self.declared)


def read_input(name: str, cells: Cells, options: TrainOptions) -> Input | Notice:
    """The input, or why the column is none."""
    asked = options.columns.get(name, NO_OPTIONS)
    declared = declared_type(asked)
    kind = infer_column(cells, declared)
    if not is_asked_for(name, options) and (reason := reason_to_leave_out(name, cells, kind)):
        return reason
    check_column(name, asked, kind.type)
    fields = {option: getattr(asked, option) for option in asked.model_fields_set}
    fields |= {"name": name, "type": kind.type, "decimal": kind.decimal, "day_first": kind.day_first}
    if asked.special:
        fields["special"] = sorted(set(asked.special))
    if kind.type == "date" and (texts := as_series(cells)).dtype == pl.String:
        fields["first_year"] = first_year_of(texts)
    if kind.values is not None:
        return Input(fields, cells, kind.values, bool(declared))
    distinct, codes = distinct_cells(cells)
    return Input(fields, cells, codes, bool(declared), distinct)


def with_levels(source: Input, training: Array) -> Input:
    """A category gets the levels of the training rows, whose positions among the cells are `training`."""
    if source.distinct is None:
        return source
    asked, distinct = Column(**source.fields), source.distinct
    counts = np.bincount(take(source.values, training), minlength=len(distinct)).tolist()
    seen, notices = count_levels(asked.name, distinct, counts, asked.case_sensitive)
    levels = list(seen) if asked.order is None else [canonical_text(level) or "" for level in asked.order]
    fields: dict[str, Any] = source.fields | {"levels": levels, "variants": _unpadded(levels)}
    column = Column(**fields)
    if asked.order is not None:
        check_order(column, seen)
    if notices or asked.order is not None:
        fields["variants"] |= _variants(column, compress(distinct, counts))
    values = parse_distinct(distinct, source.values, column)
    return Input(fields, source.cells, values, source.declared, notices=notices)


def _unpadded(levels: list[str]) -> dict[str, str]:
    """A caller that holds the code `09` as a number sends 9. That finds it, unless another level is 9 too."""
    if not any(level.startswith("0") for level in levels):
        return {}
    numbers = {level: level.lstrip("0") or "0" for level in levels if level.isascii() and level.isdigit()}
    n_alike = Counter(numbers.values())
    return {number: level for level, number in numbers.items() if number != level and n_alike[number] == 1}


def _variants(column: Column, values: Iterable[Any]) -> dict[str, str]:
    keys = [key_of(level, column.case_sensitive) for level in column.levels]
    texts = sorted(
        {key_of(text, column.case_sensitive) for text in map(canonical_text, values) if text} - set(keys)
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


def doubts_about(column: Column, values: Array) -> list[Notice]:
    """Numbers that are probably not quantities."""
    if column.type != "numeric" or column.low is None or column.high is None:
        return []
    name = column.name
    if (_is_code(column.low) or _is_code(column.high)) and (codes := _probable_codes(values, column.special)):
        detail = (
            f"`{name}` has {listed(codes)} apart from its other values. "
            "If that is a code and no quantity, list it under `special`."
        )
        return [Notice(code="probable_special", feature=name, detail=detail)]
    return []


def _is_code(value: float) -> bool:
    return value % 1 == 0 and bool(_CODE.fullmatch(f"{value:.0f}"))


def _probable_codes(values: Array, declared: list[float]) -> list[int]:
    """Repeated values such as -1 or 9999, at either end, that lie well off the rest."""
    sample = values[systematic_sample(len(values), 16_384)]
    distinct, counts = np.unique(sample[~np.isnan(sample) & ~np.isin(sample, declared)], return_counts=True)
    first, last = 0, len(distinct) - 1
    while first < last and distinct[first] < 0 and _is_code(distinct[first]):
        first += 1
    while first < last and distinct[last] > 0 and _is_code(distinct[last]):
        last -= 1
    if last - first < 4:
        return []
    low, high = float(distinct[first]), float(distinct[last])
    ends = [*range(first), *range(last + 1, len(distinct))]
    codes = [int(distinct[end]) for end in ends if counts[end] > 1]
    lone_negative = low >= 0 and (first == 1 or high > 20)
    return [
        code for code in codes if (code < 0 and lone_negative) or max(low - code, code - high) > high - low
    ]

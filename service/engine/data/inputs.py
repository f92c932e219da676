"""The inputs of a new model: their types, levels and statistics, and warnings about their values."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from service.engine.data.categories import canonical_text, count_levels, key_of
from service.engine.data.checks import (
    NO_OPTIONS,
    check_column,
    check_order,
    declared_type,
    is_asked_for,
    not_single,
)
from service.engine.data.column import Column
from service.engine.data.exclusions import reason_to_leave_out
from service.engine.data.frames import Cells, Table, as_series, is_nested, take
from service.engine.data.item_statistics import cell_hashes
from service.engine.data.items import Items
from service.engine.data.notice import Notice, listed
from service.engine.data.parsing import (
    cell_error,
    distinct_cells,
    infer_column,
    parse,
    parse_distinct,
    refuse_unreadable,
    with_missing,
)
from service.engine.data.statistics import describe_levels, describe_numbers
from service.engine.files.dates import first_year_of
from service.engine.files.inference import InferredColumn
from service.engine.files.markers import with_nulls
from service.engine.jit import Array
from service.engine.options import ColumnOptions, TrainOptions
from service.engine.sampling import systematic_sample

_CODE = re.compile(r"-[1-9]|-?9{2,}[0-9]?")


@dataclass(frozen=True, eq=False)
class RawInput:
    """An input before it is a `Column`. `cells` and `values` cover the training and validation rows."""

    fields: dict[str, Any]  # those of its `Column` that are known so far
    cells: Cells
    values: Array
    declared: bool
    distinct: list[Any] | None = None  # A category's `values` index this list until it has levels.
    notices: list[Notice] = field(default_factory=list)
    items: Items | None = None  # Unlike `cells` and `values`, these cover all the table's rows.

    def check(self, rows: Array) -> None:
        column = Column(name=self.fields["name"], type=self.fields["type"])
        refuse_unreadable(column, self.cells, self.values, rows, self.declared)

    def keys(self, rows: Array) -> Array:
        """Return a number for each of the table's `rows` that it covers, equal for equal cells."""
        return self.values if self.items is None else cell_hashes(self.items.take(rows).cells, self.values)


def read_input(name: str, table: Table, rows: Array, options: TrainOptions) -> RawInput | Notice:
    """Parse these rows of a column as an input, or return a notice of why it is left out."""
    asked = options.columns.get(name, NO_OPTIONS)
    declared = declared_type(asked)
    if table.is_sparse(name) or is_nested(whole := table[name]):
        if asked.type not in (None, "items"):
            raise not_single(name, f"columns.{name}.type", f"`{asked.type}`")
        return _items_input(name, table if table.is_sparse(name) else Table({name: whole}), rows, asked)
    parsed = infer_column(cells := without_markers(take(whole, rows), asked), declared)
    if parsed.type == "items":
        return _items_input(name, table, rows, asked)
    if not is_asked_for(name, options) and (reason := reason_to_leave_out(name, cells, parsed)):
        return reason
    return raw_input(name, cells, parsed, asked)


def without_markers(cells: Cells, asked: ColumnOptions) -> Cells:
    """Empty the cells that are `missing`, so that they have no say in the column's type."""
    return with_nulls(as_series(cells), asked.missing) if asked.missing else cells


def _items_input(name: str, table: Table, rows: Array, asked: ColumnOptions) -> RawInput:
    source = raw_input(name, np.empty(0), InferredColumn("items"), asked)
    items = table.items(name, asked.separator, asked.missing)
    sizes = items.sizes[rows]
    for row in rows[np.isinf(sizes)][:1]:
        raise cell_error(table[name], int(row), Column(**source.fields))
    return replace(source, values=sizes, items=items)


def raw_input(name: str, cells: Cells, parsed: InferredColumn, asked: ColumnOptions) -> RawInput:
    declared = declared_type(asked)
    check_column(name, asked, parsed.type)
    fields = {option: getattr(asked, option) for option in asked.model_fields_set}
    fields |= {"name": name, "type": parsed.type, "decimal": parsed.decimal, "day_first": parsed.day_first}
    if asked.special:
        fields["special"] = sorted(set(asked.special))
    if parsed.type == "date" and (texts := as_series(cells)).dtype == pl.String:
        fields["first_year"] = first_year_of(texts)
    if parsed.type == "items":
        return RawInput(fields, cells, np.empty(0), bool(declared))
    if parsed.values is not None:
        values = with_missing(parsed.values, cells, Column(**fields)) if asked.missing else parsed.values
        return RawInput(fields, cells, values, bool(declared))
    distinct, codes = distinct_cells(cells)
    return RawInput(fields, cells, codes, bool(declared), distinct)


def with_levels(source: RawInput, training: Array, counts: list[int] | None = None) -> RawInput:
    """Give a category the levels of the training rows, whose positions among the cells are `training`.

    A table that is not all here gives the `counts` of its distinct values instead.
    """
    if source.distinct is None:
        return source
    asked, distinct = Column(**source.fields), source.distinct
    if counts is None:
        counts = np.bincount(take(source.values, training), minlength=len(distinct)).tolist()
    if asked.missing:
        pairs = zip(distinct, counts, strict=True)
        counts = [0 if canonical_text(value) in asked.missing_texts else count for value, count in pairs]
    seen, notices = count_levels(asked.name, distinct, counts, asked.case_sensitive)
    levels = list(seen) if asked.order is None else [canonical_text(level) or "" for level in asked.order]
    fields: dict[str, Any] = source.fields | {"levels": levels, "variants": _unpadded(levels)}
    column = Column(**fields)
    if asked.order is not None:
        check_order(column, seen)
    if notices or asked.order is not None:
        fields["variants"] |= _variants(column, compress(distinct, counts))
    values = parse_distinct(distinct, source.values, column)
    return RawInput(fields, source.cells, values, source.declared, notices=notices)


def _unpadded(levels: list[str]) -> dict[str, str]:
    """Map 9 to the level `09`, for callers that send a code as a number, unless another level is 9 too."""
    if not any(level.startswith("0") and level != "0" for level in levels):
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


def describe(source: RawInput, training_values: Array, rows: Array) -> tuple[Column, list[Notice]]:
    """Complete the input's `Column` with the statistics of the training rows."""
    fields = source.fields
    if fields["type"] == "categorical":
        source.check(rows)
        return Column(**fields, **describe_levels(training_values, len(fields["levels"]))), source.notices
    stats = describe_numbers(training_values, fields.get("special", []))
    if stats.get("low") == -np.inf or stats.get("high") == np.inf:
        source.check(rows)
    if fields["type"] == "items":
        stats["empty_rate"] = float(np.mean(training_values == 0))
    column = Column(**fields, **stats)
    return column, _special_code_warnings(column, training_values)


def _special_code_warnings(column: Column, values: Array) -> list[Notice]:
    """Warn of numbers that are probably codes and not quantities."""
    if column.type != "numeric" or column.low is None or column.high is None:
        return []
    name = column.name
    if (_is_code(column.low) or _is_code(column.high)) and (codes := _probable_codes(values, column.special)):
        detail = (
            f"`{name}` has {listed(codes)} apart from its other values. "
            "If that is a code and no quantity, list it under `special`."
        )
        return [Notice(code="probable_special", feature=name, detail=detail, facts={"values": codes[:8]})]
    return []


def _is_code(value: float) -> bool:
    return value % 1 == 0 and bool(_CODE.fullmatch(f"{value:.0f}"))


def _probable_codes(values: Array, declared: list[float]) -> list[int]:
    """Find repeated values such as -1 or 9999, at either end, that lie well off the rest."""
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

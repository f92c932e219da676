"""A dataset's profile: what each column holds, for a user to check how it was read."""

from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from service.engine.data.categories import count_levels
from service.engine.data.column import Column
from service.engine.data.encoding import decode
from service.engine.data.exclusions import answer_columns, reason_to_leave_out
from service.engine.data.frames import Cells, Table, as_series, map_columns
from service.engine.data.items import read_items
from service.engine.data.notice import Notice
from service.engine.data.parsing import cell_error, infer_column, refuse_unreadable
from service.engine.data.target import MOST_NUMBERED_CLASSES
from service.engine.files.cells import python_value
from service.engine.files.inference import ColumnType
from service.engine.files.strings import short_levels
from service.engine.jit import Array
from service.errors import Invalid

_TOP = MOST_NUMBERED_CLASSES
_MOST_LISTED = 50  # A column with no more values may be a target, whose labels must be chosen from.
_MOST_TO_MERGE = 10_000
_LONGEST = 500  # characters of a level that are shown

Value = int | float | str


class Frequent(BaseModel):
    value: Value
    count: int = Field(description="The rows that have it.")


class ColumnProfile(BaseModel):
    name: str
    type: ColumnType
    missing: int
    distinct: int
    empty: int | None = Field(
        None, exclude_if=lambda rows: rows is None, description="Cells that list no item."
    )
    low: Value | None = Field(
        None, description="Of items, `low` and `high` count the different ones in a cell."
    )
    high: Value | None = None
    top: list[Frequent] = Field(
        [], description="Every value if there are 50 at most. Otherwise the ten commonest levels or items."
    )


class Profile(BaseModel):
    rows: int
    columns: list[ColumnProfile]
    warnings: list[Notice]


def profile(frame: Any) -> Profile:
    table = Table(frame)
    found = map_columns(lambda name: _profile_column(name, table[name]), table.names, table.height)
    warnings = [notice for _, notices in found for notice in notices]
    warnings += answer_columns(table.names).values()
    return Profile(rows=table.height, columns=[column for column, _ in found], warnings=warnings)


def _profile_column(name: str, cells: Cells) -> tuple[ColumnProfile, list[Notice]]:
    is_float = isinstance(cells, pl.Series) and cells.dtype == pl.Float64
    # Turning nulls into NaN on the way to NumPy would hold the GIL.
    parsed = infer_column(as_series(cells).fill_null(np.nan) if is_float else cells)
    if parsed.type == "items":
        fields, notices = _item_fields(name, as_series(cells))
    elif parsed.values is None:
        fields, notices = _level_fields(name, cells)
    else:
        column = Column(name=name, type=parsed.type)
        fields, notices = _number_fields(column, parsed.values), []
        try:
            if np.isinf(parsed.values).any():
                refuse_unreadable(column, cells, parsed.values, np.arange(len(cells)), declared=False)
        except Invalid as error:
            notices.append(Notice(code=error.code, feature=name, detail=error.detail))
    if reason := reason_to_leave_out(name, cells, parsed):
        notices.append(reason)
    return ColumnProfile(name=name, type=parsed.type, **fields), notices


def _item_fields(name: str, cells: pl.Series) -> tuple[dict[str, Any], list[Notice]]:
    items = read_items(name, cells, None)
    rows, sizes = np.bincount(items.cells.ids), items.sizes[np.isfinite(items.sizes)]
    distinct = int(np.count_nonzero(rows))
    top = np.argsort(-rows, kind="stable")[: distinct if distinct <= _MOST_LISTED else _TOP]
    listed = zip(items.texts(top), rows[top].tolist(), strict=True)
    fields = {
        "missing": int(np.isnan(items.sizes).sum()),
        "distinct": distinct,
        "empty": int(np.count_nonzero(sizes == 0)),
        "top": [Frequent(value=_clipped(item), count=count) for item, count in listed],
    }
    if len(sizes):
        fields |= {"low": int(sizes.min()), "high": int(sizes.max())}
    column = Column(name=name, type="items")
    errors = [cell_error(cells, int(row), column) for row in np.flatnonzero(np.isinf(items.sizes))[:1]]
    return fields, [Notice(code="invalid_items", feature=name, detail=error.detail) for error in errors]


def _level_fields(name: str, cells: Cells) -> tuple[dict[str, Any], list[Notice]]:
    counts = _value_counts(as_series(cells))
    unmerged = counts.clear()
    if len(counts) > _MOST_TO_MERGE:  # names or ids, whose rarer spellings are not worth seconds
        counts = counts.sort("count", descending=True, maintain_order=True)
        counts, unmerged = counts[:_MOST_TO_MERGE], counts[_MOST_TO_MERGE:]
    levels, notices = count_levels(
        name, counts["value"].to_list(), counts["count"].to_list(), case_sensitive=False
    )
    listed = levels.most_common(None if len(levels) <= _MOST_LISTED else _TOP)
    return {
        "missing": len(cells) - levels.total() - unmerged["count"].sum(),
        "distinct": len(levels) + len(unmerged),
        "top": [Frequent(value=_clipped(level), count=count) for level, count in listed],
    }, [notice.model_copy(update={"detail": _clipped(notice.detail, 4 * _LONGEST)}) for notice in notices]


def _value_counts(cells: pl.Series) -> pl.DataFrame:
    if cells.dtype == pl.String and (few := short_levels(cells)):
        return pl.DataFrame({"value": few[0], "count": few[2]})
    return cells.alias("value").value_counts().drop_nulls()


def _clipped(text: str, most: int = _LONGEST) -> str:
    return text if len(text) <= most else text[:most] + "…"


def _number_fields(column: Column, values: Array) -> dict[str, Any]:
    ordered = np.sort(values).astype(np.float64, copy=False)
    first, stop, present = ordered.searchsorted([np.finfo(np.float64).min, np.inf, np.nan])
    numbers = ordered[first:stop]
    fields: dict[str, Any] = {"missing": int(len(values) - present), "distinct": 0}
    if len(numbers):
        fields["distinct"] = int(np.count_nonzero(numbers[1:] != numbers[:-1])) + 1
        fields |= {"low": decode(column, numbers[0]), "high": decode(column, numbers[-1])}
    if fields["distinct"] <= _MOST_LISTED:
        pairs = sorted(zip(*np.unique(numbers, return_counts=True), strict=True), key=lambda pair: -pair[1])
        fields["top"] = [
            {"value": decode(column, value), "count": python_value(count)} for value, count in pairs
        ]
    return fields

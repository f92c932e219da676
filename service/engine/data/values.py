"""What one value means. Training, scoring and single predictions all answer to `parse`."""

import math
import re
from datetime import date
from decimal import Decimal
from typing import Any

from service.engine.data.column import Column
from service.engine.data.levels import key_of, likeness, spelling
from service.engine.data.notice import shown
from service.engine.files.cells import is_marker, is_null, narrow, plain
from service.engine.files.dates import days_of, is_date, read_date
from service.engine.files.numbers import read_number
from service.errors import Invalid

UNSEEN = -1.0  # a tree's `UNSEEN_LEVEL`

_SURROGATE = re.compile("[\ud800-\udfff]")


def parse(value: Any, column: Column) -> float:
    """The number, the days since 1970, or the level's index; `UNSEEN` for a new level; NaN for missing."""
    value = plain(value)
    if is_null(value):
        return math.nan
    if column.type != "categorical" and isinstance(value, str) and is_marker(value):
        return math.nan
    parsed = (
        _PARSERS[column.type](value, column)
        if isinstance(value, str | int | float | Decimal | date)
        else None
    )
    if parsed is None:
        raise unreadable(value, column)
    return parsed


def unreadable(value: Any, column: Column, row: int | None = None) -> Invalid:
    place = f"`{column.name}`" + (f" in row {row}" if row else "")
    if column.type == "date" and isinstance(value, str) and is_date(value):
        detail = (
            f"{place} is {shown(value)}, which may have the day or the month first. "
            "Write it as YYYY-MM-DD, or upload the table with `day_first`."
        )
        return Invalid("ambiguous_date", detail, field=column.name, row=row)
    if column.type == "numeric" and isinstance(value, str) and _reads_two_ways(value, column):
        detail = (
            f"{place} is {shown(value)}, whose point may be a decimal mark or, as in the training rows, "
            "a thousands separator. Send it as a JSON number, or write it with a decimal comma."
        )
        return Invalid("ambiguous_number", detail, field=column.name, row=row)
    detail = f"{place} is {shown(value)}, but must be {_EXPECTED[column.type]}, or null if it is unknown."
    return Invalid("invalid_value", detail, field=column.name, row=row)


def _number(value: Any, column: Column) -> float | None:
    if isinstance(value, str):
        return None if _reads_two_ways(value, column) else read_number(value, column.decimal)
    return float(value) if _is_finite_number(value) else None


def _reads_two_ways(text: str, column: Column) -> bool:
    """A column that was written with decimal commas has 5.250 for 5250, but a program writes 5.25 so."""
    return column.decimal == "," and "," not in narrow(text) and read_number(text) != read_number(text, ",")


def _days(value: Any, column: Column) -> float | None:
    if isinstance(value, date):
        return float(days_of(value))
    text = value if isinstance(value, str) else spelling(value) if _is_finite_number(value) else None
    days = read_date(text or "", column.day_first, column.first_year)
    return None if days is None else float(days)


def _level(value: Any, column: Column) -> float | None:
    if not isinstance(value, str | bool | date) and not _is_finite_number(value):
        return None
    text = spelling(value)
    if text is None:
        return math.nan
    code = column.codes.get(key_of(text, column.case_sensitive))
    if code is None:
        code = column.codes_by_likeness.get(likeness(text, column.case_sensitive))
    if code is None and "," in text:  # a file's 1,000 was read as a number
        code = column.codes.get(spelling(read_number(text, column.decimal)) or "")
    if code is None and _SURROGATE.search(text):  # An answer could not show it.
        return None
    if code is None:
        return math.nan if is_marker(text) and column.markers_are_missing else UNSEEN
    return code


def _is_finite_number(value: Any) -> bool:
    return not isinstance(value, bool | date) and abs(value) <= 1.7976931348623157e308


_PARSERS = {"numeric": _number, "date": _days, "categorical": _level}
_EXPECTED = {
    "numeric": "a finite number",
    "date": "a date such as 2024-01-05",
    "categorical": "text, a finite number or a boolean",
}

"""A column's cells before they have a type: the blank ones, the distinct ones, and Python's own values."""

from collections.abc import Callable, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from service.engine.files.strings import short_levels
from service.engine.jit import Array
from service.errors import Invalid

# What programs write for a null. Nobody names a category so, whereas NA is Namibia.
BLANKS = frozenset({"", "NULL", "\\N", "#N/A"})
# The point is SAS's and Stata's missing number. The second line has a spreadsheet's errors.
MARKERS = frozenset(
    {"", "null", "\\n", "na", "n/a", "<na>", "nan", "nat", "none", "?", "-", "–", "—", "."}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
)

# Numbers and dates are read into floats: NaN where a cell is missing, and infinity where it is unreadable.
UNREADABLE = np.inf


_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "−￥￡’\xa0\u202f\u2009\u3000", "-¥£'    "
)


def half_width(text: str) -> str:
    """Turn full-width signs and odd spaces into ASCII. NFKC would also turn 10² into 102."""
    return text if text.isascii() else text.translate(_NARROW)


def is_marker(text: str) -> bool:
    """Whether the text stands for a missing value among numbers or dates."""
    return text.strip().lower() in MARKERS


def blanks(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().fill_null("") == "" if cells.dtype == pl.String else cells.is_null()


def factorize(cells: pl.Series) -> tuple[list[Any], Array]:
    """Return the distinct values followed by None, and each cell's position in that list."""
    if cells.dtype == pl.String and (few := short_levels(cells)):
        return [*few[0], None], few[1].astype(np.intp)
    distinct = cells.unique().drop_nulls()
    if cells.dtype == pl.String:
        codes = cells.cast(pl.Enum(distinct)).to_physical().cast(pl.UInt32)
    else:
        codes = cells.replace_strict(distinct, np.arange(len(distinct), dtype=np.uint32), default=None)
    return [*distinct.to_list(), None], codes.fill_null(len(distinct)).to_numpy().astype(np.intp)


def read_distinct(texts: pl.Series, read: Callable[[str], float | None]) -> Array:
    """Parse a column of text by calling `read` once for each distinct text."""

    def read_cell(text: str | None) -> float:
        if text is None or is_marker(text):
            return np.nan
        value = read(text)
        return UNREADABLE if value is None else value

    distinct, codes = factorize(texts)
    return np.asarray(np.array([read_cell(text) for text in distinct], np.float64)[codes])


def series_of(name: str, values: Sequence[Any], kinds: set[type] | None = None) -> pl.Series:
    """Make a series of Python values, of these `kinds`. Mixed ones become text that reads back the same."""
    kinds = (kinds or set(map(type, values))) - {type(None)}
    if any(issubclass(kind, np.generic) for kind in kinds):
        return series_of(name, [python_value(value) for value in values])
    if kinds <= {str}:
        return _text_series(name, values)
    if kinds == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    if kinds == {float}:
        return pl.Series(values, dtype=pl.Float64)
    if kinds <= {int, float}:
        largest = max(abs(value) for value in values if type(value) is int)
        if largest < (2**63 if kinds == {int} else 2**53):
            return pl.Series(values, dtype=pl.Int64 if kinds == {int} else pl.Float64)
    if kinds == {bool, float} and not any(type(value) is float and value == value for value in values):
        return pl.Series([value if value == value else None for value in values], dtype=pl.Boolean)
    return _text_series(name, [_as_text(name, row, value) for row, value in enumerate(values)])


def is_null(value: Any) -> bool:
    """Whether the value is None, NaN, or pandas' NA or NaT."""
    if isinstance(value, float | Decimal):
        return value != value
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def python_value(value: Any) -> Any:
    """Convert a NumPy scalar to Python's own type."""
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[D]").item()
    if isinstance(value, np.float32 | np.float16):
        return float(str(value))  # the decimal that it prints as
    return value.item() if isinstance(value, np.generic) else value


def quoted(value: Any) -> str:
    """Return a value's `repr`, cut short enough for a message."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and value.bit_length() > 128:
        return "a number of over 38 digits"
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _text_series(name: str, texts: Sequence[str | None]) -> pl.Series:
    try:
        return pl.Series(texts, dtype=pl.String)
    except UnicodeError:
        raise Invalid("invalid_value", f"`{name}` has text that is not valid Unicode.", field=name) from None


def _as_text(name: str, row: int, value: Any) -> str | None:
    if isinstance(value, list | tuple | dict | set | bytes | np.ndarray):
        raise nested(name, row + 1)
    if is_null(value):
        return None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, date):
        return value.isoformat()[:10]
    return exact_text(value) if isinstance(value, float) else str(value)


def exact_text(number: float) -> str:
    """Write a number that reads the same under either decimal mark: 1.234 may be 1234, but not 1.2340."""
    text = np.format_float_positional(number, trim="-")
    return text + "0" if text[-4:-3] == "." else text


def nested(name: str, row: int | None = None) -> Invalid:
    detail = (
        f"`{name}` holds bytes, or lists or objects that are not all items. "
        "Give each value a column of its own, or remove this one."
    )
    return Invalid("nested_value", detail, field=name, row=row)


def columns_of(records: Sequence[Any]) -> dict[str, list[Any]]:
    """Turn records into columns. A key that a record lacks is a null."""
    return {name: [record.get(name) for record in records] for name in keys_of(records)}


def keys_of(records: Sequence[Any]) -> list[str]:
    keys: dict[str, Any] = {}
    for row, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise Invalid("invalid_table", f"Row {row} must be an object of names and values.", row=row)
        keys.update(record)
    return list(keys)

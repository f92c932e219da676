"""Convert Arrow's less common types, which come in Parquet files and callers' frames."""

import re
from datetime import date, timedelta
from typing import Any

import numpy as np
import polars as pl

from service.engine.files.cells import nested
from service.engine.files.item_series import Entries, column_of
from service.engine.jit import Array, kernel
from service.errors import Invalid

_OFFSET = re.compile(r"([-+]\d\d):?(\d\d)")
_PERIOD_MONTHS = {"M": 1, "Q-DEC": 3, "Y-DEC": 12, "A-DEC": 12}
_PERIODS_A_DAY = {"D": 1, "h": 24, "H": 24, "min": 1440, "T": 1440, "s": 86_400, "S": 86_400}

_TENS = 10.0 ** np.arange(23)  # those that a double holds exactly
# By a float's biased exponent: the decimal places that give it at most six digits, which always survive.
_PLACES = 5 - np.floor((np.arange(256) - 126) * np.log10(2)).astype(np.int64)
# Ten to that power, or NaN unless it and the next four powers are exact.
_SCALES = np.array([_TENS[places] if 0 <= places < len(_TENS) - 4 else np.nan for places in _PLACES])


def days_of_times(name: str, times: pl.Series) -> pl.Series:
    """Return the day in the column's own zone. polars knows no zone such as +05:30, so it is added here."""
    if offset := _OFFSET.fullmatch(getattr(times.dtype, "time_zone", None) or ""):
        ahead = timedelta(hours=int(offset[1]), minutes=int(offset[1][0] + offset[2]))
        times = times.to_physical().cast(pl.Datetime(times.dtype.time_unit)) + ahead  # type: ignore[attr-defined]
    try:
        days = times if times.dtype == pl.Date else times.dt.date()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise unsupported(name, "has a time zone or a time that is not known. Save it as a date.") from None
    if days.null_count() > times.null_count() or not days.is_between(date.min, date.max).all():
        raise unsupported(name, "has a date outside the years 1 to 9999. Correct it.")
    return days


def from_extension(name: str, stored: pl.Series, dtype: pl.Extension) -> pl.Series:
    """Convert a pandas period to its first day. Most other Arrow extensions are what they store."""
    if dtype.ext_name() != "pandas.period":
        return stored != 0 if dtype.ext_name() == "arrow.bool8" else stored
    unit = re.search(r'"freq": ?"([^"]*)"|$', dtype.ext_metadata() or "")[1]  # type: ignore[index]
    if unit in _PERIODS_A_DAY:
        return (stored // _PERIODS_A_DAY[unit]).cast(pl.Date, strict=False)
    if unit not in _PERIOD_MONTHS:
        raise unsupported(name, "holds periods of an unusual length. Convert it with `to_timestamp()`.")
    months = stored * _PERIOD_MONTHS[unit]
    return pl.Series(months.to_numpy().astype("datetime64[M]").astype("datetime64[D]"))


def from_bytes(cells: pl.Series) -> pl.Series | None:
    """Read bytes as text, as Hive and Impala save it, or as UUIDs. Return None for any other bytes."""
    if (texts := as_text(cells)) is not None:
        return texts
    if not (cells.bin.size() == 16).all():
        return None
    return cells.bin.encode("hex").str.replace("(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")


def as_text(cells: pl.Series) -> pl.Series | None:
    """Decode the bytes, or return None unless all of them are UTF-8."""
    try:
        return cells.cast(pl.String)
    except pl.exceptions.ComputeError:
        return None


def unsupported(name: str, fault: str) -> Invalid:
    return Invalid("unsupported_type", f"`{name}` {fault}", field=name)


def widened(singles: Array) -> Array:
    """Convert 32-bit floats to the decimals that they print as.

    Widened bit for bit, a 32-bit 0.2 would exceed a request's 0.2, and could take another branch. The kernel
    is over ten times as quick as printing, which is left for the rare extremes.
    """
    singles = np.require(singles, np.float32, ["C", "W"])
    doubles = np.empty(len(singles))
    if _widen(singles, singles.view(np.uint32), doubles):
        rows = np.flatnonzero(np.isnan(doubles))
        doubles[rows] = pl.Series(singles[rows]).cast(pl.String).cast(pl.Float64).to_numpy()
    return doubles


@kernel
def _widen(singles: Array, bits: Array, doubles: Array) -> int:
    """Fill `doubles` (n,), and return how many are left as NaN for want of an exact power of ten."""
    # With the lookup apart and no branch, the second loop is vectorized, and two to four times as quick.
    for row in range(len(singles)):
        doubles[row] = _SCALES[bits[row] >> 23 & 255]
    left = 0
    for row in range(len(singles)):
        single, scale = singles[row], doubles[row]
        double = np.float64(single)
        for more in range(4, -1, -1):  # The shortest decimal that rounds to the float is written last.
            power = scale * _TENS[more]
            rounded = np.rint(single * power) / power
            double = rounded if np.float32(rounded) == single else double
        is_small_whole = (abs(single) < 2**24) & (single == np.rint(single))
        is_left = np.isnan(scale) & np.isfinite(single) & ~is_small_whole
        doubles[row] = np.nan if is_left else double
        left += is_left
    return left


def with_standard_dtype(cells: pl.Series) -> pl.Series:
    """Convert to text, Int64, Float64, booleans, dates, or lists or maps of items.

    The name goes, since polars takes `^a$` as a pattern.
    """
    name, dtype, cells = cells.name, cells.dtype, cells.alias("")
    if dtype in (pl.String, pl.Float64, pl.Int64, pl.Boolean):
        return cells
    if dtype == pl.Object:
        return column_of(name, cells.to_list())
    if isinstance(dtype, pl.Extension):
        return with_standard_dtype(from_extension(name, cells.ext.storage(), dtype).alias(name))
    if dtype == pl.Binary and (texts := from_bytes(cells)) is not None:
        return texts
    if dtype.is_nested():
        return _as_items(name, cells)
    if dtype == pl.Binary:
        raise nested(name)
    if dtype in (pl.Date, pl.Datetime):
        return days_of_times(name, cells)
    if dtype == pl.Duration:
        return cells.dt.total_days(fractional=True)
    if dtype == pl.Float32:
        return pl.Series(widened(cells.to_numpy()), nan_to_null=True)
    if dtype == pl.Float16:
        return pl.Series(cells.to_numpy().astype(str).astype(np.float64), nan_to_null=True)
    if isinstance(dtype, pl.Decimal) and dtype.scale:
        return cells.cast(pl.String).cast(pl.Float64)  # by way of its digits, to round as they would in a CSV
    if (
        dtype.is_numeric()
        and (whole := cells.cast(pl.Int64, strict=False)).null_count() == cells.null_count()
    ):
        return whole
    return cells.cast(pl.String)


def _as_items(name: str, cells: pl.Series) -> pl.Series:
    """Return lists of items, or maps of counts, and refuse any other nesting."""
    if cells.dtype == pl.Array:
        cells = cells.arr.to_list()
    if isinstance(cells.dtype, pl.Struct):
        if all(_is_count(field.dtype) for field in cells.dtype.fields):
            return _struct_as_maps(cells)
    elif _is_entry(cells.to_physical().dtype.inner if cells.dtype == pl.Map else cells.dtype.inner):  # type: ignore[attr-defined]
        return cells
    raise nested(name)


def _is_entry(dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        fields = dtype.to_schema()
        is_count = fields.keys() == {"key", "value"} and (
            fields["value"] == pl.String or _is_count(fields["value"])
        )
        return is_count and not fields["key"].is_nested() and _is_entry(fields["key"])
    return dtype.is_numeric() or dtype in (pl.String, pl.Binary, pl.Categorical, pl.Enum, pl.Null)


def _is_count(dtype: Any) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


def _struct_as_maps(cells: pl.Series) -> pl.Series:
    """pyarrow and polars turn Python's dicts into a struct that has a field for every key."""
    rows, counts = [np.empty(0, np.int64)], [np.empty(0)]
    for field in cells.struct.unnest():
        values = with_standard_dtype(field).cast(pl.Float64).fill_null(0).to_numpy()
        rows.append(np.flatnonzero(values))
        counts.append(values[rows[-1]])
    order = np.argsort(np.concatenate(rows), kind="stable")
    fields = np.repeat(np.arange(len(rows)) - 1, list(map(len, rows)))[order]
    return Entries(
        np.bincount(np.concatenate(rows), minlength=len(cells)),
        cells.is_null().to_numpy(),
        pl.Series(cells.struct.fields, dtype=pl.String).gather(fields),
        pl.Series(np.concatenate(counts)[order]),
    ).series()

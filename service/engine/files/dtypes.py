"""Arrow's less common types, which come in Parquet files and callers' frames."""

import re
from datetime import date, timedelta

import polars as pl

from service.errors import Invalid

_OFFSET = re.compile(r"([-+]\d\d):?(\d\d)")
_PERIOD_MONTHS = {"M": 1, "Q-DEC": 3, "Y-DEC": 12, "A-DEC": 12}
_PERIODS_A_DAY = {"D": 1, "h": 24, "H": 24, "min": 1440, "T": 1440, "s": 86_400, "S": 86_400}


def days_of_times(name: str, times: pl.Series) -> pl.Series:
    """The day in the column's own zone. polars knows no zone such as +05:30, so that is added here."""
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
    """A pandas period is its first day. Most other Arrow extensions are what they store."""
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
    """Hive and Impala save text as plain bytes, and a UUID is sixteen of them. None for other bytes."""
    if (texts := as_text(cells)) is not None:
        return texts
    if not (cells.bin.size() == 16).all():
        return None
    return cells.bin.encode("hex").str.replace("(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")


def as_text(cells: pl.Series) -> pl.Series | None:
    """Bytes as text, if all of them are UTF-8."""
    try:
        return cells.cast(pl.String)
    except pl.exceptions.ComputeError:
        return None


def unsupported(name: str, fault: str) -> Invalid:
    return Invalid("unsupported_type", f"`{name}` {fault}", field=name)

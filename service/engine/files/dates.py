"""Dates as people write them, read as days since 1970. A time of day is dropped, and no zone is converted."""

import re
from datetime import date, timedelta

import polars as pl

from service.engine.compiled import Array
from service.engine.files.cells import narrow, read_distinct

_EPOCH = date(1970, 1, 1)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: at + 1 for at, name in enumerate(_MONTH_NAMES.split()) for length in (3, 4, 9)}

_TIME = (
    r"(?:T|,? +)(?:[上下]午 ?)?[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?[AaPp][Mm])?"
    r"(?: ?(?:Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?))?"
)
_YEAR, _SHORT_YEAR = r"(?P<year>\d{4})", r"(?P<year>\d{4}|\d\d)"
_MONTH, _NAME, _DAY = r"(?P<month>\d\d?)", r"(?P<month>[A-Za-z]{3,9})\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_NEAR_YEAR = r"(?P<year>(?:19|20)\d\d)"


def _form(pattern: str) -> re.Pattern[str]:
    return re.compile(f"{pattern}(?:{_TIME})?", re.ASCII)


_FORMS = [
    _form(rf"{_YEAR}(?P<mark>[-/.]){_MONTH}(?P=mark){_DAY}"),
    _form(rf"{_YEAR} ?年 ?{_MONTH} ?月(?: ?{_DAY} ?[日号]?)?"),
    _form(rf"{_NEAR_YEAR}(?P<month>\d\d)(?P<day>\d\d)"),
    _form(rf"{_NEAR_YEAR}[-/]{_MONTH}"),
    _form(rf"{_DAY}[-/ ]?{_NAME},?[-/ ]?{_SHORT_YEAR}"),
    _form(rf"(?:[A-Za-z]+, )?{_NAME} {_DAY},? {_YEAR}"),
    _form(rf"{_NAME}[- ]{_NEAR_YEAR}"),
]
# With dots, a short year needs a padded day and month: 1.2.10 is a version or a clause.
_YEAR_LAST = _form(rf"(?!\d\.\d+\.\d\d$|\d+\.\d\.\d\d$)(\d\d?)([-/.])(\d\d?)\2{_SHORT_YEAR}")


def readings(text: str) -> tuple[int | None, int | None]:
    """The date with the day first, and with the month first. Most spellings give the same twice."""
    text = narrow(text).strip()
    if found := _YEAR_LAST.fullmatch(text):
        return _days(found["year"], found[3], found[1]), _days(found["year"], found[1], found[3])
    for form in _FORMS:
        if found := form.fullmatch(text):
            days = _days(found["year"], found["month"], found.groupdict().get("day") or "1")
            return days, days
    return None, None


def read_date(text: str, day_first: bool | None = None) -> int | None:
    """None also for 03/04/2024, unless `day_first` settles it."""
    by_day, by_month = readings(text)
    if by_day is None or by_month is None or by_day == by_month:
        return by_month if by_day is None else by_day
    return None if day_first is None else by_day if day_first else by_month


def read_dates(texts: pl.Series, day_first: bool | None = None) -> Array:
    return read_distinct(without_times(texts), lambda text: read_date(text, day_first))


def without_times(texts: pl.Series) -> pl.Series:
    """Timestamps are all distinct, and their days are few."""
    if not texts.str.contains(":", literal=True).any():
        return texts
    return texts.str.replace(rf"^([^:]*[0-9日]){_TIME}$", "${1}")


def orders_shown(texts: pl.Series) -> set[bool]:
    """The values of `day_first` that some cell needs in order to be a date."""
    pairs = map(readings, without_times(texts).unique().drop_nulls())
    return {by_month is None for by_day, by_month in pairs if (by_day is None) != (by_month is None)}


def is_date(text: str) -> bool:
    return readings(text) != (None, None)


def days_of(day: date) -> int:
    return day.toordinal() - _EPOCH.toordinal()


def date_of(days: float) -> date:
    return _EPOCH + timedelta(days=days // 1)


def _days(year: str, month: str, day: str) -> int | None:
    century = 0 if len(year) == 4 else 1900 if year >= "69" else 2000  # as POSIX has it
    try:
        return days_of(date(century + int(year), _MONTHS.get(month.lower()) or int(month), int(day)))
    except ValueError:
        return None

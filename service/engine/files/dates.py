"""Dates as people write them, read as days since 1970. A time of day is dropped, and no zone is converted."""

import re
from datetime import date, timedelta

import polars as pl

from service.engine.files.cells import half_width, read_distinct
from service.engine.jit import Array

FIRST_YEAR = 1969  # Two digits mean one of the hundred years from this one, as POSIX has it.
_FIRST_YEAR_OF_BIRTHS = 1930  # as Excel has it

_EPOCH = date(1970, 1, 1)
FIRST_DAY, LAST_DAY = (date.min - _EPOCH).days, (date.max - _EPOCH).days
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: at + 1 for at, name in enumerate(_MONTH_NAMES.split()) for length in (3, 4, 9)}

_TIME = (
    r"(?:T|,? +)(?:[上下]午 ?)?[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?[AaPp][Mm])?"
    r"(?: ?(?:Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?))?"
)
_SAS_TIME = r":[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?"
_YEAR, _SHORT_YEAR = r"(?P<year>\d{4})", r"(?P<year>\d{4}|\d\d)"
_MONTH, _NAME, _DAY = r"(?P<month>\d\d?)", r"(?P<month>[A-Za-z]{3,9})\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_NEAR_YEAR = r"(?P<year>(?:19|20)\d\d)"


def _form(pattern: str) -> re.Pattern[str]:
    return re.compile(f"{pattern}(?:{_TIME})?", re.ASCII)


_FORMS = [
    _form(rf"{_YEAR}(?P<mark>[-/.]){_MONTH}(?P=mark){_DAY}"),
    _form(rf"{_YEAR} ?年 ?{_MONTH} ?月(?: ?{_DAY} ?[日号]?)?"),
    _form(rf"{_NEAR_YEAR}(?P<month>\d\d)(?P<day>\d\d)?"),
    _form(rf"{_NEAR_YEAR}[-/]{_MONTH}"),
    _form(rf"{_MONTH}[-/]{_NEAR_YEAR}"),
    _form(rf"{_DAY}[-/ ]?{_NAME},?[-/ ]?{_SHORT_YEAR}(?:{_SAS_TIME})?"),
    _form(rf"(?:[A-Za-z]+, )?{_NAME} {_DAY},? {_YEAR}"),
    _form(rf"{_NAME}[-/ ]?'?(?P<year>(?:19|20)?\d\d)"),
]
# With dots, a short year needs a padded day and month: 1.2.10 is a version or a clause.
_YEAR_LAST = _form(rf"(?!\d\.\d+\.\d\d$|\d+\.\d\.\d\d$)(\d\d?)([-/.])(\d\d?)\2{_SHORT_YEAR}")


def read_both_orders(text: str, first_year: int = FIRST_YEAR) -> tuple[int | None, int | None]:
    """Read a date with the day first, and with the month first. Most forms give the same date twice."""
    text = half_width(text).strip()
    if found := _YEAR_LAST.fullmatch(text):
        year = _year(found["year"], first_year)
        return _days(year, found[3], found[1]), _days(year, found[1], found[3])
    for form in _FORMS:
        if found := form.fullmatch(text):
            days = _days(
                _year(found["year"], first_year), found["month"], found.groupdict().get("day") or "1"
            )
            return days, days
    return None, None


def read_date(text: str, day_first: bool | None = None, first_year: int = FIRST_YEAR) -> int | None:
    """Return the days since 1970, or None if the text is no date, or is ambiguous without `day_first`."""
    by_day, by_month = read_both_orders(text, first_year)
    if by_day is None or by_month is None or by_day == by_month:
        return by_month if by_day is None else by_day
    return None if day_first is None else by_day if day_first else by_month


def read_dates(texts: pl.Series, day_first: bool | None = None, first_year: int | None = None) -> Array:
    texts = without_times(texts)
    first = first_year or first_year_of(texts)
    return read_distinct(texts, lambda text: read_date(text, day_first, first))


def first_year_of(texts: pl.Series) -> int:
    """Choose the century of two-digit years: 55 is 1955 beside 15-Mar-80, and 2055 beside 15-Mar-30."""
    distinct = without_times(texts).unique().drop_nulls()
    if not distinct.str.contains(r"(?:^|\D)[3-6]\d\s*$").any():
        return FIRST_YEAR
    late, early = (
        [days for text in distinct if (days := read_date(text, True, first_year)) is not None] or [0]
        for first_year in (FIRST_YEAR, _FIRST_YEAR_OF_BIRTHS)
    )
    is_closer = max(early) - min(early) < max(late) - min(late) - 1
    return _FIRST_YEAR_OF_BIRTHS if is_closer or date_of(min(late)).year >= 2040 else FIRST_YEAR


def without_times(texts: pl.Series) -> pl.Series:
    """Drop the times of day, which leaves far fewer distinct texts to parse."""
    if not texts.str.contains(":", literal=True).any():
        return texts
    return texts.str.replace(rf"^([^:]*[0-9日]){_TIME}$|^(\d+[A-Za-z]+\d+){_SAS_TIME}$", "${1}${2}")


def orders_shown(texts: pl.Series) -> set[bool]:
    """Return the values of `day_first` that some cell needs in order to be a date."""
    pairs = map(read_both_orders, without_times(texts).unique().drop_nulls())
    return {by_month is None for by_day, by_month in pairs if (by_day is None) != (by_month is None)}


def is_date(text: str) -> bool:
    return read_both_orders(text) != (None, None)


def days_of(day: date) -> int:
    return day.toordinal() - _EPOCH.toordinal()


def date_of(days: float) -> date:
    return _EPOCH + timedelta(days=days // 1)


def _year(digits: str, first_year: int) -> int:
    return int(digits) if len(digits) == 4 else first_year + (int(digits) - first_year) % 100


def _days(year: int, month: str, day: str) -> int | None:
    try:
        return days_of(date(year, _MONTHS.get(month.lower()) or int(month), int(day)))
    except ValueError:
        return None

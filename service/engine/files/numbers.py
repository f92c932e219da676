"""Parse numbers as people write them: with separators, currencies, units and either decimal mark."""

import math
import re
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from service.engine.files import digits
from service.engine.files.cells import half_width, read_distinct
from service.engine.jit import Array

Mark: TypeAlias = Literal[".", ","]

_LAKHS = r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
_DIGITS = {
    ".": rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[, '][0-9]{{3}})+|{_LAKHS})(?:\.[0-9]*)?|\.[0-9]+",
    ",": r"(?:[0-9]+|[1-9][0-9]{0,2}(?:[. '][0-9]{3})+)(?:,[0-9]*)?|,[0-9]+",
}
_OTHER: dict[Mark, Mark] = {".": ",", ",": "."}
_MATCHERS = {mark: re.compile(pattern) for mark, pattern in _DIGITS.items()}
_BARE = {mark: str.maketrans(mark, ".", f"{other} '") for mark, other in _OTHER.items()}
_SYMBOLS = "$€£¥₹₩₽"
_CURRENCY = rf"(?:US|HK|NT|R)\$|[{_SYMBOLS}元]|USD|EUR|GBP|CNY|RMB|CHF"
_POWERS = {None: 0, "%": -2, "‰": -3, "万": 4, "亿": 8}
_NUMBER = re.compile(
    rf"(?P<sign>[-+(])?(?:(?:{_CURRENCY}) *)?(?P<late_sign>[-(])?"
    r"(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.,])?)(?:[eE](?P<exponent>[-+]?[0-9]{1,999}))? ?"
    rf"(?P<unit>[%‰万亿])?(?:{_CURRENCY})?(?P<end>[-)])?"
)
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}

_MARK_FORM: dict[Mark, int] = {".": digits.POINT, ",": digits.COMMA}
_TWO_WAYS_FORM: dict[Mark, int] = {".": digits.POINT_TWO_WAYS, ",": digits.COMMA_TWO_WAYS}

# Patterns for polars, which tell numbers apart but let some other text through.
_LIKE_A_NUMBER = r"^\D{0,5}[\d.,．，'’\s]*\d(?:[eE][-+]?\d+)?\D{0,5}$"
_TWO_WAYS = r"^[^\d.,．，]*[1-9１-９]\d{0,2}[.,．，]\d{3}(?:[^\d.,．，][^.,．，]*)?$"
_SHOWS: dict[Mark, str] = {
    ".": r"^[^.．]*[.．][^.,．，]*$|[,，].*[,，]",
    ",": r"^[^,，]*[,，][^.,．，]*$|[.．].*[.．]",
}


def read_number(text: str, decimal: Mark = ".") -> float | None:
    """Parse a number. `decimal` matters only where both marks would make one, as in 1,234."""
    found = _NUMBER.fullmatch(half_width(text).strip())
    if not found:
        return None
    sign = _SIGNS.get("".join(filter(None, found.group("sign", "late_sign", "end"))))
    mark = next(
        (mark for mark in (decimal, _OTHER[decimal]) if _MATCHERS[mark].fullmatch(found["digits"])), None
    )
    if sign is None or mark is None:
        return None
    # Moving the exponent keeps 12.3% the same double as 0.123; dividing would not.
    exponent = int(found["exponent"] or 0) + _POWERS[found["unit"]]
    number = float(f"{sign}{found['digits'].translate(_BARE[mark])}e{exponent}")
    return number if math.isfinite(number) else None


class NumberColumn:
    """A column of text that may hold numbers. A kernel parses its plain cells once, up front."""

    def __init__(self, texts: pl.Series) -> None:
        self._values, self._forms = digits.plain_numbers(texts)
        self._other_rows = np.flatnonzero(self._forms >= digits.LONG)
        self._forms[self._other_rows] = 0
        self._form = int(np.bitwise_or.reduce(self._forms, initial=0))
        self._others = texts.gather(self._other_rows)

    def values(self, decimal: Mark) -> Array:
        """Return what `read_number` gives for each cell."""
        values = self._values.copy()
        if self._form & (thousands := _TWO_WAYS_FORM[_OTHER[decimal]]):
            rows = np.flatnonzero(self._forms == thousands)
            values[rows] = np.rint(values[rows] * 1000)
        if len(self._others):
            values[self._other_rows] = _read_others(self._others, decimal)
        return values

    def marks(self) -> set[Mark]:
        """Return the decimal marks of those numbers that can be read in only one way."""
        others = self._others
        return {
            mark
            for mark, form in _MARK_FORM.items()
            if self._form & form or _shows(others.head(1024), mark) or _shows(others, mark)
        }

    def two_way_rows(self) -> Array:
        """Return the rows whose value depends on the decimal mark, and some whose text only looks so."""
        is_unclear = self._forms & sum(_TWO_WAYS_FORM.values()) > 0
        is_unclear[self._other_rows] = reads_two_ways(self._others).to_numpy()
        return np.flatnonzero(is_unclear)


def read_numbers(texts: pl.Series, decimal: Mark = ".") -> Array:
    return NumberColumn(texts).values(decimal)


def _read_others(texts: pl.Series, decimal: Mark) -> Array:
    """Parse the cells that are not plain: by polars if their form is common, and else one by one."""
    numbers = _cast(texts if decimal == "." else _with_points(texts))
    left = np.flatnonzero(~np.isfinite(numbers) & texts.is_not_null().to_numpy())
    for mark in (decimal, _OTHER[decimal]):
        if len(left) > 256:
            numbers[left] = _cast(_bare(texts.gather(left), mark))
            left = left[~np.isfinite(numbers[left])]
    if len(left):
        numbers[left] = read_distinct(texts.gather(left), lambda text: read_number(text, decimal))
    return numbers


def _with_points(texts: pl.Series) -> pl.Series:
    """Turn commas into points. A cell with its own point, which may divide thousands, is made to fail."""
    if "." in texts.str.join("").item():  # Twice as quick as a search of each cell.
        texts = texts.str.replace_all(".", "?", literal=True)
    return texts.str.replace(",", ".", literal=True)


def _cast(texts: pl.Series) -> Array:
    return texts.cast(pl.Float64, strict=False).to_numpy(writable=True)


def _bare(texts: pl.Series, mark: Mark) -> pl.Series:
    """Strip the amounts that are written with this mark to what polars can cast. Other cells become null."""
    fits = texts.str.contains(rf"^ *-?[{_SYMBOLS}]?(?:{_DIGITS[mark]}) *$")
    if not fits.any():
        return texts.clear(len(texts))
    dropped = dict.fromkeys(f"{_SYMBOLS} '{_OTHER[mark]}", "")
    return texts.str.replace_many(dropped | {mark: "."}).set(~fits.fill_null(False), None)


def reads_two_ways(numbers: pl.Series) -> pl.Series:
    return numbers.str.contains(_TWO_WAYS).fill_null(False)


def _shows(texts: pl.Series, mark: Mark) -> bool:
    if texts.is_empty():
        return False
    marked = texts.filter(texts.str.contains(_SHOWS[mark]))
    return bool((marked.str.contains(_LIKE_A_NUMBER) & ~reads_two_ways(marked)).any())

"""Kernels that parse plain numbers, such as 12, -1.5 and 1,5. `numbers` parses every other form."""

import numpy as np
import polars as pl

from service.engine.files.strings import (
    SHORT,
    TEXT_AT,
    VIEW_BYTES,
    WORD,
    chunks_of,
    is_valid,
    length_of,
    load_word,
    signed,
)
from service.engine.jit import Array, inlined, kernel, subroutine

# A cell's lexical form, as bit flags, so that a column's form is the union of its cells'. An empty cell is 0.
WHOLE = 1  # 12
POINT, POINT_TWO_WAYS = 2, 4  # 1.5; 1.234
COMMA, COMMA_TWO_WAYS = 8, 16  # 1,5; 1,234
LONG = 32  # a whole number of 16 to 18 digits
INEXACT = 64  # beside POINT: it has an exponent or many digits, so a full parser must give its value
TEXT = 128  # anything else, 010 included

BLOCK = 256  # rows, few enough to stay in the cache from one step to the next

_PLUS, _COMMA, _MINUS, _POINT, _ZERO, _LOWER_E = b"+,-.0e"
_EXACT_DIGITS = 15
_TENS = 10.0 ** np.arange(_EXACT_DIGITS + 1)
_u = np.uint64
_BYTE, _ONES = _u(0xFF), _u(0x01010101_01010101)
_ZEROS, _NINE_TO_TOP = _ONES * _u(_ZERO), _ONES * _u(127 - 9)


@inlined
def plain_number(text: Array, start: int, stop: int) -> tuple[float, int]:
    """Return a cell's value and form. Dividing two exact doubles rounds the decimal correctly."""
    if start == stop:
        return np.nan, 0
    first = start + (text[start] == _MINUS)
    at, digits = _digits(text, first, stop, 0)
    whole, places = at - first, 0
    mark = text[at] if at < stop and (text[at] == _POINT or text[at] == _COMMA) else 0
    if mark:
        at, digits = _digits(text, at + 1, stop, digits)
        places = at - first - whole - 1
    form = _form(whole, places, mark, first < stop and text[first] == _ZERO)
    if at == stop and whole + places <= _EXACT_DIGITS:
        return digits / _TENS[places] * (1 - 2 * (first - start)), form
    if form >= COMMA or whole > 18 or (at < stop and not _is_exponent(text, at, stop)):
        return np.nan, TEXT
    return np.nan, LONG if at == stop and form == WHOLE else POINT | INEXACT


@inlined
def _form(whole: int, places: int, mark: int, starts_with_zero: bool) -> int:
    """Classify a number by its digits before and after the decimal mark. `mark` is 0 if it has none."""
    reads_two_ways = (places == 3) & (whole <= 3) & (not starts_with_zero)
    form = (POINT if mark == _POINT else COMMA) << reads_two_ways if mark else WHOLE
    return TEXT if (whole <= 0) | ((mark != 0) & (places == 0)) | (starts_with_zero & (whole > 1)) else form


@subroutine
def short_numbers(words: Array, lengths: Array, values: Array, forms: Array) -> None:
    """Parse cells of up to eight bytes as `plain_number` does, or give them the form `TEXT` if unsure.

    All arrays are (n_cells,). The loop has no branch, so it is vectorised, which is three times as fast.
    """
    for row in range(len(values)):
        is_negative = words[row] & _BYTE == _MINUS
        word, length = words[row] >> _u(8 * is_negative), lengths[row] - is_negative
        digits = (word ^ _ZEROS) << _u(8 * (WORD - length) & 63)  # The last is now the highest byte.
        others = (((digits + _NINE_TO_TOP) | digits) >> _u(7)) & _ONES  # 1 in each byte that is no digit
        after = ~(others - _u(1)) << _u(8)
        places = signed((after & _ONES) * _ONES >> _u(56))
        mark = signed(((digits ^ _ZEROS) & others * _BYTE) * _ONES >> _u(56))
        digits = (digits & (others - _u(1))) << _u(8) | digits & after if others else digits
        # Neighbouring digits become numbers of two digits, then of four, then of eight.
        digits = digits * _u(10 << 8 | 1) >> _u(8) & _u(0x00FF00FF_00FF00FF)
        digits = digits * _u(100 << 16 | 1) >> _u(16) & _u(0x0000FFFF_0000FFFF)
        value = np.int32(digits * _u(10_000 << 32 | 1) >> _u(32)) / _power_of_ten(places)
        form = _form(length - places - (others != 0), places, mark, word & _BYTE == _ZERO)
        has_one_mark = (others & (others - _u(1)) == 0) & ((mark == _POINT) | (mark == _COMMA))
        form = form if (lengths[row] <= WORD) & ((others == 0) | has_one_mark) else TEXT
        values[row] = np.nan if lengths[row] == 0 else -value if is_negative else value
        forms[row] = 0 if lengths[row] == 0 else form


@inlined
def _power_of_ten(exponent: int) -> float:
    """Compute a power up to the seventh without a table, so that the caller's loop is vectorised."""
    return (1e1 if exponent & 1 else 1.0) * (1e2 if exponent & 2 else 1.0) * (1e4 if exponent & 4 else 1.0)


@inlined
def _digits(text: Array, at: int, stop: int, number: int) -> tuple[int, int]:
    """Return where a run of digits stops, and `number` with those digits appended."""
    while at < stop:
        digit = text[np.uint64(at)] - _ZERO
        if (digit < 0) | (digit > 9):
            break
        number = number * 10 + digit
        at += 1
    return at, number


@inlined
def _is_exponent(text: Array, at: int, stop: int) -> bool:
    if stop - at < 2 or text[at] | 32 != _LOWER_E:
        return False
    first = at + 1 + (text[at + 1] == _MINUS or text[at + 1] == _PLUS)
    return 0 < stop - first <= 2 and _digits(text, first, stop, 0)[0] == stop


def plain_numbers(texts: pl.Series) -> tuple[Array, Array]:
    """Return each cell's value and form. A null's form is 0, and a cell of over 12 bytes is `TEXT`."""
    values, forms = np.empty(len(texts)), np.empty(len(texts), np.uint8)
    for rows, chunk in chunks_of(texts):
        _read_views(*chunk, values[rows], forms[rows], *scratch())
    return values, forms


def scratch() -> tuple[Array, Array]:
    """Allocate the `words` and `lengths` of a block."""
    return np.empty(BLOCK, np.uint64), np.empty(BLOCK, np.int64)


@kernel
def _read_views(
    views: Array, validity: Array, offset: int, values: Array, forms: Array, words: Array, lengths: Array
) -> None:
    """Fill `values` and `forms` (n_cells,) from a `Chunk`. `words` and `lengths` (BLOCK,) are scratch."""
    for first in range(0, len(values), BLOCK):
        block, seen = values[first : first + BLOCK], forms[first : first + BLOCK]
        for row in range(len(block)):
            view = offset + first + row
            words[row] = load_word(views, view * VIEW_BYTES + TEXT_AT)
            lengths[row] = length_of(views, view) * is_valid(validity, view)
        short_numbers(words, lengths, block, seen)
        for row in range(len(block)):
            if seen[row] == TEXT and lengths[row] <= SHORT:
                start = (offset + first + row) * VIEW_BYTES + TEXT_AT
                block[row], seen[row] = plain_number(views, start, start + lengths[row])

"""One pass over delimited text, for what polars does not tell.

polars pads a short row, and infers a type from the first rows alone, reading 010 as 10. This pass finds
the faulty line, and the columns whose every cell is a plain number.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from service.engine.compiled import Array, in_threads, inlined, kernel, thread_count

# What a column's cells look like, as bits.
WHOLE, FRACTION, TWO_WAYS, LONG, TEXT = 1, 2, 4, 8, 16  # 12; 1.5; 1.234; 16 to 18 digits; anything else
# Faults.
SOUND, RAGGED, OPEN_QUOTE, AFTER_QUOTE = range(4)

_LF, _CR, _SPACE, _QUOTE, _PLUS, _MINUS, _POINT, _ZERO, _LOWER_E = b'\n\r "+-.0e'
_SMALLEST_PART = 1 << 20


class Scan(NamedTuple):
    looks: Array
    fault: int
    offset: int  # of the faulty row
    fields: int  # in that row
    is_loose: (
        bool  # has a lone CR, a quote inside a bare cell or spaces around quotes, which polars may misread
    )


def scan(data: bytes, start: int, delimiter: str, width: int) -> Scan:
    """`data` has rows of `width` fields from `start` on."""
    text = np.frombuffer(data, np.uint8)

    def scan_part(bounds: tuple[int, int]) -> Scan:
        looks = np.zeros(width, np.uint8)
        return Scan(looks, *_scan(text[bounds[0] : bounds[1]], ord(delimiter), looks))

    step = max((len(data) - start) // thread_count(), _SMALLEST_PART)
    cuts = [data.find(b"\n", near) + 1 or len(data) for near in range(start + step, len(data), step)]
    parts = in_threads(scan_part, pairwise([start, *cuts, len(data)]))
    if any(part.fault for part in parts):  # or else a cut fell inside quotes
        whole = scan_part((start, len(data)))
        return whole._replace(offset=start + whole.offset)
    looks = np.bitwise_or.reduce([part.looks for part in parts])
    return Scan(looks, SOUND, 0, 0, any(part.is_loose for part in parts))


@kernel
def _scan(text: Array, delimiter: int, looks: Array) -> tuple[int, int, int, bool]:
    at, is_loose = 0, False
    while at < len(text):
        row, fields, last_filled = at, 0, 0
        while True:
            stop, look = _number(text, at)
            if not _ends_field(_byte(text, stop), delimiter):
                stop, look, fault, loose = _other_field(text, at, delimiter)
                is_loose |= loose
                if fault:
                    return fault, row, fields, is_loose
            if fields < len(looks):
                looks[fields] |= look
            fields += 1
            if look:
                last_filled = fields
            at = stop + 1
            if _byte(text, stop) != delimiter:
                break
        if _byte(text, stop) == _CR:
            is_loose |= _byte(text, at) != _LF or at == len(text)
            at += _byte(text, at) == _LF
        if last_filled > len(looks) or (last_filled and fields < len(looks)):
            return RAGGED, row, fields, is_loose
    return SOUND, 0, 0, is_loose


@inlined
def _byte(text: Array, at: int) -> int:
    return int(text[np.uint64(at)]) if at < len(text) else _LF


@inlined
def _ends_field(byte: int, delimiter: int) -> bool:
    return (byte == delimiter) | (byte == _LF) | (byte == _CR)


@inlined
def _after_digits(text: Array, at: int) -> int:
    while _ZERO <= _byte(text, at) <= _ZERO + 9:
        at += 1
    return at


@inlined
def _after_spaces(text: Array, at: int) -> int:
    while _byte(text, at) == _SPACE:
        at += 1
    return at


@inlined
def _number(text: Array, start: int) -> tuple[int, int]:
    """Where the longest number from `start` stops, and its look: 0 if it is empty."""
    first = start + (_byte(text, start) == _MINUS)
    at = _after_digits(text, first)
    digits = at - first
    if digits == 0:
        return start, 0
    has_zero = _byte(text, first) == _ZERO
    look = WHOLE if digits < 16 else LONG
    if _byte(text, at) == _POINT:
        point = at
        at = _after_digits(text, at + 1)
        look = TWO_WAYS if (at - point == 4) & (digits <= 3) & (not has_zero) else FRACTION
        look = TEXT if at - point == 1 else look
    if _byte(text, at) | 32 == _LOWER_E:
        exponent = at + 1 + (_byte(text, at + 1) == _MINUS or _byte(text, at + 1) == _PLUS)
        at = _after_digits(text, exponent)
        look = FRACTION if 0 < at - exponent <= 2 and look != TEXT else TEXT
    return at, TEXT if (has_zero & (digits > 1)) | (digits > 18) else look


@inlined
def _other_field(text: Array, start: int, delimiter: int) -> tuple[int, int, int, bool]:
    """Where a field that is no bare number stops, its look, any fault, and whether it is loose."""
    at = _after_spaces(text, start)
    if _byte(text, at) != _QUOTE:
        first, has_quote = at, False
        while not _ends_field(_byte(text, at), delimiter):
            has_quote |= _byte(text, at) == _QUOTE
            at += 1
        return at, TEXT if at > first else 0, SOUND, has_quote or at == first
    opening = at
    at, look = _number(text, opening + 1)
    number_stop = at
    while at < len(text) and (_byte(text, at) != _QUOTE or _byte(text, at + 1) == _QUOTE):
        at += 1 + (_byte(text, at) == _QUOTE)
    if at >= len(text):
        return at, TEXT, OPEN_QUOTE, False
    stop = _after_spaces(text, at + 1)
    fault = SOUND if _ends_field(_byte(text, stop), delimiter) else AFTER_QUOTE
    return stop, look if at == number_stop else TEXT, fault, opening > start or stop > at + 1

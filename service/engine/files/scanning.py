"""Delimited text to columns, in compiled passes.

polars pads a short row, and infers a type from the first rows alone, reading 010 as 10. These passes find the
faulty line, and type a column only if its every cell is a plain number.
"""

from itertools import pairwise
from typing import NamedTuple

import nanoarrow
import numpy as np
import polars as pl

from service.engine.files.digits import (
    BLOCK,
    INEXACT,
    LONG,
    POINT,
    POINT_TWO_WAYS,
    TEXT,
    WHOLE,
    plain_number,
    scratch,
    short_numbers,
)
from service.engine.files.strings import RUN, WORD, load_word, lowest_bit, matches, signed, store_word
from service.engine.files.text import Buffer
from service.engine.jit import Array, in_threads, inlined, kernel, thread_count

# The faults that splitting can find.
SOUND, RAGGED, OPEN_QUOTE, AFTER_QUOTE = range(4)

_LF, _CR, _SPACE, _QUOTE = b'\n\r "'
_SMALLEST_PART = 1 << 20
_SPARE = 2 * WORD  # bytes that the copy of a short cell takes, and so may write past its end
_READ_BY_KERNEL = WHOLE | POINT | POINT_TWO_WAYS


class Part(NamedTuple):
    """A stretch of the text, divided into cells."""

    text: Array
    starts: Array  # (rows, width + 2): where each cell starts, where one more would, and a spare slot
    blank_lines: int
    fault: int
    offset: int  # of the faulty row, in the whole file
    fields: int  # in that row


def split(data: Buffer, start: int, stop: int, delimiter: str, width: int) -> list[Part]:
    """Split `data[start:stop]` into rows of `width` fields. After a fault, one part reports it."""

    def split_part(bounds: tuple[int, int]) -> Part:
        text = np.frombuffer(data, np.uint8)[bounds[0] : bounds[1]]
        most_rows = min(_count_line_ends(text), len(text) // width) + 2
        starts = np.empty((most_rows, width + 2), np.uint32 if len(text) < 2**32 - 1 else np.int64)
        rows, blank_lines, fault, offset, fields = _split(text, ord(delimiter), starts)
        return Part(text, starts[:rows], blank_lines, fault, bounds[0] + offset, fields)

    step = max((stop - start) // thread_count() + 1, _SMALLEST_PART)
    cuts = [data.find(b"\n", near, stop) + 1 or stop for near in range(start + step, stop, step)]
    parts = in_threads(split_part, pairwise([start, *cuts, stop]))
    if len(parts) > 1 and any(part.fault for part in parts):  # A cut may have fallen inside quotes.
        return [split_part((start, stop))]
    return parts


def read_columns(parts: list[Part], are_texts: list[bool]) -> list[pl.Series]:
    """Type each column. One that may need the file's decimal mark stays text. An empty cell is null."""
    width, ends = parts[0].starts.shape[1] - 2, np.cumsum([len(part.starts) for part in parts]).tolist()
    values, seen = np.empty((width, ends[-1])), np.zeros((len(parts), width), np.uint8)

    def read_numbers(at: int) -> None:
        text, starts, *_ = parts[at]
        _read_numbers(
            text, starts, values, ends[at] - len(starts), seen[at], *scratch(), np.empty(BLOCK, np.uint8)
        )

    in_threads(read_numbers, range(len(parts)))
    forms = np.bitwise_or.reduce(seen).tolist()
    dtypes = [
        pl.String() if is_text else _dtype(form) for form, is_text in zip(forms, are_texts, strict=True)
    ]
    rest = [at for at in range(width) if dtypes[at] == pl.String or forms[at] & ~_READ_BY_KERNEL]
    chunks = zip(*in_threads(lambda part: _texts(part, np.array(rest, np.intp)), parts), strict=True)
    texts: dict[int, pl.Series] = dict(zip(rest, map(pl.concat, chunks), strict=True))

    def column(at: int) -> pl.Series:
        if at not in texts:
            return pl.Series(values[at], nan_to_null=True).cast(dtypes[at])
        return texts[at] if dtypes[at] == pl.String else texts[at].str.strip_chars().cast(dtypes[at])

    return in_threads(column, range(width)) if len(parts) > 1 else list(map(column, range(width)))


def _dtype(form: int) -> pl.DataType:
    if form and not form & ~(WHOLE | LONG):
        return pl.Int64()
    if form & POINT and not form & ~(_READ_BY_KERNEL | INEXACT):
        return pl.Float64()
    return pl.String()


def _texts(part: Part, columns: Array) -> list[pl.Series]:
    """Build text columns from Arrow buffers, which polars takes five times as fast as it splits a text."""
    rows = len(part.starts)
    content = np.empty(len(part.text) + len(columns) * _SPARE, np.uint8)
    offsets = np.empty((len(columns), rows + 1), np.int64)
    _copy_texts(part.text, part.starts, columns, content, offsets)
    buffers = ([np.packbits(own[1:] > own[:-1], bitorder="little"), own, content] for own in offsets)
    return [pl.Series(nanoarrow.c_array_from_buffers(nanoarrow.large_string(), rows, own)) for own in buffers]


@kernel
def _count_line_ends(text: Array) -> int:
    count = 0
    for at in range(len(text)):
        count += (text[at] == _LF) | (text[at] == _CR)
    return count


@kernel
def _split(text: Array, delimiter: int, starts: Array) -> tuple[int, int, int, int, int]:
    """Fill `Part.starts`. Return the rows, the blank lines, and any fault with its offset and fields."""
    width, at, rows, blank_lines = starts.shape[1] - 2, 0, 0, 0
    while at < len(text):
        row, fields = starts[rows], 1
        row[0] = at
        while True:
            if at + RUN <= len(text) and delimiter != _SPACE:
                at, fields = _split_run(text, at, delimiter, row, fields)
            byte = _byte(text, at)
            at += 1
            row[min(fields, width + 1)] = at
            if byte == delimiter:  # A run of spaces is one delimiter.
                fields += byte != _SPACE or (at - 1 > row[0] and text[at - 2] != _SPACE)
            elif (byte == _LF) | (byte == _CR):
                break
            elif byte == _QUOTE and _starts_cell(text, signed(row[min(fields - 1, width)]), at - 1):
                at, fault = _after_quoted(text, at, delimiter)
                if fault:
                    return rows, blank_lines, fault, signed(row[0]), fields
        if fields == width or (fields > width and _is_blank(text, signed(row[width]), at - 1, delimiter)):
            rows += 1
        elif _is_blank(text, signed(row[0]), at - 1, delimiter):
            blank_lines += 1
        else:
            return rows, blank_lines, RAGGED, signed(row[0]), fields
        at += byte == _CR and _byte(text, at) == _LF
    return rows, blank_lines, SOUND, 0, 0


@inlined
def _split_run(text: Array, at: int, delimiter: int, row: Array, fields: int) -> tuple[int, int]:
    """Pass the delimiters in 64 bytes, up to a quote or a line's end. Return the new `at` and `fields`."""
    ends = matches(text, at, _LF) | matches(text, at, _CR) | matches(text, at, _QUOTE)
    delimiters = matches(text, at, delimiter) & ~ends & (ends - np.uint64(1))
    while delimiters:
        row[np.uint64(min(fields, len(row) - 1))] = at + lowest_bit(delimiters) + 1
        delimiters, fields = delimiters & (delimiters - np.uint64(1)), fields + 1
    return at + lowest_bit(ends), fields


@inlined
def _byte(text: Array, at: int) -> int:
    return int(text[np.uint64(at)]) if at < len(text) else _LF


@inlined
def _before_spaces(text: Array, start: int, stop: int) -> int:
    while stop > start and text[np.uint64(stop - 1)] == _SPACE:
        stop -= 1
    return stop


@inlined
def _starts_cell(text: Array, start: int, quote: int) -> bool:
    """A quote inside a bare cell, as in 5" pipe, is text."""
    return _before_spaces(text, start, quote) == start


@inlined
def _after_quoted(text: Array, at: int, delimiter: int) -> tuple[int, int]:
    """Scan from just after an opening quote. Return where the field stops, and any fault."""
    while at < len(text) and (_byte(text, at) != _QUOTE or _byte(text, at + 1) == _QUOTE):
        at += 1 + (_byte(text, at) == _QUOTE)
    if at >= len(text):
        return at, OPEN_QUOTE
    at += 1
    while _byte(text, at) == _SPACE and delimiter != _SPACE:
        at += 1
    byte = _byte(text, at)
    return at, SOUND if (byte == delimiter) | (byte == _LF) | (byte == _CR) else AFTER_QUOTE


@inlined
def _is_blank(text: Array, at: int, stop: int, delimiter: int) -> bool:
    while at < stop and (text[at] == delimiter) | (text[at] == _SPACE) | (text[at] == _QUOTE):
        at += 1
    return at >= stop


@inlined
def _cell(text: Array, starts: Array, row: int, column: int) -> tuple[int, int, bool]:
    """Return a cell's bounds, without leading spaces or its quotes, and whether it had quotes."""
    start = signed(starts[np.uint64(row), np.uint64(column)])
    stop = signed(starts[np.uint64(row), np.uint64(column + 1)]) - 1
    while start < stop and text[np.uint64(start)] == _SPACE:
        start += 1
    if start < stop and text[np.uint64(start)] == _QUOTE:
        return start + 1, _before_spaces(text, start, stop) - 1, True
    return start, stop, False


@kernel
def _read_numbers(
    text: Array,
    starts: Array,
    values: Array,
    first_row: int,
    seen: Array,
    words: Array,
    lengths: Array,
    forms: Array,
) -> None:
    """Fill `values` (width, all rows) from `first_row` on, and `seen` with each column's form.

    `words`, `lengths` and `forms` (BLOCK,) are scratch. A column is skipped once it must be text.
    """
    for first in range(0, len(starts), BLOCK):
        rows = starts[first : first + BLOCK]
        for column in range(len(seen)):
            if seen[column] & ~(_READ_BY_KERNEL | LONG | INEXACT):
                continue
            block, form = values[column][first_row + first : first_row + first + len(rows)], seen[column]
            begins, ends = rows[:, column], rows[:, column + 1]
            for row in range(len(rows)):
                start = signed(begins[row])
                is_inside = start + WORD <= len(text)
                words[row] = load_word(text, start) if is_inside else np.uint64(0)
                lengths[row] = ends[row] - start - 1 if is_inside else WORD + 1
            short_numbers(words, lengths, block, forms)
            for row in range(len(rows)):
                if forms[row] == TEXT:
                    start, stop, _ = _cell(text, rows, row, column)
                    block[row], forms[row] = plain_number(text, start, _before_spaces(text, start, stop))
                form |= forms[row]
            seen[column] = form


@kernel
def _copy_texts(text: Array, starts: Array, columns: Array, content: Array, offsets: Array) -> None:
    """Lay out each column's cells end to end in `content`, with Arrow's `offsets` (columns, rows + 1)."""
    offsets[:, 0] = 0
    for row in range(len(starts)):
        for index in range(1, len(columns)):
            column = np.uint64(columns[index - 1])
            offsets[index, 0] += signed(starts[row, column + np.uint64(1)]) - starts[row, column] - 1
    for index in range(1, len(columns)):
        offsets[index, 0] += offsets[index - 1, 0] + _SPARE
    for first in range(0, len(starts), BLOCK):
        rows = starts[first : first + BLOCK]
        for index in range(len(columns)):
            column, own = columns[index], offsets[index][first:]
            end = own[0]
            for row in range(len(rows)):
                own[row + 1] = end = _copy_cell(text, _cell(text, rows, row, column), content, end)


@inlined
def _copy_cell(text: Array, cell: tuple[int, int, bool], content: Array, end: int) -> int:
    """Append the cell to `content` at `end`, with a doubled quote as one, and return the new end."""
    start, stop, is_quoted = cell
    if stop - start <= _SPARE and start + _SPARE <= len(text) and not is_quoted:
        store_word(content, end, load_word(text, start))
        store_word(content, end + WORD, load_word(text, start + WORD))
        return end + stop - start
    is_open = False
    for at in range(start, stop):
        content[np.uint64(end)] = byte = text[np.uint64(at)]
        is_open = is_quoted & (byte == _QUOTE) & (not is_open)
        end += not is_open
    return end

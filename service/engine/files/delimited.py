"""Read CSV and other delimited text: find its delimiter and header, and report faulty lines."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import polars as pl

from service.engine.files import layout, scanning
from service.engine.files.inference import type_of_cell, with_plain_type
from service.engine.files.layout import TAIL_ROWS, Header, Row
from service.engine.files.settings import Delimiter, Limits, Reading, ReadOptions, Verbatim, no_rows
from service.engine.files.text import Buffer, line_at
from service.errors import Invalid

# The earlier wins a tie, since the later also stand in numbers and sentences.
_DELIMITERS: list[Delimiter] = ["\x01", ";", "\t", "|", ","]
_OTHER_DELIMITERS = "，；、:~^!@#$"
_HEAD_BYTES, _TAIL_BYTES = 4 << 20, 1 << 16
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|$)")

csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class _Head:
    """The first rows, as one delimiter divides them."""

    delimiter: Delimiter
    rows: list[list[str]]
    lines: list[int]  # where each row starts, and then where another would; a row can span several

    @property
    def usual(self) -> tuple[float, int]:
        """Return the share of rows with the commonest number of fields (0 if that is one), and the number."""
        widths = Counter(len(row) for row in self.rows if row)
        width, count = max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))
        return count / widths.total() if width > 1 else 0, width

    @property
    def numbers(self) -> int:
        return sum(type_of_cell(cell) == "numeric" for row in self.rows for cell in row)


def read_delimited(
    data: Buffer, options: ReadOptions, limits: Limits, verbatim: Verbatim
) -> tuple[pl.DataFrame, Reading]:
    head = _best_head(data, options)
    limits.check_columns(len(layout.filled(max(head.rows, key=len, default=[]))))
    header = _header(data, head, options)
    width, start = len(header.names), _line_start(data, head.lines[header.body])
    limits.check_columns(width)
    if header.line:  # An unclosed quote in the header would take the rows into a name.
        _split(data, _line_start(data, header.line), start, head.delimiter, width, is_header=True)
    stop, notes = _end_of_rows(data, start, head.rows[header.body :], head.delimiter, width)
    parts = _split(data, start, stop, head.delimiter, width)
    columns, skipped = layout.data_rows(
        scanning.read_columns(parts, list(map(verbatim, header.names))), header
    )
    if columns[0].is_empty():
        raise no_rows()
    if width == 1 and not options.delimiter:
        _check_undivided(head.rows)
    skipped["empty_rows"] += sum(part.blank_lines for part in parts)
    reading = Reading(format="csv", delimiter=head.delimiter, footer_rows=notes, **skipped)
    named = zip(header.names, columns, strict=True)
    columns = [cells if verbatim(name) else with_plain_type(cells) for name, cells in named]
    return layout.named_frame(header.names, columns), reading


def _best_head(data: Buffer, options: ReadOptions) -> _Head:
    first = options.header_line or 1
    start = _line_start(data, first)
    text = data[start : start + _HEAD_BYTES]
    heads = [_head(text, each, first) for each in ([options.delimiter] if options.delimiter else _DELIMITERS)]
    best = max(heads, key=lambda head: head.usual[0])
    if not best.usual[0]:
        best = max(reversed(heads), key=lambda head: len(head.rows[0]) if head.rows else 0)
    if options.delimiter or not best.rows or (len(best.rows[0]) > 1 and best.usual[0] == 1):
        return best
    # Spaces stand in titles and values too, so they divide a file only if that brings out more numbers.
    spaced = _head(text, " ", first)
    is_better = spaced.numbers > best.numbers or (not best.usual[0] and spaced.usual[1] > 2)
    return spaced if is_better and spaced.usual[0] > 0.5 else best


def _head(text: bytes, delimiter: Delimiter, first_line: int = 1) -> _Head:
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8", "replace", newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    found = [(row, first_line + reader.line_num) for row in islice(reader, layout.HEAD_ROWS)]
    return _Head(delimiter, [row for row, _ in found], [first_line, *(line for _, line in found)])


def _header(data: Buffer, head: _Head, options: ReadOptions) -> Header:
    """Find the header, with a name or a blank for each field of a row."""
    rows, lines, above = head.rows, head.lines, []
    if lines[0] > 1:  # The line above the header is parsed alone, since titles may be malformed.
        line_above = data[_line_start(data, lines[0] - 1) : _line_start(data, lines[0])]
        above = _head(line_above, head.delimiter).rows
    elif _has_row_names(data, head) and options.header_line != 0:
        rows = [["", *rows[0]], *rows[1:]]
    header = layout.find_header(above + rows, [lines[0] - 1] * len(above) + lines, options.header_line)
    names = header.names or [f"column_{at + 1}" for at in range(head.usual[1])]
    width = max((position for position, name in enumerate(names, 1) if name), default=1)
    return header._replace(names=names[:width], body=header.body - len(above))


def _has_row_names(data: Buffer, head: _Head) -> bool:
    """R's `write.table` starts each row with its name, for which the header has no field.

    Without R's quotes, a comma file may rather have a decimal comma in each row.
    """
    names, *rows = [row for row in head.rows if row] or [[]]
    if not rows or not all(names) or head.usual[1] != len(names) + 1 or not layout.is_data(rows[0], rows[1:]):
        return False
    is_quoted = data.find(b'"', start := _line_start(data, head.lines[1]), start + 1) >= 0
    are_names = len({row[0] for row in rows}) == len(rows) and any(row[-1] for row in rows)
    return are_names and (is_quoted or head.delimiter != ",")


def _line_start(data: Buffer, line: int) -> int:
    return max((found.end() for found in islice(_LINE.finditer(data), line - 1)), default=0)


def _end_of_rows(
    data: Buffer, start: int, head: list[list[str]], delimiter: Delimiter, width: int
) -> tuple[int, int]:
    """Return where the notes below the table start, and how many lines they have."""
    lines = data[max(start, len(data) - _TAIL_BYTES) :].splitlines(keepends=True)[-TAIL_ROWS:]
    # A line with an odd number of quotes is part of a longer row, and so is no note.
    del lines[: max((at for at, line in enumerate(lines) if line.count(b'"') % 2), default=0)]
    tail: list[Row] = [_head(line, delimiter).rows[0] for line in lines]
    first = layout.first_note(tail, head, width)
    return len(data) - sum(map(len, lines[first:])), sum(map(bool, map(layout.filled, tail[first:])))


def _split(
    data: Buffer, start: int, stop: int, delimiter: str, width: int, is_header: bool = False
) -> list[scanning.Part]:
    parts = scanning.split(data, start, stop, delimiter, width)
    found = parts[0]
    if not found.fault or (is_header and found.fault == scanning.RAGGED):
        return parts
    line = line_at(data, found.offset)
    if found.fault == scanning.RAGGED:
        detail = (
            f"Line {line} has {found.fields} field{'s' * (found.fields != 1)}, but the table has {width} "
            "columns. Correct or remove that line, and put quotes around a value that contains the "
            "delimiter. If the table was misjudged, set `delimiter` or `header_line`."
        )
        raise Invalid("ragged_row", detail, line=line)
    is_open = found.fault == scanning.OPEN_QUOTE
    fault = "opens a quote that never closes" if is_open else "goes on after its closing quote"
    detail = f'Field {found.fields} of line {line} {fault}. Inside a quoted value, write a quote as "".'
    if data[found.offset : found.offset + 1] in b"[{":
        detail += " If the file is JSON, remove whatever stands before its first bracket."
    raise Invalid("invalid_quote", detail, line=line)


def _check_undivided(rows: list[list[str]]) -> None:
    """Refuse a lone column whose lines all have some sign equally often, since that is a delimiter."""
    for sign in _OTHER_DELIMITERS:
        if (counts := {row[0].count(sign) for row in rows if row}) != {0} and len(counts) == 1:
            detail = (
                f"The lines seem to be divided by {sign!r}, which is not read as a delimiter. Replace it "
                "with a comma or a tab. If the table has one column, set `delimiter=comma`."
            )
            raise Invalid("unknown_delimiter", detail, field="delimiter")

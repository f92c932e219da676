"""CSV and its kin."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import get_args

import polars as pl

from service.engine.files import scanning
from service.engine.files.headers import HEAD_ROWS, clean_names, data_rows, header_index, named_frame
from service.engine.files.kinds import with_plain_type
from service.engine.files.settings import Delimiter, Limits, Reading, ReadOptions, damaged, no_rows
from service.errors import Invalid

_HEAD_BYTES = 4 << 20
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|$)")
_LIKE_ZLIB = (b"x\x01", b"x^", b"x\xda")  # polars would try to unpack text that starts so.

csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class _Head:
    """The first rows, as one delimiter divides them."""

    delimiter: Delimiter
    rows: list[list[str]]
    last_lines: list[int]  # of each row, which can span several

    @property
    def regularity(self) -> float:
        """The share of rows that have the usual number of fields, if that is more than one."""
        widths = Counter(len(row) for row in self.rows if row)
        width, count = max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))
        return count / widths.total() if width > 1 else 0


def read_delimited(data: bytes, options: ReadOptions, limits: Limits) -> tuple[pl.DataFrame, Reading]:
    skipped = (options.header_line or 1) - 1
    start = _line_start(data, skipped)
    head = _best_head(data[start : start + _HEAD_BYTES], options)
    index = header_index(head.rows, is_given=options.header_line is not None)
    first_line = skipped + (head.last_lines[index - 1] if index else 0) + 1
    last_line = skipped + head.last_lines[index]
    width = max(position for position, cell in enumerate(head.rows[index], 1) if cell.strip())
    limits.check_columns(width)
    # An unclosed quote in the header would take the rows into a name.
    _scan(data[: _line_start(data, last_line)], _line_start(data, first_line - 1), head.delimiter, width)
    names = clean_names(head.rows[index][:width], first_line)
    columns, dropped = data_rows(_read_body(data, last_line, head.delimiter, width))
    reading = Reading(format="csv", delimiter=head.delimiter, header_line=first_line, **dropped)
    return named_frame(names, [with_plain_type(cells) for cells in columns]), reading


def _best_head(data: bytes, options: ReadOptions) -> _Head:
    """A comma loses a tie, since it also stands in numbers and sentences."""
    candidates = [options.delimiter] if options.delimiter else sorted(get_args(Delimiter), key=",".__eq__)
    heads = [_head(data, delimiter) for delimiter in candidates]
    best = max(heads, key=lambda head: head.regularity)
    if best.regularity:
        return best
    return max(reversed(heads), key=lambda head: len(head.rows[0]) if head.rows else 0)


def _head(data: bytes, delimiter: Delimiter) -> _Head:
    reader = csv.reader(_lines(data), delimiter=delimiter, skipinitialspace=True)
    found = [(row, reader.line_num) for row in islice(reader, HEAD_ROWS)]
    return _Head(delimiter, [row for row, _ in found], [line for _, line in found])


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace", newline="")


def _line_start(data: bytes, lines_before: int) -> int:
    return max((line.end() for line in islice(_LINE.finditer(data), lines_before)), default=0)


def _scan(data: bytes, start: int, delimiter: str, width: int) -> scanning.Scan:
    found = scanning.scan(data, start, delimiter, width)
    if found.fault:
        raise _refusal(data, found, width)
    return found


def _read_body(data: bytes, header_lines: int, delimiter: str, width: int) -> list[pl.Series]:
    start = _line_start(data, header_lines)
    found = _scan(data, start, delimiter, width)
    if not found.looks.any():
        raise no_rows()
    if found.is_loose or data.count(b"\n", 0, start) != header_lines:
        data, header_lines = _rewritten(data[start:], delimiter), 0
        found = _scan(data, 0, delimiter, width)
    if data.startswith(_LIKE_ZLIB):
        data, header_lines = b"\n" + data, header_lines + 1
    try:
        frame = pl.read_csv(
            data,
            has_header=False,
            separator=delimiter,
            skip_lines=header_lines,
            schema={f"c{index}": _dtype(looks) for index, looks in enumerate(found.looks.tolist())},
            truncate_ragged_lines=True,  # the scan has seen that nothing but empty cells is cut or added
            extra_columns="ignore",
            missing_columns="insert",
        )
    except pl.exceptions.PolarsError as error:
        raise damaged("CSV", error) from None
    return frame.get_columns()


def _dtype(looks: int) -> pl.DataType:
    """A column that may need the file's decimal mark stays text for now."""
    if looks and not looks & ~(scanning.WHOLE | scanning.LONG):
        return pl.Int64()
    if looks & scanning.FRACTION and not looks & (scanning.LONG | scanning.TEXT):
        return pl.Float64()
    return pl.String()


def _rewritten(data: bytes, delimiter: str) -> bytes:
    """The same cells in the strict form of RFC 4180."""
    out = io.StringIO()
    rows = csv.reader(_lines(data), delimiter=delimiter, skipinitialspace=True)
    csv.writer(out, delimiter=delimiter).writerows(rows)
    return out.getvalue().encode()


def _refusal(data: bytes, found: scanning.Scan, width: int) -> Invalid:
    ends = [data.count(end, 0, found.offset) for end in (b"\n", b"\r", b"\r\n")]
    line = ends[0] + ends[1] - ends[2] + 1
    if found.fault == scanning.RAGGED:
        detail = (
            f"Line {line} has {found.fields} field{'s' * (found.fields != 1)}, but the header names {width}. "
            "Correct or remove that line, and put quotes around a value that contains the delimiter. "
            "If the table was misjudged, set `delimiter` or `header_line`."
        )
        return Invalid("ragged_row", detail, line=line)
    fault = (
        "opens a quote that never closes"
        if found.fault == scanning.OPEN_QUOTE
        else "goes on after its closing quote"
    )
    detail = f'Field {found.fields + 1} of line {line} {fault}. Inside a quoted value, write a quote as "".'
    if data[found.offset : found.offset + 1] in b"[{":
        detail += " If the file is JSON, remove whatever stands before its first bracket."
    return Invalid("invalid_quote", detail, line=line)

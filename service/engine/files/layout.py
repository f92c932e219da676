"""Where the table is in a sheet of cells: its titles, header and names, and the totals and notes below."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from statistics import multimode
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from service.engine.files.cells import blanks, is_marker
from service.engine.files.inference import type_of_cell
from service.engine.files.settings import no_rows
from service.errors import Invalid

HEAD_ROWS = 60
_LONGEST_NAME = 1000

Row: TypeAlias = Sequence[str]

TAIL_ROWS = 20

_TOTAL = re.compile(
    r"\s*(?:(?:grand |sub)?totals?|sum|summe|gesamt|average|mean|[合总小]\s*计|汇总|平均值?)[:：]?\s*",
    re.IGNORECASE,
)
_NOTE = re.compile(
    r"[^:：]*[^\d:：][:：](?!//)|\s*(?:[#*※注]|-{3}|\(?\d+ (?:rows?|records?)\b|共\s*\d+\s*[条行笔])"
)


class Header(NamedTuple):
    names: list[str]  # blank where a column has none
    line: int  # 0 if the table has no header
    extra_rows: int  # of units or other names, which are skipped
    body: int  # the index of the first row of data


class Body:
    """A sample of a table's rows, against which another row is judged."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._columns = list(itertools.zip_longest(*rows, fillvalue=""))
        self.type = cache(self._type)

    def cells(self, column: int) -> Row:
        return self._columns[column] if column < len(self._columns) else ()

    def _type(self, column: int) -> str:
        types = Counter(type_of_cell(cell) for cell in self.cells(column) if not is_marker(cell))
        return types.most_common(1)[0][0] if types else "categorical"

    def agreement(self, row: Row) -> list[bool]:
        """Say, for each of the row's cells in a column of numbers or dates, whether it is one too."""
        return [
            type_of_cell(cell) == self.type(at)
            for at, cell in enumerate(row)
            if not is_marker(cell) and self.type(at) != "categorical"
        ]

    def recurring(self, row: Row) -> int:
        return sum(not is_marker(cell) and cell in self.cells(at) for at, cell in enumerate(row))


def filled(row: Row) -> list[str]:
    return list(filter(str.strip, row))


def find_header(rows: Sequence[Row], lines: Sequence[int], asked: int | None) -> Header:
    """Find the header among a sheet's first `rows`, numbered by `lines`. `asked` is `header_line`."""
    used = [index for index, row in enumerate(rows) if any(map(str.strip, row))]
    if not used or (asked and asked not in [lines[index] for index in used]):
        raise no_rows()
    if asked == 0:
        width = _usual_width(rows)
        return Header([], 0, 0, next((at for at in used if width < 3 or len(filled(rows[at])) > 1), used[0]))
    index = lines.index(asked) if asked else _below_titles(rows, used, lines)
    body = index + 1
    while _has_names(rows, body, rows[index]):
        body += 1
    if body > index + 1 and not asked:
        first, second = lines[index], lines[index + 1]
        detail = (
            f"Lines {first} and {second} both look like column names. "
            f"Set `header_line` to {first} or {second}, and the other is skipped."
        )
        raise Invalid("ambiguous_header", detail, field="header_line", line=second)
    if body < len(rows) and _is_rule(rows[body]):
        body += 1
    names = list(rows[index])
    if index and len(above := filled(rows[index - 1])) > 1 and not any(map(_is_label_or_value, above)):
        # A name that spans two header rows stands in the upper one.
        pairs = itertools.zip_longest(names, rows[index - 1][: len(names)], fillvalue="")
        names = [name if name.strip() else other for name, other in pairs]
    return Header(clean_names(names, lines[index]), lines[index], body - index - 1, body)


def _below_titles(rows: Sequence[Row], used: list[int], lines: Sequence[int]) -> int:
    """Return the first row that is no title or note, or the row above it if that one is data."""
    width = _usual_width(rows)
    index = next((index for index in used[:-1] if not _is_title(rows, index, width)), used[-1])
    if not is_data(rows[index], rows[index + 1 :]):
        return index
    above = used[max(used.index(index) - 1, 0)]
    if (
        above < index
        and (len(filled(rows[above])) > 1 or width < 3)
        and not is_data(rows[above], rows[index:])
    ):
        return above
    detail = (
        f"Line {lines[index]} looks like data, not like column names. Set `header_line=0` if the table has "
        f"no names, or `header_line={lines[index]}` if these are its names."
    )
    raise Invalid("no_header", detail, field="header_line", line=lines[index])


def _usual_width(rows: Sequence[Row]) -> int:
    lengths = [len(row) for row in rows if len(row) > 1 and filled(row)]
    return min(max(len(filled(row)) for row in rows), max(multimode(lengths), default=1))


def _is_title(rows: Sequence[Row], index: int, width: int) -> bool:
    count, first = len(filled(rows[index])), rows[index][0]
    if first.startswith("# ") and count != width:
        return True
    if width == 2 and not first.strip():
        return False  # the unnamed index that pandas and R write
    return count * 2 <= width or (count < width and not filled(rows[index + 1]) and bool(first.strip()))


def is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row is like those below it: numbers above numbers, or else words that recur."""
    body, values = _body(below, row), _values(row)
    if not any(map(filled, below)):
        return len(values) * 2 >= len(filled(row))
    if (values or body.recurring(row)) and (agreement := body.agreement(row)):
        return all(agreement) and not _count_up(values)
    return body.recurring(row) * 2 >= len(filled(row))


def _count_up(numbers: list[str]) -> bool:
    """Whether the numbers are column names after all: pandas' 0, 1, 2, or consecutive years."""
    if not all(number.isascii() and number.isdigit() and len(number) < 5 for number in numbers):
        return False
    first = int(numbers[0])
    is_long = len(numbers) > 2 if first == 0 else len(numbers) > 1 and 1990 < first < 2100
    return is_long and list(map(int, numbers)) == list(range(first, first + len(numbers)))


def _has_names(rows: Sequence[Row], index: int, header: Row) -> bool:
    """Whether a row below the header has words above the numbers, and nothing that recurs."""
    if index + 2 >= len(rows) or rows[index] == header or _is_rule(rows[index]):
        return False
    row, body = rows[index], _body(rows[index + 1 :], header)
    values = len(_values(row))
    return values * 2 < len(row) and not body.recurring(row) and body.agreement(row).count(False) > values


def _is_rule(row: Row) -> bool:
    """Whether the row is only dashes: a line under the names, or a row of units where there are none."""
    return bool(cells := filled(row)) and not "".join(cells).strip("-–—=+ ")


def _body(rows: Sequence[Row], header: Row) -> Body:
    return Body([row for row in rows if row != header])


def _values(row: Row) -> list[str]:
    return [cell for cell in row if type_of_cell(cell) != "categorical"]


def _is_label_or_value(cell: str) -> bool:
    return ":" in cell or "：" in cell or type_of_cell(cell) != "categorical"


def clean_names(cells: Sequence[str], line: int | None = None) -> list[str]:
    """Trim the names, and refuse long or repeated ones. A column with no name gets a blank."""
    names = [cell.strip("\ufeff\u200b").strip() for cell in cells]
    seen: dict[str, int] = {}
    place = f" in line {line}" if line else ""
    for position, name in enumerate(names, 1):
        if len(name) > _LONGEST_NAME:
            detail = (
                f"The name of column {position}{place} has over {_LONGEST_NAME:,} characters. Shorten it."
            )
            raise Invalid("invalid_table", detail, line=line)
        if name and seen.setdefault(name, position) != position:
            detail = f"Columns {seen[name]} and {position}{place} are both named `{name}`. Rename one."
            if line:
                detail += " If that line is data, set `header_line=0`."
            raise Invalid("duplicate_column", detail, field=name, line=line)
    return names


def named_frame(names: Sequence[str], columns: Sequence[pl.Series]) -> pl.DataFrame:
    """A column without a name is dropped if it is empty, and otherwise named by its position."""
    frame = {}
    for position, (name, cells) in enumerate(zip(names, columns, strict=True), 1):
        if name or not blanks(cells).all():
            spare = (f"column_{position}" + "_" * tries for tries in itertools.count())
            frame[name or next(other for other in spare if other not in names)] = cells
    return pl.DataFrame(frame)


def first_note(tail: Sequence[Row], head: Sequence[Row], width: int) -> int:
    """Return where the notes start among a table's last rows, or `len(tail)` if it has none.

    A row that is only short or sparse may be data that was cut, so the first note must show that it is one.
    """
    if width < 2:
        return len(tail)
    records = [row for row in head if len(row) >= width and len(filled(row)) * 2 > width]
    body, start = Body(records), len(tail)
    while start > 1 and _may_be_note(tail[start - 1], body, width):
        start -= 1
    body = Body([row for row in records if row not in tail[start:]])
    return next((at for at in range(start, len(tail)) if _is_note(tail[: at + 1], body, width)), len(tail))


def _may_be_note(row: Row, body: Body, width: int) -> bool:
    cells = filled(row)
    if not cells:
        return True
    if type_of_cell(cells[0]) != "categorical" or (len(row) >= width and _TOTAL.fullmatch(cells[0])):
        return False
    return len(row) < width or len(cells) * 2 <= width or set(body.agreement(row)) == {False}


def _is_note(rows: Sequence[Row], body: Body, width: int) -> bool:
    """Whether the last row is labelled as a note, follows the totals, or is a lone text that stands apart."""
    *above, row = rows
    if not (cells := filled(row)):
        return False
    column = row.index(cells[0])
    others = body.cells(column)
    labels = [cells[0], *next(filter(None, map(filled, reversed(above))), [])[:1]]
    if any(map(_TOTAL.fullmatch, labels)):
        return cells[0] not in others and len(list(filter(_TOTAL.fullmatch, others))) < 2
    if _NOTE.match(cells[0]):
        return len(list(filter(_NOTE.match, others))) * 2 <= len(others)
    is_apart = body.type(column) != "categorical" or not filled(above[-1])
    return len(cells) == 1 and is_apart and (width > 2 or len(row) < width)


def data_rows(columns: list[pl.Series], header: Header) -> tuple[list[pl.Series], dict[str, Any]]:
    """Drop empty rows, repeated headers and totals, and return the fields of a `Reading` that say so."""
    columns, empty_rows = _without(columns, [blanks] * len(columns))
    repeats = 0
    if header.line and all(cells.dtype == pl.String for cells in _named(columns, header)):
        columns, repeats = _without(columns, [partial(_is_name, name) for name in header.names])
    height = len(columns[0])
    while len(columns[0]) > 2 and _ends_with_totals(columns):
        columns = [cells[:-1] for cells in columns]
    return columns, {
        "header_line": header.line,
        "extra_header_rows": header.extra_rows + repeats,
        "empty_rows": empty_rows,
        "total_row": len(columns[0]) < height,
    }


def _named(columns: list[pl.Series], header: Header) -> list[pl.Series]:
    return [cells for cells, name in zip(columns, header.names, strict=True) if name]


def _is_name(name: str, cells: pl.Series) -> pl.Series:
    """Mark a repeated header. Files joined end to end each bring one, perhaps with a byte-order mark."""
    return cells.eq_missing(name) | cells.eq_missing(f"\ufeff{name}") if name else blanks(cells)


def _ends_with_totals(columns: list[pl.Series]) -> bool:
    """Whether the last row is a total. A level may be named Total, so it needs a gap or a true sum too."""
    last = [cells[-1] for cells in columns]
    label = next(index for index, cell in enumerate(last) if cell not in (None, ""))
    if not _TOTAL.fullmatch(str(last[label])) or (columns[label] == last[label]).sum() > 1:
        return False
    sums = (np.isclose(float(cells[:-1].sum()), cells[-1]) for cells in columns if cells.dtype.is_numeric())
    return None in last or "" in last or any(sums)


def _without(
    columns: list[pl.Series], tests: Sequence[Callable[[pl.Series], pl.Series]]
) -> tuple[list[pl.Series], int]:
    """Drop the rows in which each cell meets its column's test, and count them."""
    rows = None
    pairs = zip(columns, tests, strict=True)
    for cells, test in sorted(pairs, key=lambda pair: (pair[0].dtype == pl.String, pair[0].null_count())):
        rows = test(cells).arg_true() if rows is None else rows.filter(test(cells.gather(rows)))
        if rows.is_empty():
            return columns, 0
    kept = np.ones(len(columns[0]), np.bool_)
    kept[rows] = False
    return [cells.filter(kept) for cells in columns], len(kept) - int(kept.sum())

"""Rows below the header that are no data: empty ones, repeated headers, totals, and notes at the end."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from service.engine.files.cells import blanks
from service.engine.files.headers import Body, Header, Row, filled
from service.engine.files.kinds import type_of_cell

TAIL_ROWS = 20

_TOTAL = re.compile(
    r"\s*(?:(?:grand |sub)?totals?|sum|summe|gesamt|average|mean|[合总小]\s*计|汇总|平均值?)[:：]?\s*",
    re.IGNORECASE,
)
_NOTE = re.compile(
    r"[^:：]*[^\d:：][:：](?!//)|\s*(?:[#*※注]|-{3}|\(?\d+ (?:rows?|records?)\b|共\s*\d+\s*[条行笔])"
)


def first_note(tail: Sequence[Row], head: Sequence[Row], width: int) -> int:
    """Where the notes start among a table's last rows, or their number if it has none.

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
    """The columns without empty rows, headers or totals, and the fields of a `Reading` that say so."""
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
    """Files that were joined end to end bring their headers along, each perhaps with a byte-order mark."""
    return cells.eq_missing(name) | cells.eq_missing(f"\ufeff{name}") if name else blanks(cells)


def _ends_with_totals(columns: list[pl.Series]) -> bool:
    """A level could be named Total too, so the row must also have a gap or a true sum."""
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

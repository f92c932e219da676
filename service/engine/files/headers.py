"""Where the table lies in a sheet of cells: below titles, above totals, and under which names."""

import itertools
import re
from collections.abc import Sequence
from statistics import multimode
from typing import Any

import numpy as np
import polars as pl

from service.engine.files.dates import is_date
from service.engine.files.numbers import read_number
from service.engine.files.settings import no_rows
from service.errors import Invalid

HEAD_ROWS = 60

_TOTAL = re.compile(r"\s*(?:(?:grand )?totals?|sum|summe|gesamt|[合总]\s*计|汇总)[:：]?\s*", re.IGNORECASE)


def header_index(rows: Sequence[Sequence[str]], is_given: bool) -> int:
    """The first row that is no title or note. If that one looks like data, no row was a title."""
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    used = [index for index, cells in enumerate(filled) if cells]
    if not used or (is_given and used[0] > 0):
        raise no_rows()
    if is_given:
        return 0
    lengths = [len(rows[index]) for index in used if len(rows[index]) > 1]
    width = min(max(map(len, filled)), max(multimode(lengths), default=1))
    index = next((index for index in used[:-1] if not _is_title(rows, filled, index, width)), used[-1])
    values = sum(read_number(cell) is not None or is_date(cell) for cell in filled[index])
    return index if values * 2 < len(filled[index]) else used[0]


def _is_title(rows: Sequence[Sequence[str]], filled: list[list[str]], index: int, width: int) -> bool:
    count = len(filled[index])
    if rows[index][0].startswith("# ") and count != width:
        return True
    if width == 2 and not rows[index][0].strip():
        return False  # the unnamed index that pandas and R write
    return count * 2 <= width or (count < width and not filled[index + 1] and bool(rows[index][0].strip()))


def clean_names(cells: Sequence[str], line: int | None = None) -> list[str]:
    """Blank where a column has no name."""
    names = [cell.strip("\ufeff\u200b").strip() for cell in cells]
    seen: dict[str, int] = {}
    for position, name in enumerate(names, 1):
        if name and seen.setdefault(name, position) != position:
            place = f" in line {line}" if line else ""
            detail = f"Columns {seen[name]} and {position}{place} are both named `{name}`. Rename one."
            if line and read_number(name) is not None:
                detail += " If that line is data, put a line of names above it."
            raise Invalid("duplicate_column", detail, field=name, line=line)
    return names


def named_frame(names: Sequence[str], columns: Sequence[pl.Series]) -> pl.DataFrame:
    """A column without a name is dropped if it is empty, and otherwise named by its position."""
    frame = {}
    for position, (name, cells) in enumerate(zip(names, columns, strict=True), 1):
        if name or not _blanks(cells).all():
            spare = (f"column_{position}" + "_" * tries for tries in itertools.count())
            frame[name or next(other for other in spare if other not in names)] = cells
    return pl.DataFrame(frame)


def data_rows(columns: list[pl.Series]) -> tuple[list[pl.Series], dict[str, Any]]:
    """The columns without empty rows or a last row of totals, and the fields of a `Reading` that say so."""
    columns, empty_rows = _without_empty_rows(columns)
    total_row = len(columns[0]) > 2 and _ends_with_totals(columns)
    return [cells[:-1] for cells in columns] if total_row else columns, {
        "empty_rows": empty_rows,
        "total_row": total_row,
    }


def _ends_with_totals(columns: list[pl.Series]) -> bool:
    """A level could be named Total too, so the row must also have a gap or a true sum."""
    last = [cells[-1] for cells in columns]
    label = next(index for index, cell in enumerate(last) if cell not in (None, ""))
    if not _TOTAL.fullmatch(str(last[label])) or (columns[label] == last[label]).sum() > 1:
        return False
    sums = (np.isclose(float(cells[:-1].sum()), cells[-1]) for cells in columns if cells.dtype.is_numeric())
    return None in last or "" in last or any(sums)


def _without_empty_rows(columns: list[pl.Series]) -> tuple[list[pl.Series], int]:
    empty = np.arange(len(columns[0]))
    for cells in sorted(columns, key=lambda cells: (cells.dtype == pl.String, cells.null_count())):
        empty = empty[_blanks(cells if len(empty) == len(cells) else cells.gather(empty)).to_numpy()]
        if not len(empty):
            return columns, 0
    kept = np.ones(len(columns[0]), np.bool_)
    kept[empty] = False
    return [cells.filter(kept) for cells in columns], len(empty)


def _blanks(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().fill_null("") == "" if cells.dtype == pl.String else cells.is_null()

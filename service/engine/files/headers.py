"""Which of a table's first rows names its columns, and those names."""

import itertools
from collections.abc import Sequence

import numpy as np
import polars as pl

from service.engine.files.dates import is_date
from service.engine.files.numbers import read_number
from service.errors import Invalid

HEAD_ROWS = 60


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The first row that is no title or note. Unless a later one is clearly the header, it is the first with text."""
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    used = [index for index, cells in enumerate(filled) if cells]
    width = max(map(len, filled))
    for index in used[:-1]:
        if not _is_title(rows, filled, index, width):
            values = sum(read_number(cell) is not None or is_date(cell) for cell in filled[index])
            return index if values * 2 < len(filled[index]) else used[0]
    return (
        used[-1]
        if len(filled[used[-1]]) == width and not any(map(read_number, filled[used[-1]]))
        else used[0]
    )


def _is_title(rows: Sequence[Sequence[str]], filled: list[list[str]], index: int, width: int) -> bool:
    count = len(filled[index])
    if filled[index][0].startswith("# ") and rows[index][0].startswith("#") and count != width:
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


def without_empty_rows(columns: list[pl.Series]) -> tuple[list[pl.Series], int]:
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

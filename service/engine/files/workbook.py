"""Excel's XLSX and XLS."""

import io
import zipfile
import zlib
from datetime import date, time, timedelta
from typing import Any, TypeAlias
from xml.etree.ElementTree import ParseError

import polars as pl
import python_calamine as calamine

from service.engine.files.cells import series_of
from service.engine.files.footers import TAIL_ROWS, data_rows, first_note
from service.engine.files.headers import HEAD_ROWS, Row, filled, find_header, named_frame
from service.engine.files.kinds import with_plain_type, with_whole_type
from service.engine.files.settings import Limits, Reading, ReadOptions, damaged
from service.engine.files.xlsx import check_archive, uncomputed_cells
from service.errors import Invalid

Cells: TypeAlias = list[list[Any]]

_FAULTS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ParseError),
    *(StopIteration, LookupError, ValueError, OverflowError, calamine.CalamineError),
)


def read_workbook(data: bytes, options: ReadOptions, limits: Limits) -> tuple[pl.DataFrame, Reading]:
    is_zip = data.startswith(b"PK")
    try:
        if is_zip:
            check_archive(data, limits)
        book = calamine.load_workbook(io.BytesIO(data))
        sheet, rows = _choose_sheet(book, options.sheet, limits)
        uncomputed = uncomputed_cells(data, sheet) if is_zip and sheet else []
    except calamine.PasswordError:
        raise Invalid("unsupported_format", "This workbook has a password. Save it without one.") from None
    except (
        BaseException
    ) as error:  # A panic of the reader is no `Exception`, and its class has no name to import.
        if isinstance(error, _FAULTS) or type(error).__name__ == "PanicException":
            raise damaged("XLSX" if is_zip else "XLS", error) from None
        raise
    head = _texts(rows[: (options.header_line or 0) + HEAD_ROWS])
    header = find_header(head, range(1, len(head) + 1), options.header_line)
    width = max(len(filled(row)) for row in head)
    tail = _texts(rows[max(header.body, len(rows) - TAIL_ROWS) :])
    notes = tail[first_note(tail, head[header.body :], width) :]
    body = rows[header.body : len(rows) - len(notes)]
    names = header.names or [""] * len(head[0])
    columns = [_column(name, [row[at] for row in body]) for at, name in enumerate(names)]
    columns, skipped = data_rows(columns, header)
    _check_computed(uncomputed, header.line or 1, header.body + len(body) - skipped["total_row"])
    reading = Reading(
        format="xlsx" if is_zip else "xls",
        sheet=sheet,
        sheets=book.sheet_names,
        footer_rows=sum(map(bool, map(filled, notes))),
        **skipped,
    )
    return named_frame(names, [with_plain_type(cells) for cells in columns]), reading


def _choose_sheet(book: calamine.CalamineWorkbook, wanted: str | None, limits: Limits) -> tuple[str, Cells]:
    """By default the first visible sheet that holds a table, and not only a cover note."""
    if wanted is not None:
        if wanted not in book.sheet_names:
            detail = f"The workbook has no sheet {wanted!r}. Set `sheet` to one of {book.sheet_names}."
            raise Invalid("unknown_sheet", detail, field="sheet")
        return wanted, _load(book, wanted, limits)
    fallback: tuple[str, Cells] = ("", [])
    for about in book.sheets_metadata:
        if (about.visible, about.typ) == (
            calamine.SheetVisibleEnum.Visible,
            calamine.SheetTypeEnum.WorkSheet,
        ):
            rows = _load(book, about.name, limits)
            wide = (row for row in rows if len(row) - row.count(None) > 1)
            if next(wide, None) and next(wide, None):
                return about.name, rows
            fallback = fallback if fallback[1] else (about.name, rows)
    return fallback


def _load(book: calamine.CalamineWorkbook, name: str, limits: Limits) -> Cells:
    """From A1 on. An error is null, and cells that are merged down a column all have the value."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    if sheet.end:
        limits.check_shape(sheet.end[0] + 1, sheet.end[1] + 1)
    rows: Cells = sheet.to_python(skip_empty_area=False, empty_as_none=True)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _texts(rows: Cells) -> list[Row]:
    return [
        ["" if cell is None else str(_shown(cell)).removesuffix(".0" * (type(cell) is float)) for cell in row]
        for row in rows
    ]


def _column(name: str, cells: list[Any]) -> pl.Series:
    if not set(map(type, cells)) <= {float, int, str, bool, type(None)}:
        cells = list(map(_shown, cells))
    column = series_of(name, cells)
    return column.replace("", None) if column.dtype == pl.String else with_whole_type(column)


def _shown(cell: Any) -> Any:
    """A date as its text. A duration or a time of day is a number of days, as it is to Excel."""
    if isinstance(cell, time):
        cell = timedelta(hours=cell.hour, minutes=cell.minute, seconds=cell.second)
    if isinstance(cell, timedelta):
        return cell / timedelta(days=1)
    return str(cell).removesuffix(" 00:00:00") if isinstance(cell, date) else cell


def _check_computed(uncomputed: list[tuple[int, str]], first_row: int, last_row: int) -> None:
    for row, cell in uncomputed:
        if first_row <= row <= last_row:
            detail = (
                f"Cell {cell} has a formula with no saved value. "
                "Open the workbook in a spreadsheet program, and save it again."
            )
            raise Invalid("uncomputed_formula", detail, line=row)

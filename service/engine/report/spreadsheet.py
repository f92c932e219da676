"""Tables as CSV and XLSX that are safe to open in a spreadsheet: users' text never runs as a formula."""

import io
import json
import math
import shutil
from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import polars as pl
from rich.cells import cell_len
from xlsxwriter import Workbook  # type: ignore[import-untyped]
from xlsxwriter.format import Format  # type: ignore[import-untyped]
from xlsxwriter.worksheet import Worksheet  # type: ignore[import-untyped]

from service.engine.files.item_series import json_texts
from service.errors import TooLarge

XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

_MOST_ROWS, _MOST_COLUMNS = 1_048_575, 16_384  # below the heading
_MOST_UNITS = 32_767  # of UTF-16 in a cell
_MOST_DIGITS = 15  # that Excel keeps of a number
_FIRST_DAY = date(1900, 3, 1).toordinal()  # Excel has no days before 1900, and gives that year a leap day.
_WIDEST = 60

_FORMULA = r"^(?:[\t\r\n]|\s*[=+\-@＝＋－＠])"
_HARMLESS = r"^ *[+-](?:[0-9.,]+(?:[eE][+-]?[0-9]+)?%?)? *$"  # a signed number, or a lone sign
_TEXT = (pl.String, pl.Categorical, pl.Enum)


def to_csv(frame: pl.DataFrame, header: bool = True) -> bytes:
    """Write UTF-8. A cell or heading that would start a formula gains a leading apostrophe."""
    file = io.BytesIO()
    if header:  # Written as a row of cells, since two guarded names may be the same.
        _write(pl.DataFrame([[name] for name in frame.columns], orient="col"), file)
    _write(frame, file)
    return file.getvalue()


def _write(frame: pl.DataFrame, file: io.BytesIO) -> None:
    # Columns are renamed by position, since polars takes a name such as * or ^a$ for a pattern.
    columns = [cells.alias(str(place)) for place, cells in enumerate(frame.get_columns())]
    columns = [json_texts(cells).alias(cells.name) if cells.dtype.is_nested() else cells for cells in columns]
    guarded = [_as_text(cells) if isinstance(cells.dtype, _TEXT) else cells for cells in columns]
    pl.DataFrame(guarded).write_csv(file, include_header=False)


def _as_text(cells: pl.Series) -> pl.Series:
    text = cells.cast(pl.String)
    is_formula = text.str.contains(_FORMULA)
    if not is_formula.any():
        return text
    return ("'" + text).zip_with(is_formula & ~text.str.contains(_HARMLESS), text).alias(cells.name)


def to_xlsx(frame: pl.DataFrame) -> bytes:
    file = io.BytesIO()
    write_xlsx(frame, file)
    return file.getvalue()


def check_fits(rows: int, columns: int) -> None:
    for count, most, unit in ((rows, _MOST_ROWS, "rows"), (columns, _MOST_COLUMNS, "columns")):
        if count > most:
            detail = f"Excel holds {most:,} {unit}, and this table has more. Ask for `csv`, or for a part."
            raise TooLarge("too_large_for_excel", detail, field="format")


def write_xlsx(table: pl.DataFrame | Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """Write a table, or its batches, holding one row at a time. On an error nothing is written."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.xlsx")
        with Workbook(path, {"constant_memory": True, "tmpdir": folder, "use_zip64": True}) as book:
            _fill(book, [table] if isinstance(table, pl.DataFrame) else table)
        with path.open("rb") as whole:
            shutil.copyfileobj(whole, file)


def _fill(book: Workbook, batches: Iterable[pl.DataFrame]) -> None:
    sheet, styles, last = book.add_worksheet(), None, 0
    for batch in batches:
        check_fits(last + batch.height, batch.width)
        styles = styles or _start(book, sheet, batch)
        for cells in batch.iter_rows():
            last += 1
            for place, cell in enumerate(cells):
                if cell is not None:
                    write_cell(sheet, last, place, cell, styles[place])
    if styles:
        sheet.autofilter(0, 0, last, len(styles) - 1)


def _start(book: Workbook, sheet: Worksheet, batch: pl.DataFrame) -> list[Format]:
    """Write the heading, size the columns by their first cells, and return each column's style."""
    heading = book.add_format({"bold": True, "bottom": 1, "num_format": "@"})
    for place, cells in enumerate(batch.head(100).get_columns()):
        write_cell(sheet, 0, place, cells.name, heading)
        widest = max(cell_len(str(cell)[:_WIDEST]) for cell in [cells.name, *cells.to_list()])
        sheet.set_column(place, place, min(widest + 3, _WIDEST))
    sheet.freeze_panes(1, 0)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    return [book.add_format({"num_format": _number_format(dtype)}) for dtype in batch.dtypes]


def _number_format(dtype: pl.DataType) -> str:
    if isinstance(dtype, _TEXT):
        return "@"  # The cell then stays text even after it is edited.
    if dtype.is_integer():
        return "0"  # Excel would show 12 digits or more with an exponent.
    return "yyyy-mm-dd" if dtype == pl.Date else "yyyy-mm-dd hh:mm:ss" if dtype == pl.Datetime else "General"


def write_cell(sheet: Worksheet, row: int, column: int, value: Any, style: Format) -> None:
    """Write a value, or its text if Excel would change it. `sheet.write` would make formulas and links."""
    if isinstance(value, str):
        sheet.write_string(row, column, _fitted(value), style)
    elif isinstance(value, bool):
        sheet.write_boolean(row, column, value, style)
    elif _is_excel_number(value):
        sheet.write_number(row, column, float(value), style)
    elif value is None or (isinstance(value, float) and math.isnan(value)):
        sheet.write_blank(row, column, None, style)
    elif isinstance(value, date) and value.toordinal() >= _FIRST_DAY and not getattr(value, "tzinfo", None):
        sheet.write_datetime(row, column, value, style)
    elif isinstance(value, list | dict):
        write_cell(sheet, row, column, json.dumps(value, ensure_ascii=False, default=str), style)
    else:
        write_cell(
            sheet, row, column, value.isoformat() if isinstance(value, datetime) else str(value), style
        )


def _is_excel_number(value: Any) -> bool:
    if isinstance(value, float):
        return abs(value) < 1e308
    if isinstance(value, Decimal):
        return len(value.as_tuple().digits) <= _MOST_DIGITS
    return isinstance(value, int) and abs(value) < 10**_MOST_DIGITS


def _fitted(text: str) -> str:
    """End a text that is too long for a cell with an ellipsis, so that the cut shows."""
    if len(text) <= _MOST_UNITS // 2 or len(units := text.encode("utf-16-le")) <= 2 * _MOST_UNITS:
        return text
    return units[: 2 * (_MOST_UNITS - 1)].decode("utf-16-le", "ignore") + "…"

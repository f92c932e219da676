"""Read Excel's XLSX and XLS. Only an XLSX file's XML tells a sheet's extent, and its uncomputed formulas."""

import io
import re
import string
import zipfile
import zlib
from collections.abc import Iterator
from datetime import date, time, timedelta
from typing import IO, Any, TypeAlias
from xml.etree import ElementTree
from xml.etree.ElementTree import ParseError

import polars as pl
import python_calamine as calamine

from service.engine.files import layout
from service.engine.files.cells import series_of
from service.engine.files.inference import with_plain_type, with_whole_type
from service.engine.files.layout import Row
from service.engine.files.settings import Limits, Reading, ReadOptions, damaged
from service.errors import Invalid

Cells: TypeAlias = list[list[Any]]

_FAULTS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ParseError),
    *(StopIteration, LookupError, ValueError, OverflowError, calamine.CalamineError),
)

_CELL_BYTES = 32  # in the reader, which loads a sheet as a full rectangle however few its values are
_DIGITS, _LETTERS = string.digits.encode(), string.ascii_letters.encode()
_REFERENCE = rb"""\sr\s*=\s*["']"""
_FILLED = re.compile(rb"""r\s*=\s*["']([A-Za-z]{1,7}+[0-9]{1,10}+)["'][^<>]*+(?<!/)>""")
_BARE = re.compile(rb"<(?:\w+:)?c(?=[\s>/])(?![^<>]*" + _REFERENCE + rb")")
_ROW = re.compile(rb"<(?:\w+:)?row\b(?:[^<>]*" + _REFERENCE + rb"([0-9]{1,10}))?")
_FORMULA = re.compile(
    rb"<(?:\w+:)?c(\s[^<>]*)>\s*<(?:\w+:)?f\b[^<>]*(?:/>|>[^<]*</[\w:]+>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)
_HAS_FORMULA = re.compile(rb"f(?<=[<:]f)[\s>/]")


def read_workbook(data: bytes, options: ReadOptions, limits: Limits) -> tuple[pl.DataFrame, Reading]:
    is_zip = data.startswith(b"PK")
    try:
        if is_zip:
            _check_archive(data, limits)
        book = calamine.load_workbook(io.BytesIO(data))
        sheet, rows = _choose_sheet(book, options.sheet, limits)
        uncomputed = _uncomputed_cells(data, sheet) if is_zip and sheet else []
    except calamine.PasswordError:
        raise Invalid("unsupported_format", "This workbook has a password. Save it without one.") from None
    except BaseException as error:  # The reader's panic is no `Exception`, and its class cannot be imported.
        if isinstance(error, _FAULTS) or type(error).__name__ == "PanicException":
            raise damaged("XLSX" if is_zip else "XLS", error) from None
        raise
    head = _texts(rows[: (options.header_line or 0) + layout.HEAD_ROWS])
    header = layout.find_header(head, range(1, len(head) + 1), options.header_line)
    width = max(len(layout.filled(row)) for row in head)
    tail = _texts(rows[max(header.body, len(rows) - layout.TAIL_ROWS) :])
    notes = tail[layout.first_note(tail, head[header.body :], width) :]
    body = rows[header.body : len(rows) - len(notes)]
    names = header.names or [""] * len(head[0])
    columns = [_column(name, [row[at] for row in body]) for at, name in enumerate(names)]
    columns, skipped = layout.data_rows(columns, header)
    _check_computed(uncomputed, header.line or 1, header.body + len(body) - skipped["total_row"])
    reading = Reading(
        format="xlsx" if is_zip else "xls",
        sheet=sheet,
        sheets=book.sheet_names,
        footer_rows=sum(map(bool, map(layout.filled, notes))),
        **skipped,
    )
    return layout.named_frame(names, [with_plain_type(cells) for cells in columns]), reading


def _choose_sheet(book: calamine.CalamineWorkbook, wanted: str | None, limits: Limits) -> tuple[str, Cells]:
    """Load the `wanted` sheet, or else the first visible one that holds a table and not only a note."""
    if wanted is not None:
        if wanted not in book.sheet_names:
            detail = f"The workbook has no sheet {wanted!r}. Set `sheet` to one of {book.sheet_names}."
            raise Invalid("unknown_sheet", detail, field="sheet")
        return wanted, _load(book, wanted, limits)
    fallback: tuple[str, Cells] = ("", [])
    for about in book.sheets_metadata:
        is_visible = about.visible == calamine.SheetVisibleEnum.Visible
        if is_visible and about.typ == calamine.SheetTypeEnum.WorkSheet:
            rows = _load(book, about.name, limits)
            wide = (row for row in rows if len(row) - row.count(None) > 1)
            if next(wide, None) and next(wide, None):
                return about.name, rows
            fallback = fallback if fallback[1] else (about.name, rows)
    return fallback


def _load(book: calamine.CalamineWorkbook, name: str, limits: Limits) -> Cells:
    """Load a sheet from A1 on. An error is null, and cells merged down a column all have the value."""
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
        [
            "" if cell is None else str(_plain_cell(cell)).removesuffix(".0" * (type(cell) is float))
            for cell in row
        ]
        for row in rows
    ]


def _column(name: str, cells: list[Any]) -> pl.Series:
    if not set(map(type, cells)) <= {float, int, str, bool, type(None)}:
        cells = list(map(_plain_cell, cells))
    column = series_of(name, cells)
    return column.replace("", None) if column.dtype == pl.String else with_whole_type(column)


def _plain_cell(cell: Any) -> Any:
    """Turn a date into text, and a duration or a time of day into a number of days, as Excel has it."""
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


def _check_archive(data: bytes, limits: Limits) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = archive.infolist()
        if not any(part.filename.startswith("xl/") for part in parts):
            detail = "This is a ZIP archive, but no XLSX workbook. Send the table itself, plain or as gzip."
            raise Invalid("unsupported_format", detail)
        limits.check_size(sum(part.file_size for part in parts), "The unpacked workbook")
        for part in parts:
            with archive.open(part) as content:  # fails if the part is longer than it claims
                rows, columns = _extent(content)
            limits.check_size(
                rows * columns * _CELL_BYTES, f"A sheet that reaches row {rows:,} and column {columns:,}"
            )


def _extent(content: IO[bytes]) -> tuple[int, int]:
    """Return a bound on a sheet's rows and columns. A cell with no reference follows the one before it."""
    rows, names, bare, row = 0, {b"A"}, 0, 0
    for block in _blocks(content):
        if cells := b" ".join(_FILLED.findall(block)).upper():
            names.update(cells.translate(None, _DIGITS).split())
            rows = max(rows, *map(int, set(cells.translate(None, _LETTERS).split())))
        stretches = _ROW.split(block)
        is_usual = block.count(b"<c") == block.count(b'<c r="') and b":c" not in block
        has_bare = not is_usual and _BARE.search(block)
        for number, text in zip(stretches[1::2], stretches[2::2], strict=True):
            row = int(number or row + 1)
            if has_bare and (count := len(_BARE.findall(text))):
                rows, bare = max(rows, row), max(bare, count)
    widest = max(names, key=lambda name: (len(name), name))
    return rows, bare + sum((letter - 64) * 26**place for place, letter in enumerate(reversed(widest)))


def _blocks(content: IO[bytes]) -> Iterator[bytes]:
    """Yield a sheet's XML in blocks of whole rows."""
    pieces: list[bytes] = []
    while block := content.read(1 << 20):
        rows, end, rest = block.rpartition(b"row>")
        if end:
            yield b"".join([*pieces, rows, end])
            pieces = []
        pieces.append(rest)
    yield b"".join(pieces)


def _uncomputed_cells(data: bytes, sheet: str) -> list[tuple[int, str]]:
    """Return the row and the reference of each formula that a program wrote and no spreadsheet computed.

    Such a program saves no value; or it saves 0 for every formula, and asks that all be computed on loading.
    """
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return []
        book = archive.read("xl/workbook.xml")
        with archive.open(_part_of(sheet, book, archive)) as content:
            blocks = filter(_HAS_FORMULA.search, _blocks(content))
            formulas = [found for block in blocks for found in _FORMULA.findall(block)]
    are_zeros = b'fullCalcOnLoad="1"' in book and all(value == b"0" for _, value in formulas)
    tags = (tag for tag, value in formulas if are_zeros or not (value or b'"str"' in tag))
    places = filter(None, (_FILLED.search(tag + b">") for tag in tags))
    return [(int(place[1].lstrip(_LETTERS)), place[1].decode()) for place in places]


def _part_of(sheet: str, book: bytes, archive: zipfile.ZipFile) -> str:
    entry = next(
        each for each in ElementTree.fromstring(book).iterfind(".//{*}sheet") if each.get("name") == sheet
    )
    id = next(value for key, value in entry.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(link.attrib["Target"] for link in links if link.get("Id") == id)
    return next(name for name in archive.namelist() if f"/{name}".lower().endswith(target.lower()))

"""XLSX."""

import io
import re
import zipfile
import zlib
from typing import IO, Literal

import fastexcel
import numpy as np
import polars as pl

from service.engine.files.cells import exact_text
from service.engine.files.headers import HEAD_ROWS, clean_names, data_rows, header_index, named_frame
from service.engine.files.kinds import with_plain_type
from service.engine.files.numbers import reads_two_ways
from service.engine.files.settings import Limits, Reading, ReadOptions, damaged
from service.errors import Invalid

_NUMBER = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?$"
_FAR_CELL = re.compile(rb'c r="([A-Z]{2,3})[0-9]+"[^/>]*>')
_LAST_CELL = re.compile(rb'(?s:.*)c r="[A-Z]+([0-9]{1,9})"[^/>]*>')


def read_workbook(data: bytes, options: ReadOptions, limits: Limits) -> tuple[pl.DataFrame, Reading]:
    try:
        _check_size(data, limits)
        book = fastexcel.read_excel(data)
        sheet, texts = _choose_sheet(book, options.sheet)
        limits.check_columns(len(texts))
        index = _header_row(texts, options.header_line)
        columns = _typed(book, sheet, [cells[index + 1 :] for cells in texts], index + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, fastexcel.FastExcelError) as error:
        raise damaged("XLSX", error) from None
    names = clean_names([(cells[index] or "").removesuffix(" 00:00:00") for cells in texts], index + 1)
    columns, dropped = data_rows(columns)
    reading = Reading(format="xlsx", sheet=sheet, sheets=book.sheet_names, header_line=index + 1, **dropped)
    return named_frame(names, [with_plain_type(cells) for cells in columns]), reading


def _check_size(data: bytes, limits: Limits) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = archive.infolist()
        if not any(part.filename.startswith("xl/") for part in parts):
            detail = "This is a ZIP archive, but no XLSX workbook. Send the table itself, plain or as gzip."
            raise Invalid("unsupported_format", detail)
        limits.check_size(sum(part.file_size for part in parts), "The unpacked workbook")
        for part in parts:
            with archive.open(part) as content:  # fails if the part is longer than it claims
                rows, columns = _extent(content)
            limits.check_size(rows * columns * 8, f"A sheet that reaches row {rows:,} and column {columns:,}")


def _extent(content: IO[bytes]) -> tuple[int, int]:
    """About how far a sheet's values reach. It is loaded as a full rectangle, however few they are."""
    rows, letters, tail = 0, {b"A"}, b""
    while block := content.read(1 << 20):
        block, tail = tail + block, block[-200:]
        letters.update(_FAR_CELL.findall(block))
        if last := _LAST_CELL.match(block):
            rows = max(rows, int(last[1]))
    widest = max(letters, key=lambda name: (len(name), name))
    return rows, sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(widest)))


def _choose_sheet(book: fastexcel.ExcelReader, wanted: str | None) -> tuple[str, list[pl.Series]]:
    """By default the first visible sheet that holds a table, and not only a cover note."""
    if wanted is not None:
        if wanted not in book.sheet_names:
            detail = f"The workbook has no sheet {wanted!r}. Set `sheet` to one of {book.sheet_names}."
            raise Invalid("unknown_sheet", detail, field="sheet")
        return wanted, _load(book, wanted, "string").to_polars().get_columns()
    fallback: tuple[str, list[pl.Series]] = ("", [])
    for name in book.sheet_names:
        sheet = _load(book, name, "string")
        if sheet.visible == "visible" and sheet.width:
            frame = sheet.to_polars()
            if (frame.select(pl.sum_horizontal(pl.all().is_not_null())).to_series() > 1).sum() > 1:
                return name, frame.get_columns()
            fallback = fallback if fallback[1] else (name, frame.get_columns())
    return fallback


def _load(
    book: fastexcel.ExcelReader, name: str, dtype: Literal["string", "float", "boolean"]
) -> fastexcel.ExcelSheet:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)


def _header_row(texts: list[pl.Series], line: int | None) -> int:
    first = (line or 1) - 1
    head = pl.DataFrame(texts).slice(first, HEAD_ROWS).fill_null("").rows()
    return first + header_index(head, is_given=line is not None)


def _typed(book: fastexcel.ExcelReader, sheet: str, texts: list[pl.Series], start: int) -> list[pl.Series]:
    """As text, fastexcel rounds numbers to nine places; as numbers, it loses text. So both are loaded."""
    numbers = _load(book, sheet, "float").to_polars().slice(start).get_columns()
    numeric = [cells.str.contains(_NUMBER).fill_null(False) for cells in texts]
    if any(cells.str.contains(r"[0-9],[0-9]").any() for cells in texts):
        # Beside decimal commas, the text 1.234 may be no fraction. Only a true number loads as a boolean.
        real = _load(book, sheet, "boolean").to_polars().slice(start).get_columns()
        numeric = [
            looks & (flags.is_not_null() | ~reads_two_ways(cells))
            for looks, flags, cells in zip(numeric, real, texts, strict=True)
        ]
    return [_merged(*parts) for parts in zip(texts, numbers, numeric, strict=True)]


def _merged(texts: pl.Series, numbers: pl.Series, is_number: pl.Series) -> pl.Series:
    if 0 < is_number.sum() == texts.count():
        return numbers.cast(pl.Int64) if (numbers % 1 == 0).all() else numbers
    inexact = is_number & ((texts.cast(pl.Float64, strict=False) != numbers) | reads_two_ways(texts))
    if len(rows := np.flatnonzero(inexact.fill_null(False).to_numpy())):
        texts = texts.scatter(rows, [exact_text(number) for number in numbers.gather(rows)])
    return texts.str.strip_suffix(" 00:00:00")

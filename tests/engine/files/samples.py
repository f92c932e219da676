"""Workbooks made to order, and a file's cells as the values that they mean."""

import io
from datetime import date, timedelta

import polars as pl
import xlsxwriter
import xlwt

from service.engine.data.column import Column
from service.engine.data.parsing import infer_column, refuse_unreadable
from service.engine.files.dtypes import with_standard_dtype
from service.engine.files.reading import ReadOptions, read_table


def read(data, limits=None, **options):
    frame, _ = read_table(data if isinstance(data, bytes) else data.encode(), ReadOptions(**options), limits)
    return {cells.name: typed(cells).to_list() for cells in frame.get_columns()}


def typed(cells):
    """Return a column of text as numbers or dates, if that is what it holds."""
    name, cells = cells.name, with_standard_dtype(cells)
    inferred = infer_column(cells)
    if inferred.values is None or cells.dtype != pl.String:
        return cells
    column = Column(name=name, type=inferred.type)
    refuse_unreadable(column, cells, inferred.values, range(len(cells)), declared=True)
    values = pl.Series(inferred.values, nan_to_null=True)
    return values.cast(pl.Int32).cast(pl.Date) if inferred.type == "date" else values


def workbook(merged=(), **sheets):
    """`merged` has ranges of top, bottom, left and right."""
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"default_date_format": "dd/mm/yyyy"}) as book:
        hours = book.add_format({"num_format": "[h]:mm:ss"})
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.add_write_handler(timedelta, lambda own, *cell: own.write_datetime(*cell[:3], hours))
            for top, bottom, left, right in merged:
                sheet.merge_range(top, left, bottom, right, None)
            for index, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                sheet.write_row(index, 0, row)
    return out.getvalue()


def old_workbook(data, merged=()):
    book, out = xlwt.Workbook(), io.BytesIO()
    sheet = book.add_sheet("data", cell_overwrite_ok=True)
    days, hours = xlwt.easyxf(num_format_str="dd/mm/yyyy"), xlwt.easyxf(num_format_str="[h]:mm:ss")
    for bounds in merged:
        sheet.merge(*bounds)
    for index, row in enumerate(data):
        for column, cell in enumerate(row):
            if isinstance(cell, timedelta):
                sheet.write(index, column, cell / timedelta(days=1), hours)
            else:
                sheet.write(index, column, cell, *[days] * isinstance(cell, date))
    book.save(out)
    return out.getvalue()

"""Any supported file as a table. The content tells the format; a file's name plays no part."""

import gzip
import io
import zlib
from pathlib import Path

import polars as pl

from service.engine.files.delimited import read_delimited
from service.engine.files.notation import settle
from service.engine.files.parquet import read_parquet
from service.engine.files.records import json_format, read_records
from service.engine.files.settings import Format, Limits, Reading, ReadOptions, damaged, no_rows
from service.engine.files.text import to_utf8
from service.engine.files.workbook import read_workbook
from service.errors import Invalid

__all__ = ["Limits", "ReadOptions", "Reading", "read_table"]

_SIGNATURES: dict[bytes, Format] = {b"PK\x03\x04": "xlsx", b"PAR1": "parquet"}
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_MOST_UNMEASURED = 256 << 20
_APPLIES_TO = {
    "encoding": ("csv", "json", "jsonl"),
    "delimiter": ("csv",),
    "header_line": ("csv", "xlsx"),
    "sheet": ("xlsx",),
}


def read_table(
    source: Path | bytes, options: ReadOptions | None = None, limits: Limits | None = None
) -> tuple[pl.DataFrame, Reading]:
    """Plain numbers and booleans come typed. Other cells stay text, each of which reads in one way only."""
    options, limits = options or ReadOptions(), limits or Limits()
    limits.check_size(source.stat().st_size if isinstance(source, Path) else len(source), "The file")
    data = source.read_bytes() if isinstance(source, Path) else source
    is_packed = data.startswith(b"\x1f\x8b")
    frame, reading = _read(_unpacked(data, limits) if is_packed else data, options, limits)
    if frame.is_empty():
        raise no_rows()
    for option, formats in _APPLIES_TO.items():
        if getattr(options, option) is not None and reading.format not in formats:
            detail = f"`{option}` does not apply to this file, which is {reading.format}. Leave it out."
            raise Invalid("invalid_option", detail, field=option)
    return settle(frame, options, reading.model_copy(update={"compression": "gzip" if is_packed else None}))


def _read(data: bytes, options: ReadOptions, limits: Limits) -> tuple[pl.DataFrame, Reading]:
    if data.startswith(_OLD_EXCEL):
        detail = (
            "This is an old or password-protected Excel file. Save it as XLSX with no password, or as CSV."
        )
        raise Invalid("unsupported_format", detail)
    form = options.format or _SIGNATURES.get(data[:4])
    if form == "xlsx":
        return read_workbook(data, options, limits)
    if form == "parquet":
        return read_parquet(data, limits), Reading(format=form)
    data, encoding = to_utf8(data, options.encoding)
    form = form or json_format(data) or "csv"
    if form != "csv":
        return read_records(data, form, limits), Reading(format=form, encoding=encoding)
    frame, reading = read_delimited(data, options, limits)
    return frame, reading.model_copy(update={"encoding": encoding})


def _unpacked(data: bytes, limits: Limits) -> bytes:
    """A large file is first only measured, so that one past the limit never fills the memory."""
    blocks, size = [], 0
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as packed:
            while block := packed.read(1 << 20):
                size += len(block)
                limits.check_size(size, "The unpacked file")
                if size <= _MOST_UNMEASURED:
                    blocks.append(block)
            if size <= _MOST_UNMEASURED:
                return b"".join(blocks)
            packed.seek(0)
            return packed.read(size)
    except (OSError, EOFError, zlib.error) as error:
        raise damaged("gzip", error) from None

"""Read Parquet, SAS and JSON files, whose values come with names and types."""

import io
import os
import re
from collections.abc import Iterator
from typing import IO, Any

import polars as pl
from pydantic_core import from_json

from service.engine.files.cells import keys_of
from service.engine.files.dtypes import unsupported, with_standard_dtype
from service.engine.files.inference import with_whole_type
from service.engine.files.item_series import column_of
from service.engine.files.layout import clean_names, named_frame
from service.engine.files.settings import Format, Limits, Reading, Verbatim, damaged, no_rows
from service.errors import Invalid

# Without this, polars panics at a zone that is no whole hour from UTC, such as +05:30.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

_FAULTS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
_JSON_PLACE = re.compile(r" at line (\d+) column (\d+)")


def read_parquet(data: bytes, limits: Limits, verbatim: Verbatim) -> pl.DataFrame:
    try:
        frame = _within(limits, scan_parquet(data))
    except _FAULTS as error:
        raise _too_precise(data) or damaged("Parquet", error) from None
    columns = (
        cells.dt.to_string()
        if cells.dtype == pl.Datetime and verbatim(cells.name)
        else with_standard_dtype(cells)
        for cells in frame.get_columns()
    )
    return named_frame(clean_names(frame.columns), list(columns))


def scan_parquet(data: bytes | IO[bytes]) -> pl.LazyFrame:
    """Read times in microseconds. Hive's and Spark's INT96 in nanoseconds would span only 1677 to 2262."""
    schema = {
        name: pl.Datetime("us") if dtype == pl.Datetime("ns") else dtype
        for name, dtype in pl.scan_parquet(data).collect_schema().items()
    }
    return pl.scan_parquet(
        data, schema=schema, cast_options=pl.ScanCastOptions(datetime_cast="nanosecond-downcast")
    )


def _within(limits: Limits, source: pl.LazyFrame) -> pl.DataFrame:
    """Read batch by batch within the limits, since the length of text shows only as it is unpacked."""
    rows = source.select(pl.len()).collect().item()
    dtypes = source.collect_schema().dtypes()
    limits.check_shape(rows, len(dtypes))
    # A struct has room for each of its fields in every row.
    fields = sum(len(dtype.fields) for dtype in dtypes if isinstance(dtype, pl.Struct))
    limits.check_size(
        rows * fields * 8, f"A table of {rows:,} rows and {fields:,} struct fields, once unpacked,"
    )
    if not rows:
        raise no_rows()
    batches, size = [], 0
    for batch in source.collect_batches():
        # A text that many rows share is held once, until something writes the table out.
        size += max(int(batch.estimated_size()), sum(map(_text_bytes, batch)))
        limits.check_size(size, "The unpacked table")
        batches.append(batch)
    return pl.concat(batches) if batches else pl.DataFrame()


def _text_bytes(cells: pl.Series) -> int:
    if cells.dtype in (pl.String, pl.Binary):
        return int(cells.alias("").cast(pl.Binary).bin.size().cast(pl.Int64).sum())
    if cells.dtype == pl.Struct:
        return sum(map(_text_bytes, cells.struct.unnest()))
    return _text_bytes(cells.alias("").to_physical().explode()) if cells.dtype.is_nested() else 0


def _too_precise(data: bytes) -> Invalid | None:
    """Name any column of decimals over polars' 38 digits, since polars' own error does not."""
    try:
        schema = pl.scan_parquet(data).collect_schema()
    except _FAULTS:
        return None
    for name, dtype in schema.items():
        if isinstance(dtype, pl.Decimal) and (dtype.precision or 0) > 38:
            return unsupported(
                name, "is a decimal of over 38 digits. Cast it to a double, or to fewer digits."
            )
    return None


def read_sas(data: bytes, encoding: str | None, limits: Limits) -> tuple[pl.DataFrame, Reading]:
    import pyreadstat  # Few processes need it, and it is slow to import.

    try:
        _, about = pyreadstat.read_sas7bdat(
            io.BytesIO(data), metadataonly=True, encoding=encoding, output_format="dict"
        )
        rows = about.number_rows or 0
        limits.check_shape(rows, len(about.column_names))
        limits.check_size(rows * sum(about.variable_storage_width.values()), "The unpacked table")
        frame, _ = pyreadstat.read_sas7bdat(io.BytesIO(data), encoding=encoding, output_format="polars")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        if any(word in str(error) for word in ("encoding", "character set", "codec")):
            detail = f"The text in this SAS file cannot be read ({error}). Set `encoding`, to gbk say."
            raise Invalid("invalid_encoding", detail, field="encoding") from None
        raise damaged("SAS", error) from None
    columns = [_column(with_standard_dtype(cells)) for cells in frame.get_columns()]
    reading = Reading(format="sas7bdat", encoding=(encoding or about.file_encoding or "").lower() or None)
    return named_frame(clean_names(frame.columns), columns), reading


def _column(cells: pl.Series) -> pl.Series:
    """SAS has only doubles and text, and its missing text is blank."""
    return cells.replace("", None) if cells.dtype == pl.String else with_whole_type(cells)


def read_records(data: bytes, form: Format, limits: Limits) -> pl.DataFrame:
    """Read JSON or JSON Lines. polars would turn a true among numbers into 1, and round a long id."""
    records = list(_lines(data)) if form == "jsonl" else _rows_of(_parsed(data))
    keys = keys_of(records)
    if not keys:
        raise no_rows()
    limits.check_shape(len(records), len(keys))
    return named_frame(
        clean_names(keys), [column_of(key, [record.get(key) for record in records]) for key in keys]
    )


def _lines(data: bytes) -> Iterator[Any]:
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), "utf-8"), 1):
        if line.strip():
            yield _parsed(line.rstrip(), number)


def _rows_of(document: Any) -> list[Any]:
    """Find the rows in a list of rows, an object around one such list, or a lone row."""
    if isinstance(document, list):
        return document
    values = document.values() if isinstance(document, dict) else ()
    lists = [value for value in values if isinstance(value, list)]
    if len(lists) == 1 and all(isinstance(row, dict) for row in lists[0]):
        return lists[0]
    # A lone row of only lists and objects is more likely a table by columns, as pandas writes one.
    if values and all(isinstance(value, list | dict) for value in values):
        detail = "This JSON is one object of lists or objects. Send a list of rows, or one row a line."
        raise Invalid("nested_value", detail, field=next(iter(document)), row=1)
    return [document]


def _parsed(text: bytes | str, line: int | None = None) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        place = _JSON_PLACE.search(str(error))
        line = line or (int(place[1]) if place else None)
        cause = _JSON_PLACE.sub(r" at column \2", str(error))
        cause = cause.replace("recursion limit exceeded", "nested too deeply")
        advice = "Send a list of objects, or one object a line."
        if place and _is_comment(text, int(place[1]), int(place[2])):
            advice = "A comment starts there, and JSON has none. Remove it."
        elif line == 1 and text[:20].lstrip()[:1] not in (b"[", b"{", "[", "{"):
            advice = "Remove whatever stands before the first bracket, and after the last."
        detail = f"Line {line} is not valid JSON: {cause}. {advice}"
        raise Invalid("invalid_json", detail, line=line) from None


def _is_comment(text: bytes | str, line: int, column: int) -> bool:
    lines = (text.encode() if isinstance(text, str) else text).split(b"\n", line)
    return lines[min(line, len(lines)) - 1].startswith((b"//", b"/*", b"#"), column - 1)

"""Parquet."""

import os

import polars as pl

from service.engine.files.cells import normalized
from service.engine.files.dtypes import unsupported
from service.engine.files.headers import clean_names, named_frame
from service.engine.files.settings import Limits, damaged, no_rows
from service.errors import Invalid

# Without this, polars panics at a zone that is no whole hour from UTC, such as +05:30. `normalized` reads it.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

_FAULTS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


def read_parquet(data: bytes, limits: Limits) -> pl.DataFrame:
    try:
        frame = _within(limits, _scan(data))
    except _FAULTS as error:
        raise _too_precise(data) or damaged("Parquet", error) from None
    return named_frame(clean_names(frame.columns), [normalized(cells) for cells in frame.get_columns()])


def _scan(data: bytes) -> pl.LazyFrame:
    """Hive's and Spark's INT96 times would be read in nanoseconds, which span only 1677 to 2262."""
    schema = {
        name: pl.Datetime("us") if dtype == pl.Datetime("ns") else dtype
        for name, dtype in pl.scan_parquet(data).collect_schema().items()
    }
    return pl.scan_parquet(
        data, schema=schema, cast_options=pl.ScanCastOptions(datetime_cast="nanosecond-downcast")
    )


def _within(limits: Limits, source: pl.LazyFrame) -> pl.DataFrame:
    """The footer gives the shape. The length of text shows only as it is unpacked."""
    rows = source.select(pl.len()).collect().item()
    limits.check_shape(rows, len(source.collect_schema()))
    if not rows:
        raise no_rows()
    batches, size = [], 0
    for batch in source.collect_batches():
        # A text that many rows share is held once, until something writes the table out.
        texts = batch.select(pl.col(pl.String, pl.Binary).cast(pl.Binary).bin.size().cast(pl.Int64).sum())
        size += max(int(batch.estimated_size()), sum(cells.item() for cells in texts))
        limits.check_size(size, "The unpacked table")
        batches.append(batch)
    return pl.concat(batches) if batches else pl.DataFrame()


def _too_precise(data: bytes) -> Invalid | None:
    """polars holds decimals of at most 38 digits, and its error does not say which column has more."""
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
